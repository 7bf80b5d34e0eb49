"""The FLAC kernel gives libsndfile's samples, or declines."""

import numpy as np
import pytest

from kio_client import kernels
from kio_client.core.errors import DataError
from kio_client.values import flac
from tests.support.sounds import SAMPLES, as_soundfile_reads, by_ffmpeg, by_soundfile

_RANDOM = np.random.default_rng(0)
_WHITE = _RANDOM.integers(-(2**31), 2**31, (9000, 3), np.int32)
_SHORT = SAMPLES[12_000:21_000]
SIGNALS = {
    "tones": SAMPLES,
    "one sample": SAMPLES[:1],
    "silence": np.zeros(700_000, np.int16),
    "white": _WHITE,
    "wasted bits": _SHORT & ~7,
    "spikes": np.where(_RANDOM.random(9000) < 0.002, 32767, 0).astype(np.int16),
    "alike channels": np.c_[_SHORT, _SHORT + _WHITE[:, 0] % 5].astype(np.int16),
    "opposite extremes": np.c_[_WHITE[:, 0], ~_WHITE[:, 0]],
}


def by_kernel(file):
    sound = flac.stream_info(file).sound
    out = np.empty((sound.samples, sound.channels), sound.dtype)
    return out if kernels.decode_flac(file, out) else None


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize("signal", SIGNALS)
def test_files_of_libflac(compiled, signal, subtype):
    for level in (0, 1):
        file = by_soundfile("FLAC", subtype, SIGNALS[signal], compression_level=level)
        np.testing.assert_array_equal(by_kernel(file), as_soundfile_reads(file))


@pytest.mark.parametrize(
    "options",
    [
        "-ch_mode left_side -frame_size 192 -ar 11025",
        "-ch_mode right_side -frame_size 100 -lpc_type fixed",
        "-ch_mode mid_side -frame_size 5000 -min_prediction_order 32 -max_prediction_order 32 -ar 12000",
    ],
)
def test_files_of_ffmpeg(compiled, options):
    file = by_ffmpeg(f"{options} -f flac", by_soundfile("WAV", samples=SIGNALS["alike channels"]))
    np.testing.assert_array_equal(by_kernel(file), as_soundfile_reads(file))


def test_no_damage_gives_other_samples(implementation):
    samples = SAMPLES[15_000:18_000]
    file = by_soundfile("FLAC", samples=samples, compression_level=0)
    first, second = (
        file.index(b"\xff\xf8" + file[file.index(b"\xff\xf8") + 2 :][:2] + n) for n in (b"\0", b"\1")
    )
    damaged = [file[:size] for size in range(50, len(file), 97)]
    damaged += [
        file[:at] + bytes([file[at] ^ 1 << at % 8]) + file[at + 1 :] for at in range(first, len(file), 13)
    ]
    damaged += [file[:first] + file[second:], file[:second] + file[first:]]
    damaged += [file[:24] + (1152).to_bytes(2, "big") + file[26:]]  # The count of samples is one frame's.
    for each in damaged:
        with pytest.raises(DataError):
            flac.decode(memoryview(each), flac.stream_info(each).sound)


def test_frames_out_of_order_are_found_without_an_md5(compiled):
    file = by_soundfile("FLAC")
    file = file[:26] + bytes(16) + file[42:]
    sound = flac.stream_info(file).sound
    np.testing.assert_array_equal(flac.decode(memoryview(file), sound)[:, 0], SAMPLES)
    a, b, c = (file.index(file[file.index(b"\xff\xf8") :][:4] + bytes([n])) for n in (2, 3, 4))
    for each in (file[:a] + file[b:], file[:a] + file[b:c] + file[a:b] + file[c:], file[:b] + file[a:]):
        with pytest.raises(DataError):
            flac.decode(memoryview(each), sound)
