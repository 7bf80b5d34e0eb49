"""The scan of audio headers gives what the codec does without it, or declines."""

import numpy as np
import pytest

from kio_client.core.errors import KioError
from kio_server.engine.codecs import Incomplete, Window, codec_for, scan_wave_info, wave_layout
from tests.support.sounds import SAMPLES, by_soundfile

MONO, STEREO = SAMPLES[:30], np.column_stack([SAMPLES[:30], SAMPLES[30:60]])
WAV, FLAC = by_soundfile("WAV", samples=MONO), by_soundfile("FLAC", samples=MONO)


def entry(file):
    return b"AUDIO\2" + len(file).to_bytes(2, "little") + file


USUAL = {
    "wav": WAV,
    "24-bit stereo wav": by_soundfile("WAV", "PCM_24", STEREO),
    "wav with a list": b"RIFF"
    + (len(WAV) + 4).to_bytes(4, "little")
    + WAV[8:36]
    + b"LIST\4\0\0\0INFO"
    + WAV[36:],
    "flac": FLAC,
    "24-bit stereo flac": by_soundfile("FLAC", "PCM_24", STEREO),
    "wav entry": entry(WAV),
    "flac entry": entry(FLAC),
}
each_usual = pytest.mark.parametrize("stored", USUAL.values(), ids=list(USUAL))


def layout_of(window):
    try:
        return wave_layout(window)
    except (KioError, Incomplete) as error:
        return type(error), str(error)


@each_usual
def test_a_usual_header_is_taken_if_the_rest_has_room(compiled, stored):
    info = scan_wave_info(stored[:64], len(stored), True)
    assert info.rows == len(MONO)
    if not stored.startswith(b"fLaC"):  # which states no size
        assert scan_wave_info(stored[:64], len(stored) + 9, False) == info
        assert scan_wave_info(stored[:64], len(stored) - 1, True) is None


@each_usual
def test_a_damaged_header_is_read_as_the_codec_reads_it(twin, stored):
    variants = [stored[:size] for size in range(64)] + [stored + b"\0", stored + b"key RIFF"]
    for at, byte in enumerate(stored[:64]):
        others = {0, 255, byte ^ 1, byte ^ 2, byte ^ 8, byte ^ 128}
        variants += [stored[:at] + bytes([other]) + stored[at + 1 :] for other in others]
    for data in variants:
        for alone in (True, False):
            window = Window(memoryview(data), len(data), alone)
            assert layout_of(window) == twin(layout_of, window)
            if info := scan_wave_info(data, len(data), alone):
                assert info == twin(codec_for("wave_info").decode, window)[0]
