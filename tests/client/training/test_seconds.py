"""Lengths in seconds, budgets, and the warnings for chains that count samples by mistake."""

import os

import numpy as np
import pytest

import kio_client as kio
from kio_client.training._planning.plan import plan_epoch
from tests.support.audio_dirs import LISTINGS, make_audio_dir, noise
from tests.support.data_dirs import write_lines
from tests.support.indexes import index

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SECONDS = {"a": 0.5, "b": 1.0, "c": 1.5, "d": 0.24}
RATES = {"a": 8000, "b": 16000, "c": 48000, "d": 22050}


@pytest.fixture(params=LISTINGS)
def listing(request):
    return request.param


@pytest.fixture
def mixed(root, listing):
    return make_audio_dir(root, {key: noise(RATES[key], SECONDS[key]) for key in RATES}, listing)


@pytest.fixture
def plain(root):
    return kio.Dataset(make_audio_dir(root, {key: noise(16000, each) for key, each in SECONDS.items()}))


def with_feats(example):
    return {**example, "feats": kio.transforms.fbank(example["wav"])}


@pytest.mark.parametrize("options", [{}, {"preload": True}, {"exact_lengths": True}])
def test_seconds_are_right_at_every_rate(mixed, reach, options):
    data = kio.Dataset(reach(mixed), **options)
    assert data.filter(min_seconds=0.5, max_seconds=1).keys() == ["a", "b"]
    durations = [example["wav"].duration for example in data.crop(seconds=0.6)]
    assert durations == pytest.approx([0.5, 0.6, 0.6, 0.24], abs=1e-4)
    feats = data.crop(seconds=1.2).resample(16000).fbank()
    assert feats.lengths.tolist() == [len(example["feats"]) for example in feats] == [48, 98, 118, 22]
    assert data.subset(["b"]).fbank().lengths.tolist() == [98]


def test_a_stored_index_gives_the_rates_without_reading_audio(root, reach, fetches):
    make_audio_dir(root, {key: noise(RATES[key], SECONDS[key]) for key in RATES})
    index(root)
    assert kio.Dataset(reach(root)).resample(1000).lengths.tolist() == [500, 1000, 1500, 240]
    assert not fetches


def test_an_unlisted_or_open_ended_utterance_has_its_own_rate(root):
    make_audio_dir(root, {key: noise(RATES[key], SECONDS[key]) for key in RATES})
    write_lines(root / "utt2dur", ["a 0.5", "b 1.0"])
    assert kio.Dataset(root).resample(1000).lengths.tolist() == [500, 1000, 1500, 240]
    write_lines(root / "segments", ["x a 0 0.4", "y c 0.5 -1"])
    assert kio.Dataset(root, ["wav"]).resample(1000).lengths.tolist() == [400, 1000]


def test_a_cut_file_has_its_seconds_so_that_a_loader_can_skip_it(root, reach):
    make_audio_dir(root, {key: noise(16000, each) for key, each in SECONDS.items()}, extension="flac")
    os.truncate(root / "b.flac", 900)
    data = kio.Dataset(reach(root)).filter(min_seconds=0.5).resample(8000)
    loader = data.batches(max_seconds=9, shuffle=False, on_error="skip", max_skipped=0.5)
    assert (data.keys(), [sorted(batch.keys) for batch in loader]) == (["a", "b", "c"], [["a", "c"]])


def test_features_of_mixed_rates_are_refused(mixed):
    with pytest.raises(kio.UsageError, match=r"mixed sample rates, 8000 and 16000 .* resample\(rate\)"):
        kio.Dataset(mixed).fbank()


def test_one_odd_rate_among_many_is_found_when_it_is_read(root):
    waves = {f"u{n:02}": noise(8000 if n == 1 else 16000, 0.05) for n in range(40)}
    data = kio.Dataset(make_audio_dir(root, waves))
    with pytest.raises(kio.DataError, match=r"key 'u01'.*mixed sample rates"):
        list(data.mfcc())
    with pytest.warns(UserWarning, match=r"crop\(seconds="):
        list(data.crop(100))
    with pytest.warns(UserWarning, match="min_seconds="):
        assert "u01" not in data.filter(min_frames=500)
    assert len(data.filter(min_seconds=0.05)) == len(data.resample(16000).filter(min_frames=500)) == 40


def test_counting_samples_of_mixed_rates_warns_and_keeps_its_lengths(mixed, listing):
    data = kio.Dataset(mixed)
    as_listed = [4000, 16000, 72000, 5292] if listing == "headers" else [4000, 8000, 12000, 1920]
    assert data.lengths.tolist() == as_listed
    with pytest.warns(UserWarning, match=r"crop\(seconds="):
        assert [example["wav"].data.size for example in data.crop(5000)] == [4000, 5000, 5000, 5000]
    with pytest.warns(UserWarning, match="min_seconds="):
        assert data.filter(min_frames=10000).keys() == (["b", "c"] if listing == "headers" else ["c"])
    with pytest.warns(UserWarning, match="max_seconds="):
        data.batches(max_frames=10000)
    assert data.resample(8000).crop(5000).filter(min_frames=4500).keys() == ["b", "c"]


def test_an_undeclared_map_to_frames_warns_and_keeps_its_batches(plain):
    data = plain.map(kio.transforms.fbank, "wav")
    with pytest.warns(UserWarning, match="frame_shift="):
        assert list(map(len, data.batches(max_frames=2000))) == [1, 1, 1, 1]
    with pytest.warns(UserWarning, match="frame_shift="):
        assert not data.deltas().filter(max_frames=120)

    data = plain.map(kio.transforms.fbank, "wav", frame_shift=0.01)
    assert [batch["wav"].shape for batch in data.batches(max_frames=2000, shuffle=False)] == [(4, 148, 80)]
    assert data.filter(max_frames=120).keys() == ["a", "b", "d"]


def test_a_crop_that_leaves_mapped_features_whole_warns(plain):
    with pytest.warns(UserWarning, match="leaves 'feats' whole.*frame_shift="):
        example = plain.map(with_feats).crop(20)["b"]
    assert (example["wav"].data.size, len(example["feats"])) == (20, 98)

    example = plain.map(with_feats, frame_shift=0.01).crop(20)["b"]
    assert len(example["feats"]) == 20
    np.testing.assert_array_equal(example["feats"], kio.transforms.fbank(example["wav"]))


@pytest.mark.parametrize(
    ("kind", "seconds", "counts"),
    [("token_vector", (0.5, 1, 1.5), (48, 98, 148)), ("int32_vector", (1, 1, 1), (40, 40, 40))],
)
def test_a_crop_by_samples_warns_of_labels_that_may_be_timed(root, kind, seconds, counts):
    make_audio_dir(root, {key: noise(16000, each) for key, each in zip("abc", seconds, strict=True)})
    write_lines(root / "labels", (key + " 1" * count for key, count in zip("abc", counts, strict=True)))
    data = kio.Dataset(root, tables={"labels": kio.Field(f"ark:{root}/labels", kind)})
    with pytest.warns(UserWarning, match="crop leaves 'labels' whole.*per_frame=False"):
        cropped = data.crop(800)
    assert [(each["wav"].data.size, len(each["labels"])) for each in cropped] == [(800, n) for n in counts]
    for newer in (lambda: data.crop(seconds=0.1), lambda: data.mono().crop(800)):
        with pytest.raises(kio.UsageError, match=r"cannot keep 'labels' aligned.*compute the features first"):
            newer()


def test_text_labels_with_a_long_hop_are_told_from_a_transcript(root):
    seconds = {"a": 0.5, "b": 1, "c": 2, "d": 3}
    make_audio_dir(root, {key: noise(48000, each) for key, each in seconds.items()})

    def faster(counts):
        write_lines(root / "labels", (key + " x" * n for key, n in zip(seconds, counts, strict=True)))
        labels = kio.Field(f"ark:{root}/labels", "token_vector")
        return kio.Dataset(root, tables={"labels": labels}).speed([1.1])

    assert len(faster([6, 13, 22, 36])["a"]["labels"]) == 6
    with pytest.raises(kio.UsageError, match="speed cannot keep 'labels' aligned"):
        faster([24, 49, 99, 149])


def test_a_map_that_keeps_the_length_does_not_warn_and_may_get_the_key(plain):
    data = plain.map(lambda wave: wave.data[0], "wav").map(lambda text, key: key, "text", key=True)
    [batch] = data.crop(100).batches(max_frames=400, shuffle=False)
    assert batch["text"] == batch.keys
    assert plain.map(lambda text, rng, key: (rng.integers(1), key), "text", random=True, key=True)["b"][
        "text"
    ] == (0, "b")


@pytest.mark.parametrize(
    "chain", [lambda data: data.resample(16000), lambda data: data.resample(16000).speed([0.9, 1.1]).fbank(8)]
)
def test_budgets_hold_when_durations_are_rounded(root, listing, chain):
    waves = {f"u{n:02}": noise([8000, 22050][n % 2], 0.1099 + n // 8 / 10) for n in range(24)}
    data = chain(kio.Dataset(make_audio_dir(root, waves, listing)))
    field, rate = ("wav", 16000) if "wav" in data.fields else ("feats", 100)
    for limit in ({"max_seconds": 0.6}, {"max_frames": rate * 6 // 10}):
        loader = data.batches(**limit, seed=1, prefetch=0)
        sizes = [batch.lengths[field].max() * len(batch) / rate for batch in loader]
        assert 0.4 < max(sizes) <= 0.6
        assert loader.stats()["utterances"] == 24


def test_a_filter_after_speed_holds_at_every_speed(plain):
    data = plain.speed([0.5, 1, 2])
    assert data.filter(min_seconds=0.25, max_seconds=2).keys() == ["a", "b"]
    assert data.fbank().filter(min_frames=24).keys() == ["b", "c"]


def test_where_sees_the_key_and_the_text_and_reads_no_audio(plain, fetches):
    seen = []
    kept = plain.filter(where=lambda entry: seen.append(entry) or len(entry["text"]) == 1)
    assert (kept.keys(), seen[1], fetches) == (["a", "d"], {"key": "b", "text": ["word", "word"]}, [])
    assert not plain.filter(min_seconds=9, where=bool).resample(8000).fbank().batches(max_seconds=5)


def test_stored_features_have_the_frame_shift_of_their_dir(train, reach):
    def counts():
        data = kio.Dataset(reach(train.path))
        cropped = data.subsample(2).crop(seconds=0.24)
        return (
            len(data.filter(max_seconds=0.36)),
            cropped.lengths.max(),
            len(data.batches(max_seconds=0.7, shuffle=False)),
        )

    assert counts() == (8, 12, 8)
    (train.path / "frame_shift").write_bytes(b"\xef\xbb\xbf0.03\r\n")
    assert counts() == (2, 4, 12)
    (train.path / "frame_shift").write_text("10 ms\n")
    assert len(kio.Dataset(reach(train.path)).filter(max_frames=36)) == 8
    with pytest.raises(kio.DataError, match="frame_shift must hold one number of seconds"):
        counts()
    with pytest.raises(kio.UsageError, match="only in a dataset of audio or features"):
        kio.Dataset(train.path, ["text"]).batches(max_seconds=1)


def test_max_tokens_bounds_the_padded_tokens_and_is_part_of_the_state(train):
    write_lines(train.path / "tokens", (key + " 1" * (1 + n * 5 % 9) for n, key in enumerate(train.keys)))
    tokens = kio.Field(f"ark:{train.path}/tokens", "int32_vector", per_frame=False)
    data = kio.Dataset(train.path, tables={"tokens": tokens})
    loader = data.batches(max_tokens=20, max_seconds=2)
    batches = list(loader)
    assert sorted(key for batch in batches for key in batch.keys) == train.keys
    assert all(batch["tokens"].size <= 20 and batch["feats"][..., 0].size <= 200 for batch in batches)
    for other in ({"max_seconds": 2}, {"max_tokens": 20, "max_seconds": 3}):
        with pytest.raises(kio.UsageError, match="saved with max_"):
            data.batches(**other).load_state_dict(loader.state_dict())


def test_a_size_limit_shrinks_only_the_batch_that_holds_its_utterance():
    limits = np.full(100, 10)
    limits[95] = 2
    plan = plan_epoch(np.arange(100, 0, -1), size_limits=limits, shuffle=False)
    assert np.diff(plan.ends, prepend=0).tolist() == [10] * 9 + [5, 2, 3]
