"""Real speech for tests of features."""

from functools import cache

import numpy as np
import soundfile
import soxr

import kio_client as kio
from tests.support.checkout import SAMPLE


@cache
def speech(rate=16000, utterance=1):
    """One of the sample's utterances, as int16."""
    samples, stored_rate = soundfile.read(SAMPLE / f"cards-00{utterance}.flac", dtype="float32")
    samples = soxr.resample(samples * 32768, stored_rate, rate)
    if rate > stored_rate:
        # A microphone's noise. Without it the new band holds only rounding errors, which no two FFTs share.
        samples += np.random.default_rng(0).normal(0, 8, len(samples))
    return samples.round().clip(-32768, 32767).astype(np.int16)


def speech_wave(rate=16000, utterance=1):
    return kio.WaveData(rate, speech(rate, utterance))


def assert_same_features(got, expected):
    assert got.shape == expected.shape and got.dtype == np.float32
    difference = np.abs(got - expected)
    assert difference.mean() < 1e-3
    # The mean alone would overlook one wrong frame at an edge.
    assert difference.mean(1).max() < 1e-2
