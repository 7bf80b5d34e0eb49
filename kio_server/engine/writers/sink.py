"""The engine's Sink: it ends at its first error, and belongs to the process that made it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from kio_client.core.backend import FolderTable, Sink, Target
from kio_client.core.batch import Batch
from kio_client.core.errors import UsageError
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.writers.destinations import Destinations
from kio_server.engine.writers.encoder import Encoder
from kio_server.engine.writers.folders import DataFolder
from kio_server.engine.writers.layouts import ArchiveOnly, ArchiveWithScript, Layout, SingleObject


def create(site: Site, target: Target) -> Sink:
    """Claims the target. Raises UsageError, AccessError, or BusyError if another writer holds it."""
    return _LayoutSink(_layout(site, target), target.kind)


def _layout(site: Site, target: Target) -> Layout:
    if target.folder is not None:
        return DataFolder(site, target.folder, target.overwrite)
    encoder = Encoder(target, site.limits)
    match target.ark, target.scp, target.object:
        case str(ark), None, None:
            return ArchiveOnly(site, encoder, ark)
        case str(ark), str(scp), None:
            return ArchiveWithScript(site, encoder, ark, scp)
        case None, str(scp), None:
            return Destinations(site, encoder, scp, target.permissive)
        case None, None, str(name):
            return SingleObject(site, encoder, name)
    raise UsageError("a target is an ark, an ark and an scp, an scp, an object, or a folder")


class _LayoutSink:
    """Any thread may abort it, and waits for the call in progress. Garbage collection also aborts it."""

    def __init__(self, layout: Layout, kind: str) -> None:
        self._layout = layout
        self._kind = kind
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._close = weakref.finalize(self, _close_if_ours, layout, self._pid)

    def select(self, table: FolderTable) -> None:
        with self._working():
            self._layout.select(table)
            self._kind = table.kind

    def write(self, batch: Batch) -> None:
        with self._working():
            if batch.kind not in ("", self._kind):
                raise UsageError(f"a table of {self._kind} cannot take entries of {batch.kind}")
            if batch.keys:
                self._layout.write(batch)

    def flush(self) -> None:
        with self._working():
            self._layout.publish(final=False)

    def commit(self) -> None:
        with self._working():
            self._layout.publish(final=True)
            self._close()

    def abort(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                self._close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        if os.getpid() != self._pid:
            raise UsageError("the writer belongs to the process that opened it")
        with self._lock:
            if not self._close.alive:
                raise UsageError("the writer is closed")
            try:
                yield
            except BaseException:
                self._close()
                raise


def _close_if_ours(layout: Layout, pid: int) -> None:
    if os.getpid() == pid:
        layout.close()
