"""One server process: the kio service, with gRPC's standard health and reflection services beside it."""

from __future__ import annotations

import asyncio
import ctypes
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from kio_client._errors import KioError
from kio_client._specifiers import Host
from kio_client.wire import messages
from kio_server.engine.sites.served import ServedSite
from kio_server.service.servicer import Servicer

_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or two servers would silently share a port
    ("grpc.max_receive_message_length", messages.MOST_MESSAGE_BYTES),
    # Finds a client that vanished with its link, and so frees its streams and its writer's lock.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_DRAIN_SECONDS = 5.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


async def serve(site: ServedSite, address: Host, on_ready: Callable[[Host], None]) -> None:
    """Returns after SIGTERM or SIGINT. `on_ready` gets the address, with the port that 0 became."""
    _keep_buffers_mapped()
    server = grpc.aio.server(handlers=[Servicer(site).handler()], options=_OPTIONS)
    checks = health.aio.HealthServicer()
    await checks.set(messages.SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        (messages.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    _check_address(address)
    port = server.add_insecure_port(str(address))

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await server.start()
    on_ready(address._replace(port=port))
    await stop.wait()
    await checks.enter_graceful_shutdown()
    await server.stop(_DRAIN_SECONDS)


def _check_address(address: Host) -> None:
    """When grpc cannot bind, it does not say why."""
    try:
        family, *_, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        socket.create_server(target, family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise KioError(
            f"cannot listen on {address}: {str(cause).lower()}. Choose another --host or --port"
        ) from None


def _keep_buffers_mapped() -> None:
    """By default glibc returns each freed megabyte to the kernel, and the next batch faults it in again."""
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
