"""What the kernel knows of a process."""

from __future__ import annotations

from pathlib import Path

import psutil


def memory(field: str, pid: int | str = "self") -> int:
    """In bytes: "VmRSS" is what is resident, and "VmHWM" the most that ever was."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def disk_bytes(pid: int) -> int:
    """What it has read from storage, and so did not find in the page cache."""
    return int(psutil.Process(pid).io_counters().read_bytes)
