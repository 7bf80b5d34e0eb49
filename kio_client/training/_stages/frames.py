"""Stages that choose frames, the same in the main field and in the fields that follow its frames."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kio_client import transforms
from kio_client.core.arguments import whole
from kio_client.core.backend import Rows
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.core.rng import crop_start
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.fields import Specs
from kio_client.corpora.schema import Schema
from kio_client.training._minibatch import column_values
from kio_client.training._operands import OperandTable
from kio_client.training._signal import Signal
from kio_client.training._stages.base import Columns, Example, Lengths, RandomContext, Stage, field_of


class FrameChoice(Stage):
    def __init__(self, given: Schema) -> None:
        self.schema = given
        self.cut = [name for name, each in given.fields.items() if each.per_frame]

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices:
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
            example[name] = _frames_of(example[name], chosen)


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

    def count(self, frames: Indices) -> Indices:
        return frames * -self.n if self.n < 0 else -(np.minimum(self.offset - frames, 0) // self.n)


class SelectVoiced(FrameChoice):
    name = "select_voiced()"

    def __init__(self, given: Schema, vad: Specs | None) -> None:
        given.matrix_field("select_voiced")
        _check_alignment(given, "select_voiced")
        super().__init__(given)
        if vad is not None or "vad" not in given.fields:
            self.operand_table = OperandTable("vad", vad, "float_vector", "utterance")

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        super().apply(example, operand if self.operands else field_of(example, "vad"), context)

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices:
        return transforms.select_voiced(np.arange(frames), operand)


class Crop(FrameChoice):
    def __init__(self, given: Schema, length: int, seed: int | None) -> None:
        self.length, self.seed = whole("length", length, 1), None if seed is None else whole("seed", seed)
        if not given.main:
            given.matrix_field("crop")
        _check_alignment(given, "crop")
        super().__init__(given)
        self.name = f"crop({self.length}, seed={self.seed})"

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices:
        return np.arange(*self._window(frames, context))

    def count(self, frames: Indices) -> Indices:
        return np.minimum(frames, self.length)

    def fetch(self, corpus: Corpus, rows: Indices, contexts: list[RandomContext]) -> Columns | None:
        if not corpus.columns[corpus.main].cuts_rows:
            return None
        lengths = corpus.true_lengths(rows)
        windows = list(map(self._window, lengths, contexts))
        parts = [
            window if length > self.length else None for window, length in zip(windows, lengths, strict=True)
        ]
        columns: Columns = {}
        for name, column in corpus.columns.items():
            if name not in self.cut:
                columns[name] = column.fetch(rows)
            elif column.cuts_rows:
                columns[name] = column.fetch(rows, parts)
            else:
                values = zip(column_values(column.fetch(rows)), windows, strict=True)
                columns[name] = [_frames_of(value, np.arange(*window)) for value, window in values]
        return columns

    def _window(self, frames: int, context: RandomContext) -> Rows:
        seed = context.seed if self.seed is None else self.seed
        start = crop_start(frames, self.length, seed, context.epoch, context.occurrence)
        return Rows(start, min(start + self.length, frames))


def _check_alignment(given: Schema, stage: str) -> None:
    for name, each in given.fields.items():
        if each.per_frame is None:
            raise UsageError(
                f"{stage} cannot keep {name!r} aligned, as its lengths do not show an item for each frame of "
                f"{given.main!r}. Open it as Field(..., per_frame=False) to leave it whole, or with "
                "per_frame=True to cut it."
            )


def _frames_of(value: Any, chosen: Indices) -> Any:
    if isinstance(value, Signal):
        return Signal(value.rate, value.samples[:, chosen])
    return [value[frame] for frame in chosen.tolist()] if isinstance(value, list) else value[chosen]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | Signal) or bool(getattr(value, "shape", ()))
