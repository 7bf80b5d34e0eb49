"""One rank's batches, made ahead of the trainer."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any, TypeVar

from kio_client.core.cancellation import abandoned
from kio_client.core.errors import UsageError
from kio_client.core.traffic import TRAFFIC_COUNTS
from kio_client.training._batch_maker import BatchMaker, SkipCounter
from kio_client.training._minibatch import Minibatch
from kio_client.training._schedule import Pass, Schedule
from kio_client.training._trainers.lightning import LightningLink

_M = TypeVar("_M", bound=Minibatch)


class Loader:
    """The batches of one rank, an epoch to a loop. `Dataset.batches` makes one.

    A loop begins at the start of the epoch, except that the first after `load_state_dict` goes on from there.
    A Lightning trainer that is given the loader chooses its rank and its epochs.
    """

    batch_sampler = None
    """Lightning reads this of every loader that has a `sampler`."""

    def __init__(self, schedule: Schedule, maker: BatchMaker, prefetch: int, dropped: int) -> None:
        self._schedule, self._delivery = schedule, Delivery(schedule, maker, prefetch, dropped)
        self.sampler = LightningLink(schedule)
        """Has `set_epoch`, where trainers look for it."""

    @property
    def epoch(self) -> int:
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the plan of the next loop. Naming the epoch of a state just loaded keeps its position."""
        self._schedule.set_epoch(epoch)

    def __len__(self) -> int:
        """The steps of the loop under way, or of the next one. It is the same on every rank."""
        return len(self.sampler)

    def __iter__(self) -> Iterator[Minibatch]:
        return self.sampler.loop(lambda: self._delivery.loop(self._delivery.prefetched))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as JSON data. It is the same on every rank."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Makes the next loop go on from `state`, which may be from any rank of any world size.

        Raises UsageError, with the reason, if it was saved on other data or with other settings. Without
        `strict` the tables may have changed, as long as the keys and the lengths have not.
        """
        self._schedule.load_state_dict(state, strict)
        self.sampler.state_was_loaded()

    def stats(self) -> dict[str, float]:
        """Totals for this rank since the loader was made. `padding` is a share of the padded frames.

        With `on_error="skip"` there is `skipped` too, and with a cache there are `cache_hits`, `cache_misses`
        and `fetched_bytes`.
        """
        return self._delivery.stats()


class Delivery:
    """The working part of a Loader. Adapters get it from `delivery_of`, to make batches their own way."""

    def __init__(self, schedule: Schedule, maker: BatchMaker, prefetch: int, dropped: int) -> None:
        self.schedule, self.maker, self.prefetch, self.dropped = schedule, maker, prefetch, dropped
        self._batches = self._utterances = self._frames = self._padded_frames = self._skipped = 0
        self._waited = 0.0
        self._traffic = Counter(dict.fromkeys(TRAFFIC_COUNTS, 0))
        self._earlier_retries = maker.retries

    def stats(self) -> dict[str, float]:
        return {
            "batches": self._batches,
            "utterances": self._utterances,
            "frames": self._frames,
            "padding": 1 - self._frames / self._padded_frames if self._padded_frames else 0.0,
            "wait_seconds": self._waited,
            "dropped": self.dropped,
            "retries": self.maker.retries - self._earlier_retries,
            **(self._traffic if self.maker.has_cache else {}),
            **({} if self.maker.max_skipped is None else {"skipped": self._skipped}),
        }

    def loop(self, make: Callable[[Pass], Generator[_M, None, None]]) -> Iterator[_M]:
        """Begins a pass. `make` gives a batch for each step, which is consumed when it is handed out."""
        return self._deliver(self.schedule.begin(), make)

    def _deliver(
        self, steps: Pass, make: Callable[[Pass], Generator[_M, None, None]]
    ) -> Generator[_M, None, None]:
        skips = SkipCounter(self.maker)
        try:
            with closing(make(steps)) as batches:
                asked = time.perf_counter()
                for batch, step in zip(batches, steps, strict=True):
                    self._waited += time.perf_counter() - asked
                    self._skipped += len(batch.skipped)
                    skips.count(step, batch)
                    self._count(batch)
                    steps.consume(step)
                    yield batch
                    asked = time.perf_counter()
        finally:
            steps.end()

    def prefetched(self, steps: Pass) -> Generator[Minibatch, None, None]:
        if not self.prefetch:
            yield from map(self.maker, steps)
            return
        # A thread for each batch, so that their round trips overlap. Reading and decoding release the GIL.
        stopped = threading.Event()
        threads = ThreadPoolExecutor(self.prefetch, "kio-prefetch", abandoned.set, (stopped,))
        try:
            futures = (threads.submit(self.maker, step) for step in steps)
            pending = deque(islice(futures, self.prefetch))
            while pending:
                batch = pending.popleft().result()
                pending.extend(islice(futures, 1))
                yield batch
        finally:
            stopped.set()
            threads.shutdown(wait=False, cancel_futures=True)

    def _count(self, batch: Minibatch) -> None:
        self._batches += 1
        self._traffic.update(batch._traffic)
        self._utterances += len(batch)
        lengths = batch.lengths.get(self.maker.chains[0].schema.main)
        if lengths is not None and len(batch):
            self._frames += int(lengths.sum())
            self._padded_frames += int(lengths.max()) * len(batch)


def delivery_of(loader: Loader) -> Delivery:
    if not isinstance(loader, Loader):
        raise UsageError(f"expected what Dataset.batches() returns, not a {type(loader).__name__}")
    return loader._delivery
