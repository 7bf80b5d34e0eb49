"""What it costs to start a job, and what checksums cost once it runs."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from unittest import mock

import kio_client as kio
from benchmarks.contenders.base import Job, KioContender, Sample
from benchmarks.gauges import cpu_seconds, memory
from benchmarks.servers import Server, kio_server
from benchmarks.tables import Entries
from kio_client.wire import channels, checksums

_CHECKED_LENGTHS = 1000
_REOPENINGS = 20


@dataclass(frozen=True, kw_only=True)
class MaybeIndexed(KioContender):
    indexed: bool = False
    script: str = "table.scp"

    @contextmanager
    def serve(self) -> Iterator[Server]:
        """The index lies in a folder of its own, so that other contenders read the same files without it."""
        folder = self.table.folder
        if self.indexed and not (folder / "indexes").exists():
            command = [sys.executable, "-m", "kio_server.cli", "index", "--output", "indexes", self.script]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        with kio_server(folder, None, *["--index-dir", folder / "indexes"] * self.indexed) as server:
            yield server

    def sample(self, job: Job, server: Server) -> Sample:
        ours, theirs = time.process_time(), cpu_seconds(server.pid)
        sample = super().sample(job, server)
        ours, theirs = time.process_time() - ours, cpu_seconds(server.pid) - theirs
        return sample | {"server_cpu": theirs, "cpu": ours + theirs}


@dataclass(frozen=True, kw_only=True)
class Ranks(MaybeIndexed):
    """Each rank is a thread that opens the data dir and takes its first batch."""

    at_once: int = 1
    after_another: bool = False
    """Whether the server has started one rank already."""

    def prepare(self, server: Server) -> Job:
        def start(rank: int) -> list[int]:
            dataset = kio.Dataset(f"kio://{server.address}/")
            next(iter(dataset.batches(batch_size=8, rank=rank, world_size=self.at_once, prefetch=0)))
            return list(dataset.lengths[:_CHECKED_LENGTHS].tolist())

        def start_all() -> Entries:
            with ThreadPoolExecutor(self.at_once) as threads:
                return [("lengths", lengths) for lengths in threads.map(start, range(self.at_once))]

        if self.after_another:
            start(0)
        return start_all

    def sample(self, job: Job, server: Server) -> Sample:
        before = memory("VmRSS")
        sample = super().sample(job, server)
        return sample | {"peak_bytes_each": (memory("VmHWM") - before) / self.table.count}

    def expected(self) -> Entries:
        values = (value for _, value in islice(self.table.read(), _CHECKED_LENGTHS))
        lengths = [each.data.numpy().shape[1] if self.table.kind == "wave" else len(each) for each in values]
        return [("lengths", lengths)] * self.at_once


class Reopening(MaybeIndexed):
    """Opens a table that the server has open, as each spawned worker does, and looks one key up."""

    def prepare(self, server: Server) -> Job:
        url, key = self.rspecifier(server), self.table.keys()[-1]
        return lambda: ((key, kio.open(url, self.table.read_kind)[key]) for _ in range(_REOPENINGS))

    def sample(self, job: Job, server: Server) -> Sample:
        return {name: amount / _REOPENINGS for name, amount in super().sample(job, server).items()}

    def expected(self) -> Entries:
        return self.table.look_up(self.table.keys()[-1:] * _REOPENINGS)


@dataclass(frozen=True, kw_only=True)
class ChecksummedStream(MaybeIndexed):
    """Without an index it has no checksums on the wire either, as with a client that predates them."""

    def prepare(self, server: Server) -> Job:
        def stream() -> Entries:
            with ExitStack() as stack:
                if not self.indexed:  # kio has no switch for this
                    stack.enter_context(mock.patch.object(checksums, "METADATA", "kio-unused"))
                    stack.enter_context(mock.patch.object(channels, "CallChecksums", _no_checksums))
                yield from kio.read(self.rspecifier(server), self.table.read_kind)

        return stream


def _no_checksums(method: str, in_use: bool) -> checksums.CallChecksums:
    return checksums.CallChecksums(method, in_use=False)
