"""One server process: the kio service, with gRPC's standard health and reflection services beside it."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import logging
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from kio_client.core.errors import KioError
from kio_client.wire import messages
from kio_server.engine.limits import Limits
from kio_server.service.access import Authenticator
from kio_server.service.admission import Admission
from kio_server.service.credentials.reloading import Reloading
from kio_server.service.credentials.tls import Tls, server_credentials
from kio_server.service.ports import Port
from kio_server.service.reflection import reflection_handler
from kio_server.service.servicer import Servicer

if TYPE_CHECKING:
    from kio_server.service.metrics import Metrics

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
REFRESH_SECONDS = 0.5

_log = logging.getLogger("kio")
_OPTIONS = [
    # Detects a client whose link went down, and so frees its streams and its writer's lock.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Load balancers drop a connection that stays idle. This also lets clients ping with no call under way.
    ("grpc.keepalive_permit_without_calls", 1),
    # Several gRPC libraries ping every 10 s, and by default that is answered with `too_many_pings`.
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
]
_GRACE_SECONDS = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class ServerSetup(NamedTuple):
    """All that a worker needs. None of it has started grpc, so it may be inherited through a fork."""

    authenticator: Authenticator
    limits: Limits
    port: Port
    tls: Reloading[Tls] | None
    metrics_listener: socket.socket | None
    drain_seconds: float

    def refresh(self) -> None:
        """Takes up changed tokens and certificates. Call it every REFRESH_SECONDS."""
        self.authenticator.refresh()
        if self.tls:
            self.tls.refresh()


async def serve(setup: ServerSetup, metrics: Metrics | None, on_ready: Callable[[], object]) -> None:
    """Returns after SIGTERM or SIGINT, once the calls under way have ended or --drain-seconds is over."""
    _tune_process()
    stop = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    admission = Admission(setup.authenticator, setup.limits, metrics)
    server = _grpc_server(setup, [Servicer(admission, setup.limits).handler(), reflection_handler(admission)])
    checks = health.aio.HealthServicer()
    await checks.set(messages.SERVICE, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    if metrics:
        metrics.start_worker()
    threading.Thread(target=_keep_refreshing, args=(setup,), name="kio-refresh", daemon=True).start()
    watch = asyncio.create_task(admission.watch())
    await server.start()
    on_ready()

    await stop.wait()
    _log.info("draining, for at most %g s", setup.drain_seconds)
    await checks.enter_graceful_shutdown()
    # It goes on listening meanwhile, so that a health check gets its answer.
    if cut := await admission.drain(setup.drain_seconds):
        _log.warning("calls that outlasted --drain-seconds are cut off: %d", cut)
    await server.stop(_GRACE_SECONDS)
    await admission.drain(_GRACE_SECONDS)  # for writers to remove their files
    watch.cancel()


def _keep_refreshing(setup: ServerSetup) -> None:
    """Runs in a thread, since the files may be on a slow disk."""
    while True:
        time.sleep(REFRESH_SECONDS)
        setup.refresh()


def _grpc_server(setup: ServerSetup, handlers: list[grpc.GenericRpcHandler]) -> grpc.aio.Server:
    options = [
        *_OPTIONS,
        ("grpc.so_reuseport", int(setup.port.shared)),  # on by default, and two servers would share a port
        ("grpc.max_receive_message_length", min(setup.limits.max_request_bytes, 2**31 - 1)),
    ]
    server, address = grpc.aio.server(handlers=handlers, options=options), str(setup.port.address)
    setup.port.release()
    try:
        if setup.tls:
            server.add_secure_port(address, server_credentials(setup.tls))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        doubt = "Is the port taken, or the key neither RSA nor ECDSA" if setup.tls else "Is the port taken"
        raise KioError(f"cannot listen on {address}. {doubt}? GRPC_VERBOSITY=ERROR shows why") from None
    return server


def _tune_process() -> None:
    # A call takes the GIL many times, and would wait 5 ms for each behind a thread that builds an index.
    sys.setswitchinterval(0.0005)
    # A batch of small entries has thousands of views, and by default every 700 would start a collection.
    gc.set_threshold(20_000)
    with suppress(ValueError, OSError):  # each client is a descriptor, and 1,024 is a common soft limit
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # By default glibc returns each freed megabyte to the kernel, and the next batch faults it in again.
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
        mallopt(_M_ARENA_MAX, 2)  # or each of eight arenas to a core would in time keep that much
