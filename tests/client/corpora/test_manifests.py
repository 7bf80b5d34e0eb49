"""Manifests and tars as the source of a Dataset."""

import gzip
import json
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import Segment
from kio_client.tables.routing import open_table
from kio_client.values.unpacking import unpack
from tests.support import corpora
from tests.support.corpora import (
    RATE,
    SAMPLES,
    cut,
    encoded,
    nemo_line,
    sample,
    samples_of,
    write_lines,
    write_tar,
)
from tests.support.verifying import both

layouts = pytest.mark.parametrize("layout", corpora.LAYOUTS)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_whole(data, pattern):
    assert list(data.keys()) == [pattern.format(key) for key in SAMPLES]
    for item, (key, samples) in zip(data, SAMPLES.items(), strict=True):
        assert np.array_equal(samples_of(item["wav"]), [samples]) and item["wav"].sample_freq == RATE
        assert (item["text"], item["utt2spk"]) == (corpora.text_of(key).split(), corpora.speaker_of(key))


@layouts
@both
def test_each_layout_gives_its_samples_and_resumes_on_other_ranks(place, layout):
    path, pattern = layout()
    data = kio.Dataset(place.path(path))
    assert_whole(pickle.loads(pickle.dumps(data)), pattern)

    def loader(source, rank=0, world_size=1):
        return source.batches(max_seconds=1.5, seed=3, rank=rank, world_size=world_size)

    first = loader(data)
    seen = list(next(iter(first)).keys)
    for rank in range(2):
        resumed = loader(kio.Dataset(path), rank, 2)
        resumed.load_state_dict(first.state_dict())
        seen += [key for batch in resumed for key in batch.keys]
    assert sorted(seen) == sorted(data.keys())


@both
def test_large_texts_are_fetched_when_they_are_needed(place, monkeypatch):
    path, pattern = corpora.shar()
    state = kio.Dataset(path).batches(max_seconds=2).state_dict()
    monkeypatch.setattr("kio_client.corpora.manifest_texts.HELD_BYTES", 0)
    monkeypatch.setattr("kio_server.engine.readers.manifests.records.HELD_BYTES", 150)
    data = pickle.loads(pickle.dumps(kio.Dataset(place.path(path))))
    assert_whole(data, pattern)
    (loader := data.batches(max_seconds=2)).load_state_dict(state)
    for batch in loader:
        assert [f"a.{words[-1]}" for words in batch["text"]] == list(batch.keys)


def test_opening_cuts_reads_no_audio():
    write_lines("cuts.jsonl", map(cut, SAMPLES))
    data = kio.Dataset("cuts.jsonl").filter(max_seconds=0.42)
    assert list(data.keys()) == ["u0", "u1", "u2"]
    with pytest.raises(kio.MissingFileError, match=r"cuts\.jsonl, line 2, key 'u1': audio/u1\.wav"):
        data[1]


@both
def test_times_and_channels_cut_the_recording(place):
    stereo = np.stack([SAMPLES["u11"], -SAMPLES["u11"]])
    Path("two.flac").write_bytes(encoded(stereo.T, "FLAC"))
    right = cut("u11", "two.flac", start=0.10006, duration=0.25006, channel=1)
    right["recording"]["sources"][0]["channels"] = [0, 1]
    write_lines("cuts.jsonl", [right])
    write_lines("nemo.json", [nemo_line("u11", "two.flac", offset=0.1, duration=0.25)])
    write_lines("data.list", [{"key": "k", "wav": "two.flac", "start": 0.1, "end": 0.35}])
    for name, key, rows in (
        ("cuts.jsonl", "u11", [1]),
        ("nemo.json", "two.flac@0.1", [0, 1]),
        ("data.list", "k", [0, 1]),
    ):
        data = kio.Dataset(place.path(name))
        assert list(data.keys()) == [key]
        assert np.array_equal(samples_of(data[0]["wav"]), stereo[rows, 800:2800])
        cropped = samples_of(data.crop(100)[0]["wav"])
        assert (
            cropped.shape == (len(rows), 100)
            and cropped[0].tobytes() in samples_of(data[0]["wav"])[0].tobytes()
        )


@both
def test_speed_and_resampling_are_applied(place):
    Path("tone.wav").write_bytes(encoded(0.25 * np.sin(2 * np.pi * 400 * np.arange(RATE) / RATE)))
    fast = cut("u0", "tone.wav", start=0.201, duration=0.5)
    resample = {"name": "Resample", "kwargs": {"source_sampling_rate": corpora.RATE}}
    transforms = [{"name": "Speed", "kwargs": {"factor": 1.25}}, resample]
    fast["recording"] |= {"transforms": transforms, "sampling_rate": 16000, "duration": 0.8}
    write_lines("cuts.jsonl", [fast])
    data = kio.Dataset(place.path("cuts.jsonl"), exact_lengths=True)
    wave, expected = data[0]["wav"], 8192 * np.sin(2 * np.pi * 500 * (0.201 + np.arange(8000) / 16000))
    assert wave.sample_freq == 16000
    assert np.abs(samples_of(wave)[0] - expected)[200:-200].max() < 10
    assert samples_of(data.crop(100)[0]["wav"]).tobytes() in samples_of(wave).tobytes()


def test_a_segment_counts_from_the_start_of_its_cut():
    corpora.write_waves()
    write_lines("cuts.jsonl", [cut("u11", start=0.2, duration=0.5)])
    [batch] = open_table("scp,corpus:cuts.jsonl", "wave", None).fetch([b"u11"], [Segment(0.1, 0.2)])
    [wave] = unpack(batch, cast=True)
    assert np.array_equal(samples_of(wave), [SAMPLES["u11"][2400:3200]])


def with_transform(name):
    changed = cut("u1")
    changed["recording"]["transforms"] = [{"name": name, "kwargs": {"factor": 1.1}}]
    return changed


UNUSABLE = {
    "MixedCut": {"id": "u1", "type": "MixedCut", "tracks": []},
    "2 supervisions": cut("u1", supervisions=cut("u1")["supervisions"] * 2),
    "reaches outside": cut("u1", duration=0.1, supervisions=cut("u1")["supervisions"]),
    "not this 'Tempo'": with_transform("Tempo"),
    "type 'memory'": cut("u1", "AAAA", "memory"),
    "not the name of a file": cut("u1", "touch ran |"),
    "no recording": cut("u1", recording=None),
    "channels": cut("u1", channel=3),
    "is not JSON": json.dumps(cut("u1"))[:-9],
    "does not fit the format.*start": cut("u1", start=-1),
    "control character": cut("u1", id="u\n1"),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_cut_that_cannot_be_honoured_is_named_or_dropped(cause):
    corpora.write_waves()
    write_lines("cuts.jsonl", [cut("u0"), "", UNUSABLE[cause], cut("u2")])
    with pytest.raises(kio.DataError, match=rf"cuts\.jsonl, line 3, key '(u1|cuts\.jsonl:3)': .*{cause}"):
        kio.Dataset("cuts.jsonl")
    data = kio.Dataset("cuts.jsonl", missing="drop")
    assert [item["text"][-1] for item in data] == ["u0", "u2"]
    assert (data.report.dropped, len(data.report.problems)) == (1, 1)


@both
def test_repeated_keys_absent_texts_and_absent_audio(place):
    corpora.write_waves()
    write_lines("twice.jsonl", [cut("u0"), cut("u1"), cut("u0")])
    with pytest.raises(
        kio.DataError, match=r"'u0' is there twice, at .*line 1 and at .*twice\.jsonl, line 3"
    ):
        kio.Dataset(place.path("twice.jsonl"))
    write_lines("cuts.jsonl", [cut("u1", supervisions=[]), cut("u2", "gone.wav"), cut("u3")])
    with pytest.raises(kio.DataError, match=r"cuts\.jsonl, line 1, key 'u1': the utterance has no 'text'"):
        kio.Dataset(place.path("cuts.jsonl"))
    data = kio.Dataset(place.path("[ct]*.jsonl"), missing="drop")
    assert list(data.keys()) == ["u3"] and data.report.dropped == 3


def test_a_stale_duration_is_an_error():
    corpora.write_waves()
    write_lines("train.json", [nemo_line("u0", "audio/u9.wav")])
    with pytest.raises(kio.DataError, match=r"train\.json, key 'audio/u9\.wav': this gives 2,400 samples"):
        list(kio.Dataset("train.json").batches(max_seconds=5))


@both
def test_other_keys_and_members_are_fields(place):
    corpora.write_waves()
    write_lines("cuts.jsonl", [cut("u0", custom={"a topic": "cats\tand dogs", "score": 0.5})])
    item = kio.Dataset(place.path("cuts.jsonl"), ["language", "a topic", "score"])[0]
    assert (item["language"], item["a topic"], item["score"]) == ("en", "cats and dogs", 0.5)
    with pytest.raises(kio.MissingFileError, match="JSON key 'gender'"):
        kio.Dataset(place.path("cuts.jsonl"), ["wav", "gender"])

    np.save("matrix.npy", matrix := np.arange(6, dtype=np.float32).reshape(2, 3))
    members = {"wav": encoded(SAMPLES["u0"]), "noise.wav": encoded(SAMPLES["u1"]), "cls": b"7\n"}
    members |= {"json": b'{"text": "hello", "lang": "fr"}', "npy": Path("matrix.npy").read_bytes()}
    write_tar("a.tar", [(f"k.{suffix}", data) for suffix, data in members.items()])
    item = kio.Dataset(place.path("a.tar"), ["wav", "text", "lang", "cls", "noise.wav", "npy"])[0]
    assert (item["text"], item["lang"], item["cls"]) == (["hello"], "fr", "7")
    assert np.array_equal(samples_of(item["noise.wav"]), [SAMPLES["u1"]]) and np.array_equal(
        item["npy"], matrix
    )
    assert np.array_equal(samples_of(item["wav"]), [SAMPLES["u0"]])


@both
def test_a_field_of_json_numbers_gives_numbers(place):
    corpora.write_waves()
    given = {"age": [7, -40], "snr": [3, 0.1], "count": [1, 2**40], "digits": ["007", "12"]}
    as_text = {"mixed": [1, "a"], "flag": [True, False], "hash": [1, 2**53 + 1]}
    more = [{name: values[n] for name, values in (given | as_text).items()} for n in range(2)]
    write_lines("a.json", [nemo_line(f"u{n}", f"audio/u{n}.wav", speaker=n, **more[n]) for n in range(2)])
    data = kio.Dataset(place.path("a.json"), ["wav", "utt2spk", *given, *as_text])
    data.save("saved")
    expected = given | {"utt2spk": ["0", "1"], "mixed": ["1", "a"], "flag": ["true", "false"]}
    expected["hash"] = ["1", "9007199254740993"]
    for each in (data, kio.Dataset("saved", ["wav", *expected])):
        assert {name: [item[name] for item in each] for name in expected} == expected
        assert [type(each[0][name]) for name in ("age", "snr")] == [int, float]


@pytest.mark.parametrize("layout", [corpora.lhotse, corpora.nemo, corpora.wenet, corpora.wenet_shards])
def test_a_bom_crlf_and_blank_lines_change_nothing(layout):
    path, pattern = layout()
    text = (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes())
    Path(path).write_bytes(b"\xef\xbb\xbf\r\n" + text.replace(b"\n", b"\r\n \r\n").rstrip())
    assert_whole(kio.Dataset(path), pattern)


def test_an_ambiguous_format_names_the_argument():
    corpora.write_waves()
    write_lines("both.json", [nemo_line("u0", "audio/u0.wav") | {"key": "k", "wav": "audio/u0.wav"}])
    with pytest.raises(kio.UsageError, match='format="nemo" or format="wenet"'):
        kio.Dataset("both.json")
    assert list(kio.Dataset("both.json", format="wenet").keys()) == ["k"]
    corpora.write_shards("{}.a")
    with pytest.raises(kio.DataError, match='format="wenet"'):
        kio.Dataset("shards/*.tar")
    assert_whole(kio.Dataset("shards/*.tar", format="wenet"), "{}.a")


@both
def test_input_past_a_limit_is_refused(place):
    write_lines("deep.jsonl", [cut("u0", custom={"brackets": '\\"[' * 500}), '{"a": ' + "[" * 100_000])
    with pytest.raises(kio.LimitError, match=r"deep\.jsonl, line 2: .* limit of 100 levels"):
        kio.Dataset(place.path("deep.jsonl"), missing="drop")
    with pytest.raises(kio.LimitError, match="100,000 names"):
        kio.Dataset(place.path("{0..999}/{0..999}.tar"))
    if place.served:
        write_lines("long.jsonl", [cut("u0"), cut("u1", custom="x" * (1 << 20))])
        with pytest.raises(kio.LimitError, match=r"long\.jsonl, line 2: .*max-line-bytes"):
            kio.Dataset(place.path("long.jsonl"))


def test_a_sample_that_lacks_a_member_or_is_a_link_is_named():
    link = tarfile.TarInfo("u1.flac")
    link.type, link.linkname = tarfile.SYMTYPE, "u0.flac"
    for cause, members in {
        "no audio": sample("u1")[1:],
        "no 'text'": sample("u1")[::2],
        "a link": [link],
    }.items():
        write_tar("a.tar", [*sample("u0"), ("._u1.flac", b"x"), *members])
        with pytest.raises(kio.DataError, match=rf"a\.tar, byte [0-9]+, key 'u1': .*{cause}"):
            kio.Dataset("a.tar")
        assert list(kio.Dataset("a.tar", missing="drop").keys()) == ["u0"]


def test_the_tars_of_a_manifest_are_those_beside_it():
    path, pattern = corpora.nemo_tarred()
    write_tar("audio_0.tar", [(f"{key}.flac", sample("u0")[0][1]) for key in SAMPLES])
    assert_whole(kio.Dataset(path), pattern)
    Path("tarred/audio_0.tar").unlink()
    with pytest.raises(kio.MissingFileError, match=r"tarred/audio_0\.tar"):
        kio.Dataset(path)


@both
def test_a_replaced_tar_is_noticed(place):
    data = kio.Dataset(place.path(corpora.wenet_shards()[0]))
    shutil.copy("shards/001.tar", "shards/000.tar")
    with pytest.raises(kio.ChangedError):
        data[0]


def test_a_server_confines_and_maps_what_a_manifest_names(serve, tmp_path):
    corpora.write_waves()
    corpora.write_shards("{}")
    shutil.copytree("audio", "root/moved")
    Path("root/link.tar").symlink_to(tmp_path / "shards/000.tar")
    url = serve(tmp_path / "root", "--map", f"/old={tmp_path}/root/moved").url
    manifests = {
        "outside": cut("u0", f"{tmp_path}/audio/u0.wav"),
        "up": nemo_line("u0", "../audio/u0.wav"),
        "command": cut("u0", f"touch {tmp_path}/ran", "command"),
        "pipe": {"key": "u0", "wav": f"touch {tmp_path}/ran |"},
        "url": cut("u0", f"{url}/moved/u0.wav", "url"),
        "shards": f"{tmp_path}/shards/000.tar",
        "linked": "link.tar",
    }
    for name, line in manifests.items():
        write_lines(f"root/{name}", [line])
        with pytest.raises(kio.AccessError):
            kio.Dataset(f"{url}/{name}")[0]
    with pytest.raises(kio.AccessError):
        kio.Dataset(f"{url}/{{link,link}}.tar")
    assert not Path("ran").exists()

    write_lines("root/mapped", [cut("u0", "/old/u0.wav")])
    assert np.array_equal(samples_of(kio.Dataset(f"{url}/mapped")[0]["wav"]), [SAMPLES["u0"]])
    write_lines("root/private", ["a secret"])
    for format in None, "lhotse", "nemo", "wenet":
        with pytest.raises((kio.DataError, kio.UsageError)) as caught:
            kio.Dataset(f"{url}/private", format=format)
        assert "secret" not in str(caught.value)
