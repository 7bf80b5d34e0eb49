import json
import pickle
from collections import Counter

import numpy as np
import pytest

import kio_client as kio
from kio_client.training._planning.shares import apportion, walk
from tests.support.audio_dirs import make_audio_dir, noise
from tests.support.data_dirs import DIM, make_data_dir
from tests.support.ranks import run_ranks

SIZES = 240, 60, 7


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Three corpora that share keys, and whose lengths do not overlap."""
    root, random = tmp_path_factory.mktemp("corpora"), np.random.default_rng(0)
    return [
        make_data_dir(root / str(n), random.integers(10 + 30 * n, 40 + 30 * n, size), seed=n)
        for n, size in enumerate(SIZES)
    ]


@pytest.fixture(scope="module")
def datasets(folders):
    return [kio.Dataset(folder.path, preload=True) for folder in folders]


def picks(batches):
    return [pair for batch in batches for pair in zip(batch.sources.tolist(), batch.keys, strict=True)]


def utterances(batches):
    return [
        (source, key, feats[:length].tobytes())
        for batch in batches
        for source, key, feats, length in zip(
            batch.sources.tolist(), batch.keys, batch["feats"], batch.lengths["feats"], strict=True
        )
    ]


def epoch_of(mixture, epoch=0, **settings):
    loader = mixture.batches(prefetch=0, **settings)
    loader.set_epoch(epoch)
    return list(loader)


def dither(feats, random):
    return feats + random.random(dtype=np.float32)


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ({}, SIZES),
        ({"weights": [0.5, 0.3, 0.2], "size": 100}, (50, 30, 20)),
        ({"weights": np.array([2, 0, 1]), "size": 90}, (60, 0, 30)),
        ({"weights": [9, 4, 1], "temperature": 2, "size": 60}, (30, 20, 10)),
        ({"temperature": 1e9, "size": 30}, (10, 10, 10)),
    ],
)
def test_an_epoch_holds_each_share(datasets, arguments, counts):
    mixture = kio.mix(datasets, **arguments)
    assert (len(mixture), mixture.counts) == (sum(counts), list(counts))
    for settings in ({"max_frames": 500}, {"batch_size": 4, "shuffle": False}):
        sources = [source for source, _ in picks(epoch_of(mixture, 3, **settings))]
        assert tuple(np.bincount(sources, minlength=3)) == counts


def test_shares_are_met_to_within_one_utterance():
    random = np.random.default_rng(0)
    for dice in [None, *range(100)]:
        weights, total = random.integers(0, 1000, 30), int(random.integers(1, 5000))
        counts = apportion(weights.tolist(), total, dice)
        assert sum(counts) == total
        assert (abs(counts - weights / weights.sum() * total) < 1).all()


def test_shares_are_spread_evenly_although_the_lengths_differ(datasets):
    batches = epoch_of(kio.mix(datasets, [5, 3, 2], size=2000), max_frames=250)
    assert all(batch["feats"][..., 0].size <= 250 for batch in batches)
    so_far = np.eye(3)[[source for source, _ in picks(batches)]].cumsum(axis=0)
    # At no point is a corpus ahead or behind by more than 2% of the epoch.
    assert abs(so_far - np.outer(np.arange(1, 2001), [0.5, 0.3, 0.2])).max() < 40


@pytest.mark.parametrize("size", [1, 2, 6, 7, 64, 100])
@pytest.mark.parametrize("count", [1, 5, 7, 64, 230])
def test_a_walk_takes_every_utterance_once_before_any_twice(size, count):
    seen = np.zeros(size, int)
    for epoch in range(9):
        in_epoch = Counter()
        for position, repeat in zip(*walk(size, count, 0, 17, epoch), strict=True):
            assert seen[position] == seen.min()
            assert repeat == in_epoch[position]
            seen[position] += 1
            in_epoch[position] += 1
        assert len(in_epoch) == min(size, count)


def test_a_large_corpus_is_walked_across_epochs(datasets, folders):
    mixture = kio.mix(datasets, [8, 1, 1], size=100)
    epochs = [picks(epoch_of(mixture, epoch, batch_size=5)) for epoch in range(3)]
    assert sorted(key for epoch in epochs for source, key in epoch if source == 0) == folders[0].keys


def test_a_repeat_draws_anew_and_the_first_occurrence_draws_as_the_dataset_alone(datasets):
    small = datasets[2].crop(20).map(dither, "feats", random=True)
    mixed = [each[1:] for each in utterances(epoch_of(kio.mix([small], size=28), batch_size=4, seed=5))]
    assert len(set(mixed)) == 28
    [alone] = epoch_of(small, batch_size=7, seed=5)
    assert alone.sources is None
    assert {(key, feats.tobytes()) for key, feats in zip(alone.keys, alone["feats"], strict=True)} < {*mixed}


def test_each_corpus_has_its_own_node_and_transforms_and_the_mixtures_apply_to_all(folders, serve):
    served = kio.Dataset(serve(folders[2].path).url).map(np.negative, "feats")
    mixture = kio.mix([kio.Dataset(folders[1].path), served], [1, 1]).subsample(2).filter(min_frames=25)
    assert 0 < len(mixture.datasets[0]) < SIZES[1]
    batches = epoch_of(pickle.loads(pickle.dumps(mixture)), batch_size=100)
    for source, key, feats in utterances(batches):
        assert feats == ((1, -1)[source] * folders[1 + source].feats[key][::2]).tobytes()
    assert batches[0]["text"] == [folders[1 + source].text[key] for source, key in picks(batches)]
    assert {(0, "s0-0001"), (1, "s0-0001")} < set(picks(epoch_of(kio.mix([served] * 2), batch_size=9)))


def test_a_resume_from_8_to_5_to_3_ranks_gives_the_utterances_of_an_unbroken_epoch(datasets):
    made = []

    def noting(feats, random):
        made.append(None)
        return dither(feats, random)

    mixture = kio.mix(datasets, [2, 2, 1], size=500).map(noting, "feats", random=True)
    unbroken = utterances(epoch_of(mixture, 2, max_frames=300, seed=3))
    made.clear()
    batches = run_ranks(mixture, [(8, 3), (5, 4), (3, None)], epoch=2, max_frames=300, seed=3)
    assert utterances(batches) == unbroken
    assert len(made) == len(set(unbroken)) == 500


def test_the_state_is_small_and_belongs_to_its_mixture(datasets):
    a, b, c = datasets
    assert len(json.dumps(kio.mix([c.deltas()] * 100).batches(batch_size=4).state_dict())) < 500
    state = kio.mix([a, b], [1, 1], size=50).batches(batch_size=4).state_dict()
    others = {
        "shares": kio.mix([a, b], [1, 2], size=50),
        "size": kio.mix([a, b], [1, 1], size=60),
        "keys": kio.mix([b, a], [1, 1], size=50),
        "datasets": kio.mix([a, b, c], [1, 1, 0], size=50),
        "transforms": kio.mix([a, b.cmvn()], [1, 1], size=50),
        "transforms=": a,
    }
    for reason, other in others.items():
        with pytest.raises(kio.UsageError, match=reason):
            other.batches(batch_size=4).load_state_dict(state)


def test_labels_and_symbols_are_shared(root, datasets):
    other = kio.Dataset(make_data_dir(root / "other", prefix="a").path)
    mixture = kio.mix([datasets[2], other], size=60)
    assert list(mixture.labels("utt2spk")) == ["as0", "as1", "as2", "s0", "s1", "s2"]
    symbols = mixture.symbols()
    assert symbols.keys() == datasets[2].symbols().keys() | other.symbols().keys()
    encoded = mixture.encode("utt2spk").tokenize(symbols)
    table = encoded.labels("utt2spk")
    for batch in epoch_of(encoded, max_tokens=6):
        assert batch["utt2spk"].tolist() == [table[key.split("-")[0]] for key in batch.keys]
        assert batch["tokens"].size <= 6
    with pytest.raises(kio.UsageError, match="the table of 'utt2spk'"):
        kio.mix([datasets[2].encode("utt2spk"), other.encode("utt2spk")])
    with pytest.raises(kio.UsageError, match="the table of 'tokens'"):
        kio.mix([each.tokenize(each.symbols()) for each in (datasets[2], other)])


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    root = tmp_path_factory.mktemp("audio")
    forms = {"wide": (16000, 1), "narrow": (8000, 1), "stereo": (16000, 2)}
    return {
        name: kio.Dataset(
            make_audio_dir(root / name, {f"u{n}": noise(rate, 0.2 + n / 20, channels) for n in range(5)})
        )
        for name, (rate, channels) in forms.items()
    }


def test_the_budget_in_seconds_holds_for_the_speed_that_each_repeat_draws(audio):
    mixture = kio.mix([audio["wide"], audio["narrow"].resample(16000).speed([0.5, 2])], size=80)
    batches = epoch_of(mixture, max_seconds=1.7)
    assert all(batch["wav"].size <= 1.7 * 16000 for batch in batches)
    speeds = np.concatenate([batch["speed"] for batch in batches]).tolist()
    drawn = set(zip(picks(batches), speeds, strict=True))
    assert {(source, speed) for (source, _), speed in drawn} == {(0, 1), (1, 0.5), (1, 2)}
    assert len(drawn) > 10


MISFITS = {
    "sample rate of 'wav': 16000 Hz and 8000 Hz": lambda wide, narrow, **_: [wide, narrow],
    "channels of 'wav': 1 and 2": lambda wide, stereo, **_: [wide, stereo],
    "full scale of 'wav'": lambda wide, **_: [wide, wide.unit_scale()],
    "dimension of 'feats': 80 and 40": lambda wide, **_: [wide.fbank(), wide.fbank(40)],
    "dimension of 'feats': 5 and 15": lambda stored, **_: [stored, stored.deltas()],
    "style of 'feats': kaldi and whisper": lambda wide, **_: [wide.fbank(), wide.fbank(style="whisper")],
    "settings of 'feats'.*use_log_fbank": lambda wide, **_: [wide.fbank(), wide.fbank(use_log_fbank=False)],
    "frames a second of 'feats': 100 and 50": lambda stored, **_: [stored, stored.subsample(2)],
    "kind of 'utt2spk'": lambda stored, **_: [stored, stored.encode("utt2spk")],
    "kind of 'text': list and str": lambda stored, **_: [stored, stored.map(" ".join, "text")],
    "the fields": lambda wide, stored, **_: [wide.fbank(DIM), stored],
}


@pytest.mark.parametrize(("message", "make"), MISFITS.items(), ids=MISFITS)
def test_fields_that_do_not_fit_are_refused_at_once(audio, datasets, message, make):
    with pytest.raises(kio.UsageError, match=f"datasets 0 and 1 of the mixture differ in .*{message}"):
        kio.mix(make(**audio, stored=datasets[2]))


def test_features_may_differ_in_dither(audio):
    assert len(kio.mix([audio["wide"].fbank(), audio["wide"].fbank(dither=1)])) == 10


def test_stored_and_computed_features_share_a_batch(audio, folders):
    stored = kio.Dataset(folders[2].path, ["feats", "text"])
    [batch] = epoch_of(kio.mix([audio["narrow"].fbank(DIM), stored]), max_seconds=60, shuffle=False)
    assert batch["feats"].shape[::2] == (12, DIM)


def test_bad_arguments(datasets):
    a, b, _ = datasets
    calls = {
        "datasets must be a list": lambda: kio.mix(a),
        "not empty": lambda: kio.mix([]),
        "takes Datasets": lambda: kio.mix([a, kio.mix([b])]),
        "needs 2 weights": lambda: kio.mix([a, b], [1]),
        "one of them above 0": lambda: kio.mix([a, b], [0, 0]),
        "at least 0": lambda: kio.mix([a, b], [1, -1]),
        "must be a number": lambda: kio.mix([a, b], [1, float("nan")]),
        "temperature": lambda: kio.mix([a, b], temperature=0),
        "size must be at most": lambda: kio.mix([a, b], size=10**12),
        "dataset 1 of the mixture has no utterances": lambda: kio.mix([a, b]).filter(max_frames=30),
        "dataset 0 of the mixture: fbank needs audio": lambda: kio.mix([a, b]).fbank(),
        "global statistics": lambda: kio.mix([a, b]).cmvn(by="global"),
    }
    for message, call in calls.items():
        with pytest.raises(kio.UsageError, match=message):
            call()


def test_a_share_that_rounds_to_nothing_gets_a_warning(datasets, caplog):
    assert kio.mix(datasets, size=10).counts == [8, 2, 0]
    assert "dataset 2 rounds to no utterance" in caplog.text


def test_a_mixture_has_every_transform_of_a_dataset():
    methods = {name: each for name, each in vars(kio.Dataset).items() if not name.startswith("_")}
    transforms = {
        name
        for name, each in methods.items()
        if getattr(each, "__annotations__", {}).get("return") == "Dataset"
    }
    assert transforms - set(dir(kio.training.Mixture)) == {"subset"}
