"""Collects written entries into batches for a sink. Threads may share a buffer; a forked child may not."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kio_client.core import forks
from kio_client.core.backend import Sink
from kio_client.core.batch import BATCH_BYTES, Batch
from kio_client.core.errors import BadValueError, KioError, UsageError, located
from kio_client.core.keys import checked, quoted
from kio_client.core.kinds import KINDS, Kind, kind_named
from kio_client.core.options import Options
from kio_client.core.specifiers import parse_write
from kio_client.kernels import SMALL_KINDS, EntryFields, pack_small_entry
from kio_client.tables.routing import route_target
from kio_client.values.packing import Packer

_ENTRY_BYTES = 64
"""Counted for each entry beside its data, so that a batch of tiny values is bounded too."""


class WriteBuffer:
    def __init__(self, wspecifier: str, options: Options | None) -> None:
        self.wspecifier = wspecifier
        self._spec = parse_write(wspecifier)
        self._claim = route_target(self._spec, options)
        self._lock = threading.Lock()
        self._sink: Sink | None = None
        self._kind = ""
        self._layout: tuple[int, int] | None = None
        self._fields: list[Any] = []
        """The fields of the entries that wait, end to end: one list grows faster than a Batch's five."""
        # Without an archive, a script names the destinations and may lack a key. Sending each entry at
        # once makes the call that wrote the key raise that error.
        self._capacity = 0 if self._spec.flush or self._spec.ark is None else BATCH_BYTES
        self._bytes_left = self._capacity
        self._refusal: KioError | None = None
        """The error that any use raises after a commit, an abort or a failure."""
        self._failed = False
        forks.reset_in_child(self, WriteBuffer._disown)

    @property
    def is_open(self) -> bool:
        return self._refusal is None

    def start(self, kind: Kind) -> Kind:
        """Claims the target; this comes before `add`. Returns the table's kind, which the first call sets."""
        with self._lock:
            self._check_open()
            with self._drained(kind):
                return kind_named(self._kind)

    def add(self, key: str | bytes, value: object, pack: Packer) -> None:
        entry = (self._layout and pack_small_entry(key, value, self._layout)) or _entry(key, value, pack)
        with self._lock:
            if self._refusal:
                self._check_open()
            self._fields += entry
            self._bytes_left -= len(entry[4]) + _ENTRY_BYTES
            if self._bytes_left <= 0:
                with self._drained() as sink:
                    if self._spec.flush:
                        sink.flush()

    def flush(self) -> None:
        with self._lock:
            self._check_open()
            if self._sink:
                with self._drained() as sink:
                    sink.flush()

    def commit(self) -> None:
        """Does nothing on an ended buffer, but raises an earlier failure once, so that it is noticed."""
        with self._lock:
            if self._failed:
                self._failed = False
                self._check_open()
            if self._refusal is None:
                with self._drained() as sink:
                    sink.commit()
                self._end(UsageError(f"{self.wspecifier}: the writer is closed"))

    def abort(self) -> None:
        with self._lock:
            self._failed = False
            if self._refusal is None:
                self._end(UsageError(f"{self.wspecifier}: the writer is closed"))
                if self._sink:
                    self._sink.abort()

    def abort_on(self, error: BaseException | None) -> None:
        """For a writer's `__exit__`. It warns of the exceptions that end a program with no message."""
        unnoticed = self.is_open and isinstance(error, SystemExit | GeneratorExit)
        self.abort()
        if unnoticed:
            warnings.warn(
                f"{error!r} left the `with` block of {self.wspecifier}, so entries after its last flush "
                "were dropped. To keep them, call close() first",
                RuntimeWarning,
                stacklevel=3,
            )

    @contextmanager
    def _drained(self, kind: Kind = KINDS["float_matrix"]) -> Iterator[Sink]:
        """Sends the waiting entries, and yields the sink. An exception aborts the incomplete table.

        The first call claims the target for `kind`. The default serves a table that got no value, since
        empty tables are alike whatever their kind.
        """
        try:
            if (sink := self._sink) is None:
                sink = self._sink = self._claim(kind.name)
                self._kind, self._layout = kind.name, SMALL_KINDS.get(kind.name)
            fields, self._fields, self._bytes_left = self._fields, [], self._capacity
            if fields:
                sink.write(
                    Batch(self._kind, fields[::5], fields[1::5], fields[2::5], fields[3::5], fields[4::5])
                )
            yield sink
        except BaseException as error:
            cause = type(error) if isinstance(error, KioError) else KioError
            self._end(cause(f"{self.wspecifier} was given up after an error: {str(error) or repr(error)}"))
            self._failed = True
            if self._sink:
                self._sink.abort()
            raise

    def _check_open(self) -> None:
        if self._refusal:
            raise type(self._refusal)(*self._refusal.args)

    def _end(self, refusal: KioError) -> None:
        self._refusal, self._fields = refusal, []

    def _disown(self) -> None:
        self._lock, self._failed = threading.Lock(), False
        if self._refusal is None:
            message = "the writer belongs to the process that opened it; give each process a table of its own"
            self._end(UsageError(f"{self.wspecifier}: {message}"))


def _entry(key: str | bytes, value: object, pack: Packer) -> EntryFields:
    raw = checked(key)
    try:
        return raw, *pack(value)
    except BadValueError as error:
        raise located(error, f"key {quoted(key)}") from None
