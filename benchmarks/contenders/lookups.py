"""Reading one key at a time."""

from __future__ import annotations

import asyncio
import tempfile
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc
import numpy as np

import kio_client as kio
from benchmarks.contenders.base import Job, KioContender, Sample, TableContender
from benchmarks.contenders.streams import Sequential
from benchmarks.peers.unary import METHOD
from benchmarks.servers import NO_PROXY, Server, running
from benchmarks.tables import Entries

Getter = Callable[[str], Any]


def percentiles(latencies: Iterable[float]) -> Sample:
    median, p99 = np.percentile(list(latencies), [50, 99]).tolist()
    return {"median_latency": median, "p99_latency": p99}


class RandomAccess(Sequential):
    """A random-access reader class: it is opened, and asked for every key once, in random order."""

    def prepare(self, server: Server) -> Job:
        reader = getattr(self.module, f"RandomAccess{self.stem or self.table.read_stem}Reader")
        keys, rspecifier = self.table.shuffled_keys(), self.table.rspecifier(self.form)
        return lambda: zip(keys, map(reader(rspecifier).__getitem__, keys), strict=True)


@dataclass(frozen=True, kw_only=True)
class _Calls(TableContender):
    """A call for each key, in random order, on a connection that is open. A job gives each call's seconds."""

    aio: bool

    @abstractmethod
    async def _connect(self, server: Server) -> Getter:
        """With `aio`, the getter's result is awaited."""

    def prepare(self, server: Server, keep_values: bool = False) -> Job:
        loop, keys = asyncio.new_event_loop(), self.table.shuffled_keys()
        get = loop.run_until_complete(self._connect(server))

        async def calls() -> Entries:
            outcomes = []
            for key in keys:
                started = time.perf_counter()
                value = await get(key) if self.aio else get(key)
                outcomes.append((key, value if keep_values else time.perf_counter() - started))
            return outcomes

        return lambda: loop.run_until_complete(calls())

    def sample(self, job: Job, server: Server) -> Sample:
        return percentiles(seconds for _, seconds in job())

    def delivered(self, server: Server) -> Entries:
        return self.prepare(server, keep_values=True)()

    def expected(self) -> Entries:
        return self.table.look_up(self.table.shuffled_keys())


@dataclass(frozen=True, kw_only=True)
class Lookup(_Calls, KioContender):
    async def _connect(self, server: Server) -> Getter:
        rspecifier = self.rspecifier(server)
        return (await kio.aio.open(rspecifier) if self.aio else kio.open(rspecifier)).__getitem__


@dataclass(frozen=True, kw_only=True)
class BareCall(_Calls):
    """It gets an entry's bytes as they are stored, and does not decode them."""

    name: str = "bare gRPC call"

    def serve(self) -> AbstractContextManager[Server]:
        return running("benchmarks.peers.unary", self.table.path("scp"))

    async def _connect(self, server: Server) -> Getter:
        connect: Any = grpc.aio.insecure_channel if self.aio else grpc.insecure_channel
        get: Getter = connect(server.address, NO_PROXY).unary_unary(METHOD, request_serializer=str.encode)
        return get

    def delivered(self, server: Server) -> Entries:
        with tempfile.TemporaryDirectory(dir=self.table.folder.parent) as folder:
            received = replace(self.table, folder=Path(folder))
            with received.path("ark").open("wb") as archive:
                archive.writelines(f"{key} ".encode() + stored for key, stored in super().delivered(server))
            yield from received.read("ark")
