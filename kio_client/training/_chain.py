"""Makes examples and padded batches from rows of a corpus: it fetches, checks, transforms and pads."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kio_client.core.batch import Indices
from kio_client.core.errors import KioError, located
from kio_client.core.keys import quoted, to_texts
from kio_client.corpora.column import values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.key_lists import chunks
from kio_client.corpora.schema import Schema
from kio_client.training._minibatch import Minibatch, by_field, column_values, padded
from kio_client.training._signal import for_users
from kio_client.training._stages.base import Columns, Example, Lengths, RandomContext, Stage


@dataclass(frozen=True, slots=True)
class StageChain:
    """A corpus and the stages that are applied to it. Threads may share it."""

    corpus: Corpus
    stages: tuple[Stage, ...] = ()

    @property
    def schema(self) -> Schema:
        return self.stages[-1].schema if self.stages else self.corpus.schema

    def lengths(self, rows: Indices, seed: int, epoch: int) -> Indices:
        return Lengths(self.corpus, self.stages, rows, seed, epoch).of(self.schema.main)

    def identity(self, rows: Indices, seed: int) -> dict[str, Any]:
        """What a saved state must agree on to be about this data."""
        keys = hashlib.sha256()
        for chunk in chunks(rows):
            keys.update(b"\n".join(self.corpus.keys.take(chunk)) + b"\n")
        content = self.corpus.content + b"".join(stage.content for stage in self.stages)
        return {
            "utterances": len(rows),
            "keys": keys.hexdigest()[:16],
            "lengths": hashlib.sha256(self.lengths(rows, seed, 0).astype("<i8").data).hexdigest()[:16],
            "content": hashlib.sha256(content).hexdigest()[:16],
        }

    def examples(self, rows: Indices, seed: int, epoch: int) -> list[Example]:
        contexts = self._contexts(rows, seed, epoch)
        examples = _transformed(*self._fetch(rows, contexts), rows, contexts) if contexts else []
        return [{name: for_users(value) for name, value in example.items()} for example in examples]

    def batch(self, rows: Indices, seed: int, epoch: int, pad: Mapping[str, float]) -> Minibatch:
        contexts = self._contexts(rows, seed, epoch)
        columns, stages = self._fetch(rows, contexts)
        if stages:
            columns = dict(by_field(_transformed(columns, stages, rows, contexts)))
        return padded([context.key for context in contexts], columns, pad)

    @property
    def retries(self) -> int:
        columns = [*self.corpus.columns.values(), *(stage.operands for stage in self.stages)]
        return sum(table.retries for column in columns if column for table in column.tables)

    def _contexts(self, rows: Indices, seed: int, epoch: int) -> list[RandomContext]:
        return [RandomContext(seed, epoch, key) for key in to_texts(self.corpus.keys.take(rows))]

    def _fetch(self, rows: Indices, contexts: list[RandomContext]) -> tuple[Columns, tuple[Stage, ...]]:
        """The values of `rows`, and the stages that are still to be applied to them."""
        corpus = self.corpus
        if self.stages and (columns := self.stages[0].fetch(corpus, rows, contexts)) is not None:
            return columns, self.stages[1:]
        batches = {name: column.fetch(rows) for name, column in corpus.columns.items()}
        if corpus.main:
            corpus.check_lengths(rows, batches[corpus.main].rows)
        return dict(batches), self.stages


def _transformed(
    columns: Columns, stages: tuple[Stage, ...], rows: Indices, contexts: list[RandomContext]
) -> list[Example]:
    values = {name: iter(column_values(each)) for name, each in columns.items()}
    operands = [values_of(stage.operands.fetch(rows)) if stage.operands else iter(()) for stage in stages]
    examples = []
    # An utterance goes through every stage while it is still in the CPU's cache.
    for context in contexts:
        example = {name: next(each) for name, each in values.items()}
        for stage, each in zip(stages, operands, strict=True):
            try:
                stage.apply(example, next(each, None), context)
            except KioError as error:
                raise located(error, f"{stage.name}, key {quoted(context.key)}") from None
        examples.append(example)
    return examples
