"""Packs an entry whose key and value are plain Python objects, in one call rather than several."""

from __future__ import annotations

import struct
import sys
from typing import Any

from kio_client.core.batch import Buffer, Encoding
from kio_client.kernels import dispatch

Fields = tuple[bytes, int, int, int, Buffer]
"""An entry's key, encoding, rows, cols and data."""

WORD_BYTES = bytes([*range(0x21, 0x7F), *range(0x80, 0xFF)])
"""What keys and tokens are made of."""
_FLOAT32_MAX = (2 - 2**-23) * 2**127
_NUMBERS: dict[int, tuple[type[float], float, float, str]] = {
    Encoding.INT8: (bool, 0, 1, "b"),
    Encoding.INT32: (int, -(2**31), 2**31 - 1, "i"),
    Encoding.FLOAT32: (float, -_FLOAT32_MAX, _FLOAT32_MAX, "f"),
    Encoding.FLOAT64: (float, -sys.float_info.max, sys.float_info.max, "d"),
}
"""The exact type of a plain number, its bounds, and its code for `struct`."""


def plain_entry(key: object, value: Any, encoding: int, cols: int) -> Fields | None:
    """Takes a str key with a finite number, a bool, a token or a list of pairs. None for all else."""
    if dispatch.compiled:
        return dispatch.native.plain_entry(key, value, encoding, cols)
    rows, data = 1, None
    if encoding == Encoding.BYTES:
        data = _word(value)
    elif cols == 1:
        data = _numbers([value], encoding)
    elif _are_pairs(value):
        rows, data = len(value), _numbers([item for pair in value for item in pair], encoding)
    word = _word(key)
    return None if word is None or data is None else (word, encoding, rows, cols, data)


def _word(text: object) -> bytes | None:
    try:
        word = text.encode() if type(text) is str else b""
    except UnicodeEncodeError:
        return None
    return word if word and not word.translate(None, WORD_BYTES) else None


def _are_pairs(value: object) -> bool:
    return type(value) is list and all(type(pair) in (tuple, list) and len(pair) == 2 for pair in value)


def _numbers(items: list[Any], encoding: int) -> bytes | None:
    plain, low, high, code = _NUMBERS[encoding]
    if all(type(item) is plain and low <= item <= high for item in items):
        return struct.pack(f"<{len(items)}{code}", *items)
    return None
