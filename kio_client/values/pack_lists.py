"""Packing for Python lists, which `struct` takes several times faster than numpy does.

A shortcut gives the same bytes as its kind's general packer, or declines by raising one of _DECLINED.
The general packer then takes the value, or says what is wrong with it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from itertools import chain, starmap
from typing import Any

from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.keys import WORD_BYTES
from kio_client.core.packed_layouts import POSTERIOR_ITEM

_DECLINED = (struct.error, TypeError, OverflowError, UnicodeEncodeError)

Shortcut = Callable[[Any], Packed]

_new = tuple.__new__  # A NamedTuple's own constructor costs as much as packing a short list does.


def counts(rows: list[Any]) -> bytes:
    """How a ragged value begins."""
    return struct.pack(f"<{len(rows)}i", *map(len, rows))


def _vector(encoding: E, code: str) -> Shortcut:
    return lambda items: _new(Packed, (encoding, len(items), 1, struct.pack(f"<{len(items)}{code}", *items)))


def _int32_vectors(rows: list[Any]) -> Packed:
    items = list(chain.from_iterable(_ordered(rows)))
    return Packed(E.RAGGED_INT32, len(rows), 1, counts(rows) + struct.pack(f"<{len(items)}i", *items))


def _posterior(frames: list[Any]) -> Packed:
    pairs = _ordered(list(chain.from_iterable(_ordered(frames))))
    return Packed(E.POSTERIOR, len(frames), 1, counts(frames) + b"".join(starmap(POSTERIOR_ITEM.pack, pairs)))


def _token_vector(tokens: list[Any]) -> Packed:
    line = " ".join(tokens).encode()
    if line.translate(None, WORD_BYTES) != b" " * (len(tokens) - 1) or not all(tokens):
        raise TypeError
    return _new(Packed, (E.BYTES, len(tokens), 1, line))


def _ordered(rows: list[Any]) -> list[Any]:
    if not {list, tuple}.issuperset(map(type, rows)):
        raise TypeError
    return rows


_SHORTCUTS: dict[str, Shortcut] = {
    "int32_vector": _vector(E.INT32, "i"),
    "int8_vector": _vector(E.INT8, "b"),
    "int32_vector_vector": _int32_vectors,
    "posterior": _posterior,
    "token_vector": _token_vector,
}


def with_shortcut(kind: str, general: Shortcut) -> Shortcut:
    if kind not in _SHORTCUTS:
        return general
    shortcut = _SHORTCUTS[kind]

    def pack(value: object) -> Packed:
        if type(value) is list:
            try:
                return shortcut(value)
            except _DECLINED:
                pass
        return general(value)

    return pack
