"""The writer classes."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

from numpy.typing import ArrayLike

from kio_client.compat.handle import Handle
from kio_client.core.batch import Packed
from kio_client.core.kinds import KINDS
from kio_client.core.specifiers import PathLike, as_text
from kio_client.tables.write_buffer import WriteBuffer
from kio_client.values.packing import packer
from kio_client.values.types import CompressionMethod

_V = TypeVar("_V", contravariant=True)

_pack_bool = packer(KINDS["bool"])


class _WriterBase(Handle):
    def __init__(self, wspecifier: PathLike) -> None:
        self._buffer: WriteBuffer | None = None
        self._pack = _truth if self._kind.name == "bool" else packer(self._kind)
        self.open(wspecifier)

    def open(self, wspecifier: PathLike) -> None:
        """Closes any table that is open, and starts another. An empty specifier starts none."""
        self.close()
        if wspecifier:
            buffer = WriteBuffer(as_text(wspecifier), None)
            buffer.start(self._kind)
            self._buffer, self._finalizer = buffer, weakref.finalize(self, buffer.commit)

    @property
    def is_open(self) -> bool:
        return self._buffer is not None and self._buffer.is_open

    def flush(self) -> None:
        """Publishes the entries written so far."""
        (self._buffer or self._not_open()).flush()

    def close(self) -> None:
        """Publishes the table, and returns once it is durable. Raises if it is not. May be repeated."""
        if self._buffer:
            self._finalizer.detach()
            self._buffer.commit()

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        if error_type and self._buffer:
            self._buffer.abort_on(error)
        self.close()


class TableWriter(_WriterBase, Generic[_V]):
    """Writes a table to paths or URLs. Threads may share it, but a forked child may not use it.

    The table appears at `flush` and `close`, and when the writer is collected or the program exits.
    An exception in its `with` block drops what has not yet appeared.
    """

    def write(self, key: str | bytes, value: _V) -> None:
        """Adds an entry. If it cannot be stored, raises BadValueError and goes on without it."""
        (self._buffer or self._not_open()).add(key, value, self._pack)

    def __setitem__(self, key: str | bytes, value: _V) -> None:
        self.write(key, value)  # A subclass may have a `write` of its own.


class CompressingWriter(_WriterBase):
    """Writes a table of compressed matrices, and is otherwise like FloatMatrixWriter."""

    def write(
        self,
        key: str | bytes,
        value: ArrayLike,
        method: CompressionMethod = CompressionMethod.kAutomaticMethod,
    ) -> None:
        """Adds an entry. If it cannot be stored, raises BadValueError and goes on without it."""
        (self._buffer or self._not_open()).add(key, value, packer(self._kind, method))

    def __setitem__(self, key: str | bytes, value: ArrayLike | tuple[ArrayLike, CompressionMethod]) -> None:
        match value:
            case (matrix, CompressionMethod() as method):
                self.write(key, matrix, method)
            case _:
                self.write(key, value)


def _truth(value: object) -> Packed:
    """kaldi_native_io takes None and any int as a bool."""
    return _pack_bool(bool(value) if value is None or isinstance(value, int) else value)
