"""Audio files in every format, made from one stretch of noise and tones."""

import io
import shutil
import subprocess
import tempfile

import numpy as np
import pytest
import soundfile

RATE = 16_000
_TIME = np.arange(3 * RATE)
_NOISE = np.random.default_rng(0).normal(0, 1500, len(_TIME)) * (_TIME < RATE)
SAMPLES = (8000 * np.sin(_TIME * (0.05 + _TIME / 2e6)) + _NOISE).astype(np.int16)
"""It is noisy at first, so that a variable bit rate starts high."""

ID3_TAG = b"ID3\3\0\0\0\0\x10\0" + bytes(2048)


def by_soundfile(format, subtype=None, samples=SAMPLES, rate=RATE, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


def by_ffmpeg(arguments, source=None):
    """What ffmpeg writes to a file, given these arguments and a source, which by default holds SAMPLES."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/in", "wb") as file:
            file.write(source or by_soundfile("WAV"))
        subprocess.run(
            ["ffmpeg", "-v", "error", "-i", "in", *arguments.split(), "out"], cwd=folder, check=True
        )
        with open(f"{folder}/out", "rb") as file:
            return file.read()


def as_soundfile_reads(file):
    """Shaped (samples, channels), on the int16 scale."""
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0] * 32768


def shorten(samples=SAMPLES[:4096]):
    """A version 2 stream of one channel with no prediction. No packaged program writes the format."""

    def rice(number, bits):
        return "0" * (number >> bits) + "1" + format(number, f"0{bits}b")[-bits:] * (bits > 0)

    def long(number):
        return rice(number.bit_length(), 2) + rice(number, number.bit_length())

    header = by_soundfile("WAV", samples=samples)[:44]
    # Signed little-endian 16 bits, one channel, 256 samples a block, no LPC, no means, nothing to skip.
    bits = "".join(map(long, (5, 1, 256, 0, 0, 0)))
    bits += rice(9, 2) + rice(len(header), 5) + "".join(rice(byte, 8) for byte in header)
    for block in samples.reshape(-1, 256).tolist():
        bits += rice(0, 2) + rice(12, 3) + "".join(rice(2 * x if x >= 0 else -2 * x - 1, 13) for x in block)
    bits += rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    return b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8, "big")
