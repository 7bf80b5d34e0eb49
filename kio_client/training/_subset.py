"""Which rows of a corpus a dataset has, and how keys and positions find them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import whole
from kio_client.core.batch import Indices
from kio_client.core.errors import MissingKeyError, UsageError
from kio_client.core.keys import quoted, to_bytes
from kio_client.core.rng import draws
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.fields import Specs
from kio_client.corpora.key_lists import locate
from kio_client.corpora.report import Faults, Report, drop_faulty
from kio_client.kernels import KeyIndex

Item = str | bytes | int
"""A key, or a position."""


@dataclass(frozen=True, eq=False)
class Subset:
    corpus: Corpus
    rows: Indices
    drop: bool
    """Whether a row with a fault is left out. Otherwise it is an error."""
    preload: bool
    report: Report

    def __len__(self) -> int:
        return len(self.rows)

    def with_rows(self, rows: Indices) -> Subset:
        return replace(self, rows=rows)

    def without(self, faults: Faults) -> Subset:
        rows, report = drop_faulty(self.corpus.keys, self.rows, faults, self.drop, self.report)
        return replace(self, rows=rows, report=report)

    def pick(self, items: Iterable[Item]) -> Subset:
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise UsageError(f"subset takes a list of keys or positions, such as range(100), not {items!r}")
        rows = self.rows_of(items)
        if len(repeated := np.flatnonzero(np.bincount(rows) > 1)):
            raise UsageError(f"the subset names {quoted(self.corpus.keys[repeated[0]])} twice")
        return self.with_rows(rows)

    def split(self, validation: float, seed: int, by_speaker: bool, utt2spk: Specs | None) -> list[Subset]:
        share = isinstance(validation, Real) and 0 < validation < 1
        wanted = max(round(validation * len(self)), 1) if share else whole("validation", validation, 1)
        groups = self._speaker_groups(utt2spk) if by_speaker else np.arange(len(self))
        sizes = np.bincount(groups)
        if len(sizes) < 2 or wanted >= len(self):
            speakers = f" of {len(sizes):,} speakers" * by_speaker
            raise UsageError(f"setting {wanted:,} of {len(self):,} utterances{speakers} aside leaves none")
        order = draws(len(sizes), "split", whole("seed", seed)).argsort()
        taken = int(abs(sizes[order[:-1]].cumsum() - wanted).argmin()) + 1
        aside = np.isin(groups, order[:taken])
        return [self.with_rows(self.rows[~aside]), self.with_rows(self.rows[aside])]

    def row_of(self, key: str | bytes) -> int:
        [row] = self.corpus.index.find([to_bytes(key)])
        return row if row >= 0 and self._included[row] else -1

    def rows_of(self, items: Iterable[Item]) -> Indices:
        rows = []
        for item in items:
            if isinstance(item, str | bytes):
                if (row := self.row_of(item)) < 0:
                    raise MissingKeyError(f"the dataset has no key {quoted(item)}")
            elif isinstance(item, bool | np.bool_):
                raise UsageError("expected keys or positions, not a mask. Pass np.flatnonzero(mask)")
            elif not hasattr(item, "__index__"):
                raise UsageError(f"expected a key or a position, not {item!r}. For several, use subset()")
            elif -len(self) <= (position := operator.index(item)) < len(self):
                row = self.rows[position]
            else:
                raise IndexError(f"position {position} is outside a dataset of {len(self):,} utterances")
            rows.append(row)
        return np.array(rows, np.int64)

    def _speaker_groups(self, utt2spk: Specs | None) -> Indices:
        """For each utterance, the number of its speaker."""
        speakers = self.corpus.speakers(self.rows, utt2spk)
        return np.unique(locate(speakers, speakers, KeyIndex(speakers)), return_inverse=True)[1]

    @cached_property
    def _included(self) -> NDArray[np.bool_]:
        included = np.zeros(len(self.corpus.keys), np.bool_)
        included[self.rows] = True
        return included
