import copy
import pickle

import numpy as np
import pytest

import kio_client as kio
from tests.support.data_dirs import DIM, assert_padded, make_data_dir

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


def test_batches_come_on_the_device_and_the_state_is_not_ahead(adapter, data):
    on_meta = adapter.TorchLoader(data.batches(max_frames=300), device="meta")
    first = next(iter(on_meta))
    assert first["feats"].is_meta and first.lengths["feats"].is_meta
    assert on_meta.state_dict()["cursor"] == len(first)
    rest = adapter.TorchLoader(data.batches(max_frames=300), num_workers=1, device="cpu")
    rest.load_state_dict(on_meta.state_dict())
    assert contents(rest) == epoch_of(data, 0)[1:]


def test_copying_ahead_loses_no_batch_before_an_error(adapter, data):
    keys = [batch_keys for batch_keys, *_ in epoch_of(data, 0)]

    def fail(example, key):
        if key in keys[4]:
            raise kio.DataError("damaged")
        return example

    seen = []
    with pytest.raises(kio.DataError, match="damaged"):
        for batch in adapter.TorchLoader(data.map(fail, key=True).batches(max_frames=300), device="cpu"):
            seen.append(batch.keys)
    assert seen == keys[:4]


def test_ddp_moves_a_tensor_batch(torch, adapter, data):
    batch, other, *_ = adapter.TorchLoader(data.batches(max_frames=300))
    batch.weights = torch.ones(len(batch))
    # DDP moves its inputs with this, but only for a model on an accelerator.
    [(moved,)], _ = torch.nn.parallel.distributed._to_kwargs((batch,), {}, torch.device("meta"), False)
    assert moved["feats"].is_meta and moved.lengths["feats"].is_meta and moved.weights.is_meta
    assert (type(moved), len(moved), moved.keys) == (adapter.TensorBatch, len(batch.keys), batch.keys)
    assert moved["text"] == batch["text"]
    assert batch != other and len({batch, other}) == 2
    assert contents([copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))]) == contents([batch] * 2)


def test_a_batch_gives_a_dict(adapter):
    batch = adapter.collate([{"labels": np.array([1, 2])}, {"labels": np.array([3])}], pad={"labels": -100})
    lists = {name: tensor.tolist() for name, tensor in batch.as_dict().items()}
    assert lists == {"labels": [[1, 2], [3, -100]], "labels_lengths": [2, 1]}
    with pytest.raises(kio.UsageError, match="labels_lengths"):
        adapter.collate([{"labels": np.array([1]), "labels_lengths": 7}]).as_dict()


def test_sources_and_skips_come_through_a_dataloader(torch, adapter, data):
    first = next(iter(adapter.TorchLoader(kio.mix([data, data]).batches(batch_size=9), device="meta")))
    assert first.sources.is_meta and first.sources.shape == (len(first),)

    def damaged(example, key):
        if key[-1] in "02468":
            raise kio.DataError("damaged")
        return example

    half = data.map(damaged, key=True).batches(batch_size=9, on_error="skip")
    with pytest.raises(kio.DataError, match="max_skipped"):
        list(torch.utils.data.DataLoader(**adapter.dataloader_arguments(half)))
