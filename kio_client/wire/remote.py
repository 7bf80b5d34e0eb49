"""The backend for URLs."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

from kio_client.core.backend import Batches, Detail, FileInfo, Findings, Part, Sink, TableRef, Target
from kio_client.core.batch import FEW_KEYS, Batch
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import to_bytes, to_text
from kio_client.core.options import Options
from kio_client.core.specifiers import Url
from kio_client.core.traffic import count_traffic
from kio_client.wire import batches, messages
from kio_client.wire import tables_pb2 as pb
from kio_client.wire.channels import Channel
from kio_client.wire.pins import Pin
from kio_client.wire.replicas import Replicas
from kio_client.wire.segment_rows import with_rows_cut
from kio_client.wire.uploads import Upload

_KEYS_IN_A_REQUEST = 100_000
_FIRST_GETS, _GET_EVERY = 3, 32
"""A Get that leaves a rest wastes a round trip, and on NFS every Get does. So after three of them in a row,
only every 32nd lookup tries one."""

_Resumable = pb.ReadRequest | pb.FetchRequest | pb.ListRequest


class RemoteBackend:
    def __init__(self, url: Url, options: Options) -> None:
        self._replicas = Replicas(url.hosts, url.tls, options)

    def read(self, table: TableRef, detail: Detail = Detail.VALUES) -> Batches:
        yield from _scan(self._pin_for_stream(table), detail, indexed=False)

    def inspect(self, table: TableRef, sums: bool) -> Generator[Findings, None, None]:
        pin = self._pin_for_stream(table)
        request = pb.InspectRequest(table=pin.table, sums=sums)

        def attempt(channel: Channel) -> Generator[Findings, None, None]:
            with closing(channel.call("Inspect", request.SerializeToString())) as answers:
                for findings in map(pb.Findings.FromString, answers):
                    request.cursor = findings.cursor
                    yield messages.findings_from_wire(findings)

        yield from pin.run(request.table, attempt)

    def open(self, table: TableRef, version: bytes = b"") -> RemoteTable:
        pin = Pin(self._replicas, table, version)
        return RemoteTable(self._replicas, pin, pin.open(index=True))

    def load(self, path: str, kind: str) -> Batch:
        request = pb.LoadRequest(
            path=to_bytes(path), kind=messages.kind_to_wire(kind), audio_files=True
        ).SerializeToString()
        (batch,) = self._replicas.first_answer(lambda channel: list(_receive(channel, "Load", request)))
        return batch

    def browse(self, path: str) -> list[FileInfo]:
        request = pb.BrowseRequest(path=to_bytes(path)).SerializeToString()
        answers = self._replicas.first_answer(lambda channel: list(channel.call("Browse", request)))
        files = (file for answer in answers for file in pb.Listing.FromString(answer).files)
        return [FileInfo(to_text(file.name), file.folder, file.size) for file in files]

    def create(self, target: Target) -> Sink:
        if len(self._replicas.hosts) > 1:
            raise UsageError(
                "a table is written to one server; name one host, and copy the files to its replicas"
            )
        return self._replicas.first_answer(lambda channel: Upload(channel, target))

    def _pin_for_stream(self, table: TableRef) -> Pin:
        """On a single server the cursors pin an archive, which saves a round trip.

        They lack the time of opening, which a script needs if it names more files than a server pins.
        """
        pin = Pin(self._replicas, table)
        if table.container != "ark" or len(self._replicas.addresses()) > 1:
            pin.open(index=False)
        return pin


class RemoteTable:
    """Keeps no connection and no state on the server, since each call names the table and its version."""

    def __init__(self, replicas: Replicas, pin: Pin, description: pb.Description) -> None:
        self.version: bytes = pin.version
        self.stored_bytes = description.stored_bytes
        self._replicas = replicas
        self._pin = pin
        self._entries = description.entries
        self._misses = 0
        """How many small lookups were made since a Get last answered in full."""

    @property
    def retries(self) -> int:
        return self._replicas.retries

    def __len__(self) -> int:
        return self._entries

    def fetch(
        self,
        keys: Sequence[bytes],
        parts: Sequence[Part] = (),
        detail: Detail = Detail.VALUES,
        skip_missing: bool = False,
    ) -> Batches:
        for start in range(0, len(keys), _KEYS_IN_A_REQUEST):
            some = slice(start, start + _KEYS_IN_A_REQUEST)
            request = pb.FetchRequest(
                table=self._pin.table,
                keys=keys[some],
                parts=map(messages.part_to_wire, parts[some]),
                skip_missing=skip_missing,
                audio_files=True,
                detail=detail,  # type: ignore[arg-type]
            )
            small = len(keys) <= FEW_KEYS and not parts
            attempt = partial(self._get, request) if small else partial(_continued, "Fetch", request)
            answer = _counted(self._pin.run(request.table, attempt))
            yield from with_rows_cut(answer, keys[some], parts[some])

    def scan(self, detail: Detail) -> Batches:
        return _scan(self._pin, detail, indexed=True)

    def _get(self, request: pb.FetchRequest, channel: Channel) -> Batches:
        """Asks by a unary call for the entries in the server's page cache, and by a stream for the rest."""
        tries = not request.cursor and (self._misses < _FIRST_GETS or self._misses % _GET_EVERY == 0)
        answer = channel.ask("Get", request.SerializeToString()) if tries else b""
        batch = batches.whole(answer) if answer else None
        complete = batch is not None and not batch.cursor
        self._misses = 0 if complete else self._misses + 1
        if batch is not None and batch.keys:
            request.cursor = batch.cursor
            yield batch
        if not complete:
            yield from _continued("Fetch", request, channel)


def _scan(pin: Pin, detail: Detail, indexed: bool) -> Batches:
    if detail is Detail.VALUES:
        read = pb.ReadRequest(table=pin.table, indexed=indexed, audio_files=True)
        return pin.run(read.table, partial(_continued, "Read", read))
    request = pb.ListRequest(
        table=pin.table, shapes=detail is Detail.SHAPES, indexed=indexed, listing=detail is Detail.LISTING
    )
    return pin.run(request.table, partial(_continued, "List", request))


def _counted(answer: Batches) -> Batches:
    with closing(answer):
        for batch in answer:
            count_traffic("fetched_bytes", sum(map(len, batch.data)))
            yield batch


def _continued(method: str, request: _Resumable, channel: Channel) -> Batches:
    """Keeps the request's cursor up to date, so that each batch comes once, however often streams break."""
    with closing(_receive(channel, method, request.SerializeToString())) as received:
        for batch in received:
            request.cursor = batch.cursor
            yield batch


def _receive(channel: Channel, method: str, request: bytes) -> Batches:
    assembler = batches.Assembler()
    with closing(channel.call(method, request)) as answers:
        for answer in answers:
            if (batch := assembler.add(*batches.parse(answer))) is not None:
                yield batch
    if not assembler.between_batches:
        raise DataError(f"{channel.address} ended its answer in the middle of an entry")
