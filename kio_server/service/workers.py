"""`--workers N`: processes on one port, and the parent that replaces them.

The parent starts neither grpc nor a thread, so it can fork at any time. It shares a socket pair with each
worker, its lifeline. A worker sends a byte on it once it is ready. When it closes, the other side has died.
"""

from __future__ import annotations

import asyncio
import logging
import math
import os
import selectors
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from kio_client.core.errors import KioError
from kio_server.service.server import REFRESH_SECONDS, STOP_SIGNALS, ServerSetup, serve

if TYPE_CHECKING:
    from kio_server.service.metrics import Metrics

_log = logging.getLogger("kio")
_SHORTEST_LIFE = 1.0
"""A worker that keeps dying is started no more often than this."""
_EXIT_SECONDS = 3.0
_TICK = 0.1
_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


def run(setup: ServerSetup, count: int, on_ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT. A lone worker is this process. Raises KioError if it cannot start."""
    os.environ.pop(_METRICS_FOLDER, None)  # an inherited folder is another program's
    with _metrics(setup.metrics_listener, count) if setup.metrics_listener else nullcontext() as metrics:
        if count == 1:
            asyncio.run(serve(setup, metrics, on_ready))
        else:
            _Parent(setup, metrics, count).run(on_ready)


@contextmanager
def _metrics(listener: socket.socket, workers: int) -> Iterator[Metrics]:
    """prometheus_client reads its variables when it is imported, so they are set first."""
    os.environ["PROMETHEUS_DISABLE_CREATED_SERIES"] = "True"
    try:
        temporary = tempfile.TemporaryDirectory(prefix="kio-metrics-") if workers > 1 else nullcontext()
    except OSError as error:
        raise KioError(f"--metrics-port with --workers needs a writable TMPDIR or /tmp: {error}") from None
    with temporary as folder:
        if folder:
            os.environ[_METRICS_FOLDER] = folder
        from kio_server.service.metrics import Metrics

        yield Metrics(listener, folder)


@dataclass
class _Worker:
    number: int
    pid: int = 0
    """0 while it does not run."""
    started: float = -math.inf
    ready: bool = False


class _Parent:
    def __init__(self, setup: ServerSetup, metrics: Metrics | None, count: int) -> None:
        self._setup = setup
        self._metrics = metrics
        self._workers = [_Worker(number) for number in range(count)]
        self._lifelines = selectors.PollSelector()  # a forked child would share an epoll descriptor
        self._stopping = False

    def run(self, on_ready: Callable[[], None]) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_stop)
        announced, refreshed = False, time.monotonic()
        try:
            while not self._stopping:
                # A new worker inherits the parent's tokens, and must not bring revoked ones back.
                if time.monotonic() > refreshed + REFRESH_SECONDS:
                    self._setup.refresh()
                    refreshed = time.monotonic()
                for worker in self._workers:
                    if not worker.pid and time.monotonic() > worker.started + _SHORTEST_LIFE:
                        self._start(worker)
                self._listen()
                if not announced and not self._stopping:
                    if not all(worker.pid for worker in self._workers):
                        raise KioError("a worker could not start; the log says why")
                    if announced := all(worker.ready for worker in self._workers):
                        on_ready()
        finally:
            self._stopping = True
            self._end_all(signal.SIGTERM, self._setup.drain_seconds + _EXIT_SECONDS)
            self._end_all(signal.SIGKILL, _EXIT_SECONDS)

    def _note_stop(self, *_: object) -> None:
        self._stopping = True

    def _start(self, worker: _Worker) -> None:
        worker.started, worker.ready = time.monotonic(), False
        # A signal for the worker must not run the parent's handler in it.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                worker.pid = os.fork()
                self._lifelines.register(ours, selectors.EVENT_READ, (worker, ours))
                if not worker.pid:
                    self._work(worker.number, theirs)
        except OSError as error:
            _log.error("worker %d could not be started: %s", worker.number, error)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _work(self, number: int, lifeline: socket.socket) -> NoReturn:
        try:
            for key in self._lifelines.get_map().values():
                key.data[1].close()
            for each in STOP_SIGNALS:
                signal.signal(each, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
            asyncio.run(serve(self._setup, self._metrics, lambda: lifeline.send(b"!")))
            os._exit(0)
        except Exception as error:
            _log.error("worker %d failed: %s", number, error, exc_info=not isinstance(error, KioError))
        finally:
            os._exit(1)

    def _listen(self) -> None:
        for key, _ in self._lifelines.select(_TICK):
            worker, lifeline = key.data
            if lifeline.recv(1):
                worker.ready = True
                continue
            self._lifelines.unregister(lifeline)
            lifeline.close()
            status = os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])
            if not self._stopping:
                how = f"signal {-status}" if status < 0 else f"status {status}"
                _log.warning("worker %d (pid %d) ended with %s", worker.number, worker.pid, how)
                if self._metrics:
                    self._metrics.note_death(worker.pid)
            worker.pid = 0

    def _end_all(self, how: signal.Signals, seconds: float) -> None:
        for worker in self._workers:
            if worker.pid:
                os.kill(worker.pid, how)
        deadline = time.monotonic() + seconds
        while any(worker.pid for worker in self._workers) and time.monotonic() < deadline:
            self._listen()


def _die_with_parent(lifeline: socket.socket) -> NoReturn:
    with suppress(OSError):
        lifeline.recv(1)
    if folder := os.environ.get(_METRICS_FOLDER):  # the killed parent could not remove it
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
