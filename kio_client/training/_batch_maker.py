"""Makes the batch of a step, from one dataset or several, and leaves out unreadable utterances if asked."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kio_client.core.errors import CommandError, DataError, MissingFileError
from kio_client.core.keys import quoted, to_texts
from kio_client.core.traffic import counting_traffic
from kio_client.tables.cache.disk_cache import cache_of
from kio_client.training._chain import StageChain
from kio_client.training._minibatch import Minibatch, by_field, emptied, padded
from kio_client.training._planning.planner import Picks
from kio_client.training._schedule import Step
from kio_client.training._stages.audio import SPEED
from kio_client.training._stages.base import Example

ENTRY_FAULTS = (DataError, MissingFileError, CommandError)
"""What one bad utterance can cause. A lost or refusing server and a changed table are not among them."""
_LEAST_SAMPLE = 1000
"""A share of skipped utterances is taken of at least so many, so that an early fault does not stop a job."""

_log = logging.getLogger("kio")


@dataclass(frozen=True, slots=True)
class BatchMaker:
    """The part of a loader that a worker needs. It has no position, so it never goes out of date."""

    chains: Sequence[StageChain]
    is_mixture: bool
    seed: int
    pad: Mapping[str, float]
    samples: Picks
    """Utterances whose batch shows what types and dimensions an empty batch has."""
    max_skipped: float | None
    """The share of utterances that may be skipped. With None, a fault raises."""
    epoch_size: int
    group: int
    """How many utterances in a row are skipped together. Losses rely on `per_speaker` being whole."""

    def __call__(self, step: Step) -> Minibatch:
        with counting_traffic() as traffic:
            batch = self._readable_batch(step)
        batch._traffic = dict(traffic)
        return batch

    def _readable_batch(self, step: Step) -> Minibatch:
        try:
            return self._batch(step.picks, step.epoch)
        except ENTRY_FAULTS:
            if self.max_skipped is None:
                raise
        kept: list[int] = []
        skipped = []
        for start in range(0, len(step.picks.rows), self.group):
            places = range(start, start + self.group)
            faults = [self._fault(step.picks.at([place]), step.epoch) for place in places]
            if any(faults):
                skipped += [
                    (self._key(step.picks, place), fault or "another utterance of its group is unreadable")
                    for place, fault in zip(places, faults, strict=True)
                ]
            else:
                kept += places
        # A fault of the batch as a whole, such as two sample rates, raises again here.
        batch = self._batch(step.picks.at(kept), step.epoch)
        batch.skipped = skipped
        return batch

    def _fault(self, pick: Picks, epoch: int) -> str | None:
        try:
            self._batch(pick, epoch)
        except ENTRY_FAULTS as error:
            return str(error) or repr(error)
        return None

    def _key(self, picks: Picks, place: int) -> str:
        return to_texts([self.chains[picks.sources[place]].corpus.keys[picks.rows[place]]])[0]

    @property
    def has_cache(self) -> bool:
        return any(cache_of(chain.corpus.options) for chain in self.chains)

    @property
    def retries(self) -> int:
        return sum(chain.retries for chain in self.chains)

    def _batch(self, picks: Picks, epoch: int) -> Minibatch:
        if not len(picks.rows):
            return emptied(self._sample(epoch))
        if not self.is_mixture:
            return self.chains[0].batch(picks.rows, self.seed, epoch, self.pad)
        found: dict[int, tuple[str, Example]] = {}
        for source in np.unique(picks.sources).tolist():
            places = np.flatnonzero(picks.sources == source)
            _, rows, repeats = picks.at(places)
            entries = self.chains[source].entries(rows, self.seed, epoch, repeats)
            found.update(zip(places.tolist(), entries, strict=True))
        keys, examples = zip(*(found[place] for place in range(len(found))), strict=True)
        if any(SPEED in chain.schema.fields for chain in self.chains):
            for example in examples:
                example.setdefault(SPEED, 1.0)
        batch = padded(list(keys), by_field(list(examples)), self.pad)
        batch.sources = picks.sources.astype(np.int64)
        return batch

    def _sample(self, epoch: int) -> Minibatch:
        for place in range(len(self.samples.rows) - 1):
            with suppress(*ENTRY_FAULTS):
                return self._batch(self.samples.at([place]), epoch)
        return self._batch(self.samples.at([-1]), epoch)


class SkipCounter:
    """Logs what batches have skipped, and stops a loop that skips too much. It sees the steps in order."""

    def __init__(self, maker: BatchMaker) -> None:
        self._share, self._least = maker.max_skipped or 0.0, min(maker.epoch_size, _LEAST_SAMPLE)
        self._epoch = self._cursor = self._tried = self._skipped = 0

    def count(self, step: Step, batch: Minibatch) -> None:
        """Raises DataError once the loop has skipped more than its share."""
        if step.epoch != self._epoch or step.cursor <= self._cursor:
            self._tried = self._skipped = 0
        self._epoch, self._cursor = step.epoch, step.cursor
        self._tried += len(step.picks.rows)
        self._skipped += len(batch.skipped)
        for key, reason in batch.skipped:
            _log.warning("skipped %s: %s", quoted(key), reason)
        if self._skipped > math.ceil(self._share * max(self._tried, self._least)):
            raise DataError(
                f"{self._skipped:,} of the {self._tried:,} utterances that this loop has read are unusable, "
                f"which is more than max_skipped={self._share:g} allows. The last one: {batch.skipped[-1][1]}"
            )
