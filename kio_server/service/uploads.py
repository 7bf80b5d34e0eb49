"""The server's end of a Write call. It blocks, and runs in threads."""

from __future__ import annotations

import operator

from kio_client.core.backend import FolderTable, Sink
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_text
from kio_client.wire import batches, messages
from kio_client.wire import tables_pb2 as pb
from kio_server.engine import memory, writers
from kio_server.engine.storage.sites.base import Site
from kio_server.service.budget import Share

_TEXT_BYTES = 16
"""About what a number takes as text."""


class WriteHandler:
    def __init__(self, site: Site, share: Share) -> None:
        self.committed = False
        self._site = site
        self._share = share
        self._sink: Sink | None = None
        self._kind, self._text = "", False
        self._assembler = batches.Assembler()

    def take(self, request: pb.WriteRequest) -> int:
        """Returns how many entries it has written."""
        step = request.WhichOneof("step")
        if (step == "target") != (self._sink is None) or step is None:
            raise UsageError(
                "a Write starts with its one `target`, and then has `table`, `batch`, `flush` and `commit`"
            )
        if self._sink is None:
            target = messages.target_from_wire(request.target)
            self._sink, self._kind, self._text = writers.create(self._site, target), target.kind, target.text
        elif step == "batch":
            return self._take_batch(self._sink, request.batch)
        elif not self._assembler.between_batches:
            raise UsageError(f"`{step}` came in the middle of a batch")
        elif step == "table":
            name, self._kind = to_text(request.table.name), messages.kind_from_wire(request.table.kind)
            self._text = not name.endswith(".scp")
            self._sink.select(FolderTable(name, self._kind, request.table.shard))
        elif request.flush:
            self._sink.flush()
        elif request.commit:
            self._sink.commit()
            self.committed = True
        return 0

    def abort(self) -> None:
        if self._sink:
            self._sink.abort()

    def _take_batch(self, sink: Sink, fields: pb.Batch) -> int:
        if self._assembler.between_batches:
            self._reserve_memory(fields)
        if (batch := self._assembler.add(fields, fields.payload)) is None:
            return 0
        if batch.kind not in ("", self._kind):
            raise UsageError(f"the target is of {self._kind}, but a batch is of {batch.kind}")
        batch.kind = self._kind
        sink.write(batch)
        self._share.release()
        return len(batch)

    def _reserve_memory(self, fields: pb.Batch) -> None:
        # A batch may hold one entry at the limit and a batch's worth of small ones before it.
        size = sum(fields.sizes)
        largest = max(max(fields.sizes, default=0), size - messages.MOST_MESSAGE_BYTES)
        self._site.limits.enforce("max_entry_bytes", largest, f"an entry of {largest:,} bytes")
        if self._text:
            size += _TEXT_BYTES * min(sum(map(operator.mul, fields.rows, fields.cols)), size)
        if size > memory.FREE_BYTES:
            self._share.reserve(size, repeatable=False)
