"""One rank's batches, made ahead of the trainer."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from kio_client.core.batch import Indices
from kio_client.core.cancellation import abandoned
from kio_client.training._minibatch import Minibatch, emptied
from kio_client.training._pipeline import Pipeline
from kio_client.training._schedule import Pass, Schedule, Step

_M = TypeVar("_M", bound=Minibatch)


@dataclass(frozen=True, slots=True)
class BatchMaker:
    """The part of a loader that a worker needs. It has no position, so it never goes out of date."""

    pipeline: Pipeline
    seed: int
    pad: Mapping[str, float]
    model: Indices
    """A row whose batch shows what types and dimensions an empty batch has."""

    def __call__(self, step: Step) -> Minibatch:
        if len(step.rows):
            return self.pipeline.batch(step.rows, self.seed, step.epoch, self.pad)
        return emptied(self.pipeline.batch(self.model, self.seed, step.epoch, self.pad))


class Loader:
    """The batches of one rank, an epoch to a loop. `Dataset.batches` makes one.

    A loop begins at the start of the epoch, except that the first after `load_state_dict` goes on from there.
    """

    def __init__(self, schedule: Schedule, maker: BatchMaker, prefetch: int, dropped: int) -> None:
        self._schedule, self._maker, self._prefetch, self._dropped = schedule, maker, prefetch, dropped
        self._batches = self._utterances = self._frames = self._padded_frames = 0
        self._waited = 0.0
        self._earlier_retries = maker.pipeline.retries

    @property
    def epoch(self) -> int:
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the plan of the next loop. Naming the epoch of a state just loaded keeps its position."""
        self._schedule.set_epoch(epoch)

    def __len__(self) -> int:
        """The steps of the loop under way, or of the next one. It is the same on every rank."""
        return len(self._schedule)

    def __iter__(self) -> Iterator[Minibatch]:
        return self._deliver(self._schedule.begin(), self._made)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as plain JSON data. It is the same on every rank."""
        return self._schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Makes the next loop go on from `state`, which may be from any rank of any world size.

        Raises UsageError, with the reason, if it was saved on other data or with other settings. Without
        `strict` the tables may have changed, as long as the keys and the lengths have not.
        """
        self._schedule.load_state_dict(state, strict)

    def stats(self) -> dict[str, float]:
        """Totals for this rank since the loader was made. `padding` is a share of the padded frames."""
        return {
            "batches": self._batches,
            "utterances": self._utterances,
            "frames": self._frames,
            "padding": 1 - self._frames / self._padded_frames if self._padded_frames else 0.0,
            "wait_seconds": self._waited,
            "dropped": self._dropped,
            "retries": self._maker.pipeline.retries - self._earlier_retries,
        }

    def _deliver(
        self, steps: Pass, make: Callable[[Pass], Generator[_M, None, None]]
    ) -> Generator[_M, None, None]:
        """Hands out what `make` makes of `steps`, and counts a step as consumed only then."""
        try:
            with closing(make(steps)) as batches:
                asked = time.perf_counter()
                for batch, step in zip(batches, steps, strict=True):
                    self._waited += time.perf_counter() - asked
                    self._count(batch)
                    steps.consume(step)
                    yield batch
                    asked = time.perf_counter()
        finally:
            steps.end()

    def _made(self, steps: Pass) -> Generator[Minibatch, None, None]:
        if not self._prefetch:
            yield from map(self._maker, steps)
            return
        # A thread for each batch, so that their round trips overlap. Reading and decoding release the GIL.
        left = threading.Event()
        threads = ThreadPoolExecutor(self._prefetch, "kio-prefetch", abandoned.set, (left,))
        try:
            orders = (threads.submit(self._maker, step) for step in steps)
            pending = deque(islice(orders, self._prefetch))
            while pending:
                batch = pending.popleft().result()
                pending.extend(islice(orders, 1))
                yield batch
        finally:
            left.set()
            threads.shutdown(wait=False, cancel_futures=True)

    def _count(self, batch: Minibatch) -> None:
        self._batches += 1
        self._utterances += len(batch)
        lengths = batch.lengths.get(self._maker.pipeline.corpus.signal)
        if lengths is not None and len(batch):
            self._frames += int(lengths.sum())
            self._padded_frames += int(lengths.max()) * len(batch)
