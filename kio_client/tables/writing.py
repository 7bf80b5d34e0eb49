"""Writing tables and single objects, to paths and URLs."""

from __future__ import annotations

import warnings
import weakref
from contextlib import AbstractContextManager

from kio_client.core.batch import Batch
from kio_client.core.keys import checked
from kio_client.core.kinds import Kind, kind_named
from kio_client.core.options import Options
from kio_client.core.specifiers import PathLike, as_text
from kio_client.tables.routing import object_sink
from kio_client.tables.write_buffer import WriteBuffer
from kio_client.values.inference import kind_of
from kio_client.values.packing import Packer, pack, packer
from kio_client.values.types import CompressionMethod


def create(
    wspecifier: PathLike,
    kind: str | None = None,
    *,
    compression: CompressionMethod | None = None,
    options: Options | None = None,
) -> Writer:
    """A writer of a new table, which takes the place of any old one when it is closed.

    With no `kind`, the first value's type settles it, and the target is not claimed until then.
    `compression` is for matrices.

    Raises UsageError for a bad argument, AccessError if the target may not be written, and BusyError if
    another writer holds it.
    """
    return Writer(WriteBuffer(as_text(wspecifier), options), kind_named(kind) if kind else None, compression)


def save(
    path: PathLike,
    value: object,
    kind: str | None = None,
    *,
    text: bool = False,
    compression: CompressionMethod | None = None,
    options: Options | None = None,
) -> None:
    """Stores a single object, and returns once it is durable. With no `kind`, the value's type settles it.

    Raises BadValueError if the value cannot be stored. After any error, an old file is as it was.
    """
    chosen = kind_named(kind) if kind else kind_of(value, compression is not None)
    batch = Batch(chosen.name)
    batch.append(b"", pack(chosen, value, compression))
    sink = object_sink(as_text(path), chosen.name, text, options)
    try:
        sink.write(batch)
        sink.commit()
    finally:
        sink.abort()


class Writer(AbstractContextManager["Writer"]):
    """A table being written; `create` makes one. Threads may share it, but a forked child may not use it.

    Only `flush` and `close` publish. An exception in its `with` block drops what is not yet published.
    So do `sys.exit` in that block, and a writer that is collected or left open at exit, with a
    RuntimeWarning: these look the same as a crash, and half a table must not replace a whole one.
    """

    def __init__(self, buffer: WriteBuffer, kind: Kind | None, compression: CompressionMethod | None) -> None:
        self._buffer = buffer
        self._compression = compression
        self._pack: Packer | None = None
        if kind:
            self._pack = packer(kind, compression)
            buffer.start(kind)
        weakref.finalize(self, _abandon, buffer)

    def write(self, key: str | bytes, value: object) -> None:
        """Adds an entry. The value is copied, so the caller may change it at once.

        A key or a value that cannot be stored raises BadValueError, and the writer goes on without it.
        Any other error ends the writer; it may concern an earlier entry, since entries travel in batches.
        """
        pack_one = self._pack or self._infer_kind(key, value)
        self._buffer.add(key, value, pack_one)

    __setitem__ = write

    def flush(self) -> None:
        """Publishes the entries written so far."""
        self._buffer.flush()

    def close(self) -> None:
        """Publishes the table, and returns once it is durable. Raises if it is not. May be repeated."""
        self._buffer.commit()

    def abort(self) -> None:
        """Ends the writer and drops what is not yet published. Does nothing after `close`."""
        self._buffer.abort()

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._buffer.abort_on(error)

    def __repr__(self) -> str:
        return f"<Writer of {self._buffer.wspecifier!r}{'' if self._buffer.is_open else ', closed'}>"

    def _infer_kind(self, key: str | bytes, value: object) -> Packer:
        checked(key)  # An entry that is refused must not settle the kind.
        kind = kind_of(value, self._compression is not None)
        pack(kind, value, self._compression)
        self._pack = packer(self._buffer.start(kind), self._compression)
        return self._pack


def _abandon(buffer: WriteBuffer) -> None:
    if buffer.is_open:
        buffer.abort()
        warnings.warn(
            f"the writer of {buffer.wspecifier} was never closed, so entries after its last flush were "
            "dropped. Use `with`, or call close()",
            RuntimeWarning,
            stacklevel=1,
        )
