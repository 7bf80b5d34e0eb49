"""Every blocking call into grpc is wrapped in a `Wait`, which delays forks and detects a silent server.

A fork in the middle of a read leaves grpc's locks held in the child, so a fork waits for the reads under way.
That is brief, since a server sends a message four times a second. The fork then cancels the calls that can
resume from a cursor, since grpc holds up each fork for a second while any call is open.

A deadline would cover a whole stream and punish a slow consumer. The watchdog counts only the time spent
waiting for one message.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from functools import cache

from kio_client.core import cancellation, forks

_TICK = 0.1


class Wait:
    """`with Wait(...)` around each call into grpc that may block. It can be entered again and again."""

    def __init__(
        self, seconds: float = 0.0, cancel: Callable[[], object] | None = None, resumable: bool = False
    ) -> None:
        self.timed_out = self.interrupted = False
        self.resumable = resumable
        self.is_timed = cancel is not None
        self._seconds = seconds
        self._cancel = cancel
        self._ticks = 0

    def __enter__(self) -> None:
        self._ticks = 0
        self._abandoned = cancellation.abandoned.get()
        _active.enter(self)

    def __exit__(self, *_: object) -> None:
        _active.leave(self)

    def tick(self) -> None:
        """Counts ticks rather than time, so that a client that was suspended does not blame its server."""
        self._ticks += 1
        if self._cancel and (self._ticks * _TICK > self._seconds or self._abandoned.is_set()):
            self.timed_out = True
            self._cancel()

    def interrupt(self) -> None:
        if self._cancel:
            self.interrupted = bool(self._cancel()) or self.interrupted


class _ActiveWaits:
    """The waits under way in this process, which a fork waits for and the watchdog thread times."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waits: set[Wait] = set()
        self._resumable: weakref.WeakSet[Wait] = weakref.WeakSet()
        self._forks = 0
        self.no_fork_until = 0.0
        self._watched = False

    def enter(self, wait: Wait) -> None:
        with self._changed:
            while self._forks:
                self._changed.wait()
            self._waits.add(wait)
            if wait.resumable:
                self._resumable.add(wait)
            if wait.is_timed and not self._watched:
                self._watched = True
                threading.Thread(target=self._watch, name="kio-watchdog", daemon=True).start()

    def leave(self, wait: Wait) -> None:
        with self._changed:
            self._waits.discard(wait)
            if self._forks:
                self._changed.notify_all()

    def before_fork(self) -> None:
        time.sleep(max(self.no_fork_until - time.monotonic(), 0))
        with self._changed:
            self._forks += 1
            while self._waits:
                self._changed.wait()
            for wait in list(self._resumable):
                wait.interrupt()

    def after_fork(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def _watch(self) -> None:
        """Ends when no wait is under way, so that an idle client has no thread that keeps waking."""
        while True:
            time.sleep(_TICK)
            with self._changed:
                if not self._waits:
                    self._watched = False
                    return
                for wait in list(self._waits):
                    wait.tick()


@cache
def guard_forks() -> None:
    """Call once a channel exists. That is when grpc registers its own hook, and the later hook runs first."""
    forks.around_fork(_active.before_fork, _active.after_fork)


def hold_forks(seconds: float) -> None:
    """Makes any fork in the next `seconds` wait until they are over."""
    _active.no_fork_until = time.monotonic() + seconds


_active = _ActiveWaits()
forks.in_child(_active.reset)
