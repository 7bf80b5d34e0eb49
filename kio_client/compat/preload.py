"""Loads a small table into memory, for a random-access reader that looks up many of its keys.

One lookup in a file or on a server costs as much as streaming up to a hundred small entries. So once a
reader's lookups have cost about as much as reading the whole table would, it reads the whole table.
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
MAX_BYTES = 128 << 20
_SMALL_BYTES = 64 << 10
"""Entries that average more than this gain little from being preloaded."""
_ENTRY_BYTES = 200
"""The memory that an entry's key, Python object and slot in a dict take."""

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
"""How to copy a value of each kind that is kept unpacked. The other kinds take less memory packed."""


def lookups_before_preload(table: OpenTable, kind: Kind) -> float:
    """Audio is never preloaded, since a line of a wav.scp may be a command that must run only on demand."""
    return float("inf") if kind.name.startswith("wave") else FIRST_LOOKUPS + len(table) // 128


def copier(kind: Kind) -> Callable[[Any], Any]:
    """Returns a function that turns a preloaded entry into a value that the caller owns."""
    if kind.name in AS_LIST.keys() - _COPIERS.keys():
        return lambda value: AS_LIST[kind.name](unpack_one(kind, value))
    return _COPIERS.get(kind.name, partial(unpack_one, kind))


def preload(table: OpenTable, kind: Kind) -> dict[str | bytes, Any]:
    """Returns every entry by its key, or no entries if the table is too large or a read fails.

    A key that is listed twice or was skipped maps to None, so that a real lookup reports its fault.
    """
    preloaded: dict[str | bytes, Any] = {}
    size = count = 0
    try:
        with closing(table.scan(Detail.VALUES)) as batches:
            for batch in batches:
                size += _loaded_bytes(batch, kind) + _ENTRY_BYTES * len(batch)
                count += len(batch)
                if size * len(table) > MAX_BYTES * count or size > _SMALL_BYTES * count:
                    return {}
                for key, value in zip(to_texts(batch.keys), _values(batch, kind), strict=True):
                    preloaded[key] = None if key in preloaded else value
                preloaded.update((to_text(key), None) for key, _ in batch.skipped)
    except KioError:
        return {}
    return preloaded


def _loaded_bytes(batch: Batch, kind: Kind) -> int:
    if kind.encodings[0] == Encoding.FLOAT64:  # They may be stored as floats, or compressed.
        return 8 * sum(map(mul, batch.rows, batch.cols))
    return sum(map(len, batch.data))


def _values(batch: Batch, kind: Kind) -> Iterable[Any]:
    if kind.name in _COPIERS:
        return unpack(batch, cast=True)
    return map(Packed, batch.encodings, batch.rows, batch.cols, map(bytes, batch.data))
