"""Blocking work, awaited. The async client and the server both run the same blocking code through this."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from kio_client import _cancellation

_T = TypeVar("_T")


def _renew() -> None:
    """Threads are made only while all others are busy, so slow work never makes quick work wait."""
    global _pool
    _pool = ThreadPoolExecutor(max_workers=4096, thread_name_prefix="kio")


_pool: ThreadPoolExecutor
_renew()
os.register_at_fork(after_in_child=_renew)


class Job:
    """Runs the steps of one piece of work in threads, one step at a time, until it is abandoned."""

    def __init__(self) -> None:
        self._abandoned = threading.Event()
        self._context = contextvars.copy_context()
        self._context.run(_cancellation.abandoned.set, self._abandoned)
        self._last: Future[Any] | None = None

    def start(self, step: Callable[[], _T]) -> asyncio.Future[_T]:
        """The step before must have finished."""
        self._last = running = _pool.submit(self._context.run, step)
        future = asyncio.wrap_future(running)
        future.add_done_callback(_retrieve)
        return future

    def abandon(self, clean_up: Callable[[], object] = lambda: None) -> None:
        """Tells the running step to stop, and cleans up in a thread once it has. Does not wait."""
        self._abandoned.set()

        def follow(_: object = None) -> None:
            try:
                _pool.submit(clean_up)
            except RuntimeError:  # the interpreter is exiting
                clean_up()

        if self._last is None:
            follow()
        else:
            self._last.add_done_callback(follow)


async def run(work: Callable[[], _T]) -> _T:
    """If the caller is cancelled, the work stops at its next wait."""
    job = Job()
    try:
        return await job.start(work)
    except asyncio.CancelledError:
        job.abandon()
        raise


class Ahead(Generic[_T]):
    """A generator that runs in threads, one item ahead of its consumer. It must not yield None."""

    def __init__(self, items: Generator[_T, None, None]) -> None:
        self._items = items
        self._job = Job()
        self._coming: asyncio.Future[_T | None] | None = None
        self._closed = False

    def coming(self) -> asyncio.Future[_T | None]:
        """The next item, or None at the end. It stays the next until `advance`."""
        if self._coming is None:
            items = self._items
            self._coming = self._job.start(lambda: next(items, None))
        return self._coming

    def advance(self) -> None:
        self._coming = None
        self.coming()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._job.abandon(self._items.close)

    __del__ = close


def _retrieve(future: asyncio.Future[_T]) -> None:
    """Keeps asyncio from logging the error of a step that nobody awaits any more."""
    if not future.cancelled():
        future.exception()
