"""`kio copy` of compressed audio."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest

from tests.support.servers import run_kio
from tests.support.sounds import RATE, SAMPLES


def write_flac_entries(name):
    waves = {"a": (SAMPLES, RATE), "b": (SAMPLES[:99], RATE)}
    kaldiio.save_ark(name, waves, write_function="soundfile", write_kwargs={"format": "flac"})


def test_flac_entries_become_wav_with_a_warning():
    write_flac_entries("flac.ark")
    done = run_kio("copy", "flac.ark", "ark:wav.ark")
    assert done.returncode == 0 and done.stderr.count(b"--keep-audio") == 1
    np.testing.assert_array_equal(dict(kaldiio.load_ark("wav.ark"))["a"][1], SAMPLES)


@pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
def test_flac_entries_are_kept_as_stored_unless_they_are_damaged(place):
    write_flac_entries("flac.ark")
    arguments = f"ark:{place.path('kept.ark')}", "--keep-audio"
    done = run_kio("copy", place.path("flac.ark"), *arguments)
    assert (done.returncode, done.stderr) == (0, b"")
    stored = Path("flac.ark").read_bytes()
    assert Path("kept.ark").read_bytes() == stored

    Path("bad.ark").write_bytes(stored[:9000] + bytes(9) + stored[9009:])
    done = run_kio("copy", "ark,p:bad.ark", *arguments)
    assert done.returncode == 0 and list(dict(kaldiio.load_ark("kept.ark"))) == ["b"]
