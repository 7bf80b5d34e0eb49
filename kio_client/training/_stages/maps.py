"""A user's function as a stage."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kio_client.core.errors import UsageError
from kio_client.core.rng import draw
from kio_client.corpora.schema import INT16_SCALE, FieldDescription, Schema
from kio_client.training._signal import for_stages, for_users
from kio_client.training._stages.base import Example, RandomContext, Stage, field_of


class Map(Stage):
    """What the function returns is unknown. Its lengths are assumed to stay, and later stages check that."""

    def __init__(self, given: Schema, function: Callable[..., Any], field: str | None, stream: int | None):
        """`stream` keeps its random numbers apart from those of other stages. With None it gets none."""
        if not callable(function):
            raise UsageError(f"map takes a function, not {function!r}")
        if field is not None and not given.mapped:
            field_of(given.fields, field)
        self.name, self.function, self.field, self.stream = f"map({field or ''})", function, field, stream
        unknown = {name: _after_map(each) for name, each in given.fields.items() if field in (None, name)}
        self.schema = replace(given.updated(unknown), mapped=True)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        inputs = context.seed, context.epoch, context.occurrence
        rng = () if self.stream is None else (np.random.default_rng(draw("map", self.stream, *inputs)),)
        if self.field is not None:
            example[self.field] = for_stages(self.function(for_users(field_of(example, self.field)), *rng))
            return
        result = self.function({name: for_users(value) for name, value in example.items()}, *rng)
        if not isinstance(result, dict):
            raise UsageError(
                f"the function given to map() must return a dict of fields, not {type(result).__name__}. "
                "To map one field, name it: map(function, 'feats')"
            )
        example.clear()
        example.update((name, for_stages(value)) for name, value in result.items())


def _after_map(field: FieldDescription) -> FieldDescription:
    """Audio is assumed to stay audio, on the scale that a WaveData has by definition."""
    if field.kind != "wave":
        return FieldDescription(per_frame=field.per_frame)
    return replace(field, scale=field.scale if field.scale == INT16_SCALE else None, dim=None)
