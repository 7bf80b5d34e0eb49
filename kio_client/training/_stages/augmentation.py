"""Stages that change the volume of audio, or add noise or reverberation. They keep its length and timing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import real
from kio_client.core.batch import Indices
from kio_client.core.errors import KioError, UsageError, located
from kio_client.core.keys import quoted
from kio_client.core.rng import RandomStream
from kio_client.corpora.schema import Schema
from kio_client.training._signal import Signal, resampled
from kio_client.training._stages.audio import AudioStage
from kio_client.training._stages.base import Example, RandomContext, Stage, signal_of
from kio_client.transforms._waves import add_noise, reverberate

_MAX_GAIN = 1e6
_MAX_DECIBELS = 200
_RINGING_SECONDS = 0.01
"""Resampling spreads a peak to both sides, so a response gets this much silence at each end first."""


class SoundSource(Protocol):
    content: bytes
    content_hashes: list[bytes]

    def draw(
        self, signals: Sequence[Signal], streams: Sequence[RandomStream]
    ) -> Iterator[tuple[str, Signal]]:
        """A key and a sound for each signal, chosen by that signal's stream and fetched in one call."""


class Volume(AudioStage):
    commutes_with_crop = True

    def __init__(self, given: Schema, low: float, high: float) -> None:
        given.audio_field("volume")
        super().__init__(given, "volume")
        self.low = real("low, which is a factor and not decibels,", low, 1 / _MAX_GAIN, _MAX_GAIN)
        self.high = real("high", high, self.low, _MAX_GAIN)
        self.name = f"volume({self.low}, {self.high})"

    def changed(self, signal: Signal, field: str, context: RandomContext) -> Signal:
        gain = self.random(context).uniform(self.low, self.high)
        return Signal(signal.rate, np.multiply(signal.samples, gain, dtype=np.float32))


class SoundStage(Stage):
    """With probability `p`, combines the main audio with a sound from `source`. Other audio stays clean."""

    def __init__(self, given: Schema, method: str, source: SoundSource, p: float, settings: str = "") -> None:
        self.schema, self.field, self.p = given, given.audio_field(method), real("p", p, 0, 1)
        self.name, self.source, self.content = f"{method}({settings}p={self.p})", source, source.content

    @property
    def content_hashes(self) -> list[bytes]:
        return self.source.content_hashes

    def combined(self, signal: Signal, sound: Signal, random: RandomStream) -> NDArray[Any]:
        """`sound` has one channel, or as many as `signal`."""
        raise NotImplementedError

    def with_operands(
        self, examples: Iterable[Example], rows: Indices, contexts: list[RandomContext]
    ) -> Iterator[tuple[Example, Any]]:
        # How much noise to fetch is known only once the whole batch has come this far.
        waiting, streams = list(examples), map(self.random, contexts)
        chosen = {place: stream for place, stream in enumerate(streams) if stream.uniform() < self.p}
        sounds = self.source.draw(
            [signal_of(waiting[place], self.field) for place in chosen], [*chosen.values()]
        )
        for place, example in enumerate(waiting):
            try:
                operand = (*next(sounds), chosen[place]) if place in chosen else None
            except KioError as error:
                raise located(error, f"the source of {self.method}") from None
            yield example, operand

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        if operand is None:
            return
        key, sound, random = operand
        signal = signal_of(example, self.field)
        if len(sound.samples) != len(signal.samples):
            sound = Signal(sound.rate, sound.samples[:1])
        try:
            example[self.field] = Signal(signal.rate, self.combined(signal, sound, random))
        except KioError as error:
            raise located(error, f"with {quoted(key)}") from None


class AddNoise(SoundStage):
    def __init__(self, given: Schema, source: SoundSource, snr: Any, p: float) -> None:
        bounds = snr if isinstance(snr, tuple | list) else (snr, snr)
        if len(bounds) != 2:
            raise UsageError(f"snr is a number of decibels, or a range such as (10, 20), not {snr!r}")
        low = real("snr", bounds[0], -_MAX_DECIBELS, _MAX_DECIBELS)
        self.snr = low, real("the upper end of snr", bounds[1], low, _MAX_DECIBELS)
        super().__init__(given, "add_noise", source, p, f"snr={self.snr}, ")

    def combined(self, signal: Signal, sound: Signal, random: RandomStream) -> NDArray[Any]:
        snr, noise = random.uniform(*self.snr), resampled(sound, signal.rate).samples
        if 0 < noise.shape[1] < len(signal):
            noise = np.roll(noise, random.below(noise.shape[1]), axis=1)
        return add_noise(signal.samples, noise, snr)


class Reverb(SoundStage):
    def __init__(self, given: Schema, source: SoundSource, p: float) -> None:
        super().__init__(given, "reverb", source, p)

    def combined(self, signal: Signal, sound: Signal, random: RandomStream) -> NDArray[Any]:
        if sound.rate != signal.rate:
            margin = round(_RINGING_SECONDS * sound.rate)
            sound = resampled(
                Signal(sound.rate, np.pad(sound.samples, [(0, 0), (margin, margin)])), signal.rate
            )
        return reverberate(signal.samples, sound.samples)
