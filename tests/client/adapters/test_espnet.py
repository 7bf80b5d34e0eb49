import numpy as np
import pytest

import kio_client as kio

pytestmark = pytest.mark.heavy


@pytest.fixture
def dataset():
    """Makes an ESPnetDataset from what would follow --train_data_path_and_name_and_type."""
    pytest.importorskip("kio_client.adapters.espnet")
    from espnet2.train.dataset import ESPnetDataset
    from espnet2.utils.types import str2triple_str

    return lambda *triples, **settings: ESPnetDataset(list(map(str2triple_str, triples)), **settings)


def assert_features(examples, corpus):
    assert [key for key, _ in examples] == corpus.keys
    for key, example in examples:
        np.testing.assert_array_equal(np.asarray(example["speech"]), corpus.feats[key], strict=True)


def test_features_are_those_of_copy_feats(dataset, corpus, corpus_url):
    data = dataset(f"{corpus_url}/feats.scp,speech,kio")
    assert_features([data[key] for key in data], corpus)


def test_the_dataset_for_statistics_and_decoding_reads_them_too(dataset, corpus, corpus_url):
    from espnet2.train.iterable_dataset import IterableESPnetDataset

    assert_features(list(IterableESPnetDataset([(f"ark:{corpus_url}/feats.ark", "speech", "kio")])), corpus)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_them(dataset, corpus, corpus_url, start):
    from torch.utils.data import DataLoader

    data = dataset(f"{corpus_url}/feats.scp,speech,kio")
    loader = DataLoader(data, None, sampler=corpus.keys, num_workers=1, multiprocessing_context=start)
    assert_features(list(loader), corpus)


def test_a_named_kind_gives_labels_and_the_same_text_as_espnet(dataset, corpus, corpus_url):
    seen = {}

    def preprocess(key, example):
        seen[key] = example.pop("served"), example.pop("local")
        return example

    data = dataset(
        f"{corpus_url}/ali.scp,ali,kio_int32_vector",
        f"ark:{corpus_url}/text,served,kio_token_vector",
        f"{corpus.path}/text,local,text",
        preprocess=preprocess,
    )
    for key, feats in corpus.feats.items():
        np.testing.assert_array_equal(data[key][1]["ali"], np.arange(len(feats)), strict=True)
        assert seen[key] == (" ".join(corpus.text[key]),) * 2
    with pytest.raises(kio.MissingKeyError, match="nobody"):
        data["nobody"]
    with pytest.raises(kio.UsageError, match="unknown kind 'matrix'"):
        dataset(f"{corpus_url}/feats.scp,speech,kio_matrix")


def test_an_htk_matrix_comes_without_its_header(dataset, tmp_path):
    matrix = np.eye(2, dtype=np.float32)
    with kio.create(tmp_path / "htk.ark", kind="htk_matrix") as table:
        table["a"] = matrix, kio.HtkHeader(2, 100_000, 8, 9)
    np.testing.assert_array_equal(dataset(f"{tmp_path}/htk.ark,x,kio_htk_matrix")["a"][1]["x"], matrix)


def test_audio_is_as_the_type_sound_gives_it(dataset, serve, tmp_path):
    samples = np.random.default_rng(0).integers(-32768, 32768, (2, 400))
    waves = {"mono": (8000, samples[0]), "stereo": (8000, samples), "fast": (16000, samples[1])}
    for key, wave in waves.items():
        kio.save(tmp_path / f"{key}.wav", kio.WaveData(*wave))
    (tmp_path / "wav.scp").write_text("".join(f"{key} {tmp_path}/{key}.wav\n" for key in waves))
    served = f"{serve(tmp_path).url}/wav.scp,served,kio"

    data = dataset(served, f"{tmp_path}/wav.scp,local,sound", allow_multi_rates=True)
    for key in waves:
        np.testing.assert_array_equal(data[key][1]["served"], data[key][1]["local"], strict=True)

    data = dataset(served)
    data["mono"]
    with pytest.raises(kio.DataError, match=r"'fast'.* 16000 Hz.* 8000 Hz"):
        data["fast"]
