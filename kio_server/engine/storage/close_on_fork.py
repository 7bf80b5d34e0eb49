"""Descriptors that a forked child does not keep.

A child's copy of a pipe would keep the other end from ever seeing its end, and its copy of a lock would
outlive the holder. Data loaders fork at any moment, so these are made under a lock that `fork` waits for.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

no_fork = threading.RLock()
"""Hold it from the call that opens a descriptor until that is closed, or belongs to a CloseOnFork."""

_all: weakref.WeakSet[CloseOnFork] = weakref.WeakSet()


class CloseOnFork:
    """Owns a descriptor. Once that is closed its number is -1, which every system call refuses."""

    def __init__(self, number: int) -> None:
        self.number = number
        _all.add(self)

    @property
    def is_open(self) -> bool:
        return self.number >= 0

    def close(self) -> None:
        """Never raises, and may be repeated."""
        number, self.number = self.number, -1
        if number >= 0:
            with suppress(OSError):
                os.close(number)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.number >= 0:
            close(self.number)


def _close_all() -> None:
    no_fork.release()
    for descriptor in _all:
        descriptor.close()


os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_close_all)
