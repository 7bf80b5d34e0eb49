"""An epoch of shuffled, padded batches, and the planning of one."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import kaldi_native_io as library
import numpy as np
from numpy.typing import NDArray

import kio_client as kio
from benchmarks.contenders.base import KIO, LIBRARY, Contender, Job, KioContender, Sample, TableContender
from benchmarks.gauges import memory
from benchmarks.servers import Server, kio_server
from benchmarks.tables import Entries
from benchmarks.values import BINS
from kio_client.corpora.schema import Schema
from kio_client.training._chain import StageChain
from kio_client.training._planning.plan import plan_epoch
from kio_client.training._planning.planner import Member, Planner, PlanSettings
from kio_client.training._planning.shares import apportion

MAX_FRAMES = 20_000
STEP_SECONDS = 0.02
_MEANS = np.linspace(4, 12, BINS, dtype=np.float32)
"""What `cmvn` subtracts."""


@dataclass(frozen=True, kw_only=True)
class Batches(KioContender):
    prefetch: bool = True
    cmvn: bool = False

    def prepare(self, server: Server) -> Job:
        data = kio.Dataset({"feats": self.rspecifier(server)})
        if self.cmvn:
            data = data.cmvn(np.append(_MEANS, 1)[None])
        batches = partial(data.batches, max_frames=MAX_FRAMES, rank=0, world_size=1)
        loader = batches() if self.prefetch else batches(prefetch=0)
        return lambda: ((" ".join(batch.keys), batch["feats"]) for batch in loader)

    def expected(self) -> Entries:
        return LibraryBatches(self.table, cmvn=self.cmvn).delivered(Server())


@dataclass(frozen=True, kw_only=True)
class FieldBatches(KioContender):
    """Batches that have the same table of vectors under several names."""

    fields: int

    def prepare(self, server: Server) -> Job:
        field = kio.Field(self.rspecifier(server), kind=self.table.kind)
        data = kio.Dataset({f"field{number}": field for number in range(self.fields)})
        loader = data.batches(max_frames=MAX_FRAMES, rank=0, world_size=1)
        return lambda: (("", batch) for batch in loader)

    def delivered(self, server: Server) -> Entries:
        found = {
            (key, name): row[:length].copy()
            for _, batch in super().delivered(server)
            for name, rows in batch.fields.items()
            for key, row, length in zip(batch.keys, rows, batch.lengths[name], strict=True)
        }
        return ((key, found[key, name]) for key, name in sorted(found))

    def expected(self) -> Entries:
        return (entry for entry in self.table.look_up(sorted(self.table.keys())) for _ in range(self.fields))


@dataclass(frozen=True, kw_only=True)
class WithSlowReplica(Batches):
    """The URL also lists a replica that is behind a proxy with a long round trip."""

    @contextmanager
    def serve(self) -> Iterator[Server]:
        with (
            kio_server(self.table.folder, None) as healthy,
            kio_server(self.table.folder, self.round_trip) as slow,
        ):
            yield healthy._replace(address=f"{slow.address}+{healthy.address}")


class Training(Batches):
    """Sleeps for a step after each batch, as a trainer does while its GPU works."""

    def sample(self, job: Job, server: Server) -> Sample:
        waits = []
        asked = time.perf_counter()
        for _ in job():
            waits.append(time.perf_counter() - asked)
            time.sleep(STEP_SECONDS)
            asked = time.perf_counter()
        return {"first_wait": waits[0], "later_wait": sum(waits[1:]) / max(len(waits) - 1, 1)}


@dataclass(frozen=True, kw_only=True)
class LibraryBatches(TableContender):
    """The same batches from the random-access reader. It is told the lengths, so it copies a matrix once."""

    name: str = LIBRARY
    cmvn: bool = False

    def prepare(self, server: Server) -> Job:
        keys, rspecifier = self.table.keys(), self.table.rspecifier("scp")
        lengths = np.array([shape.num_rows for _, shape in library.SequentialMatrixShapeReader(rspecifier)])
        plan = plan_epoch(lengths, max_frames=MAX_FRAMES)
        reader = library.RandomAccessFloatMatrixReader(rspecifier)

        def padded(rows: NDArray[np.int64]) -> tuple[str, NDArray[np.float32]]:
            names = [keys[row] for row in rows]
            batch = np.empty((len(rows), lengths[rows].max(), BINS), np.float32)
            for frames, key in zip(batch, names, strict=True):
                matrix = reader[key]
                if self.cmvn:
                    np.subtract(matrix, _MEANS, out=frames[: len(matrix)])
                else:
                    frames[: len(matrix)] = matrix
                frames[len(matrix) :] = 0
            return " ".join(names), batch

        return lambda: map(padded, np.split(plan.order, plan.ends[:-1]))

    def expected(self) -> None:
        return None


@dataclass(frozen=True)
class Planning(Contender):
    count: int
    name: str = KIO

    def prepare(self, server: Server) -> Job:
        lengths = self._lengths()
        return lambda: [("plan", plan_epoch(lengths, max_frames=MAX_FRAMES))]

    def sample(self, job: Job, server: Server) -> Sample:
        before = memory("VmRSS")
        sample = super().sample(job, server)
        lengths = np.dtype(np.int64).itemsize
        return {**sample, "peak_bytes_each": (memory("VmHWM") - before) / self.count + lengths}

    def delivered(self, server: Server) -> Entries:
        [(_, plan)] = super().delivered(server)
        starts, sizes = np.append(0, plan.ends[:-1]), np.diff(plan.ends, prepend=0)
        frames = np.maximum.reduceat(self._lengths()[plan.order], starts) * sizes
        yield "utterances", np.sort(plan.order[: plan.ends[-1]])
        yield "overfull batches", int(np.count_nonzero((frames > MAX_FRAMES) & (sizes > 1)))

    def expected(self) -> Entries:
        return [("utterances", np.arange(self.count)), ("overfull batches", 0)]

    def _lengths(self) -> NDArray[np.int64]:
        return np.random.default_rng(0).lognormal(6.2, 0.6, self.count).astype(np.int64)


@dataclass(frozen=True)
class MixturePlanning(Planning):
    """The same lengths, dealt to corpora of unequal sizes. With equal shares, some repeat and some do not."""

    corpora: int = 100

    def prepare(self, server: Server) -> Job:
        planner = self._planner()
        return lambda: [("plan", planner.plan(1))]

    def delivered(self, server: Server) -> Entries:
        plan, picks = self._planner().plan(1)
        sources, rows, _ = picks.at(plan.order)
        starts, sizes = np.append(0, plan.ends[:-1]), np.diff(plan.ends, prepend=0)
        frames = np.maximum.reduceat(self._lengths()[rows], starts) * sizes
        yield "shares", np.bincount(sources)
        yield "overfull batches", int(np.count_nonzero((frames > MAX_FRAMES) & (sizes > 1)))

    def expected(self) -> Entries:
        return [("shares", np.array(self._counts())), ("overfull batches", 0)]

    def _counts(self) -> list[int]:
        return apportion([1] * self.corpora, self.count)

    def _planner(self) -> Planner:
        # A planner reads nothing of a corpus but its lengths, so the benchmark writes no tables.
        corpus: Any = SimpleNamespace(lengths=self._lengths(), main="feats", schema=Schema({}, "feats"))
        ends = np.cumsum(apportion(range(self.corpora, 3 * self.corpora, 2), self.count))
        members = [Member(StageChain(corpus), rows) for rows in np.split(np.arange(self.count), ends[:-1])]
        settings = PlanSettings(MAX_FRAMES, None, True, 0)
        return Planner(members, settings, self._counts() if self.corpora > 1 else ())


@dataclass(frozen=True)
class Argsort(Contender):
    count: int
    name: str = "stable argsort"

    def prepare(self, server: Server) -> Job:
        floats = np.random.default_rng(0).random(self.count)
        return lambda: [("order", np.argsort(floats, kind="stable"))]

    def expected(self) -> None:
        return None
