"""`--workers N`: processes on one port, and the parent that replaces them.

The parent starts neither grpc nor a thread, so it can fork at any time. It shares a socket pair with each
worker, its lifeline: a byte on it says that the worker is ready, and its end that the other has died.
"""

from __future__ import annotations

import asyncio
import logging
import math
import os
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from kio_client.core.errors import KioError
from kio_server.service.metrics import Metrics
from kio_server.service.server import STOP_SIGNALS, Node, serve

_log = logging.getLogger("kio")
_SHORTEST_LIFE = 1.0
"""A worker that keeps dying is started no more often than this."""
_EXIT_SECONDS = 3.0
_TICK = 0.1


def run(node: Node, count: int, on_ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT. A lone worker is this process. Raises KioError if it cannot start."""
    metrics = Metrics(count)
    if count == 1:
        asyncio.run(serve(node, metrics, 0, on_ready))
    else:
        _Parent(node, metrics).run(on_ready)


@dataclass
class _Worker:
    number: int
    pid: int = 0
    """0 while it does not run."""
    started: float = -math.inf
    ready: bool = False


class _Parent:
    def __init__(self, node: Node, metrics: Metrics) -> None:
        self._node = node
        self._metrics = metrics
        self._workers = [_Worker(number) for number in range(len(metrics.rows))]
        self._lifelines = selectors.PollSelector()  # a forked child would share an epoll descriptor
        self._stopping = False

    def run(self, on_ready: Callable[[], None]) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_stop)
        announced = False
        try:
            while not self._stopping:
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
            self._end_all(signal.SIGTERM, self._node.drain_seconds + _EXIT_SECONDS)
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
            asyncio.run(serve(self._node, self._metrics, number, lambda: lifeline.send(b"!")))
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
                self._metrics.note_death(worker.number)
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
    os._exit(1)
