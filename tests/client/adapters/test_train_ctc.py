"""The whole front end, with drawn speeds, rooms and noises, under torchrun and in DataLoader workers."""

import runpy
import shutil
from argparse import Namespace
from itertools import islice

import numpy as np
import pytest

from tests.support.audio_dirs import make_audio_dir, noise
from tests.support.checkout import ROOT, SAMPLE
from tests.support.examples import torchrun

pytestmark = pytest.mark.heavy


@pytest.fixture
def url(tmp_path, serve):
    pytest.importorskip("torch")
    (root := tmp_path / "data").mkdir()
    shutil.copytree(SAMPLE, root / "train")
    make_audio_dir(root / "noise", {"short": noise(8000, 0.4), "long": noise(22050, 6, 2)}, extension="flac")
    rate, samples = noise(16000, 0.1)
    make_audio_dir(root / "rirs", {"room": (rate, (samples * 0.99 ** np.arange(1600)).astype(np.int16))})
    return serve(root).url


@pytest.mark.timeout(480)
def test_the_loss_falls_and_a_resumed_run_sees_the_same_batches(url, tmp_path):
    def train(exp, *flags):
        sounds = f"--rirs={url}/rirs", f"--noise={url}/noise"
        settings = "--epochs=25", "--max-seconds=2"
        return torchrun("train_ctc.py", 2, f"{url}/train", tmp_path / exp, *sounds, *settings, *flags)

    undisturbed = train("calm")
    losses = [step["loss"] for step in undisturbed[0]]
    assert np.mean(losses[-9:]) < 0.6 * np.mean(losses[:9])
    assert {speed for step in undisturbed[0] for speed in step["speeds"].values()} == {0.9, 1.0, 1.1}
    assert any(not step["speeds"] for step in undisturbed[1]), "no rank had an empty batch"

    begun, finished = train("exp", "--stop-after=64"), train("exp", "--workers=1")
    assert begun[0][-1]["epoch"] == finished[0][0]["epoch"]
    # Equal losses show that the features were the same too, and not only the keys and the speeds.
    assert [first + rest for first, rest in zip(begun, finished, strict=True)] == undisturbed


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_resume_with_the_same_augmented_batches(url, start_method):
    example = runpy.run_path(ROOT / "examples/train_ctc.py")
    data, _ = example["front_end"](Namespace(data=f"{url}/train", rirs=f"{url}/rirs", noise=f"{url}/noise"))

    def opened(epoch, **workers):
        loader = example["TorchLoader"](data.batches(max_seconds=2, seed=3), **workers)
        loader.set_epoch(epoch)
        return loader

    def contents(batches):
        return [
            (each.keys, *(each[name].tolist() for name in ("feats", "speed", "tokens"))) for each in batches
        ]

    first = opened(1)
    begun = contents(islice(first, 1))
    resumed = opened(0, num_workers=2, multiprocessing_context=start_method, persistent_workers=True)
    resumed.load_state_dict(first.state_dict())
    assert begun + contents(resumed) == contents(opened(1))
    resumed.set_epoch(2)
    assert contents(resumed) == contents(opened(2))
    assert sorted(contents(opened(2))) != sorted(contents(opened(1)))
