"""For the tests of `kio verify`: small files, and damage to them."""

from pathlib import Path

import numpy as np
import pytest

both = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
RAMP = np.arange(16_000, dtype=np.int16)


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def replace(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def flip(name, offset, bits=1):
    data = bytearray(Path(name).read_bytes())
    data[offset] ^= bits
    Path(name).write_bytes(data)
