"""A crop that comes early in a chain fetches only its stretch of each utterance."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from math import ceil
from typing import Any

from kio_client.core.backend import Rows
from kio_client.core.batch import Indices
from kio_client.corpora.column import fetch_together
from kio_client.corpora.corpus import Corpus
from kio_client.training._signal import resampled_length
from kio_client.training._stages.audio import Resample
from kio_client.training._stages.base import Columns, Example, RandomContext, Stage
from kio_client.training._stages.crop import Crop
from kio_client.training._stages.frames import frames_of

_FILTER_REACH = 256
"""No sample further away than this, at the lower of the two rates, has an effect on soxr's output."""


def fetch_cropped(
    corpus: Corpus, stages: tuple[Stage, ...], rows: Indices, contexts: list[RandomContext]
) -> tuple[Columns, tuple[Stage, ...]] | None:
    """The stretches, and the stages that are still to be applied. None if whole utterances are needed."""
    if not (corpus.main and corpus.columns[corpus.main].cuts_rows):
        return None
    match [stage for stage in stages if not stage.commutes_with_crop]:
        case [Crop() as crop, *_]:
            # With no stage left, matrices are decoded straight into the batch.
            if not (crop.of_audio or crop.repeats):
                stages = tuple(stage for stage in stages if stage is not crop)
            return crop.fetch(corpus, rows, contexts), stages
        case [Resample() as resample, Crop() as crop, *_] if crop.cut == resample.fields == [corpus.main]:
            stretches = _ResampledStretches(resample, crop, corpus, rows, contexts)
            columns: Columns = {**fetch_together(corpus.columns, rows, {corpus.main: stretches.parts})}
            return columns, tuple(stretches if stage is resample else stage for stage in stages)
    return None


class _ResampledStretches(Stage):
    """Stands in for `resample` in one batch, and leaves nothing for the crop after it to cut."""

    def __init__(
        self, resample: Resample, crop: Crop, corpus: Corpus, rows: Indices, contexts: list[RandomContext]
    ) -> None:
        self.name, self.schema, self._resample = resample.name, resample.schema, resample
        self.parts: list[Rows | None] = []
        """What to fetch of each utterance."""
        self._kept: list[range] = []
        """What to keep of each part, once it is resampled."""
        rates = corpus.columns[corpus.main].sample_rates(rows).tolist()
        for samples, rate, context in zip(corpus.true_lengths(rows), rates, contexts, strict=True):
            new_rate, speed = resample.rate or rate, resample.drawn_speed(context)
            length = int(resampled_length(samples, new_rate / rate, speed))
            window = crop.window(length, crop.length_at(new_rate), context)
            step = Fraction(str(speed)) * rate / new_rate
            part = _source_of(window, step, samples)
            skipped = int(part.start / step)
            if skipped + resampled_length(part.stop - part.start, new_rate / rate, speed) < window.stop:
                part, skipped = Rows(0, samples), 0  # A length that ends in one half was rounded down.
            self.parts.append(None if part == (0, samples) else part)
            self._kept.append(range(window.start - skipped, window.stop - skipped))

    def with_operands(
        self, examples: Iterable[Example], rows: Indices, contexts: list[RandomContext]
    ) -> Iterable[tuple[Example, Any]]:
        return zip(examples, self._kept, strict=True)

    def apply(self, example: Example, operand: Any, context: RandomContext) -> None:
        self._resample.apply(example, None, context)
        example[self.schema.main] = frames_of(example[self.schema.main], operand)


def _source_of(window: Rows, step: Fraction, samples: int) -> Rows:
    """The old samples that decide a window of new ones, which lie `step` old samples apart.

    They begin where an old sample and a new one coincide, so the new ones fall where they do in the whole.
    """
    reach = 0 if step == 1 else _FILTER_REACH * ceil(step)
    start = max((window.start * step - reach) // step.numerator, 0) * step.numerator
    return Rows(start, min(ceil(window.stop * step + reach), samples))
