"""Cancellation of blocking work that runs in a thread.

Whoever runs the work sets `abandoned`. Whatever can wait for long (a pipe, a retry) looks at it as it waits.
"""

from __future__ import annotations

import threading
from contextvars import ContextVar

abandoned: ContextVar[threading.Event] = ContextVar("abandoned", default=threading.Event())  # noqa: B039


class Abandoned(BaseException):
    """Unwinds abandoned work. It is no Exception, so that nothing skips it as a bad entry."""


def check() -> None:
    if abandoned.get().is_set():
        raise Abandoned


def sleep(seconds: float) -> None:
    if abandoned.get().wait(seconds):
        raise Abandoned
