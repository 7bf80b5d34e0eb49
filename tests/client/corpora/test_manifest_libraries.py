"""Sets that Lhotse and webdataset write give what those libraries read from them."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.corpora import samples_of
from tests.support.speech import speech
from tests.support.verifying import both

pytestmark = pytest.mark.heavy


def make_cuts():
    import lhotse

    soundfile.write("mono.flac", speech(), 16000)
    soundfile.write("three.wav", np.stack([speech(), speech()[::-1], -speech() // 2], 1), 16000)
    mono, three = (lhotse.Recording.from_file(name).to_cut() for name in ("mono.flac", "three.wav"))
    part = mono.truncate(offset=0.12347, duration=0.60003)
    cuts = {
        "whole.1": mono,
        "pärt": part,
        "channels": three,
        "second": three.with_channels(1).truncate(offset=0.2, duration=0.5),
        "last-two": three.with_channels([1, 2]),
        "slow": part.perturb_speed(0.9),
        "fast": mono.perturb_speed(1.1),
        "narrow": part.resample(8000),
        "both": part.resample(22050).perturb_speed(1.1),
    }
    for key, cut in cuts.items():
        cuts[key] = cut = cut.with_id(key)
        said = {"channel": cut.channel, "text": f"the words of {key}", "speaker": key[0]}
        cut.supervisions = [lhotse.SupervisionSegment(key, cut.recording_id, 0, cut.duration, **said)]
    return lhotse.CutSet.from_cuts(cuts.values())


def assert_gives(data, cuts):
    assert list(data.keys()) == [cut.id for cut in cuts]
    for item, cut in zip(data, cuts, strict=True):
        got, expected, [said] = samples_of(item["wav"]), cut.load_audio() * 32768, cut.supervisions
        assert (item["text"], item["utt2spk"]) == (said.text.split(), said.speaker)
        assert (got.shape, item["wav"].sample_freq) == (expected.shape, cut.sampling_rate), cut.id
        if cut.recording.transforms:  # The two resamplers' filters differ near half the sample rate.
            assert np.linalg.norm(got - expected) < 0.02 * np.linalg.norm(expected), cut.id
        else:
            assert np.array_equal(got, expected), cut.id


def test_transformed_cuts_start_at_the_same_sample_and_keep_the_same_band(tmp_path):
    """Both filters treat these tones alike. A start that is one sample off gives an error of about 50%."""
    import lhotse

    times = np.arange(16000) / 16000
    tones = sum(np.sin(2 * np.pi * hertz * times + hertz) for hertz in (211, 733, 1409, 1987, 5501)) / 6
    soundfile.write(tmp_path / "tones.flac", tones, 16000)
    whole, cuts = lhotse.Recording.from_file(tmp_path / "tones.flac").to_cut(), []
    for start in range(800, 812):
        part = whole.truncate(offset=start / 16000, duration=0.60003)
        slow, fast, narrow = part.perturb_speed(0.9), part.perturb_speed(1.1), part.resample(8000)
        cuts += [slow, fast, narrow, slow.resample(22050), fast.resample(8000), narrow.resample(16000)]
        cuts += [part.resample(22050).perturb_speed(1.1), narrow.perturb_speed(0.9).resample(16000)]
        cuts += [whole.perturb_speed(speed).truncate(offset=part.start, duration=0.5) for speed in (0.9, 1.1)]
    lhotse.CutSet.from_cuts(cut.with_id(str(n)) for n, cut in enumerate(cuts)).to_file(
        tmp_path / "cuts.jsonl"
    )
    for item, cut in zip(kio.Dataset(tmp_path / "cuts.jsonl"), cuts, strict=True):
        got, expected = (each[0, 100:-100] for each in (samples_of(item["wav"]), cut.load_audio() * 32768))
        assert np.linalg.norm(got - expected) < 0.01 * np.linalg.norm(expected), cut


@both
def test_cuts_and_shar(place):
    import lhotse

    cuts = make_cuts()
    cuts.to_file("cuts.jsonl.gz")
    assert_gives(kio.Dataset(place.path("cuts.jsonl.gz")), cuts)

    Path("shar").mkdir()
    cuts.to_shar("shar", fields={"recording": "flac"}, shard_size=4)
    assert_gives(kio.Dataset(place.path("shar")), lhotse.CutSet.from_shar(in_dir="shar").to_eager())

    (cuts + lhotse.CutSet.from_cuts([cuts[0].pad(duration=9).with_id("padded")])).to_file("mixed.jsonl")
    with pytest.raises(kio.DataError, match=r"key 'padded': .*MixedCut"):
        kio.Dataset(place.path("mixed.jsonl"))
    assert_gives(kio.Dataset(place.path("mixed.jsonl"), missing="drop"), cuts)


@both
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_webdataset(place):
    import webdataset

    with webdataset.ShardWriter("%03d.tar", maxcount=3, verbose=0) as writer:
        for number in range(7):
            soundfile.write(file := io.BytesIO(), speech()[number * 999 :], 16000, format="FLAC")
            key = f"v1.0/{'é' * 30 * number}{number}"
            writer.write({"__key__": key, "flac": file.getvalue(), "txt": f"n° {number}", "json": {"a": "b"}})
    expected = list(webdataset.WebDataset("{000..002}.tar", shardshuffle=False).decode())
    data = kio.Dataset(place.path("{000..002}.tar"), ["wav", "text", "a"])
    assert list(data.keys()) == [sample["__key__"] for sample in expected]
    for item, sample in zip(data, expected, strict=True):
        assert (item["text"], item["a"]) == (sample["txt"].split(), sample["json"]["a"])
        samples, _ = soundfile.read(io.BytesIO(sample["flac"]), dtype="int16")
        assert np.array_equal(samples_of(item["wav"]), [samples])
