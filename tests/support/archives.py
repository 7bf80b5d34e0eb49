"""Archives of float matrices, written with no help from kio."""

import struct
from pathlib import Path

import numpy as np


def matrices(count, rows=3, cols=4, seed=0, prefix="utt"):
    rng = np.random.default_rng(seed)
    return {f"{prefix}{i:05}": rng.standard_normal((rows + i % 3, cols), np.float32) for i in range(count)}


def matrix_header(rows, cols):
    return b"\0BFM " + struct.pack("<BiBi", 4, rows, 4, cols)


def write_table(ark, table, scp=None):
    """The script, if one is wanted, names the archive relative to its own folder."""
    ark, lines = Path(ark), []
    with ark.open("wb") as file:
        for key, matrix in table.items():
            file.write(key.encode() + b" ")
            lines.append(f"{key} {ark.name}:{file.tell()}\n")
            file.write(matrix_header(*matrix.shape) + matrix.tobytes())
    if scp:
        Path(scp).write_text("".join(lines))
    return lines


def assert_same(entries, table):
    """The same keys in the same order, and the same bits."""
    entries = list(entries)
    assert [key for key, _ in entries] == list(table)
    for key, value in entries:
        assert (value.dtype, value.shape) == (table[key].dtype, table[key].shape), key
        assert value.tobytes() == table[key].tobytes(), key


def until_error(reader, error_type):
    """The entries that come before an error, which must come, and its message."""
    entries = []
    try:
        entries.extend(reader)
    except error_type as error:
        return entries, str(error)
    raise AssertionError(f"no {error_type.__name__} after {len(entries)} entries")
