"""`save` and `compute_cmvn`. The writers' tests cover kills, and what a folder may replace."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import kio_client as kio
from kio_client.training._saving import data_dir, passes
from tests.support.audio_dirs import make_audio_dir, noise
from tests.support.data_dirs import make_data_dir, write_lines
from tests.support.indexes import flip_bit, index
from tests.support.speech import speech

AUTO = kio.CompressionMethod.kAutomaticMethod


@pytest.fixture
def audio(root):
    """FLAC files, listed out of order."""
    waves = {f"s{n % 2}-{n}": (16000, speech(16000, n)[: 4000 + 999 * n]) for n in range(4)}
    folder = make_audio_dir(root / "audio", waves, "utt2dur", "flac")
    write_lines(folder / "utt2spk", (f"{key} {key[:2]}" for key in waves))
    return folder


def lines(path):
    return [line.split() for line in path.read_text().splitlines()]


def archived(folder, field):
    return b"".join(path.read_bytes() for path in sorted(folder.glob(f"{field}.*.ark")))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_examples(saved, source):
    assert saved.keys() == sorted(source.keys(), key=str.encode)
    for key, example in zip(saved.keys(), saved, strict=True):
        for name, value in example.items():
            expected = source[key][name]
            if isinstance(value, kio.WaveData):
                assert value.sample_freq == expected.sample_freq
                value, expected = value.data.numpy(), expected.data.numpy()
            np.testing.assert_array_equal(value, expected)


def test_a_saved_dir_is_the_data_dir_that_kaldi_wants(train, root, reach):
    data = kio.Dataset(reach(train.path)).subset(train.keys[::-1])
    counts = []
    data.save(reach(root / "a/saved"), shards=3, progress=counts.append)
    saved = root / "a/saved"
    assert_same_examples(kio.Dataset(reach(saved)), data)
    assert counts == [4, 4, 4] and len(list(saved.glob("*.ark"))) == 3
    assert archived(saved, "feats") == (train.path / "feats.ark").read_bytes()
    copied = {"text", "utt2spk", "spk2utt", "utt2num_frames"}
    assert {path.name for path in saved.iterdir() if path.suffix != ".ark"} == {".kio", "feats.scp", *copied}
    for name in copied:
        assert (saved / name).read_bytes() == (train.path / name).read_bytes()
    assert [path.name for path in saved.parent.iterdir()] == ["saved"]


def test_the_index_is_the_one_that_kio_index_makes(train, root, reach):
    kio.Dataset(train.path).save(reach(root / "saved"))
    before = files(root / "saved")
    shutil.rmtree(root / "saved/.kio")
    index(root / "saved")
    assert files(root / "saved") == before
    flip_bit(next(root.glob("saved/*.ark")), 100)
    with pytest.raises(kio.StorageError, match="checksum"):
        list(kio.Dataset(reach(root / "saved")))


def test_threads_and_chunks_do_not_change_the_result(audio, root, monkeypatch):
    data = kio.Dataset(audio).speed([0.9, 1.1]).fbank(8, dither=1).spec_augment()
    data.save(root / "one", compression=AUTO, cmvn=True)
    monkeypatch.setattr(passes, "_CHUNK_BYTES", 256)
    data.save(root / "many", compression=AUTO, cmvn=True, jobs=3)
    assert files(root / "many") == files(root / "one")


def test_by_default_a_new_archive_begins_at_a_size(train, root, monkeypatch):
    monkeypatch.setattr(passes, "_CHUNK_BYTES", 256)
    monkeypatch.setattr(data_dir, "SHARD_BYTES", 2000)
    kio.Dataset(train.path).save(root / "saved")
    assert 1 < len(list(root.glob("saved/*.ark"))) < len(train.keys)
    assert_same_examples(kio.Dataset(root / "saved"), kio.Dataset(train.path))


def test_a_moved_dir_works_and_two_dirs_do_not_take_each_others_archives(root, serve, monkeypatch):
    sources = {name: make_data_dir(root / f"source-{name}", seed=seed) for seed, name in enumerate("ab")}
    for name, source in sources.items():
        kio.Dataset(source.path).save(root / "saved")
        (root / "saved").rename(root / name)
        shutil.rmtree(source.path)
        shutil.rmtree(root / name / ".kio")  # An index would refuse the wrong archive, and hide the fault.
    (root / "b").rename(root / "a/b")
    monkeypatch.chdir(root / "a/b")
    opened = [(kio.Dataset(".."), "a")]
    monkeypatch.chdir(root / "a")
    opened += [(kio.Dataset("b"), "b"), (kio.Dataset(f"{serve(root / 'a').url}/b"), "b")]
    for data, name in opened:
        for key, feats in sources[name].feats.items():
            np.testing.assert_array_equal(data[key]["feats"], feats)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data,
        lambda data: data.mono().resample(16000).unit_scale(),
        lambda data: data.map(dict).fbank(8, keep=True),
    ],
)
def test_untouched_audio_keeps_its_bytes(audio, root, reach, transform):
    transform(kio.Dataset(reach(audio))).save(reach(root / "saved"))
    stored = archived(root / "saved", "wav")
    assert all(path.read_bytes() in stored for path in audio.glob("*.flac"))
    saved = kio.Dataset(reach(root / "saved"), ["wav", "text", "utt2spk"])
    assert_same_examples(saved, kio.Dataset(audio))
    assert saved.lengths.tolist() == [len(each["wav"].data.numpy()[0]) for each in saved]


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_untouched_audio_of_more_than_16_bits_keeps_its_values(root, reach, subtype):
    soundfile.write(root / "a.wav", np.random.default_rng(0).uniform(-1, 1, (500, 2)), 8000, subtype)
    write_lines(root / "wav.scp", [f"a {root}/a.wav"])
    kio.Dataset(root).save(reach(root / "saved"))
    assert_same_examples(kio.Dataset(reach(root / "saved")), kio.Dataset(root))


def test_changed_audio_is_rounded_on_the_int16_scale(audio, root):
    with pytest.warns(UserWarning, match="clipped"):
        kio.Dataset(audio).unit_scale().resample(8000).save(root / "saved")
    expected = kio.Dataset(audio).resample(8000)
    for key, wave in kio.read(root / "saved/wav.scp"):
        assert wave.sample_freq == 8000
        np.testing.assert_allclose(
            wave.data.numpy(), expected[key]["wav"].data.numpy().clip(-32768, 32767), atol=0.501
        )


def test_audio_of_a_doubtful_scale_is_not_saved_silently(audio, root):
    with pytest.raises(kio.UsageError, match="cannot tell the scale"):
        kio.Dataset(audio).unit_scale().map(dict).save(root / "saved")
    scaled = kio.Dataset(audio).map(lambda wave: kio.WaveData(16000, wave.data.numpy() / 32768), "wav")
    with pytest.warns(UserWarning, match="written as silence"):
        scaled.save(root / "saved")


def renamed(example):
    return {"clean": example["wav"]}


def copied(example):
    return example | renamed(example)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data.map(renamed),
        lambda data: data.map(copied).map(lambda wave: wave.data.numpy().T[::160], "wav", frame_shift=0.01),
    ],
)
@pytest.mark.filterwarnings("ignore:.*changes the length of the audio")
def test_audio_that_a_map_adds_after_unit_scale_is_not_saved(audio, root, transform):
    with pytest.raises(kio.UsageError, match="cannot tell the scale"):
        transform(kio.Dataset(audio).unit_scale()).save(root / "saved")


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data.map(copied),
        lambda data: data.map(copied).unit_scale(),
        lambda data: data.map(copied).unit_scale().fbank(8),
    ],
)
def test_audio_that_a_map_adds_on_the_int16_scale_keeps_its_samples(audio, root, transform):
    transform(kio.Dataset(audio)).save(root / "saved")
    with kio.open(root / "saved/clean.scp") as saved:
        for key, wave in kio.read(audio / "wav.scp"):
            np.testing.assert_array_equal(saved[key].data.numpy(), wave.data.numpy())


def test_segments_become_recordings(root, reach):
    source = make_audio_dir(root / "source", {"a": noise(8000, 0.25), "b": noise(8000, 0.5)}, "segments")
    kio.Dataset(source, ["wav", "text", "segments"]).save(reach(root / "saved"))
    assert_same_examples(kio.Dataset(root / "saved"), kio.Dataset(source))
    assert lines(root / "saved/utt2dur") == [["a", "0.25"], ["b", "0.5"]]


def test_random_transforms_are_those_of_a_loader(audio, root):
    data = kio.Dataset(audio).speed([0.8, 0.9, 1.1]).fbank(8).spec_augment(p=1)
    data.save(root / "saved", seed=5, epoch=2)
    saved = kio.Dataset(root / "saved", ["feats", "speed"])
    loader = data.batches(batch_size=1, seed=5, prefetch=0)
    loader.set_epoch(2)
    speeds = {key: each["speed"] for key, each in zip(saved.keys(), saved, strict=True)}
    for batch in loader:
        np.testing.assert_array_equal(saved[batch.keys[0]]["feats"], batch["feats"][0])
        assert speeds.pop(batch.keys[0]) == batch["speed"][0]
    assert not speeds


def test_lengths_and_labels_follow_the_transforms_and_nothing_stale_is_copied(train, root):
    ali = kio.Field(f"ark:{train.path}/ali.ark", "int32_vector")
    data = kio.Dataset(train.path, ["feats", "utt2spk", "utt2num_frames"], tables={"ali": ali}).subsample(3)
    data.save(root / "saved")
    assert_same_examples(kio.Dataset(root / "saved", ["feats", "ali"]), data)
    frames = [[key, str(len(data[key]["feats"]))] for key in train.keys]
    assert lines(root / "saved/utt2num_frames") == frames
    assert (root / "saved/frame_shift").read_text() == "0.03\n"
    assert not {"cmvn.scp", "vad.scp"} & files(root / "saved").keys()
    before = files(root / "saved")
    index(root / "saved")
    assert files(root / "saved") == before
    (root / "saved/kio_kinds").write_text("@version 2\nali.scp int32_vector\n")
    with pytest.raises(kio.DataError, match="newer kio"):
        kio.Dataset(root / "saved", ["ali"])


def test_a_matrix_that_is_changed_in_place_does_not_keep_its_bytes(train, root):
    def silenced(example):
        if example["utt2spk"] == "s0":
            example["feats"][0] = 0
        return {**example, "text": "new words", "weight": 0.5}

    data = kio.Dataset(train.path).map(silenced)
    data.save(root / "saved")
    assert_same_examples(kio.Dataset(root / "saved", ["feats"]), data)
    assert archived(root / "saved", "feats").count(b" \0BCM") == 8
    assert lines(root / "saved/text")[0] == [train.keys[0], "new", "words"]
    assert lines(root / "saved/weight")[0] == [train.keys[0], "0.5"]


def test_frames_from_a_function_are_the_features(audio, root):
    data = kio.Dataset(audio).map(lambda wave: kio.transforms.fbank(wave, 8), "wav", frame_shift=0.01)
    data.save(root / "saved")
    np.testing.assert_array_equal(kio.Dataset(root / "saved")["s0-0"]["feats"], data["s0-0"]["wav"])


def test_a_mixture_is_saved_as_its_epoch(train, root):
    other = make_data_dir(root / "other", prefix="s1", seed=1)
    parts = [kio.Dataset(train.path), kio.Dataset(other.path)]
    kio.mix(parts).save(root / "all")
    assert_same_examples(kio.Dataset(root / "all"), kio.Dataset([train.path, other.path]))
    some = kio.mix(parts, [3, 1], size=8)
    some.save(root / "some", seed=3, epoch=1)
    loader = some.batches(batch_size=8, seed=3, prefetch=0)
    loader.set_epoch(1)
    assert kio.Dataset(root / "some").keys() == sorted(key for batch in loader for key in batch.keys)
    for repeating in (kio.mix(parts, [5, 1]), kio.mix([parts[0], parts[0].subset([3])])):
        with pytest.raises(kio.UsageError, match="comes twice"):
            repeating.save(root / "twice")


def test_a_dir_is_replaced_only_if_that_is_asked_for(train, reach):
    fixed, before = kio.Dataset(reach(train.path)).subset([1, 0]), files(train.path)
    with pytest.raises(kio.UsageError, match="overwrite=True"):
        fixed.save(reach(train.path))
    assert files(train.path) == before
    fixed.save(reach(train.path), overwrite=True)
    assert kio.Dataset(reach(train.path)).keys() == train.keys[:2]
    assert not (train.path / "feats.ark").exists()


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda data: data.subset([]), {}, kio.UsageError, "no utterances"),
        (lambda data: data, {"shards": 0}, kio.UsageError, "shards"),
        (lambda data: data, {"compression": 99}, kio.UsageError, "not a CompressionMethod"),
        (
            lambda data: data.map(lambda each: {"text": each["text"]}),
            {"cmvn": True},
            kio.UsageError,
            "'feats'",
        ),
        (lambda data: data.map(lambda each: {**each, "x": {}}), {}, kio.BadValueError, "field 'x'"),
        (lambda data: data.map(lambda each: {**each, "../x": 1}), {}, kio.UsageError, "cannot name a table"),
        (lambda data: data.map(lambda _: "two words", "utt2spk"), {}, kio.BadValueError, "key 's0-0000'"),
        (lambda data: data.map(lambda feats: feats[0], "feats"), {}, kio.UsageError, "hold float_vector"),
        (lambda data: data.map(lambda x: x * np.inf, "feats"), {"cmvn": True}, kio.DataError, "infinity"),
    ],
)
def test_what_cannot_be_saved_leaves_nothing(train, root, reach, change, options, error, message):
    with pytest.raises(error, match=message):
        change(kio.Dataset(train.path)).save(reach(root / "saved"), **options)
    assert [path.name for path in root.iterdir()] == ["train"]


def test_compute_cmvn_gives_what_cmvn_takes(train, reach):
    data, stored = kio.Dataset(reach(train.path)), dict(kio.read(train.path / "cmvn.scp"))
    by_speaker = data.compute_cmvn("speaker", jobs=2)
    assert list(by_speaker) == list(stored)
    np.testing.assert_allclose(list(by_speaker.values()), list(stored.values()), rtol=1e-12)
    np.testing.assert_allclose(data.compute_cmvn(), sum(stored.values()), rtol=1e-12)
    for by in ("speaker", "utterance", "global"):
        got, expected = data.cmvn(data.compute_cmvn(by), by=by), data.cmvn(by=by)
        for key in train.keys:
            np.testing.assert_allclose(got[key]["feats"], expected[key]["feats"], atol=1e-5)
    assert data.deltas().compute_cmvn().shape == (2, 16)
    with pytest.raises(kio.DataError, match="whose speaker is not in the dict"):
        data.cmvn({"s0": by_speaker["s0"]})


def test_compute_cmvn_refuses_what_has_no_statistics(train, audio):
    with pytest.raises(kio.UsageError, match="needs a field of matrices"):
        kio.Dataset(audio).compute_cmvn()
    with pytest.raises(kio.DataError, match="no frames"):
        kio.Dataset(train.path).subset([]).compute_cmvn()
    with pytest.raises(kio.DataError, match="'s0-0001' has dimension 1, but earlier keys have 2"):
        kio.Dataset(train.path).map(lambda feats: feats[:, : 1 + len(feats) % 2], "feats").compute_cmvn()


@pytest.mark.parametrize(
    "written",
    [
        json.dumps,
        lambda fields: json.dumps(fields, separators=",:"),
        lambda fields: "\ufeff\r\n" + json.dumps(fields, indent=2).replace("\n", "\r\n") + "\r\n\r\n",
    ],
)
def test_cmvn_reads_wenets_statistics(train, root, reach, written):
    data = kio.Dataset(train.path)
    [*sums, count], [*squares, _] = (stats := data.compute_cmvn()).tolist()
    fields = {"mean_stat": sums, "var_stat": squares, "frame_num": int(count)}
    (root / "global_cmvn").write_text(written(fields), "utf-8")
    got = data.cmvn(reach(root / "global_cmvn"), norm_vars=True)
    np.testing.assert_array_equal(got[0]["feats"], data.cmvn(stats, norm_vars=True)[0]["feats"])
    (root / "short").write_text(written(fields | {"var_stat": squares[1:]}), "utf-8")
    with pytest.raises(kio.DataError, match="short: statistics in JSON need"):
        data.cmvn(reach(root / "short"))
