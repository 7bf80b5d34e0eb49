"""gRPC's reflection service, which needs the same token as the tables."""

from __future__ import annotations

from collections.abc import AsyncIterator

import grpc
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from kio_client.wire import messages
from kio_server.service.admission import Admission
from kio_server.service.calls import REFLECTION, Call
from kio_server.service.servicer import parsed


def reflection_handler(admission: Admission) -> grpc.GenericRpcHandler:
    servicer = reflection.aio.ReflectionServicer(
        [messages.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
    )

    async def requests(call: Call) -> AsyncIterator[ServerReflectionRequest]:
        while (raw := await call.receive()) is not None:
            yield parsed(ServerReflectionRequest, raw)

    async def reflect(call: Call) -> None:
        async for response in servicer.ServerReflectionInfo(requests(call), None):
            await call.send(response.SerializeToString())

    methods = {"ServerReflectionInfo": admission.handler(REFLECTION, reflect)}
    return grpc.method_handlers_generic_handler(reflection.SERVICE_NAME, methods)
