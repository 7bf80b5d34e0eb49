"""The calls of kio.v1.Tables. The event loop only passes messages on; all work is done in threads."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from kio_client._errors import UsageError
from kio_client._threads import Ahead, Job
from kio_client.wire import messages
from kio_client.wire import tables_pb2 as pb
from kio_server.engine.shelf import Shelf
from kio_server.engine.sites.base import Site
from kio_server.engine.sites.served import ServedSite
from kio_server.service import answers, status
from kio_server.service.uploads import Upload

_T = TypeVar("_T")
_Request = TypeVar("_Request", bound=Message)
Context = grpc.aio.ServicerContext[bytes, bytes]

_HEARTBEAT_SECONDS = 0.25


class Servicer:
    def __init__(self, site: ServedSite) -> None:
        self._site = site
        self._shelf = Shelf(site.limits)

    def handler(self) -> grpc.GenericRpcHandler:
        """With no serializers: messages are made and parsed in the threads."""
        methods = {
            "Read": self._reading(pb.ReadRequest, answers.read),
            "Fetch": self._reading(pb.FetchRequest, answers.fetch),
            "List": self._reading(pb.ListRequest, answers.list_keys),
            "Describe": self._reading(pb.DescribeRequest, answers.describe),
            "Load": self._reading(pb.LoadRequest, answers.load),
            "Browse": self._reading(pb.BrowseRequest, answers.browse),
            "Write": grpc.stream_stream_rpc_method_handler(self._write),
        }
        return grpc.method_handlers_generic_handler(messages.SERVICE, methods)

    def _reading(
        self, request_type: type[_Request], answer: Callable[[Site, Shelf, _Request], answers.Messages]
    ) -> grpc.RpcMethodHandler[bytes, bytes]:
        def work(raw: bytes) -> answers.Messages:
            yield from answer(self._site, self._shelf, _parsed(request_type, raw))

        async def handle(raw: bytes, context: Context) -> None:
            ahead = Ahead(work(raw))
            try:
                while (message := await _result(ahead.coming(), context)) is not None:
                    ahead.advance()
                    await context.write(message)  # waits while the client does not read
            finally:
                ahead.close()

        return grpc.unary_stream_rpc_method_handler(handle)

    async def _write(self, requests: AsyncIterator[bytes], context: Context) -> None:
        upload, job, done = Upload(self._site), Job(), 0

        def take(raw: bytes) -> None:
            try:
                upload.take(_parsed(pb.WriteRequest, raw))
            except BaseException:
                upload.abort()  # before the client hears of it, and perhaps writes again
                raise

        try:
            async for raw in requests:
                await _result(job.start(partial(take, raw)), context)
                done += 1
                await context.write(pb.WriteResponse(done=done).SerializeToString())
                if upload.committed:
                    return
            await _result(job.start(upload.abort), context)
        finally:
            job.abandon(upload.abort)


def _parsed(request_type: type[_Request], raw: bytes) -> _Request:
    try:
        return request_type.FromString(raw)
    except DecodeError:
        raise UsageError(f"the request is no {request_type.DESCRIPTOR.full_name}") from None


async def _result(step: asyncio.Future[_T], context: Context) -> _T:
    """Waits for a step, and keeps telling the client that the server is alive. A failure ends the call."""
    while not step.done() and (await asyncio.wait([step], timeout=_HEARTBEAT_SECONDS))[1]:
        await context.write(b"")
    if isinstance(error := step.exception(), Exception):
        await status.abort(context, status.as_kio_error(error))
    return step.result()
