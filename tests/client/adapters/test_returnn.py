import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import kio_client as kio
from tests.support.data_dirs import DIM, make_data_dir

pytestmark = pytest.mark.heavy


@pytest.fixture
def dataset():
    """Makes a dataset as RETURNN does from a config."""
    adapter = pytest.importorskip("kio_client.adapters.returnn")
    from returnn.datasets import init_dataset

    return lambda source, **settings: init_dataset(
        {"class": adapter.KioDataset, "source": source, **settings}
    )


def epoch_of(data, epoch=1, **order):
    data.init_seq_order(epoch, **order)
    sequences = {}
    while data.is_less_than_num_seqs(index := len(sequences)):
        data.load_seqs(index, index + 1)
        assert data.get_tag(index) not in sequences
        sequences[data.get_tag(index)] = {key: data.get_data(index, key) for key in data.get_data_keys()}
    return sequences


def described(data):
    traits = data.get_data_shape, data.get_data_dtype, data.is_data_sparse, data.get_data_dim
    return {key: [trait(key) for trait in traits] for key in data.get_data_keys()}


def test_a_pickled_dataset_gives_copy_feats_features_and_names_in_any_script(dataset, corpus, corpus_url):
    data = pickle.loads(pickle.dumps(dataset(corpus_url, seq_ordering="sorted")))
    sequences = epoch_of(data)
    assert list(sequences) == sorted(corpus.keys, key=lambda key: len(corpus.feats[key]))
    for key, sequence in sequences.items():
        np.testing.assert_array_equal(sequence["data"], corpus.feats[key], strict=True)
        assert sequence["text"].tobytes().decode() == " ".join(corpus.text[key])
        assert sequence["utt2spk"] == corpus.utt2spk[key]
    assert described(data) == {
        "data": [[DIM], "float32", False, DIM],
        "text": [[], "uint8", True, 256],
        "utt2spk": [[], "string", False, 1],
    }


def test_labels_and_vocabularies(dataset, corpus, corpus_url):
    words = ["<unk>", "größe", "你好"]
    ali = kio.Field(f"{corpus_url}/ali.scp", kind="int32_vector")
    data = dataset(
        kio.Dataset(corpus_url, tables={"ali": ali}).deltas(),
        data_keys={"data": "feats", "classes": "ali", "words": "text"},
        classes={"classes": 70, "words": {"vocab_file": None, "labels": words, "unknown_label": "<unk>"}},
    )
    data = pickle.loads(pickle.dumps(data))
    assert described(data) == {
        "data": [[3 * DIM], "float32", False, 3 * DIM],
        "classes": [[], "int32", True, 70],
        "words": [[], "int32", True, 3],
    }
    assert data.labels == {"words": words}
    sequences = epoch_of(data)
    for key, feats in corpus.feats.items():
        assert sequences[key]["classes"].tolist() == list(range(len(feats)))
        assert sequences[key]["words"].tolist() == [1, 2, 0][: len(corpus.text[key])]


@pytest.mark.filterwarnings("ignore:the function given to map")
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.unit_scale(),
        lambda data: data.map(lambda example: {"data": example["wav"]}),
    ],
)
def test_audio_is_samples_by_channels_within_one(dataset, tmp_path, change):
    with kio.create(tmp_path / "wav.ark", kind="wave") as table:
        table["a"] = kio.WaveData(8000, [-32768, 0, 16384])
    [sequence] = epoch_of(dataset(change(kio.Dataset({"wav": tmp_path / "wav.ark"})))).values()
    np.testing.assert_array_equal(sequence["data"], np.float32([[-1], [0], [0.5]]), strict=True)


@pytest.mark.filterwarnings("ignore:the function given to map")
@pytest.mark.parametrize("name", ["wav", "data"])
def test_audio_of_an_unknown_scale_is_refused(dataset, tmp_path, name):
    with kio.create(tmp_path / "wav.ark", kind="wave") as table:
        table["a"] = kio.WaveData(8000, [-32768, 0, 16384])
    data = kio.Dataset({"wav": tmp_path / "wav.ark"}).unit_scale()
    with pytest.raises(kio.UsageError, match="cannot tell the scale"):
        dataset(data.map(lambda example: {name: example["wav"]}))


def test_an_empty_matrix_has_the_dimension_of_the_rest(dataset, tmp_path):
    with kio.create(tmp_path / "feats.ark", kind="float_matrix") as table:
        table["a"], table["b"] = np.empty((0, 0)), np.ones((2, 3))
    sequences = epoch_of(dataset(kio.Dataset({"feats": tmp_path / "feats.ark"})))
    assert [sequence["data"].shape for sequence in sequences.values()] == [(0, 3), (2, 3)]


def test_sequences_are_fetched_many_to_a_call(dataset, serve, tmp_path, calls):
    folder = make_data_dir(tmp_path / "many", [9] * 150)
    data = dataset(serve(folder.path).url, seq_ordering="random")
    calls.clear()
    sequences = epoch_of(data)
    assert [call.method for call in calls] == ["Fetch"] * 3
    assert folder.keys == sorted(sequences) != list(sequences)
    for key, sequence in sequences.items():
        np.testing.assert_array_equal(sequence["data"], folder.feats[key])


def test_parts_of_an_epoch_and_shards_cover_each_key_once(dataset, corpus, corpus_url):
    settings = {"seq_ordering": "laplace:2", "partition_epoch": 2, "_num_shards": 2}
    shards = [dataset(corpus_url, **settings, _shard_index=index) for index in (0, 1)]
    assert sorted(key for data in shards for part in (1, 2) for key in epoch_of(data, part)) == corpus.keys


def test_a_new_order_drops_what_was_fetched_ahead(dataset, corpus, corpus_url):
    data = dataset(corpus_url)
    data.init_seq_order(1)
    data.load_seqs(0, 1)
    sequences = epoch_of(data, seq_list=corpus.keys[:2:-2])
    assert list(sequences) == corpus.keys[:2:-2]
    for key, sequence in sequences.items():
        np.testing.assert_array_equal(sequence["data"], corpus.feats[key])


def test_random_transforms_follow_the_epoch(dataset, corpus_url):
    data = dataset(kio.Dataset(corpus_url).crop(8))
    first, second, again = ([each["data"].tolist() for each in epoch_of(data, n).values()] for n in (1, 2, 1))
    assert first == again != second


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (None, {"data_keys": {"data": "fbank"}}, "'fbank', but the fields are feats, text, utt2spk"),
        (None, {"classes": {"feats": 3}}, "'feats', but the data keys are data, text, utt2spk"),
        (None, {"classes": {"data": {"class": "Utf8ByteTargets"}}}, "'feats' is not text"),
        (lambda data: data.map(set, "text"), {}, "'text' holds a set"),
        (lambda data: data.filter(min_frames=1000), {}, "0 utterances"),
    ],
)
def test_mistakes_are_named(dataset, corpus, change, settings, message):
    source = change(kio.Dataset(corpus.path)) if change else corpus.path
    with pytest.raises(kio.UsageError, match=message):
        dataset(source, **settings)


CONFIG = """#!rnn.py
import json
import torch
import returnn.frontend as rf
from kio_client.adapters.returnn import KioDataset

backend, device, task, num_epochs = "torch", "cpu", "train", 1
train = {{"class": KioDataset, "source": {url!r}, "seq_ordering": "laplace:2"}}
extern_data = {{"data": {{"dim": {dim}}}, "text": {{"dim": 256, "sparse": True, "dtype": "uint8"}}}}
batch_size, learning_rate, optimizer, model = 200, 0.01, {{"class": "adam"}}, "./model"
torch_dataloader_opts = {{"num_workers": 1}}

def get_model(**_):
    return torch.nn.Linear({dim}, 1)

def train_step(*, model, extern_data, **_):
    feats, tags = extern_data["data"], extern_data["seq_tag"].raw_tensor
    with open("seen", "a") as seen:
        for tag, matrix, length in zip(tags, feats.raw_tensor, feats.dims[1].dyn_size):
            print(json.dumps([str(tag), matrix[:length].tolist()]), file=seen)
    rf.get_run_ctx().mark_as_loss(name="square", loss=model(feats.raw_tensor).square().mean())
"""


def test_returnn_trains_from_a_server(dataset, corpus, corpus_url, tmp_path, monkeypatch):
    monkeypatch.setenv("RETURNN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RETURNN_FRONTEND_NATIVE_OPT", "0")  # or it would first compile a C++ module
    (tmp_path / "config.py").write_text(CONFIG.format(url=corpus_url, dim=DIM))
    done = subprocess.run([sys.executable, "-m", "returnn", "config.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    seen = sorted(map(json.loads, (tmp_path / "seen").read_text().splitlines()))
    assert seen == [[key, feats.tolist()] for key, feats in corpus.feats.items()]
