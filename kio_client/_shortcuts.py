"""Packing for plain Python numbers and lists, which `struct` takes several times faster than numpy does.

A shortcut gives the same bytes as its kind's general packer, or declines by raising one of _DECLINED.
The general packer then takes the value, or says what is wrong with it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from itertools import chain, starmap
from typing import Any

from kio_client._batch import Encoding as E
from kio_client._batch import Packed
from kio_client._unpacking import POSTERIOR_ITEM

_DECLINED = (struct.error, TypeError, OverflowError, UnicodeEncodeError)

Shortcut = Callable[[Any], Packed]

_new = tuple.__new__  # A NamedTuple's own constructor costs as much as packing a number does.
_TOKEN_BYTES = bytes(range(0x21, 0x7F)) + bytes(range(0x80, 0xFF))


def counts(rows: list[Any]) -> bytes:
    """How a ragged value begins."""
    return struct.pack(f"<{len(rows)}i", *map(len, rows))


def _scalar(encoding: E, code: str) -> Shortcut:
    pack = struct.Struct(f"<{code}").pack
    return lambda number: _new(Packed, (encoding, 1, 1, pack(number)))


def _vector(encoding: E, code: str) -> Shortcut:
    return lambda items: _new(Packed, (encoding, len(items), 1, struct.pack(f"<{len(items)}{code}", *items)))


def _pairs(encoding: E, code: str) -> Shortcut:
    pack = struct.Struct(f"<2{code}").pack
    return lambda pairs: _new(Packed, (encoding, len(pairs), 2, b"".join(starmap(pack, _ordered(pairs)))))


def _int32_vectors(rows: list[Any]) -> Packed:
    items = list(chain.from_iterable(_ordered(rows)))
    return Packed(E.RAGGED_INT32, len(rows), 1, counts(rows) + struct.pack(f"<{len(items)}i", *items))


def _posterior(frames: list[Any]) -> Packed:
    pairs = _ordered(list(chain.from_iterable(_ordered(frames))))
    return Packed(E.POSTERIOR, len(frames), 1, counts(frames) + b"".join(starmap(POSTERIOR_ITEM.pack, pairs)))


def _token_vector(tokens: list[Any]) -> Packed:
    line = " ".join(tokens).encode()
    if line.translate(None, _TOKEN_BYTES) != b" " * (len(tokens) - 1) or not all(tokens):
        raise TypeError
    return _new(Packed, (E.BYTES, len(tokens), 1, line))


def _ordered(rows: list[Any]) -> list[Any]:
    if not {list, tuple}.issuperset(map(type, rows)):
        raise TypeError
    return rows


_SHORTCUTS: dict[str, tuple[type, Shortcut]] = {
    "int32": (int, _scalar(E.INT32, "i")),
    "float": (float, _scalar(E.FLOAT32, "f")),
    "double": (float, _scalar(E.FLOAT64, "d")),
    "bool": (bool, _scalar(E.INT8, "b")),
    "int32_vector": (list, _vector(E.INT32, "i")),
    "int8_vector": (list, _vector(E.INT8, "b")),
    "int32_pair_vector": (list, _pairs(E.INT32, "i")),
    "float_pair_vector": (list, _pairs(E.FLOAT32, "f")),
    "int32_vector_vector": (list, _int32_vectors),
    "posterior": (list, _posterior),
    "token_vector": (list, _token_vector),
}
"""For a kind, the exact type that its shortcut is for, and the shortcut."""


def with_shortcut(kind: str, general: Shortcut) -> Shortcut:
    if kind not in _SHORTCUTS:
        return general
    plain, shortcut = _SHORTCUTS[kind]

    def pack(value: object) -> Packed:
        if type(value) is plain:
            try:
                return shortcut(value)
            except _DECLINED:
                pass
        return general(value)

    return pack
