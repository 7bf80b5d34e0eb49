"""Stages that choose frames, the same in the main field and in the fields that follow its frames."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kio_client import transforms
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.corpora.fields import Specs
from kio_client.corpora.schema import Schema
from kio_client.training._operands import OperandTable
from kio_client.training._signal import Signal
from kio_client.training._stages.base import Example, Lengths, RandomContext, Rates, Stage, field_of


class FrameChoice(Stage):
    plans_as_listed = True

    def __init__(self, given: Schema) -> None:
        self.schema = given
        self.cut = [name for name, each in given.fields.items() if each.per_frame]

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices | range:
        raise NotImplementedError

    def count(self, frames: Indices) -> Indices:
        """The most that `choose` gives for each of these numbers of frames."""
        return frames

    def lengths(self, field: str, before: Lengths) -> Indices:
        return self.count(before.of(field)) if field in self.cut else before.of(field)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        main = self.schema.main
        frames = len(field_of(example, main))
        present = [name for name in self.cut if name in example]
        for name in present:
            if (length := len(example[name])) != frames:
                raise DataError(f"{main!r} has {frames} frames but {name!r} has {length}")
        for name in example.keys() - self.schema.fields.keys():
            if _is_sequence(example[name]) and len(example[name]) == frames:
                raise UsageError(
                    f"{name!r} comes from map() and is as long as {main!r}, but only joined fields are kept "
                    "aligned. Put the map() after this, or have it keep the field's name"
                )
        chosen = self.choose(frames, operand, context)
        for name in present:
            example[name] = frames_of(example[name], chosen)


class Subsample(FrameChoice):
    """It allows fields of unclear alignment, because labels at a lower rate are the reason to subsample."""

    def __init__(self, given: Schema, n: int, offset: int) -> None:
        transforms.subsample([], n, offset)
        given.matrix_field("subsample")
        super().__init__(given)
        self.name, self.n, self.offset = f"subsample({n}, {offset})", n, offset
        for name in self.cut:
            if rate := given.fields[name].rate:
                changed = replace(given.fields[name], rate=rate / n if n > 0 else rate * -n)
                self.schema = self.schema.updated({name: changed})

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices:
        return transforms.subsample(np.arange(frames), self.n, self.offset)

    def rates(self, field: str, before: Lengths) -> Rates:
        rates = before.rates(field)
        return rates if field not in self.cut else rates / self.n if self.n > 0 else rates * -self.n

    def count(self, frames: Indices) -> Indices:
        return frames * -self.n if self.n < 0 else -(np.minimum(self.offset - frames, 0) // self.n)


class SelectVoiced(FrameChoice):
    name = "select_voiced()"

    def __init__(self, given: Schema, vad: Specs | None) -> None:
        given.matrix_field("select_voiced")
        check_alignment(given, "select_voiced")
        super().__init__(given)
        if kept := given.kept_audio:
            unaligned = replace(given.fields[kept], per_frame=None)
            self.schema = replace(given.updated({kept: unaligned}), kept_audio="")
        if vad is not None or "vad" not in given.fields:
            if vad is None and given.computed:
                raise UsageError(
                    "the data dir's vad.scp describes its stored features, and not these. If their frames "
                    "are the same, pass it: select_voiced('scp:DIR/vad.scp')"
                )
            self.operand_table = OperandTable("vad", vad, "float_vector", "utterance")

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        super().apply(example, operand if self.operands else field_of(example, "vad"), context)

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices:
        return transforms.select_voiced(np.arange(frames), operand)


def check_alignment(given: Schema, stage: str) -> None:
    for name, each in given.fields.items():
        if each.per_frame is None and each.kind == "wave" and given.computed:
            raise UsageError(f"{stage} cannot keep the audio {name!r} aligned with these frames")
        if each.per_frame is None:
            beside_audio = given.fields[given.main].kind == "wave" and each.kind != "wave"
            to_cut = "compute the features first" if beside_audio else "with per_frame=True"
            raise UsageError(
                f"{stage} cannot keep {name!r} aligned, as its lengths do not show an item for each frame of "
                f"{given.main!r}. Open it as Field(..., per_frame=False) to leave it whole, or {to_cut} "
                "to cut it."
            )


def frames_of(value: Any, chosen: Indices | range) -> Any:
    if isinstance(chosen, range):
        if isinstance(value, Signal):
            return Signal(value.rate, value.samples[:, chosen.start : chosen.stop])
        chosen = np.arange(chosen.start, chosen.stop)
    if isinstance(value, Signal):
        return Signal(value.rate, value.samples[:, chosen])
    return [value[frame] for frame in chosen.tolist()] if isinstance(value, list) else value[chosen]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | Signal) or bool(getattr(value, "shape", ()))
