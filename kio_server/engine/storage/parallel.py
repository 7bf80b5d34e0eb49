"""Overlaps the waits for an object store. It is the one way in which the engine fetches ahead.

The unit of work is any function that reads sources. So steps that depend on each other, such as finding an
object, reading its header and reading its samples, overlap with those of other entries, and whatever wraps a
source only has to pass on its `bucket`. Reading local files starts no thread.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

from kio_client.core import cancellation

_I = TypeVar("_I")
_T = TypeVar("_T")

MOST_AHEAD = 32
"""How many pieces of work one caller has under way."""
_threads = ThreadPoolExecutor(256, "kio-store")


class Started(Generic[_T]):
    """Work that runs in a thread, with the caller's context variables."""

    def __init__(self, work: Callable[[], _T]) -> None:
        context = copy_context()
        self._work: Callable[[], _T] = lambda: context.run(work)
        self._future: Future[_T] = _threads.submit(self._work)

    def result(self) -> _T:
        """Call it once. Work that no thread has begun is done here, so nested work cannot deadlock."""
        cancellation.check()
        if self._future.cancel():
            return self._work()
        while not self._future.done():
            wait([self._future], 0.1)
            cancellation.check()
        return self._future.result()

    def cancel(self) -> None:
        self._future.cancel()


def overlapped(
    work: Callable[[_I], _T], items: Iterable[_I], after: Callable[[_T], object] | None = None
) -> Generator[_T, None, None]:
    """As `map`, but later items are worked on while the caller waits for an earlier one.

    With `after`, the items are taken one at a time until it is true of a result.
    """
    items = iter(items)
    if after:
        for result in map(work, items):
            yield result
            if after(result):
                break
    starting = (Started(partial(work, item)) for item in items)
    pending = deque(islice(starting, MOST_AHEAD))
    try:
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(starting, 1))
            yield result
    finally:
        for each in pending:
            each.cancel()
