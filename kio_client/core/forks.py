"""All of kio's fork hooks. A data loader may fork at any moment, also while other threads are using kio.

1. Before the fork, the hooks of `around_fork` run, the latest first. wire/waiting.py waits until no thread is
   inside grpc, and the engine waits until every descriptor that a child must close has an owner.
2. grpc's own hook runs. It must come after the wait for the threads that are inside grpc. grpc registers it
   with the first channel, so wire/waiting.py calls `around_fork` only once a channel exists.
3. After the fork, the parent lets its threads go on.
4. The child has only the thread that forked. It runs the functions of `in_child`, which reset the state of
   modules, and then those of `reset_in_child`, which reset single objects and may rely on the modules.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

_module_resets: list[Callable[[], object]] = []
_object_resets: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def around_fork(before: Callable[[], object], after_in_parent: Callable[[], object]) -> None:
    os.register_at_fork(before=before, after_in_parent=after_in_parent)


def in_child(reset: Callable[[], object]) -> None:
    _module_resets.append(reset)


def reset_in_child(owner: _T, reset: Callable[[_T], object]) -> None:
    """Each child calls `reset(owner)`, for as long as the owner lives. A bound method would keep it alive."""
    _object_resets[owner] = reset


def _reset_child() -> None:
    for reset_module in _module_resets:
        reset_module()
    for owner, reset in list(_object_resets.items()):
        reset(owner)


os.register_at_fork(after_in_child=_reset_child)


class ForkSafeLock:
    """A lock that is free in a child, even if a thread of the parent held it. The child redoes the work."""

    def __init__(self) -> None:
        self._renew()
        reset_in_child(self, ForkSafeLock._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.Lock()
