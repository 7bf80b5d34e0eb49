"""Endless supplies of values that look like speech data, in the types that kaldi_native_io's writers take."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

BINS = 80
PDFS = 6000
SAMPLE_RATE = 16_000

Values = Iterator[Any]


def keys() -> Iterator[str]:
    """Sorted, 22 bytes long, a hundred to a speaker."""
    return (f"spk{number // 100:06d}-utt{number:09d}" for number in count())


def filterbanks(rng: Generator) -> Values:
    """Log energies: a falling spectrum, formants that hold for a phone, and noise."""
    bins = np.arange(BINS)
    formants = rng.uniform(4, BINS, (48, 3, 1))
    phones = 5 * np.exp(-(((bins - formants) / 4) ** 2)).sum(1) + rng.uniform(-6, 2, (48, 1))
    speech = 14 - bins / 16 + phones[_runs(rng, 20_000, len(phones))] + rng.normal(0, 0.8, (20_000, BINS))
    speech = speech.astype(np.float32)
    while True:
        frames = _frames(rng)
        start = rng.integers(len(speech) - frames)
        yield speech[start : start + frames] + rng.standard_normal(BINS, np.float32)


def cmvn_statistics(rng: Generator) -> Values:
    while True:
        yield rng.uniform(1e5, 1e7, (2, BINS + 1))


def embeddings(rng: Generator) -> Values:
    while True:
        yield from rng.standard_normal((1000, 256), np.float32)


def double_embeddings(rng: Generator) -> Values:
    return (vector.astype(np.float64) for vector in embeddings(rng))


def alignments(rng: Generator) -> Values:
    while True:
        yield _runs(rng, 900, PDFS).tolist()


def voice_activity(rng: Generator) -> Values:
    while True:
        yield _runs(rng, _frames(rng), 2).tolist()


def selected_gaussians(rng: Generator) -> Values:
    while True:
        yield rng.integers(2048, size=(_frames(rng), 20)).tolist()


def phone_lengths(rng: Generator) -> Values:
    while True:
        yield [(phone, frames) for phone, frames in rng.integers(1, 48, (_frames(rng) // 8, 2)).tolist()]


def word_times(rng: Generator) -> Values:
    while True:
        yield [(start, end) for start, end in rng.random((_frames(rng) // 35, 2)).cumsum(0).tolist()]


def posteriors(rng: Generator) -> Values:
    """One to three pdfs in a frame."""
    while True:
        frames = _frames(rng)
        pdfs, weights = rng.integers(PDFS, size=(frames, 3)).tolist(), rng.random((frames, 3)).tolist()
        yield [list(zip(p, w, strict=True))[: 1 + p[0] % 3] for p, w in zip(pdfs, weights, strict=True)]


def gaussian_posteriors(rng: Generator) -> Values:
    for pdfs in alignments(rng):
        yield [[(pdf, rng.random(16, np.float32))] for pdf in pdfs]


def frame_counts(rng: Generator) -> Values:
    while True:
        yield from rng.integers(200, 1601, 1000).tolist()


def durations(rng: Generator) -> Values:
    return (frames / 100 for frames in frame_counts(rng))


def flags(rng: Generator) -> Values:
    return (frames > 900 for frames in frame_counts(rng))


def speakers(rng: Generator) -> Values:
    return (key.partition("-")[0] for key in keys())


def transcripts(rng: Generator) -> Values:
    letters = np.array(list("ETAOINSHRDLU"))
    words = ["".join(rng.choice(letters, length)) for length in rng.integers(2, 9, 1000)]
    for frames in frame_counts(rng):
        yield [words[rank % len(words)] for rank in rng.zipf(1.3, frames // 35).tolist()]


def recordings(rng: Generator) -> Values:
    """One channel of whole numbers on the int16 scale."""
    while True:
        yield (3000 * rng.standard_normal((1, _frames(rng) * SAMPLE_RATE // 100), np.float32)).round()


def encoded_audio(rng: Generator) -> Values:
    while True:
        yield rng.bytes(_frames(rng) * 40)


def _frames(rng: Generator) -> int:
    return int(rng.integers(200, 1601))


def _runs(rng: Generator, frames: int, labels: int) -> NDArray[np.int64]:
    """A label for each frame. One lasts for about six."""
    return rng.integers(labels, size=frames + 1)[(rng.random(frames) < 1 / 6).cumsum()]
