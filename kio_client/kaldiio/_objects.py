"""Single objects, by the names that scripts give them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from typing import Any

import numpy as np

from kio_client.core.batch import Encoding, Packed
from kio_client.core.errors import DataError, from_os_error
from kio_client.core.kinds import ANY
from kio_client.core.packed_layouts import DTYPES
from kio_client.core.specifiers import PathLike, as_text, is_url
from kio_client.kaldiio._files import check_endian, is_pipe
from kio_client.tables.reading import load
from kio_client.tables.routing import open_files
from kio_client.values.any_values import any_value
from kio_client.values.audio import samples_of

_SPAN = re.compile(r"\s*(?::?|(\d+)(?::(\d+)(?::([1-9]\d*))?)?)\s*")
_RANGED = re.compile(r"(.*)\[([-\d:,\s]*)\]")
_ROW_OVERSHOOT = 3
"""Kaldi lets a range run this many rows past the end, since frame counts are worked out from times."""
_PLAIN = (Encoding.FLOAT32, Encoding.FLOAT64)


class ReadOnlyFile:
    """It has no position, so threads and forked children may share it. Its last reference closes it."""

    __slots__ = ("_number",)

    def __init__(self, path: str) -> None:
        self._number = -1
        self._number = os.open(path, os.O_RDONLY)

    def fileno(self) -> int:
        return self._number

    def close(self, close_descriptor: Callable[[int], None] = os.close) -> None:
        number, self._number = self._number, -1
        if number >= 0:
            close_descriptor(number)

    __del__ = close


class RecentFiles(dict[str, Any]):
    """An `fd_dict` that keeps only the latest files. A pickled copy starts empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def __setitem__(self, path: str, file: Any) -> None:
        super().__setitem__(path, file)
        if len(self) > self._capacity:
            with suppress(KeyError, RuntimeError, StopIteration):  # another thread has changed it
                del self[next(iter(self))]

    def __reduce__(self) -> tuple[type[RecentFiles], tuple[int]]:
        return RecentFiles, (self._capacity,)


def load_mat(ark_name: PathLike, endian: str = "<", fd_dict: MutableMapping[str, Any] | None = None) -> Any:
    """The value of `FILE`, `FILE:OFFSET`, `command |` or a URL. A final `[RANGE]` selects a part of it.

    `fd_dict` keeps files open between calls.
    """
    check_endian(endian)
    return load_named(as_text(ark_name), fd_dict)


def load_named(name: str, files: MutableMapping[str, Any] | None) -> Any:
    if name.endswith("]") and (ranged := _RANGED.fullmatch(name)):
        value = load_named(ranged[1], files)
        if isinstance(value, tuple):
            return value[0], _part(value[1], ranged[2], name)
        return _part(value, ranged[2], name)
    path, colon, digits = name.rpartition(":")
    offset = int(digits) if colon and digits.isdecimal() and len(digits) < 19 else None
    if offset is None:
        path = name
    file = files.get(path) if files else None
    try:
        if file is None:
            if is_url(path) or path.endswith(".gz") or (offset is None and not os.path.isfile(path)):
                return load(name.strip() if is_pipe(name) else name, ANY.name)
            file = ReadOnlyFile(path)
            if files is not None:
                files[path] = file
        encoding, rows, cols, data = open_files().read_object(path, file.fileno(), offset)
    except OSError as error:
        raise from_os_error(error, path) from None
    if isinstance(data, memoryview) and not data.readonly:
        if encoding in _PLAIN:
            return np.ndarray((rows, cols), DTYPES[encoding], data)
        if encoding == Encoding.AUDIO_INT16:
            rate, samples = samples_of(Packed(encoding, rows, cols, data))
            return rate, samples[:, 0] if cols == 1 else samples
    return any_value(encoding, rows, cols, data)


def _part(array: Any, text: str, name: str) -> Any:
    """Each span is FIRST, FIRST:LAST or FIRST:LAST:STEP, with LAST included, or else everything."""
    slices = []
    for axis, span in enumerate(text.split(",")):
        match = _SPAN.fullmatch(span)
        if not match or axis >= array.ndim:
            raise DataError(f"{name}: [{text}] is not a range of an array of shape {array.shape}")
        if match[1] is None:
            slices.append(slice(None))
            continue
        first, last, size = int(match[1]), int(match[2] or match[1]), array.shape[axis]
        if not (first < size and first <= last < size + (0 if axis else _ROW_OVERSHOOT)):
            raise DataError(f"{name}: the range [{text}] lies outside an array of shape {array.shape}")
        slices.append(slice(first, last + 1, int(match[3] or 1)))
    return array[tuple(slices)]
