"""Where kio departs from kaldiio. docs/migrating.md has the list."""

import io
import os
from pathlib import Path

import kaldiio as theirs
import numpy as np
import pytest

import kio_client as kio
from kio_client import kaldiio as ours

MATRIX = np.arange(6000, dtype=np.float32).reshape(300, 20)
WAVE = (16000, np.arange(8000, dtype=np.int16))


@pytest.mark.parametrize(("value", "function"), [([1], "pickle"), (np.array([{}]), "numpy")])
def test_pickles_are_neither_read_nor_written(at, value, function):
    theirs.save_ark("t.ark", {"a": value}, write_function=function)
    with pytest.raises(kio.DataError, match="pickle"):
        list(ours.load_ark(f"{at}t.ark"))
    with pytest.raises(kio.DataError, match="pickle"):
        ours.load_mat(f"{at}t.ark:2")
    with pytest.raises(ValueError, match=r"Pickles|integers or floats"):
        ours.save_ark(f"{at}o.ark", {"a": value}, write_function=function)
    with pytest.raises(kio.BadValueError, match="not one whole array"):
        kio.save(f"{at}o.mat", Path("t.ark").read_bytes()[2:], "any")


@pytest.mark.parametrize("value", [MATRIX, MATRIX[0], WAVE], ids=["matrix", "vector", "wave"])
def test_a_cut_entry_raises_after_the_whole_ones(at, value, caplog):
    theirs.save_ark("t.ark", {"a": value, "b": value}, "t.scp")
    os.truncate("t.ark", os.path.getsize("t.ark") - 8)
    for spec in (f"ark:{at}t.ark", f"scp:{at}t.scp"):
        entries = iter(ours.ReadHelper(spec))
        assert next(entries)[0] == "a"
        with pytest.raises(kio.DataError, match=r"t\.ark, byte .*interrupted"):
            next(entries)
        caplog.clear()
        assert [key for key, _ in ours.ReadHelper(f"p,{spec}")] == ["a"]
        assert "interrupted" in caplog.text


def test_big_endian_is_refused_and_never_misread(at):
    theirs.save_ark("t.ark", {"a": MATRIX}, endian=">")
    with pytest.raises(kio.UsageError, match="little-endian"):
        ours.load_ark(f"{at}t.ark", endian=">")
    with pytest.raises(kio.UsageError, match="little-endian"):
        ours.save_ark(f"{at}o.ark", {"a": MATRIX}, endian=">")
    with pytest.raises((kio.DataError, kio.LimitError)):
        list(ours.load_ark(f"{at}t.ark"))


def test_a_failed_command_raises(here):
    theirs.save_ark("t.ark", {"a": MATRIX})
    with pytest.raises(kio.CommandError):
        list(ours.ReadHelper("ark:cat t.ark; false |"))
    with pytest.raises(kio.CommandError, match="status 1"):
        ours.load_scp("echo a t.ark:2; false |")
    with (
        pytest.raises(kio.CommandError, match="status 3"),
        ours.WriteHelper("ark:| cat >o; exit 3") as writer,
    ):
        writer["a"] = MATRIX


@pytest.mark.parametrize("part", ["[300:301]", "[0:400]", "[5:2]", "[0:1,0:20]", "[-3:-1]", "[0,0,0]"])
def test_a_range_outside_the_value_raises(here, part):
    theirs.save_mat("t.mat", MATRIX)
    with pytest.raises(kio.DataError, match="range"):
        ours.load_mat(f"t.mat{part}")


@pytest.mark.parametrize(
    "line", ["a 0.6 0.7", "a 0 1.1", "a 0.2 0.1", "a -0.1 0.2", "a nan 1", "a 0", "b 0 0.1"]
)
def test_a_segment_outside_its_recording_raises(here, line):
    theirs.save_ark("t.ark", {"a": WAVE}, "t.scp")
    with pytest.raises(kio.DataError, match="key 'u'"):
        ours.load_scp("t.scp", segments=io.StringIO(f"u {line}\n"))["u"]


def test_scripts_as_people_save_them(here):
    theirs.save_ark("t.ark", {"a": MATRIX})
    Path("t.scp").write_bytes(b"\xef\xbb\xbfa t.ark:2 \r\n\r\nb\tt.ark:2")
    assert [(key, value.shape) for key, value in ours.load_scp(Path("t.scp")).items()] == [
        (key, MATRIX.shape) for key in "ab"
    ]
    for text, cause in [("a t.ark:2\na t.ark:3\n", "twice"), ("a t.ark:2\nb\n", "line 2")]:
        with pytest.raises(kio.DataError, match=cause):
            ours.load_scp(io.StringIO(text))
    with pytest.raises(FileNotFoundError, match=r"gone\.ark"):
        ours.load_mat("gone.ark:2")


def test_text_is_float_unless_every_number_is_an_integer():
    found = dict(ours.load_ark(io.BytesIO(b"a  [ 0 0.5 ]\nb  [ 1e-05 ]\nc \nd 1\n")))
    expected = {"a": np.float32([0, 0.5]), "b": np.float32([1e-5]), "c": np.int32([]), "d": np.int32([1])}
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_array_equal(found[key], value, strict=True)


@pytest.mark.parametrize(
    ("key", "value", "options"),
    [
        ("a b", MATRIX, {}),
        ("", MATRIX, {}),
        ("b", MATRIX.astype(np.int64), {}),
        ("b", (16000, MATRIX[0]), {}),
        ("b", (16000, WAVE[1][None]), {}),
        ("b", MATRIX, {"compression_method": 6}),
        ("b", MATRIX * np.nan, {"compression_method": 2}),
        ("b", (16000, MATRIX[:, 0]), {"write_function": "soundfile"}),
    ],
)
def test_a_refused_entry_leaves_no_trace(at, key, value, options):
    good = WAVE if "write_function" in options else MATRIX[:2]
    with ours.WriteHelper(f"ark,scp:{at}o.ark,{at}o.scp", **options) as writer:
        with pytest.raises(kio.BadValueError):
            writer(key, value)
        writer("good", good)
    assert [key for key, _ in theirs.load_ark("o.ark")] == ["good"]
    assert [key for key, _ in ours.load_scp_sequential(f"{at}o.scp")] == ["good"]


def test_a_script_needs_an_archive_that_has_offsets(here):
    for ark in (io.BytesIO(), "| cat > o.ark", "-"):
        with pytest.raises(TypeError, match="plain file"):
            ours.save_ark(ark, {"a": MATRIX}, "o.scp")
    assert not os.listdir()


def test_what_a_server_cannot_do(shared_server):
    url = f"{shared_server.url}/never"
    for call in (
        lambda: ours.save_ark(url, {}, append=True),
        lambda: ours.save_ark(url, {}, io.StringIO()),
        lambda: ours.open_like_kaldi(url),
        lambda: ours.load_scp(url, separator=","),
    ):
        with pytest.raises(kio.UsageError):
            call()


def test_no_more_files_stay_open_than_were_asked_for(here):
    for number in range(6):
        ours.save_ark(f"{number}.ark", {f"k{number}": MATRIX}, "t.scp", append=True)
    lazy = ours.load_scp("t.scp", max_cache_fd=2)
    assert len(list(lazy.values())) == 6
    held = [path for path in Path("/proc/self/fd").iterdir() if path.resolve().parent == Path.cwd()]
    assert len(held) == 2


def test_a_numpy_header_is_not_evaluated(tmp_path):
    ark, array = tmp_path / "a.ark", np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    ours.save_ark(ark, {"a": array}, write_function="numpy")
    ark.write_bytes(ark.read_bytes().replace(b"}", b"("))
    [(_, loaded)] = ours.load_ark(ark)
    assert (loaded.tolist(), loaded.dtype, loaded.flags.writeable) == (array.tolist(), array.dtype, True)
