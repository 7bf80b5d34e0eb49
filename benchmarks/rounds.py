"""Running a workload: the check, a warm-up, and then rounds in which the contenders take turns.

Each contender has a new process and a new server to itself. malloc adapts to the sizes that it has seen, so
in a shared process one contender's past would speed up or slow down another. For the same reason, values are
checked here and not in the processes that are timed.
"""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache

from benchmarks.checks import check
from benchmarks.contenders.base import Contender, Job, Sample
from benchmarks.gauges import disk_bytes, memory
from benchmarks.servers import Server
from benchmarks.workload import Workload

FEW_ROUNDS = 3

Samples = dict[str, list[Sample]]
"""By contender, one for each round."""


def use_defaults() -> None:
    """Keeps allocator and kio settings in the environment from the processes that are started."""
    prefixes = ("MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "PYTHONMALLOC", "KIO_")
    for name in [name for name in os.environ if name.startswith(prefixes) and name != "KIO_KERNELS"]:
        del os.environ[name]


def measure(
    workload: Workload, contenders: Sequence[Contender], repeat: int, checked: bool = True
) -> Samples:
    """Raises WrongValueError, before anything is timed, if a contender's values are wrong."""
    tables = {table for contender in contenders for table in contender.tables()}
    for table in tables:
        table.make()
    samples: Samples = {contender.name: [] for contender in contenders}
    with ExitStack() as stack:
        servers = {contender: stack.enter_context(contender.serve()) for contender in contenders}
        for contender in contenders if checked else ():
            check(contender, servers[contender], owned=contender is workload.ours)

        processes = (
            {} if workload.first_pass else {each: stack.enter_context(_process()) for each in contenders}
        )
        for preparing in [
            process.submit(_prepare, each, servers[each]) for each, process in processes.items()
        ]:
            preparing.result()

        def take_turn(contender: Contender) -> Sample:
            for table in tables if workload.cold else ():
                table.evict()
            if contender in processes:
                return processes[contender].submit(_sample, contender, servers[contender]).result()
            with contender.serve() as server, _process() as process:
                return process.submit(_sample, contender, server).result()

        # Further columns go without a warm-up: they are slow, and their median leaves out a slow first pass.
        for contender in processes:
            if contender not in workload.others:
                take_turn(contender)
        for number in range(min(repeat, FEW_ROUNDS) if workload.long or workload.first_pass else repeat):
            for contender in contenders[:: -1 if number % 2 else 1]:
                if number < FEW_ROUNDS or contender not in workload.others:
                    samples[contender.name].append(take_turn(contender))
    return samples


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


# The rest runs in a contender's own process.


@cache
def _job(contender: Contender, server: Server) -> Job:
    return contender.prepare(server)


def _prepare(contender: Contender, server: Server) -> None:
    _job(contender, server)


def _sample(contender: Contender, server: Server) -> Sample:
    job, pids = _job(contender, server), {os.getpid(), server.pid} - {0}
    read_before = sum(map(disk_bytes, pids))
    sample = contender.sample(job, server)
    sample.update(disk_bytes=sum(map(disk_bytes, pids)) - read_before, client_peak=memory("VmHWM"))
    if server.pid:
        sample["server_peak"] = memory("VmHWM", server.pid)
    return sample
