"""Single objects through kaldi_native_io's calls, on paths and URLs."""

from pathlib import Path

import kaldi_native_io as library
import numpy as np
import pytest

import kio_client as kio
from tests.support.values import exact

pytestmark = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)

GRID = np.arange(20).reshape(4, 5) / 4


@pytest.mark.parametrize("name", ["FloatMatrix", "DoubleMatrix", "FloatVector", "DoubleVector"])
@pytest.mark.parametrize("binary", [True, False])
def test_matrices_and_vectors_write_and_read_themselves(place, name, binary):
    ours, theirs = getattr(kio, name), getattr(library, name)
    numbers = GRID if "Matrix" in name else GRID[1]
    ours(numbers).write(wxfilename=place.path("ours"), binary=binary)
    theirs(numbers).write(wxfilename="theirs", binary=binary)
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    for part in ["", "[1:2]", "[:,3:4]"] if "Matrix" in name else [""]:
        assert exact(ours.read(place.path("theirs" + part))) == exact(theirs.read("theirs" + part))


@pytest.mark.parametrize(
    ("writer", "value", "call", "parts"),
    [
        ("FloatMatrixWriter", GRID, lambda module: module.FloatMatrix.read, ["", "[0:0]"]),
        ("FloatMatrixWriter", GRID, lambda module: module.MatrixShape.read, [""]),
        ("DoubleVectorWriter", GRID[0], lambda module: module.DoubleVector.read, [""]),
        ("Int32VectorWriter", [70_000, -1], lambda module: module.read_int32_vector, [""]),
        ("Int8VectorWriter", [7, -1], lambda module: module.read_int8_vector, [""]),
        ("WaveWriter", kio.WaveData(8000, GRID * 99), lambda module: module.read_wave, [""]),
        ("BlobWriter", b"abcde", lambda module: module.read_blob, ["", "[0:2]", "[3:3]", "[2:-1]", "[:]"]),
    ],
)
def test_an_offset_from_a_script_is_a_single_object(place, writer, value, call, parts):
    with getattr(kio, writer)("ark,scp:x.ark,x.scp") as table:
        table["first"] = table["second"] = value
    for rxfilename in Path("x.scp").read_text().split()[1::2]:
        for part in parts:
            assert exact(call(kio)(place.path(rxfilename + part))) == exact(call(library)(rxfilename + part))


def test_a_wav_file_and_a_pipe(place):
    wave = kio.WaveData(sample_freq=16000, data=kio.FloatMatrix(GRID * 400))
    kio.save("x.wav", wave)
    assert kio.read_wave(place.path("x.wav")) == kio.read_wave("cat x.wav |") == wave
    assert exact(kio.read_wave_info(place.path("x.wav"))) == exact(library.read_wave_info("x.wav"))
