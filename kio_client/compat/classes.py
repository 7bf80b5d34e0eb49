"""A writer and two readers for each kind, under kaldi_native_io's names. classes.pyi declares their types."""

from __future__ import annotations

from kio_client.compat.random_access import RandomAccessReader
from kio_client.compat.sequential import SequentialReader
from kio_client.compat.writers import CompressingWriter, TableWriter
from kio_client.core.kinds import KINDS, Kind

__all__: list[str] = []


def _define(name: str, base: type, kind: Kind) -> None:
    members = {"_kind": kind, "__module__": "kio_client", "__doc__": base.__doc__}
    globals()[name] = type(name, (base,), members)
    __all__.append(name)


for _kind in KINDS.values():
    if _kind.name == "compressed_matrix":  # The matrix readers read it.
        _define(f"{_kind.stem}Writer", CompressingWriter, _kind)
        continue
    _define(f"Sequential{_kind.stem}Reader", SequentialReader, _kind)
    _define(f"RandomAccess{_kind.stem}Reader", RandomAccessReader, _kind)
    if _kind.writable:
        _define(f"{_kind.stem}Writer", TableWriter, _kind)
