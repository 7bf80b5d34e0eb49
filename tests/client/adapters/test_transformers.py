"""One job runs accelerate and Trainer on two ranks. The other tests train in this process."""

import importlib
import json
import os
import pickle
import re
import runpy
import socket
import subprocess
import sys

import pytest

import kio_client as kio
from kio_server.cli.demo import SAMPLE
from tests.support.checkout import ROOT

pytestmark = pytest.mark.heavy

EXAMPLE = str(ROOT / "examples" / "finetune_whisper.py")


@pytest.fixture(scope="module")
def job():
    pytest.importorskip("accelerate")
    return importlib.import_module("tests.support.transformers_job")


@pytest.fixture(scope="module")
def data(job, twenty_utterances):
    return job.numbered(twenty_utterances)


@pytest.fixture(scope="module")
def two_ranks(job, twenty_utterances, tmp_path_factory):
    """The job's folder, and what each rank saw."""
    folder = tmp_path_factory.mktemp("job")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", job.__name__]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*command, twenty_utterances, folder], cwd=ROOT, env=environment, check=True, timeout=170)
    return folder, [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(2)]


@pytest.fixture
def expected(job, data):
    """The batches of these epochs in a loop that calls set_epoch."""

    def steps(epochs, rank=0, world_size=1):
        loader, steps = data.batches(**job.BATCHES, rank=rank, world_size=world_size), []
        for epoch in epochs:
            loader.set_epoch(epoch)
            steps += job.contents(loader)
        return steps

    return steps


def numbers_in(steps):
    return sorted(number for numbers, _ in steps for number in numbers)


def test_accelerate_shards_once_and_advances_the_epoch(two_ranks, expected):
    for rank, seen in enumerate(two_ranks[1]):
        assert seen["prepared"] == expected([0, 1], rank, 2)
        assert seen["length"] == len(expected([0], rank, 2))
        assert f"rank {rank} of 2, but batches() got rank=None and world_size=1" in seen["refused"]


@pytest.mark.parametrize(("way", "skipped"), [("skipped", 2), ("stateful", 0), ("registered", 0)])
def test_accelerate_resumes(two_ranks, expected, way, skipped):
    for rank, seen in enumerate(two_ranks[1]):
        assert seen[way] == expected([1], rank, 2)[skipped:]


def test_the_trainer_takes_every_batch_and_resumes(two_ranks, expected):
    for rank, seen in enumerate(two_ranks[1]):
        steps = seen["KioTrainer"]
        assert len(steps) > len(expected([0, 1], rank, 2))
        assert steps == expected(range(4), rank, 2)[: len(steps)]
        assert seen["resumed"] == steps[4:]


def test_a_plain_trainer_takes_collate(two_ranks):
    assert numbers_in(step for seen in two_ranks[1] for step in seen["collate"][:2]) == list(range(20))
    assert all(seen["collate resumed"] == seen["collate"][2:] for seen in two_ranks[1])


def test_collate_pads_labels_with_what_a_loss_ignores(job):
    examples = [{"labels": job.torch.tensor(labels)} for labels in ([1, 2], [3])]
    assert job.collate(examples)["labels"].tolist() == [[1, 2], [3, -100]]
    assert list(job.collate([{"size": 1}])) == ["size"]


def test_a_trainer_passes_a_tensor_batch_to_compute_loss(job, data, tmp_path):
    class OwnLoss(job.Trainer):
        def compute_loss(self, model, batch, **_):
            return model(batch["feats"], batch.lengths["feats"], batch["labels"])["loss"]

    collate = importlib.import_module("kio_client.adapters.torch").collate
    trainer = job.train(OwnLoss, tmp_path, steps=4, train_dataset=data, data_collator=collate)
    assert numbers_in(trainer.model.seen) == list(range(20))


def test_one_rank_goes_on_from_two(job, data, two_ranks, expected, tmp_path):
    folder, ranks = two_ranks
    loader, checkpoint = data.batches(**job.BATCHES), folder / "kio/checkpoint-2"
    trainer = job.train(job.KioTrainer, tmp_path, checkpoint, 30, train_dataset=loader, eval_dataset=data)
    steps = [step for seen in ranks for step in seen["KioTrainer"][:4]] + trainer.model.seen
    assert numbers_in(steps[: steps.index(expected([2])[0])]) == sorted([*range(20)] * 2)

    trainer.model.seen.clear()
    assert "eval_loss" in trainer.evaluate()
    assert numbers_in(trainer.model.seen) == list(range(20))
    with pytest.raises(kio.UsageError, match="no state of a kio loader"):
        job.train(job.KioTrainer, tmp_path, folder / "collate/checkpoint-2", train_dataset=loader)


def test_a_plain_trainer_refuses_epochs_of_different_lengths(job, data, tmp_path):
    class Prepared(job.Trainer):
        def get_train_dataloader(self):
            arguments = job.dataloader_arguments(self.train_dataset) | {"collate_fn": as_inputs}
            return self.accelerator.prepare(job.DataLoader(**arguments))

    def as_inputs(batch):
        return {name: job.torch.from_numpy(array) for name, array in batch.as_dict().items()}

    steps = job.train(Prepared, tmp_path, steps=8, train_dataset=data.batches(batch_size=5)).model.seen
    assert numbers_in(steps[:4]) == numbers_in(steps[4:]) == list(range(20))
    assert steps[:4] != steps[4:]
    with pytest.raises(kio.UsageError, match="KioTrainer"):
        job.train(Prepared, tmp_path, steps=40, train_dataset=data.batches(**job.BATCHES))


@pytest.fixture
def sample_url(serve):
    return serve(SAMPLE).url


def spoken(text):
    """Whisper may write a number as digits."""
    digits = {"4": "four", "5": "five", "7": "seven", "8": "eight", "10": "ten"}
    return [digits.get(word, word) for word in re.findall(r"\w+", text.lower())]


def test_whisper_transcribes_the_sample_from_kios_features(job, sample_url):
    example = runpy.run_path(EXAMPLE)
    model = example["WhisperForConditionalGeneration"].from_pretrained("openai/whisper-tiny")
    tokenizer = example["WhisperTokenizer"].from_pretrained("openai/whisper-tiny", language="en")
    heard = example["transcribe"](model, tokenizer, example["front_end"](sample_url, model))
    said = dict(kio.read(f"ark:{sample_url}/text", "token_vector"))
    assert {key: spoken(text) for key, text in heard.items()} == said


def test_the_example_fine_tunes_whisper(job, sample_url, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, sample_url, str(tmp_path), "--steps=2", "--batch-size=2"])
    runpy.run_path(EXAMPLE)["main"]()
    log = json.loads((tmp_path / "checkpoint-2/trainer_state.json").read_text())
    assert log["stateful_callbacks"]["kio"]["cursor"] == 4
    assert all(0 < entry["loss"] < 10 and entry["grad_norm"] > 0 for entry in log["log_history"])
    assert re.search(r"cards-002 (7|seven) of clubs", capsys.readouterr().out.lower())
