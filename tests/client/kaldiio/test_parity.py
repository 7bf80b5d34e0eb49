"""kaldiio itself is the oracle, for the bytes that are written and for the values that are read."""

import copy
import gzip
import inspect
import io
import multiprocessing
import pickle
from pathlib import Path

import kaldiio as theirs
import numpy as np
import pytest
import soundfile

from kio_client import kaldiio as ours

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)

RNG = np.random.default_rng(14)
MATRIX = RNG.normal(size=(300, 20)).astype(np.float32)
SAMPLES = RNG.integers(-20000, 20000, (8000, 2)).astype(np.int16)
MONO = SAMPLES[:, 0].copy()
ARRAYS = {
    "large": MATRIX,
    "small": MATRIX[:3, :2],
    "column": MATRIX[:5, :1],
    "transposed": MATRIX.T,
    "double": MATRIX.astype(np.float64),
    "vector": MATRIX[0],
    "long-vector": MATRIX.ravel(),
    "double-vector": MATRIX[0].astype(np.float64),
    "ints": np.arange(-5, 3000, dtype=np.int32),
    "ключ": np.array([7], np.int32),
}
WAVES = {"mono": (16000, MONO), "stereo": (8000, SAMPLES)}
CASES = {
    "binary": (
        ARRAYS | WAVES | {"none": np.zeros(0, np.float32), "8-bit": (8000, MONO.astype(np.uint8))},
        {},
    ),
    "text": (ARRAYS | {"int-matrix": SAMPLES[:4].astype(np.int64), "row": MATRIX[:1]}, {"text": True}),
    "numpy": (
        ARRAYS | {"int16": SAMPLES, "cube": np.ones((2, 3, 4), np.float16), "flags": MONO > 0},
        {"write_function": "numpy"},
    ),
    "wav": (WAVES | {"reversed": (MONO / 32768, 16000)}, {"write_function": "soundfile"}),
    "flac": (WAVES, {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}),
    "flac-24": (
        {"floats": (16000, MATRIX.ravel() / 8)},
        {"write_function": "soundfile", "write_kwargs": {"format": "flac", "subtype": "PCM_24"}},
    ),
}


def assert_same(found, expected):
    if isinstance(expected, tuple):
        assert type(found) is tuple
        assert (type(found[0]), found[0]) == (int, expected[0])
        found, expected = found[1], expected[1]
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.flags.writeable
    assert found.flags.aligned


def assert_same_entries(found, expected):
    found, expected = list(found), list(expected)
    assert [key for key, _ in found] == [key for key, _ in expected] != []
    for (_, value), (_, wanted) in zip(found, expected, strict=True):
        assert_same(value, wanted)


def places(script):
    return dict(line.split() for line in Path(script).read_text().splitlines())


def test_every_public_name_takes_the_same_arguments():
    names = [name for name, value in vars(theirs).items() if callable(value)]
    assert sorted(names) == sorted(ours.__all__)
    for name in names:
        mine, wanted = (
            [
                (each.name, each.default)
                for each in inspect.signature(getattr(module, name)).parameters.values()
            ]
            for module in (ours, theirs)
        )
        assert mine[: len(wanted)] == wanted


@pytest.mark.parametrize("case", CASES)
def test_the_same_bytes_are_written(at, case):
    values, options = CASES[case]
    theirs.save_ark("t.ark", values, "t.scp", **options)
    ours.save_ark(f"{at}o.ark", values, f"{at}o.scp", **options)
    assert Path("o.ark").read_bytes() == Path("t.ark").read_bytes()
    offsets = [{key: name.split(":")[1] for key, name in places(f"{who}.scp").items()} for who in "ot"]
    assert offsets[0] == offsets[1]


@pytest.mark.parametrize("case", CASES)
def test_the_same_values_are_read(at, case):
    values, options = CASES[case]
    theirs.save_ark("t.ark", values, "t.scp", **options)
    expected = list(theirs.load_ark("t.ark"))
    assert_same_entries(ours.load_ark(f"{at}t.ark"), expected)
    assert_same_entries(ours.load_scp_sequential(f"{at}t.scp"), expected)
    assert_same_entries(ours.ReadHelper(f"scp:{at}t.scp"), expected)
    lazy = ours.load_scp(f"{at}t.scp", max_cache_fd=2)
    assert_same_entries([(key, lazy[key]) for key in lazy], expected)
    assert_same_entries([(key, ours.load_mat(at + name)) for key, name in places("t.scp").items()], expected)


def test_both_kernels_read_a_mixed_archive(here, implementation):
    theirs.save_ark("t.ark", CASES["binary"][0], "t.scp")
    assert_same_entries(ours.load_ark("t.ark"), theirs.load_ark("t.ark"))
    assert_same_entries(ours.load_scp("t.scp").items(), theirs.load_ark("t.ark"))


@pytest.mark.parametrize("case", CASES)
def test_a_stream_may_arrive_in_pieces_of_any_size(case):
    class Trickle(io.BytesIO):
        def read1(self, size):
            return self.read(1 if self.tell() < 300 else 997)

    values, options = CASES[case]
    theirs.save_ark(file := io.BytesIO(), values, **options)
    assert_same_entries(ours.load_ark(Trickle(file.getvalue())), theirs.load_ark(io.BytesIO(file.getvalue())))


@pytest.mark.parametrize("method", range(1, 8))
def test_compression_agrees_to_one_step(at, method):
    matrix = {4: np.round(MATRIX * 1000), 6: np.round(abs(MATRIX) * 40), 7: abs(MATRIX) / 8}.get(
        method, MATRIX
    )
    values = {"tall": matrix, "short": matrix[:4]}
    for module, name in [(theirs, "t.ark"), (ours, f"{at}o.ark")]:
        with module.WriteHelper(f"ark:{name}", compression_method=method) as writer:
            for key, value in values.items():
                writer(key, value)
    mine, wanted = (np.fromfile(f"{who}.ark", np.uint8) for who in "ot")
    assert (mine != wanted).mean() <= (0 if method in (4, 6) else 0.01)
    for name in ("t.ark", "o.ark"):
        for (_, found), (_, expected) in zip(ours.load_ark(at + name), theirs.load_ark(name), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(found, expected, atol=1e-6 * np.ptp(matrix))


def test_soundfile_flac_is_soundfile_with_that_format(here):
    theirs.save_ark("t.ark", WAVES, **CASES["flac"][1])
    ours.save_ark("o.ark", WAVES, write_function="soundfile_flac")
    assert Path("o.ark").read_bytes() == Path("t.ark").read_bytes()


@pytest.mark.parametrize("key", ARRAYS)
def test_single_objects(at, key):
    assert ours.save_mat(f"{at}o.mat", ARRAYS[key]) == theirs.save_mat("t.mat", ARRAYS[key])
    assert Path("o.mat").read_bytes() == Path("t.mat").read_bytes()
    assert_same(ours.load_mat(f"{at}t.mat"), ARRAYS[key])


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_audio_files(at, name):
    soundfile.write(name, SAMPLES, 16000)
    assert_same(ours.load_mat(at + name), theirs.load_mat(name))


@pytest.mark.parametrize("part", ["[2:5]", "[2:5,3:3]", "[,1:2]", "[298:301]", "[4]", "[0:9:3,:]"])
def test_ranges(at, part):
    theirs.save_ark("t.ark", {"a": MATRIX})
    assert_same(ours.load_mat(f"{at}t.ark:2{part}"), theirs.load_mat(f"t.ark:2{part}"))


def test_ranges_in_a_script(at):
    theirs.save_ark("t.ark", ARRAYS | WAVES, "t.scp")
    names = places("t.scp")
    parts = {"large": "[2:5,3:3]", "vector": "[1:4]", "ints": "[7:9]", "stereo": "[10:19]"}
    Path("r.scp").write_text("".join(f"{key} {names[key]}{part}\n" for key, part in parts.items()))
    assert_same_entries(ours.load_scp(f"{at}r.scp").items(), theirs.load_scp("r.scp").items())


@pytest.mark.parametrize("options", [{}, {"write_function": "soundfile"}])
def test_segments_truncate_their_times(at, options):
    theirs.save_ark("t.ark", WAVES, "t.scp", **options)
    Path("segments").write_text("a mono 0.00006 0.29999\nb stereo 0.5 -1\nc mono 0.25 0.6\n")
    expected = list(theirs.ReadHelper("scp:t.scp", segments="segments"))
    assert len(expected[0][1][1]) == 4799
    assert_same_entries(ours.ReadHelper(f"scp:{at}t.scp", segments=f"{at}segments"), expected)
    assert_same_entries(ours.load_scp(f"{at}t.scp", segments=f"{at}segments").items(), expected)


def test_appending_by_name_and_to_open_files(here):
    written = []
    for module in (theirs, ours):
        module.save_ark("a.ark", {"first": MATRIX}, "a.scp")
        module.save_ark("a.ark", WAVES, "a.scp", append=True)
        with open("a.ark", "ab") as ark, open("a.scp", "a") as scp:
            for key, value in ARRAYS.items():
                module.save_ark(ark, {key: value}, scp=scp, append=True)
        written.append((Path("a.ark").read_bytes(), Path("a.scp").read_text()))
    assert written[0] == written[1]


def test_pipes_and_open_files(here):
    with ours.WriteHelper("ark:| gzip -c > a.gz") as writer:
        for key, value in ARRAYS.items():
            writer[key] = value
    assert_same_entries(ours.ReadHelper("ark:gunzip -c a.gz |"), theirs.ReadHelper("ark:gunzip -c a.gz |"))
    with ours.open_like_kaldi("gunzip -c a.gz |", "rb") as pipe, gzip.open("a.gz") as expanded:
        for file in (pipe, expanded):
            assert_same_entries(ours.load_ark(file), ARRAYS.items())
    soundfile.write("a.wav", MONO, 16000)
    script = io.StringIO("a,cat a.wav |\n")
    assert_same(ours.load_scp(script, separator=",")["a"], (16000, MONO))
    assert not script.closed


def test_a_second_loop_goes_on_where_the_first_stopped(here):
    theirs.save_ark("t.ark", ARRAYS, "t.scp")
    for module in (theirs, ours):
        with module.ReadHelper("scp:t.scp") as reader:
            next(iter(reader))
            assert [key for key, _ in reader] == list(ARRAYS)[1:]


def test_kaldis_text(here):
    Path("t.ark").write_text("ali 1 2 3 \nm  [\n  0.5 1 \n  2 3 ]\nv  [ 1.5 2 ]\nn 12345\n")
    assert_same_entries(ours.load_ark("t.ark"), theirs.load_ark("t.ark"))


@pytest.mark.parametrize(
    "text", ["ark:a", "scp,p:a,b", "ark,t,f,scp:a,b", "scp,ark:a,b", "ark,s,cs:cat a:b |"]
)
def test_specifiers(text):
    assert ours.parse_specifier(text) == theirs.parse_specifier(text)


def test_a_lazy_loader_survives_pickling_and_forks(at):
    theirs.save_ark("t.ark", ARRAYS, "t.scp")
    lazy = ours.load_scp(f"{at}t.scp", max_cache_fd=1)

    def check(loader):
        for _ in range(5):
            assert_same_entries([(key, loader[key]) for key in ARRAYS], ARRAYS.items())

    check(lazy)
    children = [multiprocessing.get_context("fork").Process(target=check, args=[lazy]) for _ in range(2)]
    for child in children:
        child.start()
    for loader in (lazy, pickle.loads(pickle.dumps(lazy)), copy.deepcopy(lazy)):
        check(loader)
    for child in children:
        child.join()
        assert child.exitcode == 0
