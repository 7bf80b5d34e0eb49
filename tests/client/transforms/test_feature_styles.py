"""Each style against the library that defines it."""

import sys
from types import ModuleType

import numpy as np
import pytest

import kio_client as kio
from kio_client.transforms import fbank
from tests.support.speech import assert_same_features, speech

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("implementation")]


@pytest.fixture(params=[slice(None), slice(6000, 14037)], ids=["whole", "cut in mid-word"])
def part(request):
    return request.param


def unit_scale(samples):
    return samples / np.float32(32768)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100])
def test_lhotse(rate, part):
    lhotse = pytest.importorskip("lhotse")
    samples = speech(rate)[part]
    expected = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate)).extract(unit_scale(samples), rate)
    assert_same_features(fbank(kio.WaveData(rate, samples), style="lhotse"), expected)


@pytest.mark.parametrize(
    ("bins", "rate", "padding"),
    [(80, 16000, "max_length"), (80, 16000, "longest"), (128, 16000, "longest"), (80, 32000, "longest")],
)
def test_whisper(bins, rate, padding, part):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(
        bins, rate, hop_length=rate // 100, n_fft=rate // 40
    )
    samples = speech(rate)[part]
    expected = extractor(unit_scale(samples), sampling_rate=rate, padding=padding)["input_features"][0].T
    if padding == "max_length":
        samples = np.pad(samples, (0, 30 * rate - len(samples)))
    assert_same_features(fbank(kio.WaveData(rate, samples), bins, style="whisper", high_freq=8000), expected)


@pytest.mark.parametrize("bins", [80, 128])
def test_nemo(bins, part):
    extractor = pytest.importorskip("transformers").ParakeetFeatureExtractor(bins)
    samples = speech()[part]
    output = extractor(unit_scale(samples), sampling_rate=16000, return_tensors="pt")
    expected = output["input_features"][output["attention_mask"].bool()].numpy()
    assert_same_features(fbank(kio.WaveData(16000, samples), bins, style="nemo"), expected)


@pytest.mark.parametrize(
    ("rate", "theirs", "ours"),
    [
        (16000, {}, {}),
        (8000, {}, {}),
        (16000, {"win_length": 400, "hop_length": 160}, {"frame_length": 25, "frame_shift": 10}),
        (
            16000,
            {"n_fft": 405, "fmin": 80},
            {"frame_length": 405 / 16, "round_to_power_of_two": False, "low_freq": 80},
        ),
    ],
)
def test_espnet(rate, theirs, ours, part, monkeypatch):
    # The frontend imports torchaudio for a beamformer, which one channel never reaches.
    monkeypatch.setitem(sys.modules, "torchaudio", ModuleType("torchaudio"))
    torch = pytest.importorskip("torch")
    frontend = pytest.importorskip("espnet2.asr.frontend.default").DefaultFrontend(rate, **theirs)
    samples = speech(rate)[part]
    expected, _ = frontend(torch.from_numpy(unit_scale(samples))[None], torch.tensor([len(samples)]))
    assert_same_features(fbank(kio.WaveData(rate, samples), style="espnet", **ours), expected[0].numpy())
