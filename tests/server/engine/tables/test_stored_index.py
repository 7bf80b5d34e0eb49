"""What a stored index does for one copy of a table, read locally or through one server."""

import gzip
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import CONTENT, Detail, Rows, Segment, content_hash, covers_all
from kio_client.tables.routing import open_table, read_batches
from kio_server.engine.storage.checked_source import BLOCK_BYTES
from tests.support.archives import assert_same, matrices, until_error, write_table
from tests.support.indexes import flip_bit, index, offset_in, write_wave
from tests.support.servers import run_kio

TABLE = matrices(40, rows=100, cols=50)
KEYS = list(TABLE)

pytestmark = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)


@pytest.fixture
def lines(place):
    """Those of a.scp. Both it and a.ark have an index."""
    lines = write_table("a.ark", TABLE, "a.scp")
    index("scp:a.scp", "ark:a.ark")
    return lines


@pytest.fixture
def waves(place):
    samples = {f"w{i}": write_wave(f"w{i}.wav", 30_000 + i, 8000 * (1 + i % 2), i) for i in range(4)}
    Path("wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in samples))
    return samples


def spec(place, container, options=""):
    return f"{container}{options}:{place.path(f'a.{container}')}"


def entries(batches):
    return [
        (batch.kind, key, *value._replace(data=bytes(value.data)))
        for batch in batches
        for key, value in zip(batch.keys, batch.values(), strict=True)
    ]


@pytest.mark.parametrize("container", ["ark", "scp"])
@pytest.mark.parametrize("options", ["", ",p"])
def test_a_flipped_bit_fails_every_read_of_its_block_and_no_other(place, lines, container, options):
    table = open_table(spec(place, container, options), "", None)
    for _ in range(2):  # the second is a cached read
        assert entries(table.fetch([b"utt00020"]))
    damage = offset_in(lines[20]) + 10_000
    flip_bit("a.ark", damage)
    start = damage - damage % BLOCK_BYTES
    message = f"a.ark: bytes {start} to {start + BLOCK_BYTES - 1} do not match.*`kio index` again"

    for parts in (), [Rows(40, 60)]:
        with pytest.raises(kio.StorageError, match=message):
            list(table.fetch([b"utt00020"], parts))
    good, error = until_error(place.read(spec(place, container, options)), kio.StorageError)
    assert f"bytes {start}" in error
    assert len(good) in (19, 20)
    assert_same(good, {key: TABLE[key] for key in KEYS[: len(good)]})
    others = KEYS[:19] + KEYS[22:]
    with place.open(spec(place, container, options)) as opened:
        assert_same(((key, opened[key]) for key in others), {key: TABLE[key] for key in others})


def test_segments_are_checked(place, waves):
    index("wav.scp")
    flip_bit("w0.wav", 50_000)
    table = open_table(f"scp:{place.path('wav.scp')}", "wave", None)
    assert entries(table.fetch([b"w0"], [Segment(0.5, 1.0)]))[0][3] == 4000
    with pytest.raises(kio.StorageError, match=r"w0\.wav: bytes 49152"):
        list(table.fetch([b"w0"], [Segment(3.0, 3.5)]))


@pytest.mark.parametrize("container", ["ark", "scp"])
def test_touching_or_copying_the_files_ends_no_job(place, lines, container):
    with place.open(spec(place, container)) as table:
        worker = pickle.dumps(table)
        assert_same(table.items(), TABLE)
        os.utime("a.scp", (1, 1))
        shutil.copy("a.ark", "copy")
        Path("copy").replace("a.ark")
        assert_same(table.items(), TABLE)
        assert_same(pickle.loads(worker).items(), TABLE)


def test_a_job_goes_on_when_an_index_is_added_and_still_sees_changes(place):
    write_table("a.ark", TABLE, "a.scp")
    before = open_table(spec(place, "scp"), "", None)
    index("a.scp")
    after = open_table(spec(place, "scp"), "", None)
    assert before.version[CONTENT] == after.version[CONTENT]
    assert (content_hash(before.version), covers_all(before.version)) == (b"", False)
    assert covers_all(after.version)
    assert before.stored_bytes == after.stored_bytes
    assert entries(before.scan(Detail.VALUES)) == entries(after.scan(Detail.VALUES))
    assert len(open_table(spec(place, "scp"), "", None, before.version)) == len(TABLE)
    os.utime("a.ark", (1, 1))
    with pytest.raises(kio.ChangedError):
        open_table(spec(place, "scp"), "", None, before.version)


def test_a_job_does_not_go_on_unchecked_when_its_index_is_gone(place, lines):
    version = open_table(spec(place, "scp"), "", None).version
    shutil.rmtree(".kio")
    with pytest.raises(kio.ChangedError, match="had a stored index"):
        open_table(spec(place, "scp"), "", None, version)


@pytest.mark.parametrize("kind", ["", "wave", "wave_info"])
def test_shapes_and_rates_of_audio_come_from_the_index_alone(place, waves, kind):
    def answers():
        name = f"scp:{place.path('wav.scp')}"
        table = open_table(name, kind, None)
        detail = Detail.VALUES if kind == "wave_info" else Detail.SHAPES
        cut = table.fetch([b"w1", b"w2"], [Segment(0.25, 1.5), None], detail)
        return [entries(each) for each in (table.scan(detail), cut, read_batches(name, kind, None, detail))]

    expected = answers()
    index("wav.scp")
    for key in waves:
        Path(f"{key}.wav").unlink()
    assert answers() == expected


@pytest.mark.parametrize("kind", ["", "float_matrix", "matrix_shape"])
@pytest.mark.parametrize("name", ["a.ark", "ranges.scp", "*/b.ark", "*/b.scp"])
def test_keys_and_shapes_of_matrices_come_from_the_index_alone(place, name, kind):
    lines = write_table("a.ark", TABLE)
    Path("ranges.scp").write_text("".join(line.replace("\n", "[3:9,1:2]\n") for line in lines))
    for folder in "xy":
        Path(folder).mkdir()
        lines = write_table(f"{folder}/b.ark", matrices(5, prefix=folder))
        Path(folder, "b.scp").write_text("".join(lines).replace("b.ark", f"{folder}/b.ark"))
    specifier = f"{name[-3:]}:{place.path(name)}"
    expected = entries(open_table(specifier, kind, None).scan(Detail.SHAPES))
    values = dict(place.read(specifier))
    index(name)
    with place.open(specifier) as table:
        assert_same(table.items(), values)
    for ark in Path().rglob("*.ark"):
        ark.write_bytes(bytes(ark.stat().st_size))
    assert entries(open_table(specifier, kind, None).scan(Detail.SHAPES)) == expected


def test_a_text_table_may_be_read_as_another_kind_than_it_was_indexed_as(place):
    Path("text").write_text("a 1 2 3\nb\nc 4\n")
    index(".")
    with place.open(f"ark:{place.path('text')}", "token_vector") as table:
        assert dict(table.items()) == {"a": ["1", "2", "3"], "b": [], "c": ["4"]}
    with place.open(f"ark:{place.path('text')}", "int32_vector") as table:
        assert list(table["a"]) == [1, 2, 3]
    flip_bit("text", 2)
    with pytest.raises(kio.StorageError, match="text: bytes 0 to 13"):
        list(place.read(f"ark,p:{place.path('text')}", "token_vector"))


def test_a_gzipped_archive_is_checked_as_it_is_stored(place):
    write_table("a.ark", TABLE)
    Path("a.gz").write_bytes(gzip.compress(Path("a.ark").read_bytes(), 1))
    index("ark:a.gz")
    with place.open(f"ark:{place.path('a.gz')}") as table:
        assert_same(table.items(), TABLE)
    flip_bit("a.gz", 400_000)
    with pytest.raises(kio.StorageError, match=r"a\.gz: bytes"):
        list(place.read(f"ark,p:{place.path('a.gz')}"))


def test_a_file_that_is_cut_or_lost_is_not_skipped(place, lines, waves):
    index("wav.scp")
    os.truncate("a.ark", offset_in(lines[30]) - len("utt00030 "))
    Path("w2.wav").unlink()
    for container in "ark", "scp":
        with pytest.raises(kio.StorageError, match="bytes, but the index has"):
            list(place.read(spec(place, container, ",p")))
    with pytest.raises(kio.StorageError, match=r"w2\.wav is in the index, but there is no such file"):
        list(place.read(f"scp,p:{place.path('wav.scp')}"))


def test_a_glob_that_has_lost_a_file_fails(place):
    for number in range(3):
        write_table(f"a.{number}.ark", matrices(2, prefix=f"j{number}"))
    index("ark:a.*.ark")
    Path("a.1.ark").unlink()
    with pytest.raises(kio.StorageError, match="2 files, but its index has 3"):
        list(place.read(f"ark:{place.path('a.*.ark')}"))


@pytest.mark.parametrize("fault", ["script", "damage", "cut"])
def test_an_index_that_is_stale_or_damaged_is_ignored_and_reported(place, lines, request, caplog, fault):
    file, expected, cause = Path(".kio/a.scp.index"), TABLE, "it is damaged or cut short"
    if fault == "script":
        Path("a.scp").write_text("".join(reversed(lines)))
        expected, cause = dict(reversed(TABLE.items())), "a.scp has changed since it was indexed"
    elif fault == "damage":
        flip_bit(file, file.stat().st_size - 100)
    else:
        os.truncate(file, 200)
    with place.open(spec(place, "scp")) as table:
        assert_same(table.items(), expected)
    assert cause in (request.getfixturevalue("shared_server").log() if place.served else caplog.text)
    if fault == "script":
        done = run_kio("verify", spec(place, "scp"))
        assert done.returncode == 1
        assert re.match(rf"index: .*a\.scp\.index is ignored: .*{cause}", done.stdout.decode())


def test_writers_remove_the_indexes_of_what_they_replace(place, lines):
    write_table("b.ark", TABLE)
    index("ark:b.ark", "ark:*.ark")
    with pytest.raises(ZeroDivisionError), place.create(f"ark:{place.path('a.ark')}") as writer:
        writer["new"] = 1 / 0
    assert len(list(Path(".kio").iterdir())) == 4
    with place.create(f"ark,scp:{place.path('a.ark')},{place.path('a.scp')}") as writer:
        writer["new"] = np.ones((2, 2), np.float32)
    assert [file.name for file in Path(".kio").iterdir()] == ["b.ark.index"]
    assert [key for key, _ in place.read(spec(place, "ark"))] == ["new"]
