"""Runs blocking code in threads: for asyncio, in the client and the server, and to overlap round trips."""

from __future__ import annotations

import asyncio
import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from kio_client.core import cancellation, forks

_T = TypeVar("_T")

MOST_RUNNING = 64
"""How many calls of `run` work at a time. The others wait for their turn."""
_IDLE_SECONDS = 30.0
_idle: list[SimpleQueue[Callable[[], object]]] = []
"""The task queue of each idle thread."""
forks.in_child(_idle.clear)


def in_thread(task: Callable[[], object]) -> None:
    """Starts the task at once. Unlike an executor, this takes no lock, so a finalizer may call it."""
    if sys.is_finalizing():
        return
    try:
        tasks = _idle.pop()
    except IndexError:
        tasks = SimpleQueue()
        threading.Thread(target=_work, args=(tasks,), name="kio", daemon=True).start()
    tasks.put(task)


def _work(tasks: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        try:
            tasks.get(timeout=_IDLE_SECONDS)()
            _idle.append(tasks)
        except Empty:
            with suppress(ValueError):  # `in_thread` has just taken this queue, and a task will follow
                return _idle.remove(tasks)


def started(work: Callable[[], _T]) -> Callable[[], _T]:
    """Starts the work in a thread, with the caller's context variables. Call the result once to wait for it.

    If no thread has begun the work by then, the caller does it.
    """
    future: Future[_T] = Future()
    context = contextvars.copy_context()

    def task() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(work))
            except BaseException as error:
                future.set_exception(error)

    in_thread(task)
    return lambda: work() if future.cancel() else future.result()


class _BoundedPool:
    """Runs tasks in their order, in a bounded number of threads. Unlike an executor's, they delay no exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._queued: deque[Callable[[], object]] = deque()
        self._threads = 0

    def submit(self, task: Callable[[], object]) -> None:
        with self._lock:
            if self._threads < MOST_RUNNING:
                in_thread(self._drain)
                self._threads += 1
            self._queued.append(task)

    def _drain(self) -> None:
        while task := self._next():
            task()

    def _next(self) -> Callable[[], object] | None:
        with self._lock:
            if self._queued:
                return self._queued.popleft()
            self._threads -= 1
            return None


_pool = _BoundedPool()
forks.in_child(_pool.reset)


class Job:
    """Runs the steps of one piece of work in threads, one step at a time, until it is abandoned."""

    def __init__(self, launch: Callable[[Callable[[], object]], None] = in_thread) -> None:
        self._launch = launch
        self._abandoned = threading.Event()
        self._context = contextvars.copy_context()
        self._context.run(cancellation.abandoned.set, self._abandoned)
        self._running = threading.Lock()

    def start(self, step: Callable[[], _T]) -> asyncio.Future[_T]:
        """The step before must have finished."""
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        self._running.acquire()
        try:
            self._launch(partial(self._run, step, future))
        except BaseException:
            self._running.release()
            raise
        return future

    def interrupt(self) -> None:
        """Tells the running step to stop at its next wait."""
        self._abandoned.set()

    def abandon(self, clean_up: Callable[[], object]) -> None:
        """Tells the running step to stop, and cleans up in a thread once it has. Does not wait."""

        def follow() -> None:
            self.interrupt()
            with self._running:
                clean_up()

        in_thread(follow)

    def _run(self, step: Callable[[], _T], future: asyncio.Future[_T]) -> None:
        try:
            outcome = partial(_resolve, future, future.set_result, self._context.run(step))
        except BaseException as error:
            outcome = partial(_resolve, future, future.set_exception, error)
        self._running.release()
        with suppress(RuntimeError):  # the loop is closed
            future.get_loop().call_soon_threadsafe(outcome)
        del outcome, future  # an error's traceback holds this frame


def _resolve(future: asyncio.Future[_T], setter: Callable[[Any], None], outcome: object) -> None:
    if not future.done():
        setter(outcome)
        future.exception()  # or asyncio logs an error, if nobody awaits the step any more


async def run(work: Callable[[], _T]) -> _T:
    """If the caller is cancelled, the work stops at its next wait, or does not begin."""

    def step() -> _T:
        cancellation.check()
        return work()

    job = Job(_pool.submit)
    try:
        return await job.start(step)
    except asyncio.CancelledError:
        job.interrupt()
        raise
