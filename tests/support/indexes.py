"""Tables with stored indexes, and ways to damage them that no stamp shows."""

import os
import wave
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from kio_server.cli import kio as command


def index(*arguments):
    """Runs `kio index` in this process. It raises the KioError that would make the command fail."""
    result = CliRunner().invoke(command, ["index", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def flip_bit(path, offset):
    """As rot does: the file keeps its inode, its size and its mtime."""
    status = os.stat(path)
    with Path(path).open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def offset_in(line):
    return int(line.rpartition(":")[2])


def write_wave(path, count, rate=8000, seed=0):
    """Returns the samples."""
    samples = np.random.default_rng(seed).integers(-9000, 9000, count, np.int16)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, count, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples
