"""The interface of a stage, which is one transform of a dataset.

A stage is built from the schema of its input. Its constructor raises UsageError if it makes no sense there,
and otherwise sets `schema` to describe its output. It can be pickled, and several threads may share it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import described
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import UsageError
from kio_client.core.rng import RandomStream, first_bits
from kio_client.corpora.column import Column, values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.schema import Schema
from kio_client.training._operands import OperandTable
from kio_client.training._signal import Signal

Example = dict[str, Any]
Columns = dict[str, Batch | list[Any]]
"""For each field, its values for some utterances. They stay packed until something needs them."""
Rates = float | NDArray[np.float64]
"""One for all utterances, or one for each."""


class RandomContext(NamedTuple):
    """All that the randomness of a stage may depend on."""

    seed: int
    epoch: int
    key: str
    repeat: int = 0
    """How many times the key has come before in this epoch."""

    @property
    def occurrence(self) -> str:
        """The key and the repeat in one string, which no other pair gives since no key has a newline."""
        return f"{self.key}\n{self.repeat}" if self.repeat else self.key


class Stage:
    name: str
    """Includes the settings that change the output. A saved state must agree on it."""
    schema: Schema
    content: bytes = b""
    """A digest of the statistics or matrices that it uses. A saved state must agree on it too."""
    operand_table: OperandTable | None = None
    """A table that it needs an entry of for each utterance. The dataset joins it, and sets `operands`."""
    operands: Column | None = None
    ordinal = 0
    """How many stages of its `method` come before it. The dataset sets it."""
    commutes_with_crop = False
    """Whether a crop gives the same result before it as after it. Such a crop can fetch only its part."""
    plans_as_listed = False
    """A chain of only such stages is planned without margins, as version 1 of the saved state has it."""
    keeps_shapes = False
    """Whether every matrix keeps its shape and its field. Matrices are then decoded into the padded batch."""
    batch_field = ""
    """A field that it can write straight into a padded batch. Its `operand` is then the place, or None."""

    @property
    def content_hashes(self) -> list[bytes]:
        """Those of the tables with a stored index that it reads."""
        return self.operands.content_hashes if self.operands else []

    @property
    def method(self) -> str:
        return self.name.partition("(")[0]

    def random(self, context: RandomContext) -> RandomStream:
        """This stage's own random numbers for an utterance."""
        return RandomStream(
            context.key, context.repeat, self.method, self.ordinal, context.seed, context.epoch
        )

    def planned_choices(self, before: Lengths, count: int) -> Indices:
        """For each utterance at once, what `random(context).below(count)` will give."""
        causes = self.method, self.ordinal, before.seed, before.epoch
        bits = first_bits(before.corpus.key_hashes[before.rows], before.repeats, *causes)
        return (bits % np.uint64(count)).astype(np.int64)

    def with_operands(
        self, examples: Iterable[Example], rows: Indices, contexts: list[RandomContext]
    ) -> Iterable[tuple[Example, Any]]:
        """Pairs each example of a batch with its operand for `apply`, which are fetched in one call."""
        operands = values_of(self.operands.fetch(rows)) if self.operands else [None] * len(rows)
        return zip(examples, operands, strict=True)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        """Changes `example` in place. `operand` is the utterance's entry of `operand_table`, or None.

        Audio is a Signal; see `signal_of`. A stage may write to the other arrays, unless the schema is
        `mapped`, since a user's function may return an array that it keeps.
        """
        raise NotImplementedError

    def lengths(self, field: str, before: Lengths) -> Indices:
        """For each utterance, the greatest length that `field` can have in the output."""
        return before.of(field)

    def rates(self, field: str, before: Lengths) -> Rates:
        """For each utterance, how many of its `lengths` make a second."""
        described = self.schema.fields.get(field)
        return described.rate if described and described.rate else before.rates(field)

    def output_shape(self, example: Example) -> tuple[int, int]:
        """The shape that `batch_field` will have."""
        raise NotImplementedError

    def fused(self, following: Stage) -> Stage | None:
        """One stage that does the work of this and the following one, if there is such a stage."""
        return None


@dataclass(frozen=True, slots=True)
class Lengths:
    """The lengths of some utterances after `stages`. A stage that draws a length uses `seed` and `epoch`."""

    corpus: Corpus
    stages: Sequence[Stage]
    rows: Indices
    seed: int
    epoch: int
    repeats: Indices | int = 0
    margins: bool = False
    """Whether to allow for listed times that were rounded down."""
    extreme: Literal["shortest", "longest"] | None = None
    """If set, a stage that would draw a length gives this one of all that it could draw."""

    def of(self, field: str) -> Indices:
        if self.stages:
            return self.stages[-1].lengths(field, self._before_last)
        if field != self.corpus.main:
            return self.corpus.lengths_of(field)[self.rows]
        lengths = self.corpus.lengths[self.rows]
        return lengths + self.corpus.margins(self.rows) if self.margins else lengths

    def rates(self, field: str) -> Rates:
        """`field` is the main field, or audio that follows it."""
        return (
            self.stages[-1].rates(field, self._before_last) if self.stages else self.corpus.rates(self.rows)
        )

    def seconds(self, field: str) -> NDArray[np.float64]:
        return np.divide(self.of(field), self.rates(field), dtype=np.float64)

    def count_in(self, seconds: float, field: str) -> Indices:
        """For each utterance, the frames or samples in so many seconds."""
        return np.broadcast_to(np.rint(seconds * self.rates(field)), len(self.rows)).astype(np.int64)

    @property
    def _before_last(self) -> Lengths:
        return replace(self, stages=self.stages[:-1])


def field_of(fields: Mapping[str, Any], name: str) -> Any:
    if name not in fields:
        raise UsageError(f"there is no field {name!r}; the fields are {', '.join(fields)}")
    return fields[name]


def signal_of(example: Example, name: str) -> Signal:
    if not isinstance(value := field_of(example, name), Signal):
        raise UsageError(f"{name!r} must be a WaveData, but map() made it {described(value)}")
    return value
