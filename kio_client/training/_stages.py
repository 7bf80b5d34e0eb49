"""A dataset's transforms. Each changes one example in place, and can be pickled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kio_client import transforms
from kio_client.core.backend import Rows
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.core.rng import crop_start, draw
from kio_client.corpora.column import Column
from kio_client.values.types import WaveData

Example = dict[str, Any]


class Visit(NamedTuple):
    """All that the randomness of a transform may depend on."""

    seed: int
    epoch: int
    key: str


class Stage:
    name: str
    """With the settings that change what it gives. A saved state must agree on it."""
    operands: Column | None = None
    """What it needs for each utterance besides the example: statistics, a matrix, VAD decisions."""

    def apply(self, example: Example, operand: Any, visit: Visit) -> None:
        raise NotImplementedError

    def lengths(self, lengths: Indices) -> Indices:
        """The most frames that utterances of these lengths come out with."""
        return lengths


@dataclass
class Arithmetic(Stage):
    """A function of a matrix that keeps its frames."""

    name: str
    field: str
    function: Callable[..., Any]
    operands: Column | None = None

    def apply(self, example: Example, operand: Any, visit: Visit) -> None:
        feats = _field(example, self.field)
        example[self.field] = self.function(feats, operand) if self.operands else self.function(feats)


@dataclass
class Selection(Stage):
    """A choice of frames, made alike in the features and in the labels that follow them."""

    name: str
    fields: Mapping[str, bool]
    """Every joined field, and whether it follows the frames. The first that does is the signal."""

    def choose(self, frames: int, operand: Any, visit: Visit) -> Indices:
        raise NotImplementedError

    def apply(self, example: Example, operand: Any, visit: Visit) -> None:
        first, *others = (name for name, follows in self.fields.items() if follows)
        frames = length_of(_field(example, first))
        labels = [name for name in others if name in example]
        for name in labels:
            if (length := length_of(example[name])) != frames:
                raise DataError(f"{first!r} has {frames} frames but {name!r} has {length}")
        for name in example.keys() - self.fields.keys():
            if _is_sequence(example[name]) and length_of(example[name]) == frames:
                raise UsageError(
                    f"{name!r} comes from map() and is as long as {first!r}, but only joined fields are kept "
                    "aligned. Put the map() after this, or have it keep the field's name"
                )
        chosen = self.choose(frames, operand, visit)
        for name in (first, *labels):
            example[name] = frames_of(example[name], chosen)


@dataclass
class Subsample(Selection):
    n: int
    offset: int

    def choose(self, frames: int, operand: Any, visit: Visit) -> Indices:
        return transforms.subsample(np.arange(frames), self.n, self.offset)

    def lengths(self, lengths: Indices) -> Indices:
        return lengths * -self.n if self.n < 0 else -(np.minimum(self.offset - lengths, 0) // self.n)


@dataclass
class SelectVoiced(Selection):
    operands: Column | None
    """None: the decisions are the field `vad`, which earlier stages have kept aligned."""

    def apply(self, example: Example, operand: Any, visit: Visit) -> None:
        super().apply(example, operand if self.operands else _field(example, "vad"), visit)

    def choose(self, frames: int, operand: Any, visit: Visit) -> Indices:
        return transforms.select_voiced(np.arange(frames), operand)


@dataclass
class Crop(Selection):
    length: int
    seed: int | None

    def window(self, frames: int, visit: Visit) -> Rows:
        seed = visit.seed if self.seed is None else self.seed
        start = crop_start(frames, self.length, seed, visit.epoch, visit.key)
        return Rows(start, min(start + self.length, frames))

    def choose(self, frames: int, operand: Any, visit: Visit) -> Indices:
        return np.arange(*self.window(frames, visit))

    def lengths(self, lengths: Indices) -> Indices:
        return np.minimum(lengths, self.length)


@dataclass
class Map(Stage):
    name: str
    function: Callable[..., Any]
    field: str | None
    stream: int | None
    """Keeps this stage's random numbers apart from those of the other stages. None: it gets none."""

    def apply(self, example: Example, operand: Any, visit: Visit) -> None:
        chance = () if self.stream is None else (np.random.default_rng(draw("map", self.stream, *visit)),)
        if self.field is not None:
            example[self.field] = self.function(_field(example, self.field), *chance)
            return
        result = self.function(dict(example), *chance)
        if not isinstance(result, dict):
            raise UsageError(
                f"the function given to map() must return a dict of fields, not {type(result).__name__}. "
                "To map one field, name it: map(function, 'feats')"
            )
        example.clear()
        example.update(result)


def length_of(value: Any) -> int:
    return int(value.data.shape[1]) if isinstance(value, WaveData) else len(value)


def frames_of(value: Any, chosen: Indices) -> Any:
    if isinstance(value, WaveData):
        return WaveData(value.sample_freq, value.data[:, chosen])
    return [value[frame] for frame in chosen.tolist()] if isinstance(value, list) else value[chosen]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | WaveData) or bool(getattr(value, "shape", ()))


def _field(example: Example, name: str) -> Any:
    if name not in example:
        raise UsageError(f"there is no field {name!r}; the fields are {', '.join(example)}")
    return example[name]
