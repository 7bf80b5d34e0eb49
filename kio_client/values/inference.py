"""The kind of a value, for writers that were given none. Where two kinds fit, neither is chosen."""

from __future__ import annotations

from typing import Any

from kio_client.core.arguments import described
from kio_client.core.errors import BadValueError
from kio_client.core.kinds import KINDS, Kind
from kio_client.values.numbers import real_array
from kio_client.values.types import HtkHeader, WaveData

_BY_TYPE = {WaveData: "wave", str: "token", bytes: "blob", bytearray: "blob", bool: "bool", int: "int32"}
_BY_RANK = {0: "", 1: "_vector", 2: "_matrix"}


def kind_of(value: object, compressed: bool) -> Kind:
    """Raises BadValueError if the value's type does not settle it."""
    kind = KINDS.get("compressed_matrix" if compressed else _name(value))
    if kind is None:
        names = ", ".join(name for name, kind in KINDS.items() if kind.writable)
        raise BadValueError(f"{described(value)} does not tell the kind to write; pass kind=, one of {names}")
    return kind


def _name(value: Any) -> str:
    for python_type, name in _BY_TYPE.items():
        if isinstance(value, python_type):
            return name
    if hasattr(value, "dtype"):
        array = real_array(value)
        if array.dtype.kind == "f":
            number = "double" if array.itemsize > 4 else "float"
        else:
            number = {"bool": "bool", "int8": "int8"}.get(array.dtype.name, "int32")
        return number + _BY_RANK.get(array.ndim, "_tensor")
    # Python's floats do not say which precision is wanted, and its nested lists fit several kinds.
    if isinstance(value, list | tuple) and value:
        if isinstance(value[-1], HtkHeader):
            return "htk_matrix"
        if all(isinstance(item, str) for item in value):
            return "token_vector"
        if all(type(item) is int for item in value):
            return "int32_vector"
    return ""
