"""Audio to features: the values, and what is refused."""

import pickle

import numpy as np
import pytest
import soxr

import kio_client as kio
from tests.support.audio_dirs import make_audio_dir, noise, tone
from tests.support.data_dirs import assert_padded, write_lines
from tests.support.speech import speech

SPEEDS = [0.9, 1.0, 1.1]


@pytest.fixture
def waves():
    cuts = {"a": 16000, "b": 9000, "c": 12345, "short": 300}
    return {key: (16000, speech(16000, 2)[:length]) for key, length in cuts.items()}


@pytest.fixture
def folder(root, waves):
    return make_audio_dir(root, waves)


@pytest.fixture
def data(folder):
    return kio.Dataset(folder)


def samples(example):
    return example["wav"].data.numpy()


def labelled(folder, counts, **options):
    write_lines(folder / "ali", (" ".join([key, *map(str, range(n))]) for key, n in counts.items()))
    return kio.Dataset(folder, tables={"ali": kio.Field(f"ark:{folder}/ali", "int32_vector", **options)})


@pytest.mark.parametrize("extension", ["wav", "flac"])
@pytest.mark.parametrize(
    ("method", "options"),
    [("fbank", {}), ("fbank", {"style": "whisper", "num_mel_bins": 40}), ("mfcc", {"snip_edges": False})],
)
def test_batches_hold_the_features_of_each_wave(root, waves, reach, extension, method, options):
    function = getattr(kio.transforms, method)
    expected = {key: function(kio.WaveData(*wave), **options) for key, wave in waves.items()}
    audio = kio.Dataset(reach(make_audio_dir(root, waves, extension=extension)))
    data = pickle.loads(pickle.dumps(getattr(audio, method)(**options)))
    assert (data.fields, data.lengths.tolist()) == (["feats", "text"], list(map(len, expected.values())))
    assert data["b"]["feats"].flags.owndata
    [batch] = data.batches(batch_size=4, shuffle=False, pad={"feats": -7})
    assert_padded(batch, "feats", expected, pad=-7)
    assert "wav" not in batch


@pytest.mark.parametrize(
    "then",
    [
        lambda data: data.cmvn(by="utterance"),
        lambda data: data.deltas().subsample(3),
        lambda data: data.map(
            lambda example: {**example, "raw": example["feats"], "feats": -example["feats"]}
        ),
        lambda data: data.map(lambda feats: feats[::-1], "feats"),
    ],
)
def test_later_stages_give_in_a_batch_what_they_give_alone(data, then):
    data = then(data.filter(min_seconds=0.1).fbank(20))
    [batch] = data.batches(batch_size=3, shuffle=False)
    for field in batch.fields.keys() - {"text"}:
        assert_padded(batch, field, {key: data[key][field] for key in batch.keys})


def test_dither_is_drawn_for_each_epoch(data):
    data = data.fbank(dither=1.0)
    first = data["a"]["feats"]
    np.testing.assert_array_equal(first, data["a"]["feats"])
    data.set_epoch(1)
    assert not np.array_equal(first, data["a"]["feats"])


@pytest.mark.parametrize("style", ["kaldi", "lhotse"])
def test_unit_scale_changes_the_samples_once_and_not_the_features(data, waves, style):
    scaled = data.unit_scale().unit_scale()
    np.testing.assert_array_equal(samples(scaled["a"])[0], waves["a"][1] / 32768)
    np.testing.assert_allclose(
        scaled.fbank(style=style)[0]["feats"], data.fbank(style=style)[0]["feats"], atol=1e-4
    )


def test_mono_takes_the_mean_or_one_channel(root):
    _, stereo = wave = noise(8000, 0.5, channels=2)
    data = kio.Dataset(make_audio_dir(root, {"a": wave, "b": noise(8000, 0.4)}))
    np.testing.assert_array_equal(samples(data.mono()["a"]), [stereo.mean(1)])
    np.testing.assert_array_equal(samples(data.mono(1)["a"]), [stereo[:, 1]])
    assert [batch["wav"].shape for batch in data.mono().batches(batch_size=2, shuffle=False)] == [(2, 4000)]
    np.testing.assert_array_equal(
        samples(data.resample(16000)["a"])[1], samples(data.mono(1).resample(16000)["a"])[0]
    )
    with pytest.raises(kio.DataError, match=r"mono\(1\), key 'b'.*only 1"):
        data.mono(1)["b"]
    with pytest.raises(kio.UsageError, match=r"key 'a'.*2 channels"):
        data.fbank()["a"]


@pytest.mark.parametrize(
    "chain",
    [lambda data: data.resample(16000).speed([1.25]), lambda data: data.speed([1.25]).resample(16000)],
)
def test_rate_and_speed_change_in_one_pass_and_the_pitch_moves(root, chain):
    _, stored = wave = tone(22050, 1.25, pitch=1000)
    example = chain(kio.Dataset(make_audio_dir(root, {"a": wave})))["a"]
    assert (example["wav"].sample_freq, example["speed"]) == (16000, 1.25)
    np.testing.assert_array_equal(
        samples(example)[0], soxr.resample(stored.astype("f4"), 22050 * 1.25, 16000)
    )
    assert abs(np.fft.rfft(samples(example)[0], 16000)).argmax() == 1250


def test_a_lower_rate_on_the_way_removes_high_frequencies(root):
    data = kio.Dataset(make_audio_dir(root, {"a": tone(16000, 1, pitch=6000)}))
    assert samples(data.resample(8000).resample(16000)["a"])[0, 1000:-1000].std() < 1


def test_speed_is_drawn_for_each_epoch_and_resumes_on_any_number_of_ranks(root):
    waves = {f"u{n:02}": noise(8000, 0.1 + n / 100) for n in range(24)}
    data = kio.Dataset(make_audio_dir(root, waves)).speed(SPEEDS)

    def run(epoch=0, state=None, **ranks):
        loader = data.batches(max_seconds=1, seed=5, **ranks)
        loader.load_state_dict(state) if state else loader.set_epoch(epoch)
        for batch in loader:
            assert batch["wav"].size <= 8000
            rows = zip(batch["speed"].tolist(), batch["wav"], batch.lengths["wav"], strict=True)
            found = [(speed, row[:length].tolist()) for speed, row, length in rows]
            yield dict(zip(batch.keys, found, strict=True)), loader.state_dict()

    def joined(steps):
        return {key: value for batch, _ in steps for key, value in batch.items()}

    steps = list(run(epoch=1))
    assert {speed for speed, _ in joined(steps).values()} == set(SPEEDS)
    assert all(
        abs(len(row) - len(waves[key][1]) / speed) <= 0.5 for key, (speed, row) in joined(steps).items()
    )
    assert joined(run(epoch=0)) != joined(steps)
    resumed = [step for rank in range(3) for step in run(state=steps[1][1], rank=rank, world_size=3)]
    assert joined(resumed) == joined(steps[2:])
    for epoch in range(3):
        data.set_epoch(epoch)
        assert data.lengths.tolist() == [samples(example).size for example in data]


def test_audio_that_follows_the_main_field_gets_the_same_speed(folder):
    data = kio.Dataset(folder, tables={"clean": kio.Field(f"scp:{folder}/wav.scp", "wave")})
    for example in data.resample(8000).speed([0.9, 1.1]).crop(seconds=0.3).pad_to(0.5):
        assert example["wav"] == example["clean"]
        assert example["wav"].duration == 0.5


def test_pad_to_appends_zeros_and_refuses_longer_audio(data, waves):
    padded = data.pad_to(1)
    assert padded.lengths.tolist() == [16000] * 4
    np.testing.assert_array_equal(samples(padded["b"])[0], np.pad(waves["b"][1], (0, 7000)))
    assert padded.fbank(style="whisper")["short"]["feats"].shape == (100, 80)
    with pytest.raises(kio.DataError, match=r"key 'a'.*lasts 1 s.*filter\(max_seconds=0.8\)"):
        data.pad_to(0.8)
    with pytest.raises(kio.DataError, match=r"key 'a'.*lasts 1 s"):
        data.pad_to(0.99)["a"]


def test_a_short_utterance_is_tiled(data, waves):
    tiled = data.crop(seconds=0.6, pad="repeat")
    assert tiled.lengths.tolist() == [9600] * 4
    np.testing.assert_array_equal(samples(tiled["short"])[0], np.tile(waves["short"][1], 32))
    feats = data.fbank().crop(80, pad="repeat")
    np.testing.assert_array_equal(feats["b"]["feats"][54:], data.fbank()["b"]["feats"][:26])
    with pytest.raises(kio.DataError, match=r"key 'short'.*empty"):
        feats["short"]


def test_stored_features_and_their_labels_are_tiled_alike(with_ali, train):
    [batch] = with_ali().crop(seconds=0.3, pad="repeat").batches(batch_size=12, shuffle=False)
    assert batch["ali"].shape == (12, 30)
    assert_padded(
        batch,
        "feats",
        {key: train.feats[key][ali] for key, ali in zip(batch.keys, batch["ali"], strict=True)},
    )


def test_a_crop_of_features_cuts_the_kept_audio_to_the_same_time(data):
    example = data.fbank(keep=True).crop(seconds=0.3)["c"]
    assert len(example["feats"]) == 30
    np.testing.assert_array_equal(kio.transforms.fbank(example["wav"]), example["feats"])


@pytest.mark.parametrize("listing", ["headers", "utt2dur", "segments"])
def test_a_first_crop_fetches_only_its_part(root, reach, fetches, listing):
    waves = {"a": noise(8000, 4.007, 2), "b": noise(22050, 3.3, 2), "c": noise(8000, 0.05, 2)}
    data = kio.Dataset(reach(make_audio_dir(root, waves, listing))).filter(max_seconds=9).mono()
    late = list(data.map(lambda wave: wave, "wav").crop(seconds=0.1))
    fetches.clear()
    assert list(data.crop(seconds=0.1)) == late
    assert sum(len(value) for _, batch in fetches for value in batch.data) < 4 * (800 + 2205 + 400) + 100


@pytest.mark.parametrize("listing", ["utt2dur", "segments"])
@pytest.mark.parametrize(("rate", "speeds"), [(16000, [1.0]), (None, SPEEDS), (8000, [0.9, 1.2, 1.0471])])
def test_a_crop_after_resampling_fetches_little_more_than_its_part(root, fetches, listing, rate, speeds):
    waves = {f"u{n}": noise(each, 2 + n / 7, 2) for n, each in enumerate([8000, 16000, 22050, 48000])}
    waves |= {"short": noise(44100, 0.05, 2), "just": noise(16000, 0.13, 2)}
    data = kio.Dataset(make_audio_dir(root, waves, listing)).mono().speed(speeds)
    data = data.resample(rate) if rate else data
    early, late = (each.crop(seconds=0.1, pad="repeat") for each in (data, data.map(lambda x: x, "wav")))
    for epoch in range(3):
        early.set_epoch(epoch), late.set_epoch(epoch)
        expected = list(late)
        fetches.clear()
        for got, right in zip(early, expected, strict=True):
            assert (got["speed"], got["wav"].sample_freq) == (right["speed"], right["wav"].sample_freq)
            np.testing.assert_allclose(got["wav"].data, right["wav"].data, atol=0.1)
        fetched = sum(len(value) for _, batch in fetches for value in batch.data)
        assert fetched < sum(samples.nbytes for _, samples in waves.values()) / (2 if rate == 8000 else 6)


def test_labels_at_the_frame_rate_follow_the_computed_frames(folder, data):
    whole = data.fbank()
    counts = dict(zip(whole.keys(), whole.lengths.tolist(), strict=True))
    example = labelled(folder, counts).resample(16000).fbank().crop(20)["a"]
    np.testing.assert_array_equal(example["feats"], whole["a"]["feats"][example["ali"]])
    with pytest.raises(kio.DataError, match=r"key 'a'.*100 frames, but 'ali' has 98"):
        labelled(folder, counts).fbank(snip_edges=False)["a"]
    with pytest.raises(kio.UsageError, match="crop cannot keep 'ali' aligned"):
        labelled(folder, counts).fbank(frame_shift=30).crop(5)
    assert len(labelled(folder, counts, per_frame=False).speed(SPEEDS)["a"]["ali"]) == 98
    for source in (labelled(folder, counts), kio.Dataset(folder, ["wav", "ali"])):
        with pytest.raises(kio.UsageError, match="speed cannot keep 'ali' aligned"):
            source.speed(SPEEDS)


def test_labels_for_each_sample_allow_no_new_length(folder, waves):
    data = labelled(folder, {key: len(each) for key, (_, each) in waves.items()}, per_frame=True)
    for chain in (lambda: data.resample(8000), lambda: data.pad_to(2), lambda: data.fbank().crop(5)):
        with pytest.raises(kio.UsageError, match="cannot keep 'ali' aligned"):
            chain()


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (lambda data: data.fbank().cmvn(), "cmvn.scp describes its stored features"),
        (lambda data: data.mfcc().deltas().cmvn(by="global"), "cmvn.scp describes"),
        (lambda data: data.map(kio.transforms.fbank, "wav", frame_shift=0.01).cmvn(), "cmvn.scp describes"),
        (lambda data: data.fbank().select_voiced(), "vad.scp describes"),
        (lambda data: data.fbank().fbank(), "fbank needs audio"),
        (lambda data: data.fbank().mono(), "mono needs audio"),
        (lambda data: data.fbank(keep=True).speed(SPEEDS), "speed needs audio"),
        (lambda data: data.unit_scale().map(lambda example: example).fbank(), "cannot tell the scale"),
        (lambda data: data.map(samples).mono()[0], "must return a dict"),
        (lambda data: data.map(lambda wave: wave.data, "wav").mono()[0], "must be a WaveData"),
        (lambda data: data.fbank(sample_frequency=8000), "audio is at 16000"),
        (lambda data: data.fbank(num_mel_bin=3), "Did you mean num_mel_bins"),
        (lambda data: data.speed(SPEEDS).speed(SPEEDS), "has already"),
        (lambda data: data.speed(1.1), "a list of factors"),
        (lambda data: data.speed([]), "a list of factors"),
        (lambda data: data.speed([0]), "at least 0.1"),
        (lambda data: data.resample(16), "rate must be at least"),
        (lambda data: data.resample(16000.5), "rate must be a whole number"),
        (lambda data: data.crop(), "either a length"),
        (lambda data: data.crop(100, seconds=1), "either a length"),
        (lambda data: data.crop(100, pad="zeros"), "pad must be 'repeat'"),
        (lambda data: data.fbank().crop(seconds=0.001), "one number of frames"),
        (lambda data: data.filter(min_seconds=2, max_seconds=1), "max_seconds must be at least 2"),
        (lambda data: data.filter(where="text"), "where takes a function"),
        (lambda data: data.batches(max_seconds=float("nan")), "max_seconds must be a number"),
        (lambda data: data.batches(max_tokens=10), "tokenize"),
        (lambda data: data.map(len, "text", frame_shift=0.01), "a function of 'wav'"),
        (lambda data: data.map(dict, frame_shift=0.01)[0], "must give frames as 'feats'"),
        (lambda data: data.map(kio.transforms.fbank, "wav", frame_shift=0.02)[0], "98 frames for 1 s"),
        (lambda data: data.map(kio.transforms.fbank, "wav", frame_shift=0.001)[0], "98 frames for 1 s"),
    ],
)
def test_a_mistake_gets_a_clear_error(data, chain, message):
    with pytest.raises(kio.UsageError, match=message):
        chain(data)
