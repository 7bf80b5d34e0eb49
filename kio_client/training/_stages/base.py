"""The interface of a stage, which is one transform of a dataset.

A stage is built from the schema of its input. Its constructor raises UsageError if it makes no sense there,
and otherwise sets `schema` to describe its output. It can be pickled, and several threads may share it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kio_client.core.arguments import described
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import UsageError
from kio_client.core.rng import RandomStream
from kio_client.corpora.column import Column
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.schema import Schema
from kio_client.training._operands import OperandTable
from kio_client.training._signal import Signal

Example = dict[str, Any]
Columns = dict[str, Batch | list[Any]]
"""For each field, its values for some utterances. They stay packed until something needs them."""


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

    @property
    def method(self) -> str:
        return self.name.partition("(")[0]

    def random(self, context: RandomContext) -> RandomStream:
        """This stage's own random numbers for an utterance."""
        return RandomStream(
            context.key, context.repeat, self.method, self.ordinal, context.seed, context.epoch
        )

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        """Changes `example` in place. `operand` is the utterance's entry of `operand_table`, or None.

        Audio is a Signal; see `signal_of`. A stage may write to the other arrays, unless the schema is
        `mapped`, since a user's function may return an array that it keeps.
        """
        raise NotImplementedError

    def lengths(self, field: str, before: Lengths) -> Indices:
        """For each utterance, the greatest length that `field` can have in the output."""
        return before.of(field)

    def fetch(self, corpus: Corpus, rows: Indices, contexts: list[RandomContext]) -> Columns | None:
        """A first stage may return its output here, if it can get that by fetching less than everything."""
        return None


@dataclass(frozen=True, slots=True)
class Lengths:
    """The lengths of some utterances after `stages`. A stage that draws a length uses `seed` and `epoch`."""

    corpus: Corpus
    stages: Sequence[Stage]
    rows: Indices
    seed: int
    epoch: int

    def of(self, field: str) -> Indices:
        if self.stages:
            return self.stages[-1].lengths(field, replace(self, stages=self.stages[:-1]))
        stored = self.corpus.lengths if field == self.corpus.main else self.corpus.lengths_of(field)
        return stored[self.rows]


def field_of(fields: Mapping[str, Any], name: str) -> Any:
    if name not in fields:
        raise UsageError(f"there is no field {name!r}; the fields are {', '.join(fields)}")
    return fields[name]


def signal_of(example: Example, name: str) -> Signal:
    if not isinstance(value := field_of(example, name), Signal):
        raise UsageError(f"{name!r} must be a WaveData, but map() made it {described(value)}")
    return value
