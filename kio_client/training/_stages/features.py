"""Stages that turn audio into frames."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.corpora.frames import follows_frames
from kio_client.corpora.schema import INT16_SCALE, FieldDescription, Schema
from kio_client.training._signal import resampled_length
from kio_client.training._stages.base import Example, Lengths, RandomContext, Stage, signal_of
from kio_client.transforms._feature_settings import FeatureSettings
from kio_client.transforms._features import extractor_for

FEATS = "feats"


class FrameMaker(Stage):
    """Makes `target`, the new main field, from the audio that was the main field."""

    def __init__(self, given: Schema, method: str, target: str, frames: FieldDescription, keep: bool) -> None:
        self.source, self.target = given.audio_field(method), target
        if target != self.source and target in given.fields:
            raise UsageError(f"{method} adds the field {target!r}, which this dataset has already")
        self.labels: list[str] = []
        """The stored fields that have an item for each new frame."""
        self._timed = [name for name, each in given.fields.items() if each.per_frame is None]
        fields = {target: frames}
        for name, each in given.fields.items():
            if name != self.source:
                fields[name] = replace(each, per_frame=None) if each.per_frame else each
            elif keep:
                fields[name] = replace(each, per_frame=False)
        kept = self.source if keep else ""
        self.schema = replace(given, fields=fields, main=target, computed=True, kept_audio=kept)

    def find_labels(self, before: Lengths) -> None:
        """Labels at the frame rate could not follow the samples, but from here on they follow the frames."""
        for name in self._timed:
            if len(before.rows) and (column := before.corpus.columns.get(name)):
                lengths, frames = before.of(name), self.lengths(self.target, before)
                if follows_frames(name, column.kind, lengths, "float_matrix", frames):
                    self.labels.append(name)
                    aligned = replace(self.schema.fields[name], per_frame=True)
                    self.schema = self.schema.updated({name: aligned})

    def _check_labels(self, example: Example) -> None:
        frames = len(example[self.target])
        for name in self.labels:
            if name in example and len(example[name]) != frames:
                raise DataError(
                    f"this gives {frames} frames, but {name!r} has {len(example[name])}. Frame the audio as "
                    "it was for the labels, or open them as Field(..., per_frame=False) to leave them alone"
                )


class Features(FrameMaker):
    """`fbank` or `mfcc`, for audio at `rate`."""

    batch_field = FEATS

    def __init__(self, given: Schema, method: str, settings: FeatureSettings, rate: float, keep: bool):
        self.extractor = extractor = extractor_for(settings, rate)
        frames = FieldDescription("float_matrix", True, 1 / extractor.frame_shift, dim=extractor.dim)
        super().__init__(given, method, FEATS, frames, keep)
        self.gain, self.keep = INT16_SCALE / given.audio_scale(method), keep
        self.name = f"{method}({extractor.text}{' keep' * keep})"

    def lengths(self, field: str, before: Lengths) -> Indices:
        if field != FEATS:
            return before.of(field)
        ratio = self.extractor.rate / before.rates(self.source)
        return self.extractor.frame_count(resampled_length(before.of(self.source), ratio))

    def output_shape(self, example: Example) -> tuple[int, int]:
        return self.extractor.frame_count(len(signal_of(example, self.source))), self.extractor.dim

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        signal, extractor = signal_of(example, self.source), self.extractor
        if signal.rate != extractor.rate:
            raise DataError(mixed_rates(self.method, [extractor.rate, signal.rate]))
        seed = self.random(context).bits() if extractor.settings.dither else 0
        samples = extractor.channel_of(signal.samples)
        example[FEATS] = extractor.compute(samples, operand, scale=self.gain, seed=seed)
        if not self.keep and self.source != FEATS:
            del example[self.source]
        self._check_labels(example)


def mixed_rates(method: str, rates: list[float]) -> str:
    listed = " and ".join(f"{rate:g}" for rate in sorted(rates))
    return f"the audio has mixed sample rates, {listed} Hz. Put resample(rate) before {method}"
