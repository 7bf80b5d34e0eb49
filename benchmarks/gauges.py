"""What the kernel knows of a process."""

from __future__ import annotations

import time
from pathlib import Path

import psutil


def memory(field: str, pid: int | str = "self") -> int:
    """In bytes: "VmRSS" is what is resident, and "VmHWM" the most that ever was."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def cpu_seconds(pid: int) -> float:
    """By the process's CPU clock, as clock_getcpuclockid(3) numbers it. /proc counts in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def disk_bytes(pid: int) -> int:
    """What it has read from storage, and so did not find in the page cache."""
    return int(psutil.Process(pid).io_counters().read_bytes)
