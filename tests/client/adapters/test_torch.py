import time

import numpy as np
import pytest

import kio_client as kio
from tests.support.data_dirs import DIM, assert_padded, make_data_dir
from tests.support.examples import torchrun

pytestmark = pytest.mark.heavy


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def adapter(torch):
    return pytest.importorskip("kio_client.adapters.torch")


@pytest.fixture
def folder(tmp_path):
    return make_data_dir(tmp_path / "train", np.random.default_rng(0).integers(9, 90, 60))


@pytest.fixture
def data(folder, serve):
    return kio.Dataset(serve(folder.path).url).crop(50).cmvn()


def contents(batches):
    return [(batch.keys, batch["feats"].tolist(), batch.lengths["feats"].tolist()) for batch in batches]


def epoch_of(data, epoch):
    loader = data.batches(max_frames=300)
    loader.set_epoch(epoch)
    return contents(loader)


@pytest.mark.parametrize(
    "workers",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=["threads", "fork", "spawn"],
)
def test_workers_change_neither_the_batches_nor_the_state(torch, adapter, data, workers):
    loader = adapter.TorchLoader(data.batches(max_frames=300), **workers)
    randomness = torch.get_rng_state()
    batches = list(loader)
    assert contents(batches) == epoch_of(data, 0)
    assert len(loader) == loader.stats()["batches"] == len(batches)
    assert (batches[0]["feats"].dtype, batches[0].lengths["feats"].dtype) == (torch.float32, torch.int64)
    assert batches[0].to("meta")["feats"].is_meta
    assert isinstance(batches[0]["text"], list)

    loader.set_epoch(1)
    begun = [batch for _, batch in zip(range(3), loader, strict=False)]
    state = loader.state_dict()
    assert state["cursor"] == sum(map(len, begun))
    loader.load_state_dict(state)
    assert contents([*begun, *loader]) == epoch_of(data, 1)
    assert torch.equal(torch.get_rng_state(), randomness)


@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_dataloader_resumes(adapter, data, workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def opened(state=None, epoch=1, **ranks):
        loader = data.batches(max_frames=300, **ranks)
        outer = stateful(**adapter.dataloader_arguments(loader), num_workers=workers)
        outer.load_state_dict(state or {})
        loader.set_epoch(epoch)
        return outer

    first = opened()
    batches = iter(first)
    begun = [next(batches) for _ in range(3)]
    state = first.state_dict()
    assert contents([*begun, *opened(state)]) == epoch_of(data, 1)
    shares = [batch for rank in range(3) for batch in opened(state, rank=rank, world_size=3)]
    assert sorted(key for batch in begun + shares for key in batch.keys) == data.keys()
    list(batches)
    assert contents(opened(first.state_dict(), epoch=2)) == epoch_of(data, 2)


def test_a_dataset_is_map_style(torch, adapter, folder, serve):
    data = kio.Dataset(serve(folder.path).url)
    loader = torch.utils.data.DataLoader(data, batch_size=30, collate_fn=adapter.collate, num_workers=1)
    for batch, keys in zip(loader, (folder.keys[:30], folder.keys[30:]), strict=True):
        batch.keys = keys
        assert_padded(batch, "feats", folder.feats)
        assert batch["text"] == [folder.text[key] for key in keys]


def test_an_empty_batch_and_an_error_come_through_workers(adapter, folder):
    data = kio.Dataset(folder.path).subset([0])
    [empty] = adapter.TorchLoader(data.batches(batch_size=1, rank=1, world_size=2), num_workers=1)
    assert empty["feats"].shape == (0, 0, DIM)
    folder.rewrite("utt2num_frames", lambda lines: ["s0-0000 500", *lines[1:]])
    with pytest.raises(kio.DataError, match="utt2num_frames"):
        list(adapter.TorchLoader(kio.Dataset(folder.path).batches(batch_size=9), num_workers=1))
    with pytest.raises(kio.UsageError, match="shuffle cannot be set"):
        adapter.TorchLoader(data.batches(batch_size=1), shuffle=True)


def train(processes, url, exp, *flags, **options):
    return torchrun(
        "train_speakers.py", processes, url, exp, "--epochs=1", "--max-frames=200", *flags, **options
    )


@pytest.mark.timeout(480)
def test_a_job_outlives_a_server_and_finishes_on_more_processes(torch, tmp_path, serve):
    folder = make_data_dir(tmp_path / "train", np.random.default_rng(0).integers(9, 90, 3000))
    one, two = serve(folder.path), serve(folder.path)
    url = f"{one.url}+{two.address}"
    undisturbed = train(2, url, tmp_path / "calm", "--stop-after=300")

    def kill_a_server(job):
        log = tmp_path / "exp" / "rank0.jsonl"
        while not (log.exists() and log.read_text().count("\n") >= 10):
            assert job.poll() is None
            time.sleep(0.005)
        one.stop()
        assert log.read_text().count("\n") < 280

    begun = train(2, url, tmp_path / "exp", "--stop-after=300", meanwhile=kill_a_server)
    # Equal losses show that the numbers were the same too, and not only the keys.
    assert begun == undisturbed
    finished = train(3, url, tmp_path / "exp", "--workers=1")
    assert len(set(map(len, finished))) == 1
    assert all(step["keys"] for rank in finished for step in rank)
    assert sorted(key for rank in begun + finished for step in rank for key in step["keys"]) == folder.keys
