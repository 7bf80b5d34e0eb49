"""`read`, `open` and `load`, on each of the three paths."""

import gzip
import os
import pickle
import random
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_client.tables import lookup
from tests.support.archives import assert_same, matrices, matrix_header, until_error, write_table


@pytest.mark.parametrize(("count", "rows"), [(0, 1), (6000, 2), (90, 700), (9, 20_000)])
def test_entries_of_any_size_in_order_and_by_key(place, count, rows):
    write_table("x.ark", table := matrices(count, rows, 20), "x.scp")
    keys = random.Random(0).choices(list(table), k=count)
    for spec in (place.path("x.ark"), place.path("x.scp")):
        assert_same(place.read(spec), table)
        with place.open(spec) as opened:
            assert (len(opened), list(opened)) == (count, list(table))
            for _ in range(2):  # the second time from memory
                assert opened.shapes() == {key: value.shape for key, value in table.items()}
            assert_same(opened.items(), table)
            assert all(map(np.array_equal, opened.get_many(keys), map(table.get, keys)))


@pytest.mark.parametrize("rows", [2, 3000])
def test_scripts_that_skip_reverse_and_interleave(place, rows):
    first, second = matrices(60, rows), matrices(60, rows, seed=1, prefix="other")
    lines = write_table("1.ark", first), write_table("2.ark", second)
    for chosen in (
        lines[0][::7],
        lines[0][::-1],
        [line for pair in zip(*lines, strict=True) for line in pair],
    ):
        Path("x.scp").write_text("".join(chosen))
        keys = [line.split()[0] for line in chosen]
        assert_same(place.read(place.path("x.scp")), {key: (first | second)[key] for key in keys})


def test_a_script_in_file_order_reads_its_archive_once(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).integers(200, 1600, 40).tolist()
    table = {f"utt{i}": np.full((count, 80), i, np.float32) for i, count in enumerate(rows)}
    write_table(tmp_path / "x.ark", table, tmp_path / "x.scp")
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, size, at: sizes.append(size) or pread(file, size, at))
    assert_same(kio.read(tmp_path / "x.scp"), table)
    assert 1 <= sum(sizes) / (tmp_path / "x.ark").stat().st_size < 1.03


def test_arrays_belong_to_the_caller(place):
    write_table("x.ark", matrices(3) | matrices(2, 9000, prefix="large"))
    for _, matrix in [*place.read(place.path("x.ark")), *place.open(place.path("x.ark")).items()]:
        assert matrix.flags.owndata and matrix.flags.writeable and matrix.flags.c_contiguous


def test_a_table_is_a_mapping(place):
    write_table("x.ark", table := matrices(3))
    opened = place.open(place.path("x.ark"))
    assert "utt00001" in opened and b"utt00001" in opened
    assert not any(key in opened for key in ("utt", "", "a b", "\ud800", 7))
    assert opened.get("nặng", 5) == 5 and opened.get_many([]) == []
    with pytest.raises(KeyError, match=r"x\.ark has no key 'Іван_selі_001'") as caught:
        opened.get_many(["utt00000", "Іван_selі_001"])
    assert isinstance(caught.value, kio.KioError)
    assert np.array_equal(opened["utt00002"], table["utt00002"])
    opened.close()
    with pytest.raises(kio.UsageError, match="closed"):
        opened["utt00002"]


def test_a_missing_file(place):
    Path("x.scp").write_text("a gone.ark:2\n")
    for attempt in (
        lambda: list(place.read(place.path("gone.ark"))),
        lambda: list(place.read(place.path("x.scp"))),
        lambda: place.open(place.path("gone.scp")),
        lambda: place.open(place.path("x.scp"))["a"],
        lambda: place.open(place.path("gone.*.ark")),
        lambda: place.load(place.path("gone.mat")),
    ):
        with pytest.raises(FileNotFoundError, match=r"gone\.") as caught:
            attempt()
        assert isinstance(caught.value, kio.KioError)


@pytest.mark.parametrize("kind", [None, "float_matrix"])
@pytest.mark.parametrize("offset", [0, 3, 10, 12, 30])
def test_a_wrong_offset(place, kind, offset):
    write_table("x.ark", matrices(2))
    Path("x.scp").write_text(f"a x.ark:{offset}\n")
    with pytest.raises(kio.KioError, match=f"x.scp, line 1, key 'a': x.ark, byte {offset}: "):
        list(place.read(place.path("x.scp"), kind))


def test_an_error_is_never_followed_by_a_clean_end(place):
    write_table("x.ark", matrices(2))
    os.truncate("x.ark", os.path.getsize("x.ark") - 1)
    reader = place.read(place.path("x.ark"))
    assert len(until_error(reader, kio.DataError)[0]) == 1
    with pytest.raises(kio.DataError):
        next(reader)


def test_zeros_after_the_last_entry_are_damage(place):
    write_table("x.ark", table := matrices(2))
    os.truncate("x.ark", 4096)
    assert_same(until_error(place.read(place.path("x.ark")), kio.DataError)[0], table)


def test_globs_are_in_numeric_order_and_may_be_gzipped(place):
    parts = {number: matrices(3, seed=number, prefix=f"job{number}-") for number in (1, 2, 10)}
    for number, part in parts.items():
        write_table(f"x.{number}.ark", part, f"x.{number}.scp")
        for name in (f"x.{number}.ark", f"x.{number}.scp"):
            data = Path(name).read_bytes()
            Path(f"{name}.gz").write_bytes(gzip.compress(data[:20]) + gzip.compress(data[20:]))
    table = parts[1] | parts[2] | parts[10]
    keys = list(table)[::-2]
    for pattern in ("x.*.ark", "x.*.scp", "x.*.ark.gz", "x.*.scp.gz"):
        assert_same(place.read(place.path(pattern)), table)
        opened = place.open(place.path(pattern))
        assert_same(zip(keys, opened.get_many(keys), strict=True), {key: table[key] for key in keys})
    assert np.array_equal(place.load(place.path("x.2.ark.gz:11")), parts[2]["job2-00000"])


def test_cut_gzip_gives_whole_entries_and_then_an_error(place):
    write_table("x.ark", table := matrices(400, 30))
    packed = gzip.compress(Path("x.ark").read_bytes())
    for size, least in ((len(packed) // 2, 150), (len(packed) - 3, 400)):
        Path("x.ark.gz").write_bytes(packed[:size])
        entries, error = until_error(place.read(place.path("x.ark.gz")), kio.DataError)
        assert_same(entries, dict(list(table.items())[: max(len(entries), least)]))
        assert "x.ark.gz, byte" in error and "ends too soon" in error


def test_a_list_of_specifiers_on_any_nodes_is_one_table(place):
    write_table("1.ark", first := matrices(3))
    write_table("2.ark", second := matrices(2, prefix="other"), "2.scp")
    specs = [f"ark:{place.path('1.ark')}", Path("2.scp")]
    assert_same(place.read(specs), first | second)
    opened = place.open(specs)
    keys = ["other00001", "utt00000", "other00001"]
    assert all(map(np.array_equal, opened.get_many(keys), map((first | second).get, keys)))
    assert (len(opened), "utt00002" in opened, "nobody" in opened) == (5, True, False)
    with pytest.raises(kio.MissingKeyError, match="nobody"):
        opened["nobody"]
    with pytest.raises(kio.DataError, match=r"'other00000' is there twice, in 2.scp and in 2.ark"):
        place.open([*specs, "2.ark"])["other00000"]


def joined_and_watched(place, monkeypatch, shards):
    """The shards as one open table, and a list that gets the shard's number and the keys of each fetch."""
    for number, shard in enumerate(shards):
        write_table(f"{number}.ark", shard)
    opened, asked = kio.open([place.path(f"{number}.ark") for number in range(len(shards))]), []
    for number, table in enumerate(lookup.opened(opened)._tables):

        def watched(keys, *rest, number=number, fetch=table.fetch, **options):
            asked.append((number, keys))
            return fetch(keys, *rest, **options)

        monkeypatch.setattr(table, "fetch", watched)
    return opened, asked


def test_a_joined_table_asks_only_the_tables_that_have_a_key(place, monkeypatch):
    shards = [matrices(4, seed=seed, prefix=f"shard{seed}-") for seed in range(3)]
    shards[2]["twice"] = shards[0]["twice"] = np.ones((1, 1), np.float32)
    opened, asked = joined_and_watched(place, monkeypatch, shards)
    keys = ["shard2-00001", "shard0-00003", "shard2-00001"]
    assert all(map(np.array_equal, opened.get_many(keys), map((shards[0] | shards[2]).get, keys)))
    assert asked == [(0, [b"shard0-00003"]), (2, [b"shard2-00001"] * 2)]
    assert "nobody" not in opened and len(asked) == 2
    with pytest.raises(kio.DataError, match=r"'twice' is there twice, in \S*0.ark and in \S*2.ark"):
        opened["twice"]


@pytest.mark.parametrize(("count", "asked_in_vain"), [(1, 2), (2000, 0)])
def test_a_large_table_is_listed_once_that_costs_less_than_asking(place, monkeypatch, count, asked_in_vain):
    shards = [matrices(2500, 1, 1, seed, prefix=f"shard{seed}-") for seed in range(2)]
    opened, asked = joined_and_watched(place, monkeypatch, shards)
    wanted = dict(islice(shards[1].items(), count))
    for _ in range(4):
        assert_same(zip(wanted, opened.get_many(wanted), strict=True), wanted)
    assert [number for number, _ in asked] == [0, 1] * asked_in_vain + [1] * (4 - asked_in_vain)


def test_a_local_script_may_name_urls(place):
    write_table("x.ark", table := matrices(1))
    Path("x.scp").write_text(f"all {place.path('x.ark')}:9\npart {place.path('x.ark')}:9[1:2]\n")
    assert_same(place.read("x.scp"), {"all": table["utt00000"], "part": table["utt00000"][1:3]})


def test_an_archive_may_start_at_an_offset(place):
    lines = write_table("x.ark", table := matrices(3))
    start = int(lines[1].rpartition(":")[2]) - len("utt00001 ")
    del table["utt00000"]
    assert_same(place.read(f"ark:{place.path('x.ark')}:{start}"), table)
    assert list(place.open(f"ark:{place.path('x.ark')}:{start}")) == list(table)


def test_an_offset_past_4_gib(place):
    matrix, offset = matrices(1)["utt00000"], (1 << 32) + 11
    with open("x.ark", "wb") as sparse:
        sparse.seek(offset)
        sparse.write(matrix_header(*matrix.shape) + matrix.tobytes())
    Path("x.scp").write_text(f"far x.ark:{offset}\n")
    assert_same(place.read(place.path("x.scp")), {"far": matrix})
    assert np.array_equal(place.open(place.path("x.scp"))["far"], matrix)


def test_empty_brackets_take_the_kind_of_their_table(place):
    Path("x.ark").write_text("a  [ ]\nb  [ 1 2.5 ]\n")
    Path("x.scp").write_text("a x.ark:2\nb x.ark:9\n")
    for spec in (place.path("x.ark"), place.path("x.scp")):
        assert dict(place.read(spec))["a"].shape == place.open(spec)["a"].shape == (0,)


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "padded": lambda text: text.replace(" ", "  ").replace("\n", " \n"),
    "no last line end": lambda text: text[:-1],
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_text_as_people_save_it(place, saved):
    def read(name, text, kind):
        Path(name).write_bytes(saved(text).encode())
        spec = f"{'scp' if name.endswith('scp') else 'ark'}:{place.path(name)}"
        entries, table = dict(place.read(spec, kind)), place.open(spec, kind)
        assert repr(table.get_many(entries)) == repr(list(entries.values()))
        return {key: getattr(value, "tolist", lambda value=value: value)() for key, value in entries.items()}

    assert read("text", "nặng xin chào\nsilent\nb no\xa0break\nlast\n", "token_vector") == {
        "nặng": ["xin", "chào"],
        "silent": [],
        "b": ["no\xa0break"],
        "last": [],
    }
    assert read("utt2spk", "a Іван\nb s\n", "token") == {"a": "Іван", "b": "s"}
    assert read("utt2num_frames", "a 12\nb 7\n", "int32") == {"a": 12, "b": 7}
    assert read("ali", "a 1 2\nb 7\n", "int32_vector") == {"a": [1, 2], "b": [7]}
    assert read("m.ark", "a  [\n  1 2\n  3 4 ]\nb  [\n  5 6 ]\n", None) == {
        "a": [[1, 2], [3, 4]],
        "b": [[5, 6]],
    }
    lines = write_table("x.ark", table := matrices(2))
    assert read("x.scp", "".join(lines), None) == {key: value.tolist() for key, value in table.items()}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("container", ["ark", "scp"])
def test_utf16_is_refused_by_name(place, encoding, container):
    Path("text").write_text("utt1 x.ark:5\n", encoding)
    with pytest.raises(kio.DataError, match=r"text.*UTF-16"):
        list(place.read(f"{container}:{place.path('text')}", "token_vector"))


def test_an_archive_read_as_a_script(place):
    write_table("x.ark", matrices(2))
    with pytest.raises(kio.DataError, match=r"x.ark.*Is it an archive"):
        place.open(f"scp:{place.path('x.ark')}")


@pytest.mark.parametrize("name", ["x.ark", "x.scp"])
@pytest.mark.parametrize("how", ["replaced", "overwritten", "removed"])
def test_an_open_table_is_pinned_and_the_next_open_is_not(place, name, how):
    write_table("x.ark", matrices(3), "x.scp")
    os.utime("x.ark", (0, 0))
    opened, new = place.open(place.path(name)), matrices(3, seed=1)
    opened["utt00000"], opened.shapes()
    if how != "overwritten":
        os.remove("x.ark")
    if how != "removed":
        write_table("x.ark", new)
    for attempt in (lambda: opened["utt00001"], opened.shapes, lambda: list(opened.items())):
        with pytest.raises(kio.ChangedError, match=r"x\.(ark|scp)"):
            attempt()
    if how != "removed":
        assert_same(place.open(place.path(name)).items(), new)


def test_a_stream_does_not_mix_versions(place):
    write_table("x.ark", old := matrices(60, 2000, 80))
    os.utime("x.ark", (0, 0))
    reader = place.read(place.path("x.ark"))
    entries = [next(reader)]
    write_table("new.ark", matrices(60, 2000, 80, seed=1))
    with open("x.ark", "r+b") as file:
        file.write(Path("new.ark").read_bytes())
    entries += until_error(reader, kio.ChangedError)[0]
    assert_same(entries, dict(list(old.items())[: len(entries)]))


def test_a_pickled_table_stays_pinned(place):
    write_table("x.ark", table := matrices(2), "x.scp")
    stored = pickle.dumps(kio.open(place.path("x.scp")))
    assert_same(pickle.loads(stored).items(), table)
    write_table("x.ark", matrices(3), "x.scp")
    with pytest.raises(kio.ChangedError):
        pickle.loads(stored)


def test_pipes_fifos_and_stdin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("x.ark", table := matrices(300, 100), "x.scp")
    for spec in ("ark:cat x.ark |", "ark,s,cs:gzip -c x.ark |", "scp:cat x.scp |"):
        assert_same(kio.read(spec), table)
        assert np.array_equal(kio.open(spec)["utt00123"], table["utt00123"])
    entries, error = until_error(kio.read("ark:cat x.ark; exit 3 |"), kio.CommandError)
    assert_same(entries, table)
    assert "exit status 3" in error
    for name in ("-", "/dev/stdin"):
        count = f"import kio_client as kio; print(len(list(kio.read('ark:{name}'))))"
        assert os.popen(f'cat x.ark | {sys.executable} -c "{count}"').read() == "300\n"


@pytest.mark.parametrize(
    "spec",
    [
        "x",
        "ark,scp:x",
        "ark,f:x",
        "ark, t:x",
        "ark:x ",
        "ARK:x",
        "ark:a|b",
        "ark:kio://",
        "ark:kio://h:0/x",
        [],
        None,
    ],
)
def test_bad_specifiers(spec):
    with pytest.raises(kio.UsageError):
        list(kio.read(spec))


def test_a_piped_script_that_stalls_holds_back_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("x.ark", table := matrices(3), "x.scp")
    with kio.read("scp:cat x.scp; sleep 60; exit 1 |") as reader:
        assert_same(islice(reader, 3), table)
