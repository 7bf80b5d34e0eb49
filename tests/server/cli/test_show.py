"""`kio show`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import kio_client as kio
from kio_client.core.kinds import KINDS
from kio_server.cli import pictures
from kio_server.cli.demo import SAMPLE
from kio_server.cli.show import show

MATRIX = np.float32([[1, 2], [3, np.nan]])
MATRIX_LINES = "min 1, max 3, mean 2, deviation 0.816497; 1 NaN or infinite\n[[ 1.  2.]\n [ 3. nan]]"
WAVE = kio.WaveData(8000, np.full(8, 3))
SHOWN = {
    **dict.fromkeys(
        ("float_matrix", "double_matrix", "compressed_matrix"), (MATRIX, f", 2 x 2\n{MATRIX_LINES}")
    ),
    "htk_matrix": (
        (MATRIX, kio.HtkHeader(2, 100_000, 8, 9)),
        f", 2 x 2, sample period 100000, sample kind 9\n{MATRIX_LINES}",
    ),
    "matrix_shape": (MATRIX, ", 2 x 2"),
    "float_vector": ([], ", length 0\n[]"),
    "double_vector": ([0.5], ", length 1\nmin 0.5, max 0.5, mean 0.5, deviation 0\n[0.5]"),
    "int32_vector": ([7, 1234567], ", length 2\nmin 7, max 1234567\n[      7 1234567]"),
    "int8_vector": ([-1], ", length 1\nmin -1, max -1\n[-1]"),
    "int32_vector_vector": ([[1, 2], []], ", length 2\n0: [1 2]\n1: []"),
    "int32_pair_vector": ([(1, 2)], ", 1 x 2\nmin 1, max 2\n[[1 2]]"),
    "float_pair_vector": ([(1, 3)], ", 1 x 2\nmin 1, max 3, mean 2, deviation 1\n[[1. 3.]]"),
    "int32": (5, "\n5"),
    "float": (0.1, "\n0.1"),
    "double": (1 / 3, "\n0.3333333333333333"),
    "bool": (True, "\nTrue"),
    "token": ("é", "\né"),
    "token_vector": (["a", "b"], ", length 2\na b"),
    "posterior": ([[(3, 0.1), (7, 0.9)], []], ", length 2\n0: 3 0.1  7 0.9\n1:"),
    "gauss_post": ([[(3, np.float32([1, 2]))]], ", length 1\n0: 3 [1. 2.]"),
    "wave": (WAVE, f", 1 x 8, 8000 Hz, 0.001 s\nmin 3, max 3, mean 3, deviation 0\n[[{'3. ' * 7}3.]]"),
    "wave_info": (WAVE, ", 1 x 8, 8000 Hz, 0.001 s, 16 bits"),
    "blob": (b"a\x1b", f", length 2\n0: {'61 1b':<48} a."),
}


@pytest.fixture
def shown(capfd):
    def run(*arguments):
        show.main(list(map(str, arguments)), standalone_mode=False)
        sys.stdout.flush()
        return capfd.readouterr().out

    return run


def store(kind, value, key="u"):
    stored_as = {"matrix_shape": "float_matrix", "compressed_matrix": "float_matrix", "wave_info": "wave"}
    with kio.create("x.ark", stored_as.get(kind, kind)) as writer:
        writer[key] = value


@pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind(shown, place, kind):
    value, text = SHOWN[kind]
    store(kind, value)
    assert shown(place.path("x.ark"), "u", "--kind", kind) == f"u: {kind}{text}\n"


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int32_vector", range(100_000, 102_000)),
        ("int32_vector_vector", [[i] for i in range(101_000, 101_100)]),
    ],
)
def test_a_long_value_is_abridged_unless_all_is_asked_for(shown, kind, value):
    store(kind, list(value))
    short, everything = (shown("x.ark", "u", "--kind", kind, *flags) for flags in ([], ["--all"]))
    assert "..." in short and "101050" not in short and "..." not in everything and "101050" in everything


def test_a_terminal_gets_no_control_characters(shown, monkeypatch):
    Path("text").write_bytes("u\x9b red\x9b31m\n".encode())
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    assert shown("ark:text", "u\x9b", "--kind", "token") == "u\\x9b: token\nred\\x9b31m\n"


def test_a_key_that_is_absent_or_unreadable(shown):
    Path("x.scp").write_text("u gone.ark:2\n")
    with pytest.raises(kio.MissingKeyError, match="no key 'v'"):
        shown("x.scp", "v")
    with pytest.raises(kio.MissingFileError, match=r"gone\.ark"):
        shown("scp,p:x.scp", "u")


def test_the_picture_of_the_sample(shown):
    key, feats = next(kio.read(SAMPLE / "feats.ark"))
    assert shown(SAMPLE / "feats.ark", key, "--png", "x.png").startswith(
        f"{key}: float_matrix, {len(feats)} x 80, stored as CM\n"
    )
    assert len(np.unique(imread("x.png").reshape(-1, 4), axis=0)) > 200


def test_a_tone_is_drawn_at_its_frequency():
    tone = np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000).astype(np.float32)
    decibels = pictures._spectrogram(tone, 8000)
    assert set(decibels[5:-5].argmax(axis=1) * 4000 / (decibels.shape[1] - 1)) == {1000}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("wave", kio.WaveData(8000, [[0], [0]])),
        ("int32_vector", [1, 1, 2]),
        ("htk_matrix", SHOWN["htk_matrix"][0]),
    ],
)
def test_pictures_of_odd_values_and_keys(shown, kind, value):
    store(kind, value, key := "語$\\x$")
    shown("x.ark", key, "--kind", kind, "--png", "picture")
    assert Path("picture").read_bytes().startswith(b"\x89PNG")


def test_what_cannot_be_drawn(shown):
    for kind, value, path, error, words in [
        ("token", "a", "x.png", kio.UsageError, "this is a token"),
        ("float_vector", [], "x.png", kio.UsageError, "empty"),
        ("float_vector", [1], "no/x.png", kio.MissingFileError, "no/x.png"),
    ]:
        store(kind, value)
        with pytest.raises(error, match=words):
            shown("x.ark", "u", "--kind", kind, "--png", path)


def test_without_matplotlib(tmp_path):
    program = "import sys; sys.modules['matplotlib'] = None; from kio_server.cli import main; main()"
    command = [sys.executable, "-c", program, "show", SAMPLE / "feats.ark", "u", "--png", tmp_path / "x.png"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stderr) == (
        1,
        b"kio: --png needs matplotlib: pip install 'kaldi-kio[plot]'\n",
    )
