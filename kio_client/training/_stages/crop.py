"""A random stretch of each utterance."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kio_client.core.arguments import check_choice, real, whole
from kio_client.core.backend import Rows
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.core.rng import crop_start
from kio_client.corpora.column import fetch_together
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.schema import Schema
from kio_client.training._minibatch import column_values
from kio_client.training._signal import Signal
from kio_client.training._stages.audio import MAX_SECONDS
from kio_client.training._stages.base import Columns, Example, Lengths, RandomContext, field_of, signal_of
from kio_client.training._stages.frames import FrameChoice, check_alignment, frames_of


class Crop(FrameChoice):
    """It has a `length`, or for audio `seconds`, which it counts at each utterance's own rate."""

    expected_rate = 0.0
    """If this is set, audio at another rate gets a warning, since `length` is another time there."""

    def __init__(
        self,
        given: Schema,
        before: Lengths,
        length: int | None,
        seconds: float | None,
        pad: str | None,
        seed: int | None,
    ) -> None:
        if (length is None) == (seconds is None):
            raise UsageError("crop takes either a length, in frames or samples, or seconds")
        if pad is not None:
            check_choice("pad", pad, "repeat")
        if not given.main:
            given.matrix_field("crop")
        check_alignment(given, "crop")
        super().__init__(given)
        self.length = 0 if length is None else whole("length", length, 1)
        self.seconds = 0.0 if seconds is None else real("seconds", seconds, 0.001, MAX_SECONDS)
        self.repeats, self.seed = bool(pad), None if seed is None else whole("seed", seed)
        size = self.length or f"seconds={self.seconds}"
        self.name = f"crop({size}, {'pad=repeat, ' * self.repeats}seed={self.seed})"
        self.plans_as_listed = not (self.seconds or self.repeats)
        self.of_audio = given.fields[given.main].kind == "wave"
        if self.seconds and not self.of_audio:
            counts = np.unique(before.count_in(self.seconds, given.main)).tolist() or [1]
            if len(counts) > 1 or not counts[0]:
                raise UsageError(f"{self.seconds:g} s must be one number of frames, above 0, not {counts}")
            self.length, self.seconds = counts[0], 0.0

    def lengths(self, field: str, before: Lengths) -> Indices:
        if field not in self.cut:
            return before.of(field)
        most = (
            before.count_in(self.seconds, field) if self.seconds else np.full(len(before.rows), self.length)
        )
        return most if self.repeats else np.minimum(before.of(field), most)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        main = field_of(example, self.schema.main)
        length = self.length_at(signal_of(example, self.schema.main).rate) if self.seconds else self.length
        super().apply(example, length, context)
        if isinstance(main, Signal):
            self._warn(example, main)
        elif isinstance(audio := example.get(self.schema.kept_audio), Signal):
            chosen = self.choose(len(main), length, context)
            example[self.schema.kept_audio] = self._audio_of(chosen, len(main), audio)

    def choose(self, frames: int, operand: Any, context: RandomContext) -> Indices | range:
        """`operand` is the length to cut."""
        if not self.repeats or frames >= operand:
            return range(*self.window(frames, operand, context))
        if not frames:
            raise DataError(f"{self.schema.main!r} is empty, so it cannot be repeated. Filter it out first")
        return np.resize(np.arange(frames), operand)

    def fetch(self, corpus: Corpus, rows: Indices, contexts: list[RandomContext]) -> Columns:
        """Fetches only the stretches, and repeats none. Applying the stage to them cuts nothing more."""
        frames = corpus.true_lengths(rows)
        rates = corpus.columns[corpus.main].sample_rates(rows).tolist() if self.seconds else [0] * len(rows)
        windows = list(map(self.window, frames, map(self.length_at, rates), contexts))
        parts = [
            None if window == (0, count) else window for window, count in zip(windows, frames, strict=True)
        ]
        cut = {name: column.cuts_rows for name, column in corpus.columns.items() if name in self.cut}
        columns: Columns = {
            **fetch_together(corpus.columns, rows, {name: parts for name in cut if cut[name]})
        }
        for name, by_table in cut.items():
            if not by_table:
                values = zip(column_values(columns[name]), windows, strict=True)
                columns[name] = [frames_of(value, range(*window)) for value, window in values]
        return columns

    def length_at(self, rate: float) -> int:
        return self.length or round(self.seconds * rate)

    def window(self, frames: int, length: int, context: RandomContext) -> Rows:
        seed = context.seed if self.seed is None else self.seed
        start = crop_start(frames, length, seed, context.epoch, context.occurrence)
        return Rows(start, min(start + length, frames))

    def _audio_of(self, chosen: Indices | range, frames: int, audio: Signal) -> Any:
        """The samples under the chosen frames. The last frame's window reaches past its hop."""
        hop = audio.rate / (self.schema.fields[self.schema.main].rate or 1)
        covered = min(round(frames * hop), len(audio))
        length = round(len(chosen) * hop) + len(audio) - covered
        if not isinstance(chosen, range):
            return frames_of(audio, np.resize(np.arange(covered), length))
        start = round(chosen.start * hop)
        return frames_of(audio, range(start, start + length))

    def _warn(self, example: Example, audio: Signal) -> None:
        if self.expected_rate not in (0, audio.rate):
            warn_of_mixed_rates("crop(length)", "crop(seconds=...)", stacklevel=1)
        for name in example.keys() - self.schema.fields.keys():
            if len(getattr(example[name], "shape", ())) > 1:
                warnings.warn(
                    f"crop cuts the audio, but leaves {name!r} whole, which comes from map(). Crop before "
                    "the map(), or return frames as 'feats' and declare map(..., frame_shift=SECONDS)",
                    stacklevel=1,
                )


def warn_of_mixed_rates(counted: str, declared: str, stacklevel: int = 3) -> None:
    warnings.warn(
        f"{counted} counts samples, but the audio has mixed sample rates, so it means another time at each. "
        f"Use {declared}, or put resample(rate) before it",
        stacklevel=stacklevel,
    )
