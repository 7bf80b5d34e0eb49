"""`kio copy` of compressed audio."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest

from tests.support.servers import run_kio
from tests.support.sounds import RATE, SAMPLES


def write_entries(name, format="flac"):
    waves = {"a": (SAMPLES, RATE), "b": (SAMPLES[:99], RATE)}
    kaldiio.save_ark(name, waves, write_function="soundfile", write_kwargs={"format": format})


@pytest.mark.parametrize("format", ["flac", "wav"])
def test_audio_entries_become_wav_with_a_warning(format):
    write_entries("audio.ark", format)
    done = run_kio("copy", "audio.ark", "ark:wav.ark")
    assert done.returncode == 0 and done.stderr.count(b"--keep-audio") == 1
    np.testing.assert_array_equal(dict(kaldiio.load_ark("wav.ark"))["a"][1], SAMPLES)


def test_a_wav_in_an_audio_entry_is_kept_as_stored():
    write_entries("audio.ark", "wav")
    assert run_kio("copy", "audio.ark", "ark:kept.ark", "--keep-audio").returncode == 0
    assert Path("kept.ark").read_bytes() == Path("audio.ark").read_bytes()


@pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
def test_flac_entries_are_kept_as_stored_unless_they_are_damaged(place):
    write_entries("flac.ark")
    arguments = f"ark:{place.path('kept.ark')}", "--keep-audio"
    done = run_kio("copy", place.path("flac.ark"), *arguments)
    assert (done.returncode, done.stderr) == (0, b"")
    stored = Path("flac.ark").read_bytes()
    assert Path("kept.ark").read_bytes() == stored

    Path("bad.ark").write_bytes(stored[:9000] + bytes(9) + stored[9009:])
    done = run_kio("copy", "ark,p:bad.ark", *arguments)
    assert done.returncode == 0 and list(dict(kaldiio.load_ark("kept.ark"))) == ["b"]
