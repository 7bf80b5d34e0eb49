"""From rows of a corpus to examples and padded batches: fetch, check, transform, pad."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import KioError, UsageError, located
from kio_client.core.keys import quoted, to_texts
from kio_client.corpora.column import values_of
from kio_client.corpora.corpus import Corpus
from kio_client.training._minibatch import Minibatch, padded
from kio_client.training._stages import Crop, Example, Map, Stage, Visit, frames_of

_Columns = dict[str, Batch | list[Any]]
"""For each field, its values for some utterances. They stay packed until something needs them."""


@dataclass(frozen=True, slots=True)
class Pipeline:
    """Threads may share it."""

    corpus: Corpus
    stages: tuple[Stage, ...] = ()

    @property
    def is_mapped(self) -> bool:
        """Whether a user's function has a part in it. Nothing is known about what that returns."""
        return any(isinstance(stage, Map) for stage in self.stages)

    def lengths(self, rows: Indices) -> Indices:
        lengths = self.corpus.lengths[rows]
        for stage in self.stages:
            lengths = stage.lengths(lengths)
        return lengths

    def examples(self, rows: Indices, seed: int, epoch: int) -> list[Example]:
        visits = self._visits(rows, seed, epoch)
        return _transformed(*self._fetch(rows, visits), rows, visits) if visits else []

    def batch(self, rows: Indices, seed: int, epoch: int, pad: Mapping[str, float]) -> Minibatch:
        visits = self._visits(rows, seed, epoch)
        columns, stages = self._fetch(rows, visits)
        if stages:
            columns = dict(by_field(_transformed(columns, stages, rows, visits)))
        return padded([visit.key for visit in visits], columns, pad)

    @property
    def retries(self) -> int:
        columns = [*self.corpus.columns.values(), *(stage.operands for stage in self.stages)]
        return sum(table.retries for column in columns if column for table in column.tables)

    def _visits(self, rows: Indices, seed: int, epoch: int) -> list[Visit]:
        return [Visit(seed, epoch, key) for key in to_texts(self.corpus.keys.take(rows))]

    def _fetch(self, rows: Indices, visits: list[Visit]) -> tuple[_Columns, tuple[Stage, ...]]:
        """The values of `rows`, and the stages that are still to be applied to them."""
        corpus = self.corpus
        crop = self.stages[0] if self.stages else None
        if isinstance(crop, Crop) and corpus.columns[corpus.signal].cuts_rows:
            return self._fetch_cropped(rows, visits, crop), self.stages[1:]
        batches = {name: column.fetch(rows) for name, column in corpus.columns.items()}
        if corpus.signal:
            corpus.check_lengths(rows, batches[corpus.signal].rows)
        return dict(batches), self.stages

    def _fetch_cropped(self, rows: Indices, visits: list[Visit], crop: Crop) -> _Columns:
        lengths = self.corpus.true_lengths(rows)
        windows = list(map(crop.window, lengths, visits))
        parts = [
            window if length > crop.length else None for window, length in zip(windows, lengths, strict=True)
        ]
        columns: _Columns = {}
        for name, column in self.corpus.columns.items():
            if not crop.fields[name]:
                columns[name] = column.fetch(rows)
            elif column.cuts_rows:
                columns[name] = column.fetch(rows, parts)
            else:
                values = zip(values_of(column.fetch(rows)), windows, strict=True)
                columns[name] = [frames_of(value, np.arange(*window)) for value, window in values]
        return columns


def by_field(examples: list[Example]) -> dict[str, list[Any]]:
    for example in examples:
        if example.keys() != examples[0].keys():
            raise UsageError(f"the examples of a batch differ in fields: {[*examples[0]]} and {[*example]}")
    return {name: [example[name] for example in examples] for name in examples[0]}


def _transformed(
    columns: _Columns, stages: tuple[Stage, ...], rows: Indices, visits: list[Visit]
) -> list[Example]:
    values = {
        name: values_of(each) if isinstance(each, Batch) else iter(each) for name, each in columns.items()
    }
    operands = [values_of(stage.operands.fetch(rows)) if stage.operands else iter(()) for stage in stages]
    examples = []
    # An utterance goes through every stage while it is still in the cache.
    for visit in visits:
        example = {name: next(each) for name, each in values.items()}
        for stage, each in zip(stages, operands, strict=True):
            try:
                stage.apply(example, next(each, None), visit)
            except KioError as error:
                raise located(error, f"{stage.name}, key {quoted(visit.key)}") from None
        examples.append(example)
    return examples
