"""Reserves memory before a large buffer is made. A server sets `reserver` for each call."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from kio_client.core.batch import BATCH_BYTES

FREE_BYTES = 2 * BATCH_BYTES
"""What a call may use without reserving it. Ordinary batches fit, so they never wait for a large entry."""

reserver: ContextVar[Callable[[int], None] | None] = ContextVar("reserver", default=None)


def reserve(size: int) -> None:
    """The current batch takes `size` bytes in all. May wait, and raise UnavailableError or LimitError."""
    if size > FREE_BYTES and (ask := reserver.get()):
        ask(size)
