"""Bytes in flight: the large entries and the unread streams of a worker, kept within one budget.

- Calls that hold no memory wait in the order in which they asked.
- One call that holds memory and needs more may wait, at the head of the queue. Any other such call is refused
  and frees its memory, so two calls never wait for each other.
- A stream that has delivered a batch is refused if others are waiting. Its client resumes from the cursor.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque

from kio_client.core import cancellation
from kio_client.core.errors import UnavailableError
from kio_server.engine.limits import Limits

_WAIT_SECONDS = 2.0
_TICK = 0.1


def overloaded() -> UnavailableError:
    return UnavailableError("the server has too many bytes in flight (kio serve --max-inflight-bytes)")


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.used = 0
        self.unread = 0
        """What the streams hold whose clients have paused. It is measured, and never reserved."""
        self.waiting: deque[Share] = deque()
        self.changed = threading.Condition()

    @property
    def free(self) -> int:
        """Negative if unread streams have taken more than was left."""
        return self.limits.max_inflight_bytes - self.used - self.unread


class Share:
    """The part of the budget that one call holds. One thread at a time uses it."""

    __slots__ = ("_budget", "_needed", "held")

    def __init__(self, budget: Budget) -> None:
        self.held = 0
        self._needed = 0
        self._budget = budget

    def reserve(self, size: int, repeatable: bool = True) -> None:
        """Holds `size` bytes for the current batch. A call that cannot be repeated waits with no timeout.

        Raises LimitError if they can never fit, and UnavailableError if they do not now.
        """
        budget = self._budget
        budget.limits.enforce("max_inflight_bytes", size, f"the memory for an entry, {size:,} bytes,")
        with budget.changed:
            if self.held and not self._needed and budget.waiting:
                raise overloaded()
            if size > self.held:
                if not self._fits(size) or (budget.waiting and not self.held):
                    self._wait(size, time.monotonic() + _WAIT_SECONDS if repeatable else math.inf)
                self._hold(size)
        self._needed = max(self._needed, size)

    def settle(self) -> None:
        """Call after each batch is sent. The engine keeps a batch alive until the next has been sent too."""
        if self.held:
            with self._budget.changed:
                self._hold(self._needed)
            self._needed = 0

    def release(self) -> None:
        self._needed = 0
        self.settle()

    def _fits(self, size: int) -> bool:
        return size - self.held <= self._budget.free

    def _wait(self, size: int, deadline: float) -> None:
        waiting, changed = self._budget.waiting, self._budget.changed
        if self.held and waiting and waiting[0].held:
            raise overloaded()
        (waiting.appendleft if self.held else waiting.append)(self)
        try:
            while not (waiting[0] is self and self._fits(size)):
                cancellation.check()
                if time.monotonic() > deadline:
                    raise overloaded()
                changed.wait(_TICK)
        finally:
            waiting.remove(self)
            changed.notify_all()

    def _hold(self, size: int) -> None:
        self._budget.used += size - self.held
        self.held = size
        self._budget.changed.notify_all()
