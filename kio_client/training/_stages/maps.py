"""A user's function as a stage."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kio_client.core.arguments import described, real
from kio_client.core.batch import Indices
from kio_client.core.errors import UsageError
from kio_client.core.rng import draw
from kio_client.corpora.schema import INT16_SCALE, FieldDescription, Schema
from kio_client.training._signal import Signal, for_stages, for_users
from kio_client.training._stages.base import Example, Lengths, RandomContext, Stage, field_of, signal_of
from kio_client.training._stages.features import FEATS, FrameMaker

_LONGEST_WINDOW = 0.5
"""In seconds. A function that drops the frames at the edges loses up to a window."""


class Map(Stage):
    """What the function returns is unknown. Its lengths are assumed to stay, and later stages check that."""

    plans_as_listed = True

    def __init__(
        self, given: Schema, function: Callable[..., Any], field: str | None, stream: int | None, key: bool
    ) -> None:
        """`stream` keeps its random numbers apart from those of other stages. With None it gets none."""
        if not callable(function):
            raise UsageError(f"map takes a function, not {function!r}")
        if field is not None and not given.mapped:
            field_of(given.fields, field)
        self.name, self.function, self.field = f"map({field or ''})", function, field
        self.stream, self.key = stream, key
        unknown = {name: _after_map(each) for name, each in given.fields.items() if field in (None, name)}
        self.schema = replace(given.updated(unknown), mapped=True)
        if field is None and any(each.kind == "wave" and not each.scale for each in unknown.values()):
            self.schema = replace(self.schema, added_scale=None)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        before = example.get(self.schema.main)
        self.call(example, context)
        if isinstance(before, Signal) and not _as_long(example.get(self.schema.main), len(before)):
            warnings.warn(
                f"the function given to {self.name} changes the length of the audio, but lengths, filter and "
                "max_frames still count the samples before it. If it makes frames, declare that with "
                "map(..., frame_shift=SECONDS). For a new rate, speed or length, use resample, speed or crop",
                stacklevel=1,
            )

    def call(self, example: Example, context: RandomContext) -> None:
        extras: list[Any] = [context.key] if self.key else []
        if self.stream is not None:
            seed = draw("map", self.stream, context.seed, context.epoch, context.occurrence)
            extras.insert(0, np.random.default_rng(seed))
        if self.field is not None:
            example[self.field] = for_stages(self.function(for_users(field_of(example, self.field)), *extras))
            return
        result = self.function({name: for_users(value) for name, value in example.items()}, *extras)
        if not isinstance(result, dict):
            raise UsageError(
                f"the function given to map() must return a dict of fields, not {type(result).__name__}. "
                "To map one field, name it: map(function, 'feats')"
            )
        example.clear()
        example.update((name, for_stages(value)) for name, value in result.items())


class FramingMap(FrameMaker):
    """A function that is declared to turn audio into frames, in place or as the new field `feats`."""

    def __init__(self, inner: Map, frame_shift: float) -> None:
        self.inner, self.shift = inner, real("frame_shift", frame_shift, 1e-5, 1)
        self.name = f"map({inner.field or ''}, frame_shift={self.shift})"
        if inner.field not in (None, audio := inner.schema.audio_field("map with frame_shift")):
            raise UsageError(f"frame_shift goes with a function of {audio!r}, not of {inner.field!r}")
        frames = FieldDescription(per_frame=True, rate=1 / self.shift)
        super().__init__(inner.schema, "map with frame_shift", inner.field or FEATS, frames, not inner.field)

    def lengths(self, field: str, before: Lengths) -> Indices:
        if field != self.target:
            return before.of(field)
        most: Indices = self._most_frames(before.seconds(self.source)).astype(np.int64)
        return most

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        signal = signal_of(example, self.source)
        seconds = len(signal) / signal.rate
        self.inner.call(example, context)
        frames = example.get(self.target)
        if not isinstance(frames, list) and not getattr(frames, "ndim", 0):
            raise UsageError(f"the function must give frames as {self.target!r}, not {described(frames)}")
        count = len(example[self.target])
        if not (seconds - _LONGEST_WINDOW) / self.shift - 1 <= count <= self._most_frames(seconds):
            raise UsageError(
                f"the function gave {count:,} frames for {seconds:g} s of audio, which does not fit this "
                "frame_shift. Give it exactly, as hop / rate, and return the frames along the first axis"
            )
        self._check_labels(example)

    def _most_frames(self, seconds: Any) -> Any:
        """Frames that are centred on their samples number one more than the hops."""
        return np.ceil(seconds / self.shift - 1e-6) + 1


def _after_map(field: FieldDescription) -> FieldDescription:
    """Audio is assumed to stay audio, on the scale that a WaveData has by definition."""
    if field.kind != "wave":
        return FieldDescription(per_frame=field.per_frame, rate=field.rate)
    return replace(field, scale=field.scale if field.scale == INT16_SCALE else None)


def _as_long(value: Any, samples: int) -> bool:
    if isinstance(value, Signal | list):
        return len(value) == samples
    return samples in getattr(value, "shape", ())
