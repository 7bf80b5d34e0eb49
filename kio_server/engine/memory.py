"""Asking before a large buffer is made. A server sets `keeper` for each call; locally nobody is asked."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

from kio_client.core.batch import BATCH_BYTES

FREE_BYTES = 2 * BATCH_BYTES
"""What any call may use unasked. Ordinary batches fit, so they never wait behind a large entry."""

keeper: ContextVar[Callable[[int], None] | None] = ContextVar("keeper", default=None)


def reserve(size: int) -> None:
    """The current batch takes `size` bytes in all. May wait, and raise UnavailableError or LimitError."""
    if size > FREE_BYTES and (ask := keeper.get()):
        ask(size)
