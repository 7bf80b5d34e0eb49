"""Small tables, held in memory.

A lookup in a file or on a server costs as much as a hundred small entries of a stream do. So once a reader
has made lookups enough to have paid for it, it reads the whole table, if that fits in HELD_BYTES.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from operator import mul
from typing import Any

import numpy as np

from kio_client.compat.lists import AS_LIST
from kio_client.core.backend import Detail, OpenTable
from kio_client.core.batch import Batch, Encoding, Packed
from kio_client.core.errors import KioError
from kio_client.core.keys import to_text, to_texts
from kio_client.core.kinds import Kind
from kio_client.values.unpacking import unpack, unpack_one

FIRST_LOOKUPS = 32
HELD_BYTES = 128 << 20
_SMALL_BYTES = 64 << 10
"""Entries that average more than this gain little from being held."""
_ENTRY_BYTES = 200
"""What a key, an object and a slot of a dict take."""

_COPIERS: dict[str, Callable[[Any], Any]] = {
    **{kind: AS_LIST[kind] for kind in AS_LIST.keys() - {"int32_vector_vector"}},
    "double_matrix": np.ndarray.copy,
    "float_vector": np.ndarray.copy,
    "double_vector": np.ndarray.copy,
    "token_vector": list.copy,
    "int32": int,
    "float": float,
    "double": float,
    "bool": bool,
    "token": str,
    "blob": bytes,
    "matrix_shape": lambda shape: shape,
}
"""Kinds that are held unpacked, and how a caller gets a value of its own. The others are smaller packed."""


def lookups_before_holding(table: OpenTable, kind: Kind) -> float:
    """Audio is never held: a line of a wav.scp is often a command, to be run only if it is asked for."""
    return float("inf") if kind.name.startswith("wave") else FIRST_LOOKUPS + len(table) // 128


def copier(kind: Kind) -> Callable[[Any], Any]:
    """From what is held for a key to the caller's value."""
    if kind.name in AS_LIST.keys() - _COPIERS.keys():
        return lambda value: AS_LIST[kind.name](unpack_one(kind, value))
    return _COPIERS.get(kind.name, partial(unpack_one, kind))


def hold(table: OpenTable, kind: Kind) -> dict[str | bytes, Any]:
    """Every key of the table, or none if it is too large or cannot be read through.

    A key that stands twice, or was skipped, holds None: a real lookup says what is wrong with it.
    """
    held: dict[str | bytes, Any] = {}
    size = count = 0
    try:
        with closing(table.scan(Detail.VALUES)) as batches:
            for batch in batches:
                size += _held_bytes(batch, kind) + _ENTRY_BYTES * len(batch)
                count += len(batch)
                if size * len(table) > HELD_BYTES * count or size > _SMALL_BYTES * count:
                    return {}
                for key, value in zip(to_texts(batch.keys), _values(batch, kind), strict=True):
                    held[key] = None if key in held else value
                held.update((to_text(key), None) for key, _ in batch.skipped)
    except KioError:
        return {}
    return held


def _held_bytes(batch: Batch, kind: Kind) -> int:
    if kind.encodings[0] == Encoding.FLOAT64:  # They may be stored as floats, or compressed.
        return 8 * sum(map(mul, batch.rows, batch.cols))
    return sum(map(len, batch.data))


def _values(batch: Batch, kind: Kind) -> Iterable[Any]:
    if kind.name in _COPIERS:
        return unpack(batch, cast=True)
    return map(Packed, batch.encodings, batch.rows, batch.cols, map(bytes, batch.data))
