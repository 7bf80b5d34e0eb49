"""Makes examples and padded batches from rows of a corpus: it fetches, checks, transforms and pads."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import KioError, located
from kio_client.core.keys import quoted, to_texts
from kio_client.corpora.column import fetch_together
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.key_lists import chunks
from kio_client.corpora.schema import Schema
from kio_client.training._minibatch import Minibatch, PaddedMatrices, by_field, column_values, padded
from kio_client.training._signal import for_users
from kio_client.training._stages.base import Columns, Example, Lengths, RandomContext, Stage
from kio_client.training._stages.early_crop import fetch_cropped
from kio_client.training._stages.maps import Map


@dataclass(frozen=True, slots=True)
class StageChain:
    """A corpus and the stages that are applied to it. Threads may share it."""

    corpus: Corpus
    stages: tuple[Stage, ...] = ()

    @property
    def schema(self) -> Schema:
        return self.stages[-1].schema if self.stages else self.corpus.schema

    def lengths(self, rows: Indices, seed: int, epoch: int) -> Lengths:
        return Lengths(self.corpus, self.stages, rows, seed, epoch)

    def then(self, stage: Stage) -> StageChain:
        stages = self.stages
        if stages and (fused := stages[-1].fused(stage)):
            stages, stage = stages[:-1], fused
        stage.ordinal = sum(each.method == stage.method for each in stages)
        return StageChain(self.corpus, (*stages, stage))

    @property
    def content_hashes(self) -> list[bytes]:
        """Those of all the tables with a stored index that it reads. They are no part of `identity`."""
        hashes = [each for column in self.corpus.columns.values() for each in column.content_hashes]
        return hashes + [each for stage in self.stages for each in stage.content_hashes]

    def identity(self, rows: Indices) -> dict[str, Any]:
        """What a saved state must agree on to be about this data, apart from the lengths."""
        keys = hashlib.sha256()
        for chunk in chunks(rows):
            keys.update(b"\n".join(self.corpus.keys.take(chunk)) + b"\n")
        content = self.corpus.content + b"".join(stage.content for stage in self.stages)
        return {
            "utterances": len(rows),
            "keys": keys.hexdigest()[:16],
            "content": hashlib.sha256(content).hexdigest()[:16],
        }

    def examples(self, rows: Indices, seed: int, epoch: int) -> list[Example]:
        contexts = self._contexts(rows, seed, epoch)
        examples = _transformed(*self._fetch(rows, contexts), rows, contexts) if contexts else ()
        return [{name: for_users(value) for name, value in example.items()} for example in examples]

    def batch(self, rows: Indices, seed: int, epoch: int, pad: Mapping[str, float]) -> Minibatch:
        contexts = self._contexts(rows, seed, epoch)
        columns, stages = self._fetch(rows, contexts)
        allocated: dict[str, PaddedMatrices] = {}
        if stages:
            columns = dict(by_field(list(_transformed(columns, stages, rows, contexts, allocated))))
        return padded([context.key for context in contexts], columns, pad, allocated)

    def entries(self, rows: Indices, seed: int, epoch: int, repeats: Indices) -> list[tuple[str, Example]]:
        """The keys and the examples as stages hold them, to be padded together with another chain's."""
        pairs = zip(self._contexts(rows, seed, epoch), repeats.tolist(), strict=True)
        contexts = [context._replace(repeat=repeat) for context, repeat in pairs]
        examples = _transformed(*self._fetch(rows, contexts), rows, contexts)
        return [(context.key, example) for context, example in zip(contexts, examples, strict=True)]

    def transformed(
        self, columns: Columns, rows: Indices, contexts: list[RandomContext]
    ) -> Iterable[Example]:
        """Applies the stages to values of `rows` that the caller has fetched."""
        return _transformed(columns, self.stages, rows, contexts)

    @property
    def retries(self) -> int:
        columns = [*self.corpus.columns.values(), *(stage.operands for stage in self.stages)]
        return sum(table.retries for column in columns if column for table in column.tables)

    def _contexts(self, rows: Indices, seed: int, epoch: int) -> list[RandomContext]:
        return [RandomContext(seed, epoch, key) for key in to_texts(self.corpus.keys.take(rows))]

    def _fetch(self, rows: Indices, contexts: list[RandomContext]) -> tuple[Columns, tuple[Stage, ...]]:
        """The values of `rows`, and the stages that are still to be applied to them."""
        corpus, stages = self.corpus, self.stages
        if cropped := fetch_cropped(corpus, stages, rows, contexts):
            return cropped
        batches = fetch_together(corpus.columns, rows)
        if corpus.main:
            corpus.check_lengths(rows, batches[corpus.main])
        return dict(batches), stages


def _transformed(
    columns: Columns,
    stages: tuple[Stage, ...],
    rows: Indices,
    contexts: list[RandomContext],
    allocated: dict[str, PaddedMatrices] | None = None,
) -> Iterable[Example]:
    """With `allocated`, stages that can write into a padded array do so, and the array is put there.

    If all the stages keep the shapes, stored matrices are decoded into such an array too.
    The stages are chained lazily, so that an utterance goes through them while it is in the CPU's cache.
    """
    values = {name: column_values(column) for name, column in columns.items()}
    if allocated is not None and all(stage.keeps_shapes for stage in stages):
        for name, column in columns.items():
            if isinstance(column, Batch) and PaddedMatrices.can_hold(column):
                target = allocated[name] = PaddedMatrices(list(zip(column.rows, column.cols, strict=True)))
                values[name] = target.decoded(name, column)
    each_row = zip(*values.values(), strict=True)
    examples: Iterable[Example] = (dict(zip(columns, row, strict=True)) for row in each_row)
    for place, stage in enumerate(stages):
        # A user's function could keep a view of the padded array in another field, so it is given none.
        if allocated is None or not stage.batch_field or any(isinstance(s, Map) for s in stages[place:]):
            examples = _applied(stage, stage.with_operands(examples, rows, contexts), contexts)
        else:
            examples = list(examples)
            target = allocated[stage.batch_field] = PaddedMatrices(list(map(stage.output_shape, examples)))
            examples = _applied(stage, zip(examples, target.places, strict=True), contexts)
    return examples


def _applied(
    stage: Stage, pairs: Iterable[tuple[Example, Any]], contexts: list[RandomContext]
) -> Iterator[Example]:
    for (example, operand), context in zip(pairs, contexts, strict=True):
        try:
            stage.apply(example, operand, context)
        except KioError as error:
            raise located(error, f"{stage.name}, key {quoted(context.key)}") from None
        yield example
