"""Descriptors that a forked child does not keep.

A child's copy of a pipe would keep the other end from ever seeing its end, and its copy of a lock would
outlive the holder. Data loaders fork at any moment, so these are made under a lock that `fork` waits for.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from kio_client.core import forks

no_fork = threading.RLock()
"""Hold it from the call that opens a descriptor until that is closed, or belongs to a CloseOnFork."""
forks.around_fork(no_fork.acquire, no_fork.release)
forks.in_child(no_fork.release)


class CloseOnFork:
    """Owns a descriptor. Once that is closed its number is -1, which every system call refuses."""

    def __init__(self, number: int) -> None:
        self.number = number
        forks.reset_in_child(self, CloseOnFork.close)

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
