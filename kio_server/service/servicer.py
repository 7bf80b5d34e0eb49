"""The calls of kio.v1.Tables. The event loop passes messages on; work that may wait is done in threads."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from kio_client.core.batch import Batch
from kio_client.core.errors import UsageError
from kio_client.wire import batches, checksums, messages
from kio_client.wire import tables_pb2 as pb
from kio_client.wire.checksums import CallChecksums, DamagedError
from kio_server.engine import memory
from kio_server.engine.limits import Limits
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.tables.table_cache import Page, TableCache
from kio_server.service import handlers
from kio_server.service.admission import Admission, Body
from kio_server.service.calls import Call
from kio_server.service.uploads import WriteHandler

_Request = TypeVar("_Request", bound=Message)

_LONGEST_GET = 64 << 10


class Servicer:
    def __init__(self, admission: Admission, limits: Limits) -> None:
        self._admission = admission
        self._tables = TableCache(limits)

    def handler(self) -> grpc.GenericRpcHandler:
        """With no serializers: messages are made and parsed in the threads."""
        methods = {
            "Read": self._reading(pb.ReadRequest, handlers.read),
            "Fetch": self._reading(pb.FetchRequest, handlers.fetch),
            "List": self._reading(pb.ListRequest, handlers.list_keys),
            "Describe": self._reading(pb.DescribeRequest, handlers.describe),
            "Load": self._reading(pb.LoadRequest, handlers.load),
            "Browse": self._reading(pb.BrowseRequest, handlers.browse),
            "Inspect": self._reading(pb.InspectRequest, handlers.inspect),
            "Write": self._write,
        }
        rpcs = {name: self._admission.handler(name, body) for name, body in methods.items()}
        rpcs["Get"] = self._admission.handler("Get", self._get, unary=True)
        return grpc.method_handlers_generic_handler(messages.SERVICE, rpcs)

    def _reading(
        self, request_type: type[_Request], handler: Callable[[Site, TableCache, _Request], handlers.Messages]
    ) -> Body:
        def work(call: Call, sums: CallChecksums, raw: bytes) -> Generator[tuple[bytes, int], None, None]:
            """Each message, with the number of entries that start in it."""
            memory.reserver.set(call.share.reserve)
            request = parsed(request_type, sums.checked_request(raw))
            with closing(handler(call.site, self._tables, request)) as items:
                for item in items:
                    if isinstance(item, Batch):
                        for number, message in enumerate(batches.serialize(item, sums.answers.join)):
                            yield message, 0 if number else len(item)
                    elif isinstance(item, Page):
                        for number, message in enumerate(item.messages):
                            yield sums.answers.join([message]), 0 if number else item.entries
                    else:
                        yield sums.answers.join([item]), 0
                    call.share.settle()

        async def body(call: Call) -> None:
            sums = _checksums_of(call)
            outgoing = work(call, sums, await _request_of(call))
            call.clean_up, step = outgoing.close, partial(next, outgoing, None)
            pending = call.start(step)
            while item := await call.result(pending):
                pending = call.start(step)  # one message ahead of the client
                await call.send(item[0])
                self._admission.note_traffic(call, len(item[0]), item[1])
            call.clean_up = None
            _end_answers(call, sums)

        return body

    async def _get(self, call: Call) -> bytes:
        raw = await _request_of(call)
        if len(raw) > _LONGEST_GET:
            return b""
        sums = _checksums_of(call)
        request = parsed(pb.FetchRequest, sums.checked_request(raw))
        if (batch := handlers.get(call.site, self._tables, request)) is None:
            return b""
        [message] = batches.serialize(batch, sums.answers.join)
        _end_answers(call, sums)
        self._admission.note_traffic(call, len(message), len(batch.keys))
        return message

    async def _write(self, call: Call) -> None:
        writer, sums, done = WriteHandler(call.site, call.share), _checksums_of(call), 0
        call.clean_up = writer.abort

        def take(raw: bytes) -> int:
            try:
                return writer.take(parsed(pb.WriteRequest, sums.checked_request(raw)))
            except BaseException:
                writer.abort()  # before the client hears of it, and perhaps writes again
                raise

        while not writer.committed and (raw := await call.receive()) is not None:
            self._admission.note_traffic(call, len(raw), await call.result(call.start(partial(take, raw))))
            done += 1
            await call.send(sums.answers.join([pb.WriteResponse(done=done).SerializeToString()]))
        await call.result(call.start(writer.abort))
        call.clean_up = None
        _end_answers(call, sums)


def _checksums_of(call: Call) -> CallChecksums:
    """A client announces checksums, so that they are missed even if all of its request is lost."""
    return CallChecksums(call.method, in_use=call.has_metadata(checksums.METADATA) or None)


def _end_answers(call: Call, sums: CallChecksums) -> None:
    if sums.answers.in_use:
        call.set_trailer(checksums.METADATA, sums.answers.trailer)


async def _request_of(call: Call) -> bytes:
    if (request := await call.receive()) is None:
        error = DamagedError if call.has_metadata(checksums.METADATA) else UsageError
        raise error("the call has no request, or one past kio serve --max-request-bytes")
    return request


def parsed(request_type: type[_Request], raw: bytes) -> _Request:
    try:
        return request_type.FromString(raw)
    except DecodeError:
        raise UsageError(f"the request is no {request_type.DESCRIPTOR.full_name}") from None
