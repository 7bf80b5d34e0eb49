"""One job runs on two ranks. The other tests fit in this process."""

import importlib
import os
import pickle
import subprocess
import sys
from itertools import chain

import numpy as np
import pytest

import kio_client as kio
from tests.support.checkout import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def job():
    pytest.importorskip("lightning")
    return importlib.import_module("tests.support.lightning_job")


@pytest.fixture(scope="module")
def data(twenty_utterances):
    return kio.Dataset(twenty_utterances).crop(50)


@pytest.fixture(scope="module")
def two_ranks(job, data, twenty_utterances, tmp_path_factory):
    """The job's folder, and what each rank saw."""
    folder = tmp_path_factory.mktemp("job")
    saving = job.ModelCheckpoint(folder, "one", every_n_train_steps=4)
    alone = job.trainer(max_steps=4, callbacks=[saving])
    alone.fit(job.recorder()(), job.TorchLoader(data.batches(**job.BATCHES)))
    command = [sys.executable, "-m", "tests.support.lightning_job", twenty_utterances, folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=170)
    return folder, [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(2)]


@pytest.fixture
def expected(job, data):
    """What the recorder notes if it gets the batches of a loop that calls set_epoch."""

    def steps(**ranks):
        loader = data.batches(**job.BATCHES, **ranks)
        for epoch in range(job.EPOCHS):
            loader.set_epoch(epoch)
            yield from ((epoch, batch.keys, batch["feats"].sum().item()) for batch in loader)

    return lambda **ranks: list(steps(**ranks))


@pytest.fixture
def fit(job, data):
    def fit(checkpoint=None, model=None, source=None, **settings):
        model = model or job.recorder()()
        source = source or job.TorchLoader(data.batches(**job.BATCHES))
        valid = job.TorchLoader(data.batches(batch_size=20))
        job.trainer(**settings).fit(model, source, valid, ckpt_path=checkpoint)
        return model

    return fit


def keys_of(steps, epoch):
    return [key for step in steps if step[0] == epoch for key in step[1]]


def test_two_ranks_get_different_utterances(two_ranks, data):
    first, second = (keys_of(seen["plain"][0], 0) for seen in two_ranks[1])
    assert sorted(first + second) == data.keys()


def test_each_epoch_has_its_own_order_and_crops(two_ranks, expected):
    for rank, seen in enumerate(two_ranks[1]):
        trained, _ = seen["plain"]
        assert keys_of(trained, 0) != keys_of(trained, 1)
        assert trained == expected(rank=rank, world_size=2)


@pytest.mark.parametrize("name", ["resumed", "numpy", "module"])
def test_a_resume_within_an_epoch_cuts_no_epoch_short(two_ranks, expected, name):
    for rank, seen in enumerate(two_ranks[1]):
        assert seen[name][0] == expected(rank=rank, world_size=2)[2:]


def test_the_data_module_shares_out_validation(job, two_ranks, data):
    validated = [step for seen in two_ranks[1] for step in seen["module"][1]]
    assert [sorted(keys_of(validated, epoch)) for epoch in range(job.EPOCHS)] == [data.keys()] * job.EPOCHS
    with pytest.raises(kio.UsageError, match="rank cannot be set"):
        job.DataModule(data, batch_size=1, rank=0)


@pytest.mark.parametrize("name", ["DataLoader", "wrapper", "rank"])
def test_what_cannot_be_sharded_names_the_data_module(two_ranks, name):
    assert all("adapters.lightning.DataModule" in seen[name] for seen in two_ranks[1])


def test_two_ranks_finish_the_epoch_of_one(two_ranks, expected, data):
    trained = [step for seen in two_ranks[1] for step in seen["from one rank"][0]]
    assert sorted(keys_of(expected()[:4] + trained, 0)) == sorted(keys_of(trained, 1)) == data.keys()


@pytest.mark.parametrize("saved_by", ["default", "after fit"])
def test_a_job_that_stopped_at_max_steps_finishes_its_epoch(job, fit, data, expected, tmp_path, saved_by):
    first = job.trainer(max_steps=2, enable_checkpointing=True, default_root_dir=tmp_path)
    first.fit(job.recorder()(), job.TorchLoader(data.batches(**job.BATCHES)))
    first.save_checkpoint(tmp_path / "after fit")
    path = first.checkpoint_callback.best_model_path if saved_by == "default" else tmp_path / "after fit"
    rest = [step[1:] for step in expected()[2:] if step[0] == 0]
    trained = fit(path, max_steps=2 + len(rest)).trained
    assert [step[1:] for step in trained] == rest


def test_one_rank_finishes_the_epoch_of_two(two_ranks, fit, expected, data):
    folder, ranks = two_ranks
    trained = fit(folder / "step=2.ckpt").trained
    begun = [step for seen in ranks for step in seen["plain"][0][:2]]
    assert sorted(keys_of(begun + trained, 0)) == data.keys()
    assert [step for step in trained if step[0]] == [step for step in expected() if step[0]]


@pytest.mark.parametrize("estimate", [False, True], ids=["plain", "with estimated_stepping_batches"])
@pytest.mark.parametrize("end", ["max_epochs", "max_steps"])
def test_a_resume_from_any_checkpoint_gives_the_rest(job, fit, expected, tmp_path, estimate, end):
    steps = expected()
    lengths = [sum(step[0] == epoch for step in steps) for epoch in range(job.EPOCHS)]
    assert min(np.diff(lengths)) < 0 < max(np.diff(lengths)), "the epochs must both grow and shrink"
    limit = {"max_epochs": -1, "max_steps": len(steps)} if end == "max_steps" else {}
    moments = {
        "step": {"every_n_train_steps": 1},
        "epoch": {"save_on_train_epoch_end": True},
        "validation": {"save_on_train_epoch_end": False, "mode": "max"},
    }
    saving = [
        job.ModelCheckpoint(tmp_path, name + "-{step}", save_top_k=-1, **when)
        for name, when in moments.items()
    ]
    unbroken = fit(callbacks=saving, **limit)
    assert unbroken.trained == steps
    assert [epoch for epoch, _ in unbroken.validated] == list(range(job.EPOCHS))

    ends = np.cumsum(lengths)[:-1]
    saved = [*chain(*([(name, end) for end in ends] for name in moments)), ("step", 1), ("step", ends[1] - 1)]
    for name, step in saved:
        resumed = fit(tmp_path / f"{name}-step={step}.ckpt", job.recorder()(estimate), **limit)
        assert resumed.trained == steps[step:], (name, step)


def test_a_pickled_data_module_gives_the_same_batches(job, data, expected):
    """The strategy ddp_spawn pickles it."""
    module = pickle.loads(pickle.dumps(job.DataModule(data, data, **job.BATCHES, num_workers=1)))
    job.trainer().fit(model := job.recorder()(), module)
    assert model.trained == expected()


def test_a_step_that_failed_is_repeated(job, fit, expected, tmp_path):
    saving = job.lightning.pytorch.callbacks.OnExceptionCheckpoint(tmp_path)
    with pytest.raises(ZeroDivisionError):
        fit(model=job.recorder()(fail_at=2), callbacks=[saving], default_root_dir=tmp_path)
    assert fit(saving.ckpt_path).trained == expected()[2:]


@pytest.mark.parametrize("limit", [3, 0.5])
def test_limit_train_batches_holds_in_each_epoch(job, fit, expected, limit):
    epochs = [[step for step in expected() if step[0] == epoch] for epoch in range(job.EPOCHS)]
    kept = [step for steps in epochs for step in steps[: 3 if limit == 3 else len(steps) // 2]]
    assert fit(limit_train_batches=limit).trained == kept


def test_states_that_lightning_cannot_follow_are_refused(job, fit, data, tmp_path):
    class First(job.recorder()):
        def training_step(self, batches, number):
            return super().training_step(batches[0], number)

    def pair():
        return [job.TorchLoader(data.batches(batch_size=size)) for size in (4, 10)]

    saving = job.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    trained = fit(model=First(), source=pair(), callbacks=[saving]).trained
    assert sorted(keys_of(trained, 1)) == data.keys()
    assert fit(tmp_path / "step=5.ckpt", First(), pair()).trained == trained[5:]
    with pytest.raises(kio.UsageError, match=r"several training loaders.*DataModule"):
        fit(tmp_path / "step=2.ckpt", First(), pair())

    loader = pair()[0]
    loader.load_state_dict(loader.state_dict() | {"epoch": 5, "cursor": 4})
    with pytest.raises(kio.UsageError, match=r"state of epoch 5.*DataModule"):
        fit(source=loader)


def test_a_loader_that_a_hook_reads_is_left_alone(job, fit, data):
    own, seen = job.TorchLoader(data.batches(batch_size=4)), []

    class Reader(job.lightning.Callback):
        def on_train_epoch_end(self, *_):
            seen.append([batch.keys for batch in own])

    fit(callbacks=[Reader()], enable_checkpointing=False)
    assert seen == [[batch.keys for batch in data.batches(batch_size=4)]] * job.EPOCHS


def test_the_package_pytorch_lightning_works_too(job, data, expected, monkeypatch):
    package = pytest.importorskip("pytorch_lightning")
    with monkeypatch.context() as imports:
        imports.delitem(sys.modules, "lightning")
        imports.delitem(sys.modules, "kio_client.adapters.lightning")
        module = importlib.import_module("kio_client.adapters.lightning").DataModule(data, **job.BATCHES)
    model = job.recorder(package)()
    job.trainer(package).fit(model, module)
    assert (model.trained, model.validated) == (expected(), [])
