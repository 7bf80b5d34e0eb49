"""Finds how much memory the process's container or service allows it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def memory_limit() -> int | None:
    """The lowest limit of this process's cgroup and those above it, in bytes. None if there is none."""
    limits = []
    with suppress(OSError):  # a system with no cgroups
        for file in _limit_files():
            with suppress(OSError, ValueError):  # the top cgroup has no such file, and "max" is no limit
                limits.append(int(file.read_text()))
    return min(limits, default=None)


def _limit_files() -> Iterator[Path]:
    groups: dict[str, PurePosixPath] = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    for line in _lines("mountinfo"):
        _, _, _, root, mount_point, *_, filesystem, _, options = line.split(" ")
        if filesystem == "cgroup2":
            group, name = groups.get(""), "memory.max"
        elif filesystem == "cgroup" and "memory" in options.split(","):
            group, name = groups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        # A container's mount shows only the cgroups under `root`.
        for each in (group, *group.parents) if group else ():
            if each.is_relative_to(root):
                yield Path(mount_point, each.relative_to(root), name)


def _lines(name: str) -> list[str]:
    return [os.fsdecode(line) for line in (PROCESS / name).read_bytes().splitlines()]
