"""Packs a key and a small value in one call. For such values, Python's calls cost more than the packing."""

from __future__ import annotations

from kio_client.core.batch import Buffer
from kio_client.core.kinds import KINDS
from kio_client.kernels import dispatch

EntryFields = tuple[bytes, int, int, int, Buffer]
"""An entry's key, encoding, rows, cols and data."""

_NAMES = ("int32", "float", "double", "bool", "token", "int32_pair_vector", "float_pair_vector")
SMALL_KINDS = {name: (KINDS[name].encodings[0], KINDS[name].rank or 1) for name in _NAMES}
"""The kinds that `pack_small_entry` takes, each with its encoding and its cols."""


def pack_small_entry(key: object, value: object, layout: tuple[int, int]) -> EntryFields | None:
    """Packs a str key and a finite int or float, a bool, a str or a list of pairs, as SMALL_KINDS says.

    Returns None for anything else, and always without the C. The caller then uses the kind's general packer.
    """
    encoding, cols = layout
    return dispatch.native.pack_small_entry(key, value, encoding, cols) if dispatch.compiled else None
