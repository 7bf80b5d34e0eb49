"""Stages that turn audio into other audio. They act alike on all audio that follows the main field."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kio_client.core.arguments import real, whole
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.corpora.schema import FieldDescription, Schema
from kio_client.training._signal import MAX_RATE, MIN_RATE, Signal, resampled, resampled_length
from kio_client.training._stages.base import Example, Lengths, RandomContext, Stage, signal_of

SPEED = "speed"
"""The field that holds the drawn speed."""
MAX_SECONDS = 86400


class AudioStage(Stage):
    """If the main field is not audio, it acts on the audio beside it."""

    def __init__(self, given: Schema, method: str) -> None:
        audio = [name for name, each in given.fields.items() if each.kind == "wave"]
        if given.main in audio:
            audio = [name for name in audio if given.fields[name].per_frame is not False]
        self.schema, self.fields = given, audio or [given.audio_field(method)]

    def changed(self, signal: Signal, field: str, context: RandomContext) -> Signal:
        raise NotImplementedError

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        for name in self.fields:
            example[name] = self.changed(signal_of(example, name), name, context)

    def _describe(self, **changes: Any) -> None:
        fields = self.schema.fields
        self.schema = self.schema.updated({name: replace(fields[name], **changes) for name in self.fields})

    def _refuse_labels(self, method: str, *alignments: bool | None) -> None:
        """Raises UsageError for a field other than audio whose `per_frame` is one of `alignments`."""
        if self.schema.main in self.fields:
            for name, each in self.schema.fields.items():
                if name not in self.fields and each.per_frame in alignments:
                    raise UsageError(
                        f"{method} cannot keep {name!r} aligned with the audio. If it does not run in time "
                        "with the audio, open it as Field(..., per_frame=False)"
                    )


class Mono(AudioStage):
    commutes_with_crop = True

    def __init__(self, given: Schema, channel: int | None) -> None:
        super().__init__(given, "mono")
        self.channel = None if channel is None else whole("channel", channel, 0)
        self.name = f"mono({'' if channel is None else self.channel})"

    def changed(self, signal: Signal, field: str, context: RandomContext) -> Signal:
        samples, channel = signal.samples, self.channel
        if channel is not None:
            if channel >= len(samples):
                raise DataError(f"channels count from 0, and {field!r} has only {len(samples)}")
            return Signal(signal.rate, samples[channel : channel + 1])
        if len(samples) == 1:
            return signal
        # numpy's own mean over interleaved channels is several times slower.
        total = samples[:1].astype(np.float32)
        for other in samples[1:]:
            total += other
        total /= len(samples)
        return Signal(signal.rate, total)


class UnitScale(AudioStage):
    name = "unit_scale()"
    commutes_with_crop = True

    def __init__(self, given: Schema) -> None:
        super().__init__(given, "unit_scale")
        self.gains = {name: np.float32(1 / given.audio_scale("unit_scale", name)) for name in self.fields}
        self._describe(scale=1.0)

    def changed(self, signal: Signal, field: str, context: RandomContext) -> Signal:
        return Signal(signal.rate, np.multiply(signal.samples, self.gains[field], dtype=np.float32))


class Resample(AudioStage):
    """A new rate, a drawn speed, or both in one pass."""

    def __init__(self, given: Schema, rate: int | None, factors: tuple[float, ...] = ()) -> None:
        method = "speed" if factors else "resample"
        super().__init__(given, method)
        self.given, self.rate, self.factors = given, rate, factors
        self.name = f"speed({list(factors)}, rate={rate})" if factors else f"resample({rate})"
        self._refuse_labels(method, True)
        if rate:
            self._describe(rate=float(rate))
        if factors:
            given.audio_field(method)
            self._refuse_labels(method, None)
            if SPEED in given.fields:
                raise UsageError(f"speed adds the field {SPEED!r}, which this dataset has already")
            self.schema = self.schema.updated({SPEED: FieldDescription("double")})

    def fused(self, following: Stage) -> Stage | None:
        # Two rates in a row stay apart, since going through a lower one removes the high frequencies.
        if not isinstance(following, Resample) or (self.rate and following.rate):
            return None
        return Resample(self.given, self.rate or following.rate, self.factors or following.factors)

    def drawn_speed(self, context: RandomContext) -> float:
        return self.factors[self.random(context).below(len(self.factors))] if self.factors else 1.0

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        speed = self.drawn_speed(context)
        if self.factors:
            example[SPEED] = speed
        for name in self.fields:
            signal = signal_of(example, name)
            example[name] = resampled(signal, self.rate or signal.rate, speed)

    def lengths(self, field: str, before: Lengths) -> Indices:
        if field not in self.fields:
            return before.of(field)
        speeds: Any = 1.0
        if self.factors and before.extreme:
            speeds = (min if before.extreme == "longest" else max)(self.factors)
        elif self.factors:
            speeds = np.take(self.factors, self.planned_choices(before, len(self.factors)))
        # A change of speed alone needs no rates, which saves reading them.
        ratio = self.rate / before.rates(field) if self.rate else 1.0
        return resampled_length(before.of(field), ratio, speeds)


def checked_rate(rate: Any) -> int:
    """A WaveData gives its rate as a float, so a whole float is taken too."""
    number = real("rate", rate, MIN_RATE, MAX_RATE)
    return whole("rate", int(number) if number.is_integer() else number)


def checked_factors(factors: Any) -> tuple[float, ...]:
    listed = list(factors) if isinstance(factors, Iterable) and not isinstance(factors, str) else []
    if not listed:
        raise UsageError(f"speed takes a list of factors, such as [0.9, 1.0, 1.1], not {factors!r}")
    return tuple(real("a speed factor", factor, 0.1, 10) for factor in listed)


class PadTo(AudioStage):
    def __init__(self, given: Schema, seconds: float) -> None:
        given.audio_field("pad_to")
        super().__init__(given, "pad_to")
        self._refuse_labels("pad_to", True)
        self.seconds = real("seconds", seconds, 0.001, MAX_SECONDS)
        self.name = f"pad_to({self.seconds})"

    def changed(self, signal: Signal, field: str, context: RandomContext) -> Signal:
        length = round(self.seconds * signal.rate)
        if len(signal) > length:
            raise DataError(self.too_long(len(signal) / signal.rate))
        samples = np.zeros((len(signal.samples), length), signal.samples.dtype)
        samples[:, : len(signal)] = signal.samples
        return Signal(signal.rate, samples)

    def lengths(self, field: str, before: Lengths) -> Indices:
        return before.count_in(self.seconds, field) if field in self.fields else before.of(field)

    def too_long(self, seconds: float) -> str:
        return (
            f"the audio lasts {seconds:g} s, which is more than {self.seconds:g}. "
            f"Put filter(max_seconds={self.seconds:g}) or crop(seconds={self.seconds:g}) before pad_to"
        )
