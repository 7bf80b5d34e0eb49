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
from kio_client.wire import batches, messages
from kio_client.wire import tables_pb2 as pb
from kio_server.engine import memory
from kio_server.engine.limits import Limits
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.tables.table_cache import TableCache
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
        def work(call: Call, raw: bytes) -> Generator[tuple[bytes, int], None, None]:
            """Each message, with the number of entries that start in it."""
            memory.reserver.set(call.share.reserve)
            with closing(handler(call.site, self._tables, parsed(request_type, raw))) as items:
                for item in items:
                    if isinstance(item, Batch):
                        for number, message in enumerate(batches.serialize(item)):
                            yield message, 0 if number else len(item)
                    else:
                        yield item, 0
                    call.share.settle()

        async def body(call: Call) -> None:
            outgoing = work(call, _present(await call.receive()))
            call.clean_up, step = outgoing.close, partial(next, outgoing, None)
            pending = call.start(step)
            while item := await call.result(pending):
                pending = call.start(step)  # one message ahead of the client
                await call.send(item[0])
                self._admission.note_traffic(call, len(item[0]), item[1])
            call.clean_up = None

        return body

    async def _get(self, call: Call) -> bytes:
        raw = _present(await call.receive())
        if len(raw) > _LONGEST_GET:
            return b""
        if (batch := handlers.get(call.site, self._tables, parsed(pb.FetchRequest, raw))) is None:
            return b""
        [message] = batches.serialize(batch)
        self._admission.note_traffic(call, len(message), len(batch.keys))
        return message

    async def _write(self, call: Call) -> None:
        writer, done = WriteHandler(call.site, call.share), 0
        call.clean_up = writer.abort

        def take(raw: bytes) -> int:
            try:
                return writer.take(parsed(pb.WriteRequest, raw))
            except BaseException:
                writer.abort()  # before the client hears of it, and perhaps writes again
                raise

        while not writer.committed and (raw := await call.receive()) is not None:
            self._admission.note_traffic(call, len(raw), await call.result(call.start(partial(take, raw))))
            done += 1
            await call.send(pb.WriteResponse(done=done).SerializeToString())
        await call.result(call.start(writer.abort))
        call.clean_up = None


def _present(request: bytes | None) -> bytes:
    if request is None:
        raise UsageError("the call has no request, or one past kio serve --max-request-bytes")
    return request


def parsed(request_type: type[_Request], raw: bytes) -> _Request:
    try:
        return request_type.FromString(raw)
    except DecodeError:
        raise UsageError(f"the request is no {request_type.DESCRIPTOR.full_name}") from None
