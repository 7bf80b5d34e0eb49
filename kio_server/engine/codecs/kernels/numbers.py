"""Numbers to text and back, exactly, and whatever the locale."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kio_client.core.batch import Buffer, Encoding
from kio_client.core.errors import DataError
from kio_server.engine.codecs.kernels import dispatch

_ENCODINGS: dict[np.dtype[Any], Encoding] = {
    np.dtype(np.float32): Encoding.FLOAT32,
    np.dtype(np.float64): Encoding.FLOAT64,
    np.dtype(np.int32): Encoding.INT32,
}
_ROW_END = re.compile(rb"[\n\r;]")
_INTEGER = re.compile(rb"[+-]?[0-9]+")
_REAL = re.compile(rb"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf|infinity)", re.I)


def parse_numbers(text: Buffer, dtype: DTypeLike) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """All the numbers in `text` as float32, float64 or int32, and how many each non-empty row has.

    Rows end at a line end or `;`. Raises DataError for anything that is no number, or is out of range.
    """
    dtype = _supported(np.dtype(dtype))
    if dispatch.compiled() and (parsed := dispatch.native.parse_numbers(text, _ENCODINGS[dtype])):
        return np.frombuffer(parsed[0], dtype), np.frombuffer(parsed[1], np.int64)
    rows = [row for row in map(bytes.split, _ROW_END.split(text)) if row]
    words = [word for row in rows for word in row]
    pattern, wanted = (_INTEGER, "a whole number") if dtype.kind == "i" else (_REAL, "a number")
    for index, word in enumerate(words):
        if not pattern.fullmatch(word):
            raise DataError(f"item {index + 1:,} of the text is not {wanted}")
    if dtype.kind == "i":
        values = _rounded(words, np.dtype(np.float64))
        outside = np.flatnonzero((values < -(2**31)) | (values >= 2**31)).tolist()
    else:
        values = _rounded(words, dtype)
        outside = [i for i in np.flatnonzero(np.isinf(values)).tolist() if b"inf" not in words[i].lower()]
    if outside:
        raise DataError(f"item {outside[0] + 1:,} of the text is out of range for {dtype.name}")
    return values.astype(dtype, copy=False), np.array([len(row) for row in rows], np.int64)


def format_numbers(values: NDArray[Any]) -> bytes:
    """Each number and a space; each row of a matrix comes after a line end and two spaces.

    A float has Kaldi's seven digits, or as many more as it needs to read back the same.
    """
    dtype, flat = _supported(values.dtype), values.ravel()
    if dispatch.compiled() and flat.size:
        return dispatch.native.format_numbers(flat, _ENCODINGS[dtype], *values.shape[1:])
    words = [b"%d " % item for item in flat.tolist()] if dtype.kind == "i" else _real_words(flat)
    if values.ndim == 1:
        return b"".join(words)
    rows, cols = values.shape
    return b"".join(b"\n  " + b"".join(words[row * cols : (row + 1) * cols]) for row in range(rows))


def _supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in _ENCODINGS:
        raise ValueError(f"expected float32, float64 or int32, but got {dtype}")
    return dtype


def _rounded(words: list[bytes], dtype: np.dtype[Any]) -> NDArray[Any]:
    wide = np.fromiter(map(float, words), np.float64, len(words))
    if dtype == np.float64:
        return wide
    with np.errstate(all="ignore"):
        # Rounding twice errs only where the double lies midway between two floats. There the digits decide.
        half_steps = np.ldexp(wide, 25 - np.maximum(np.frexp(wide)[1], -125))
        for index in np.flatnonzero(half_steps % 2 == 1):
            exact, middle = Decimal(words[index].decode()), Decimal.from_float(wide[index])
            if exact != middle:
                wide[index] = np.nextafter(wide[index], np.inf if exact > middle else -np.inf)
        return wide.astype(np.float32)


def _real_words(values: NDArray[Any]) -> list[bytes]:
    words = [b"-nan " if negative else b"nan " for negative in np.signbit(values).tolist()]
    pending, digits = np.flatnonzero(~np.isnan(values)), 7
    while len(pending):
        tried = [b"%.*g " % (digits, item) for item in values[pending].tolist()]
        for index, word in zip(pending.tolist(), tried, strict=True):
            words[index] = word
        pending, digits = pending[_rounded(tried, values.dtype) != values[pending]], digits + 1
    return words
