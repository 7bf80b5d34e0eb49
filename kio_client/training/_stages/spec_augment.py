"""SpecAugment as a stage."""

from __future__ import annotations

from typing import Any

import numpy as np

from kio_client.core.arguments import described, real
from kio_client.core.batch import Indices
from kio_client.core.errors import UsageError
from kio_client.corpora.schema import Schema
from kio_client.kernels import interpolate_rows
from kio_client.training._stages.base import Example, RandomContext, field_of
from kio_client.training._stages.frames import FrameChoice, check_alignment
from kio_client.transforms._spec_augment import SpecAugmentSettings, mask, nearest_frames, warp_positions


class SpecAugment(FrameChoice):
    """It changes the features in place. The fields that follow them get the nearest of their old frames."""

    plans_as_listed = False
    keeps_shapes = True

    def __init__(self, given: Schema, p: float, settings: SpecAugmentSettings) -> None:
        super().__init__(given)
        self.field, self.p, self.settings = given.matrix_field("spec_augment"), real("p", p, 0, 1), settings
        if settings.time_warp:
            check_alignment(given, "spec_augment, unless time_warp=0,")
        self.cut = [name for name in self.cut if name != self.field]
        self.name = (
            f"spec_augment(p={self.p}, {', '.join(f'{k}={v}' for k, v in settings._asdict().items())})"
        )

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices:
        return nearest_frames(operand)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        feats, random = field_of(example, self.field), self.random(context)
        if self.schema.mapped:
            feats = example[self.field] = self._own_copy(feats)
        if random.uniform() >= self.p or not feats.size:
            return
        if (positions := warp_positions(len(feats), self.settings.time_warp, random)) is not None:
            super().apply(example, positions, context)
            interpolate_rows(feats, positions)
        mask(feats, self.settings, random)

    def _own_copy(self, value: Any) -> Any:
        if (feats := np.asarray(value)).ndim != 2 or feats.dtype.kind != "f":
            raise UsageError(
                f"{self.field!r} must be a matrix of floats, not {described(value)}. If map() makes the "
                "features, declare that with map(..., frame_shift=SECONDS)"
            )
        return feats.copy()
