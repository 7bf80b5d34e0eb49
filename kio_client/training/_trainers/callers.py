"""Finds the framework that is calling a loader, and takes the rank from it.

Lightning and accelerate tell a loader nothing: they call `len` and `iter`, and neither has a global that
names the running trainer. So a loader looks for the framework's object on the call stack.
"""

from __future__ import annotations

import inspect
from typing import Any

from kio_client.core.errors import UsageError
from kio_client.training._schedule import Schedule


def calling(class_name: str, *packages: str) -> Any:
    """The innermost object of that class whose method, from one of `packages`, is running. Or None."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").partition(".")[0] in packages:
            owner = frame.f_locals.get("self")
            if any(each.__name__ == class_name for each in type(owner).__mro__):
                return owner
        frame = frame.f_back
    return None


def take_rank(schedule: Schedule, rank: int, world_size: int, advice: str = "Leave both out") -> None:
    """Gives the schedule a framework's rank. Raises UsageError if `batches` was told another."""
    given_rank, given_size = schedule.given_ranks
    if given_rank not in (None, rank) or given_size not in (None, world_size):
        raise UsageError(
            f"this process is rank {rank} of {world_size}, but batches() got rank={given_rank} and "
            f"world_size={given_size}. {advice}"
        )
    schedule.assumes_one_rank = False
    if (schedule.rank, schedule.world_size) != (rank, world_size):
        schedule.assign(rank, world_size)
