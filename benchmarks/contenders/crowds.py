"""Many clients of one server, each a process that asks for the next batch of keys as soon as it has one."""

from __future__ import annotations

import multiprocessing
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier

import numpy as np

import kio_client as kio
from benchmarks.contenders.base import Job, KioContender, Sample
from benchmarks.contenders.lookups import percentiles
from benchmarks.gauges import cpu_seconds
from benchmarks.servers import Server, kio_server
from benchmarks.tables import Entries, spans

KEYS_PER_CALL = 16
_PATIENCE_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Crowd(KioContender):
    clients: int
    calls: int
    """Of all clients together."""
    workers: int = 1

    def serve(self) -> AbstractContextManager[Server]:
        return kio_server(self.table.folder, self.round_trip, "--workers", self.workers)

    def prepare(self, server: Server) -> Job:
        return lambda: self._measure(server).items()

    def sample(self, job: Job, server: Server) -> Sample:
        return dict(job())

    def delivered(self, server: Server) -> Entries:
        table = kio.open(self.rspecifier(server))
        for keys in self._requests(0)[:16]:
            yield from zip(keys, table.get_many(keys), strict=True)

    def expected(self) -> Entries:
        return self.table.look_up(key for keys in self._requests(0)[:16] for key in keys)

    def _requests(self, client: int) -> list[list[str]]:
        shape = max(self.calls // self.clients, 2), KEYS_PER_CALL
        requests: list[list[str]] = np.random.default_rng(client).choice(self.table.keys(), shape).tolist()
        return requests

    def _measure(self, server: Server) -> Sample:
        # This process makes no call itself, so its forks are as fresh as it is, and far quicker to start.
        context = multiprocessing.get_context("fork")
        barrier, reports = context.Barrier(self.clients + 1, timeout=_PATIENCE_SECONDS), context.Queue()
        clients = [
            context.Process(target=self._client, args=(number, server, barrier, reports), daemon=True)
            for number in range(self.clients)
        ]
        for client in clients:
            client.start()
        barrier.wait()
        cpu, started = cpu_seconds(server.pid), time.perf_counter()
        barrier.wait()
        barrier.wait()
        cpu, seconds = cpu_seconds(server.pid) - cpu, time.perf_counter() - started
        calls = [call for _ in clients for call in reports.get(timeout=_PATIENCE_SECONDS)]
        for client in clients:
            client.join()

        latencies, frames = zip(*calls, strict=True)
        sizes = {key: end - start for key, start, end in spans(self.table.path("scp"))}
        sent = sum(
            sizes[key] for number in range(self.clients) for keys in self._requests(number) for key in keys
        )
        return {
            **percentiles(latencies),
            "sent_per_second": sent / seconds,
            "frames_per_second": sum(frames) / seconds,
            # With several workers, the process whose CPU time was read only supervises them.
            **({"server_cpu_per_gb": cpu / (sent / 1e9)} if self.workers == 1 else {}),
        }

    def _client(
        self, number: int, server: Server, barrier: Barrier, reports: Queue[list[tuple[float, int]]]
    ) -> None:
        table, requests, calls = kio.open(self.rspecifier(server)), self._requests(number), []
        table.get_many(requests[-1])
        barrier.wait()  # all are connected
        barrier.wait()  # the clock runs
        for keys in requests:
            started = time.perf_counter()
            matrices = table.get_many(keys)
            calls.append((time.perf_counter() - started, sum(map(len, matrices))))
        barrier.wait()
        reports.put(calls)
