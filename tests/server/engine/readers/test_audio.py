"""Audio through the whole read path: the right samples, for few bytes read and few commands run."""

import gzip
import io
import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile

import kio_client as kio
from kio_client.core.backend import Detail, Rows, Segment, TableRef
from kio_client.tables.routing import open_table
from kio_client.values.unpacking import unpack
from kio_server.engine.limits import Limits
from kio_server.engine.storage.files import Descriptor
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.table_cache import TableCache
from tests.support.calls import in_a_call
from tests.support.servers import Server
from tests.support.windows import CASES

RATE = 8000
NOISE = np.random.default_rng(0).integers(-20_000, 20_000, (100 * RATE, 2), np.int16)


def sound(format, subtype="PCM_16", samples=NOISE):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, subtype, format=format)
    return file.getvalue()


def cut(table, *requests):
    """The samples of each (key, part), shaped (samples, channels)."""
    keys, parts = zip(*requests, strict=True)
    batches = table.fetch([key.encode() for key in keys], parts)
    return [wave.data.numpy().T for batch in batches for wave in unpack(batch, True)]


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """wav.scp has NOISE in every seekable form."""
    folder = tmp_path_factory.mktemp("recordings")
    wav, flac = sound("WAV"), sound("FLAC")
    files = {
        "a.wav": wav,
        "a.sph": sound("NIST"),
        "a.flac": flac,
        "24.wav": sound("WAV", "PCM_24"),
        "24.flac": sound("FLAC", "PCM_24"),
        "waves.ark": b"a " + wav + b"b AUDIO\4" + len(flac).to_bytes(4, "little") + flac + b"c " + wav,
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    sources = [*list(files)[:-1], "waves.ark:2", f"waves.ark:{len(wav) + 4}", "flac -c -d -s a.flac |"]
    (folder / "wav.scp").write_text("".join(f"r{i} {source}\n" for i, source in enumerate(sources)))
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The size of each read of a file in this process."""
    sizes, read = [], Descriptor.read
    monkeypatch.setattr(Descriptor, "read", lambda *call: sizes.append(len(data := read(*call))) or data)
    return sizes


def served_table(root, path, kind="", **options):
    site = ServedSite(str(root), **options)
    table = in_a_call(TableCache(site.limits).table, site, TableRef(path[-3:], path, kind))
    table.index()
    return table


@pytest.mark.parametrize("key", [f"r{i}" for i in range(8)])
def test_a_part_reads_little_more_than_itself(recordings, reads, key):
    table = served_table(recordings, "wav.scp")
    for part, expected in [
        (Segment(61.5, 62), NOISE[492_000:496_000]),
        (Segment(99.9, None, 1), NOISE[799_200:, 1:]),
        (Rows(0, 1), NOISE[:1]),
        (Rows(4096, 8192), NOISE[4096:8192]),
        (Rows(7, 7), NOISE[:0]),
    ]:
        reads.clear()
        np.testing.assert_array_equal(cut(table, (key, part))[0], expected)
        # FLAC is searched by bisection, in frames of up to 24 kB.
        most = 300_000 if key in ("r2", "r4", "r6", "r7") else 6 * len(expected) + 3000
        assert 0 < sum(reads) < most < NOISE.nbytes / 10


@pytest.mark.parametrize(("path", "count"), [("wav.scp", 8), ("waves.ark", 3)])
def test_shapes_come_from_headers(recordings, reads, path, count):
    for kind, detail in [("", Detail.SHAPES), ("wave_info", Detail.VALUES)]:
        table = served_table(recordings, path, kind)
        for entries in (table.stream, table.scan):
            reads.clear()
            assert [rows for batch in entries(detail) for rows in batch.rows] == [len(NOISE)] * count
            assert sum(reads) < 70_000
    reads.clear()
    [batch] = table.fetch([b"b" if count == 3 else b"r7"], [Segment(1, 3)], Detail.SHAPES)
    assert (batch.rows, batch.cols) == ([2 * RATE], [2]) and sum(reads) < 2000


def test_segments_are_those_of_extract_segments(recordings, kaldi, serve, monkeypatch):
    monkeypatch.chdir(recordings)
    rng = np.random.default_rng(1)
    starts = rng.integers(0, 99_000, 24) / 1000
    lines = [
        (f"r{i % 8}", start, round(start + rng.uniform(0.1, 1), 3), i % 2) for i, start in enumerate(starts)
    ]
    segments = "".join(f"s{i:02} r0 {start} {end} {side}\n" for i, (_, start, end, side) in enumerate(lines))
    kaldi("extract-segments 'scp:echo r0 a.wav |' - ark:segments.ark", segments.encode())
    expected = [wave.data.numpy().T for _, wave in kio.read("segments.ark")]
    for spec in ("wav.scp", f"{serve(recordings).url}/wav.scp"):
        found = cut(open_table(spec, "", None), *((key, Segment(*times)) for key, *times in lines))
        np.testing.assert_equal(found, expected)


def test_a_damaged_flac_never_gives_wrong_samples(tmp_path):
    flac, failures = sound("FLAC", samples=NOISE[:40_000]), 0
    (tmp_path / "wav.scp").write_text("r a.flac\n")
    flipped = (flac[:at] + bytes([flac[at] ^ 16]) + flac[at + 1 :] for at in range(200, len(flac), 3001))
    for damaged in (*flipped, *(flac[:size] for size in range(50, len(flac), 9001))):
        (tmp_path / "a.flac").write_bytes(damaged)
        table = served_table(tmp_path, "wav.scp")
        for rows in (Rows(100, 200), Rows(20_000, 21_000), Rows(39_000, 40_000)):
            try:
                np.testing.assert_array_equal(cut(table, ("r", rows))[0], NOISE[slice(*rows)])
            except kio.DataError as error:
                assert "a.flac" in str(error)
                failures += 1
    assert 20 < failures < 150


def test_a_flac_that_changes_during_a_seek_says_so(tmp_path, monkeypatch):
    (tmp_path / "a.flac").write_bytes(sound("FLAC"))
    (tmp_path / "wav.scp").write_text("r a.flac\n")
    table, read = served_table(tmp_path, "wav.scp"), Descriptor.read

    def truncating(descriptor, offset, size):
        if offset > 100_000:
            os.truncate(tmp_path / "a.flac", 1000)
        return read(descriptor, offset, size)

    monkeypatch.setattr(Descriptor, "read", truncating)
    with pytest.raises(kio.ChangedError):
        cut(table, ("r", Segment(50, 51)))


def test_files_that_cannot_be_sought_are_cut_too(tmp_path):
    flac, aiff = sound("FLAC", samples=NOISE[:9000]), sound("AIFF", samples=NOISE[:9000])
    (tmp_path / "a.flac").write_bytes(flac[:21] + bytes([flac[21] & 0xF0]) + bytes(20) + flac[42:])
    (tmp_path / "b.ark").write_bytes(b"b AUDIO\4" + len(aiff).to_bytes(4, "little") + aiff)
    (tmp_path / "c.gz").write_bytes(gzip.compress(flac))
    (tmp_path / "wav.scp").write_text("a a.flac\nb b.ark:2\nc gunzip -c c.gz |\n")
    found = cut(served_table(tmp_path, "wav.scp"), *((key, Segment(1)) for key in "aabc"))
    np.testing.assert_equal(found, [NOISE[8000:9000]] * 4)


def test_the_limit_for_an_entry_is_on_the_segment(recordings):
    table = served_table(recordings, "wav.scp", limits=Limits(max_entry_bytes=100_000))
    for key in ("r0", "r2"):
        assert len(cut(table, (key, Segment(50, 51)))[0]) == RATE
        with pytest.raises(kio.LimitError):
            cut(table, (key, Segment(50, 60)))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Lays out a wav.scp of two pipes, and gives the files that they have been run on."""
    program = tmp_path / "bin/decode"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nbasename "$1" >> {tmp_path}/runs\ncat "$1"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    Path("a.wav").write_bytes(sound("WAV", samples=NOISE[:16_000]))
    Path("b.wav").write_bytes(sound("WAV", samples=NOISE[16_000:32_000]))
    Path("wav.scp").write_text("a decode a.wav |\nb decode b.wav |\n")
    return lambda: Path("runs").read_text().split()


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("shapes_first", [False, True])
def test_a_pipe_runs_once(runs, serve, tmp_path, served, shapes_first):
    prefix = f"{serve(tmp_path, '--allow-command', 'decode').url}/" if served else ""
    table = open_table(f"{prefix}wav.scp", "", None)
    if shapes_first:
        assert [batch.rows for batch in table.scan(Detail.SHAPES)] == [[16_000, 16_000]]
    for _ in range(2):
        found = cut(
            table, *((key, Segment(start, start + 1)) for start in (0, 1) for key in "ab"), ("a", None)
        )
        expected = [NOISE[start : start + RATE] for start in (0, 16_000, 8000, 24_000)]
        np.testing.assert_equal(found, [*expected, NOISE[:16_000]])
    assert runs() == ["a.wav", "b.wav"]

    Path("a.wav").write_bytes(sound("WAV", samples=NOISE[:10]))
    assert len(cut(table, ("a", Segment(0)))[0]) == 10


def test_the_cache_is_bounded(runs, tmp_path):
    table = served_table(tmp_path, "wav.scp", programs=["decode"], limits=Limits(max_recording_bytes=100_000))
    cut(table, *((key, Segment(0, 1)) for key in "aaba"))
    assert runs() == ["a.wav", "b.wav", "a.wav"]


def test_a_pipes_log_does_not_make_it_run_again(runs):
    Path("wav.scp").write_text("a echo ran >> log && decode a.wav |\nb b.wav\n")
    cut(open_table("wav.scp", "", None), *((key, Segment(0, 1)) for key in "ababa"))
    assert runs() == ["a.wav"]


def test_the_next_open_runs_a_shell_command_again(runs):
    Path("wav.scp").write_text("r cat $(cat choice)|\n")
    for choice, first in [("a.wav", 0), ("b.wav", 16_000)]:
        Path("choice").write_text(choice)
        np.testing.assert_equal(cut(open_table("wav.scp", "", None), ("r", Rows(0, 9)))[0], NOISE[first:][:9])


def test_other_values_than_audio_are_not_kept(runs):
    Path("m.txt").write_text("[ 1 2 ]\n")
    Path("m.scp").write_text("m decode m.txt |\n")
    table = kio.open("m.scp", "float_vector")
    assert table["m"].tolist() == table["m"].tolist() == [1, 2]
    assert runs() == ["m.txt", "m.txt"]


@pytest.fixture(scope="module")
def case_server():
    server = Server(CASES, *(("--allow-command", "sox") if shutil.which("sox") else ()))
    yield server
    server.stop()


@pytest.fixture(params=["local", "served"])
def case(request, monkeypatch):
    """`case("folder/name")` is the path or the URL of a file of tests/cases."""

    def reach(path):
        monkeypatch.chdir((CASES / path).parent)
        return f"{request.getfixturevalue('case_server').url}/{path}" if reach.served else Path(path).name

    reach.served = request.param == "served"
    return reach


def segment_of(case, name):
    _, key, start, end, *channel = (CASES / "segments" / name).read_text().split()
    table = open_table(case("segments/wav.scp"), "", None)
    return cut(table, (key, Segment(float(start), float(end), *map(int, channel))))[0]


@pytest.mark.parametrize(
    ("name", "first", "count"),
    [
        ("to_end", 4000, 12000),
        ("rounding", 8008, 4016),
        ("small_overshoot", 12000, 4000),
        ("channel", 12000, 2000),
    ],
)
def test_the_edges_of_segments(case, name, first, count):
    np.testing.assert_array_equal(segment_of(case, name), np.c_[first : first + count])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("large_overshoot", "ends more than 0.5 s after"), ("starts_after_end", "starts after")],
)
def test_a_segment_outside_its_recording(case, name, cause):
    with pytest.raises(kio.DataError, match=rf"wav.scp, line 1, key 'r': r.wav: the segment .* {cause}"):
        segment_of(case, name)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *[(f"wav-streamed/{name}", (1, 800)) for name in ("ffmpeg", "plain", "sox", "zero")],
        ("wav-streamed/three_channels", (3, 800)),
        ("wav-streamed/real_sox", (1, 889)),
        ("wav-streamed/real_sox_3ch", (3, 889)),
        *[(f"wav-chunks/{name}", (1, 800)) for name in ("filler", "odd_chunk", "trailing")],
        *[(f"wav-formats/{name}", (1, 80)) for name in ("ext16", "ext24", "float32", "u8")],
        ("wav-formats/stereo", (2, 80)),
    ],
)
def test_every_form_of_wav_whole_and_in_part(case, name, shape):
    if "real_sox" in name and not shutil.which("sox"):
        pytest.skip("sox is not on PATH")
    spec = case(f"{name}.scp")
    ((key, wave),) = kio.read(spec)
    samples = wave.data.numpy()
    assert (samples.shape, samples.dtype, kio.open(spec).shapes()) == (shape, np.float32, {key: shape})
    assert kio.open(spec, "wave_info")[key].sample_count == shape[1]
    if "streamed" not in name:
        ramp = np.arange(shape[1]) * (256 if "u8" in name else 1)
        np.testing.assert_array_equal(samples, [ramp, ramp + 10_000][: shape[0]])
    np.testing.assert_array_equal(cut(open_table(spec, "", None), (key, Segment(0.005)))[0], samples.T[40:])


def test_chunks_after_the_samples_in_an_archive(case):
    table = open_table(case("wav-chunks/trailing.ark"), "", None)
    np.testing.assert_equal(
        cut(table, ("b", Rows(798, 800)), ("a", Rows(0, 2))), [np.c_[798:800], np.c_[0:2]]
    )


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("wav-damaged/cut.scp", kio.DataError, r"cut.wav.*needs .* bytes"),
        ("wav-damaged/no_samples.scp", kio.DataError, "has no samples"),
        ("wav-streamed/streamed.ark", kio.DataError, "key 'a'.*placeholder"),
        ("pipe-fails/half.scp", kio.CommandError, "status 3"),
        ("pipe-fails/parens.scp", kio.CommandError, "(?i)syntax error"),
    ],
)
def test_bad_audio_is_an_error_however_it_is_read(case, name, error, cause):
    spec = case(name)
    if case.served and "pipe" in name:
        error, cause = kio.AccessError, "shell"
    children = psutil.Process().children()
    for attempt in (
        lambda: list(kio.read(spec)),
        lambda: kio.open(spec).shapes(),
        lambda: cut(open_table(spec, "", None), ("u", Rows(0, 1))),
    ):
        with pytest.raises(error, match=cause):
            attempt()
    assert set(psutil.Process().children()) <= set(children)
