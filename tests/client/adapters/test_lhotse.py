import numpy as np
import pytest

import kio_client as kio
from kio_server.cli.demo import SAMPLE
from tests.support.audio_dirs import make_audio_dir, noise
from tests.support.data_dirs import make_data_dir, write_lines

pytestmark = pytest.mark.heavy


@pytest.fixture
def lhotse():
    return pytest.importorskip("lhotse")


@pytest.fixture
def adapter(lhotse):
    return pytest.importorskip("kio_client.adapters.lhotse")


@pytest.fixture
def cuts(adapter, corpus_url):
    return adapter.load_cuts(corpus_url, 16000)


def test_a_stored_manifest_gives_the_features_of_copy_feats(lhotse, cuts, corpus, tmp_path):
    cuts.to_file(tmp_path / "cuts.jsonl.gz")
    stored = lhotse.CutSet.from_file(tmp_path / "cuts.jsonl.gz")
    lhotse.validate(stored, read_data=True)
    assert [cut.id for cut in stored] == corpus.keys
    for cut in stored:
        np.testing.assert_array_equal(cut.load_features(), corpus.feats[cut.id], strict=True)
        [supervision] = cut.supervisions
        assert supervision.text == " ".join(corpus.text[cut.id])
        assert supervision.speaker == corpus.utt2spk[cut.id]
        assert supervision.duration == cut.duration == len(corpus.feats[cut.id]) / 100


@pytest.mark.parametrize(
    ("listing", "extension"), [("headers", "wav"), ("segments", "wav"), ("segments", "flac")]
)
def test_stored_cuts_give_the_audio_of_a_data_dir(lhotse, adapter, serve, tmp_path, listing, extension):
    waves = {"a": noise(16000, 0.7), "bü": noise(22050, 0.313), "c": noise(8000, 0.4, channels=2)}
    folder = make_audio_dir(tmp_path / "with space", waves, listing, extension)
    adapter.load_cuts(serve(tmp_path).url + "/with space").to_file(tmp_path / "cuts.jsonl")
    cuts = lhotse.CutSet.from_file(tmp_path / "cuts.jsonl").to_eager()
    lhotse.validate(cuts, read_data=True)
    assert [(cut.id, cut.supervisions[0].text) for cut in cuts][:2] == [("a", "word"), ("bü", "word word")]
    for cut, (rate, samples) in zip(cuts, waves.values(), strict=True):
        assert (cut.sampling_rate, cut.start) == (rate, 0.5 if listing == "segments" else 0)
        np.testing.assert_array_equal(
            cut.load_audio(), np.atleast_2d(samples.T) / np.float32(32768), strict=True
        )
        # Lhotse's own reading of the file is the oracle for parts and transforms.
        own = lhotse.utils.fastcopy(
            cut, recording=lhotse.Recording.from_file(folder / f"{cut.id}.{extension}")
        )
        for change in lambda c: c.truncate(offset=0.10003, duration=0.01003), lambda c: c.resample(12000):
            np.testing.assert_array_equal(change(cut).load_audio(), change(own).load_audio())


def test_segments_share_a_recording_and_choose_a_channel(adapter, tmp_path):
    rate, samples = noise(8000, 2, channels=2)
    folder = make_audio_dir(tmp_path / "calls", {"call": (rate, samples)})
    write_lines(
        folder / "segments", ["a call 0.25 1 0", "b call 1.5 -1 1", "c call 1.75 2.2 1", "d call 7 8"]
    )
    (folder / "text").unlink()
    with pytest.raises(kio.DataError, match="'d'"):
        adapter.load_cuts(folder)
    cuts = adapter.load_cuts(folder, missing="drop")
    assert {cut.recording.id for cut in cuts} == {"call"}
    for cut, part in zip(cuts, [samples[2000:8000, 0], samples[12000:, 1], samples[14000:, 1]], strict=True):
        np.testing.assert_array_equal(cut.load_audio()[0] * 32768, part)
    with pytest.raises(kio.DataError, match="has 8000 Hz, but sampling_rate is 16000"):
        adapter.load_cuts(folder, 16000, missing="drop")


def test_a_cut_has_features_and_audio_if_asked(lhotse, adapter, serve):
    url = serve(SAMPLE).url
    both, features_only = adapter.load_cuts(url, recordings=True), adapter.load_cuts(url, 16000)
    lhotse.validate(both, read_data=True)
    for cut, plain in zip(both, features_only, strict=True):
        assert not plain.has_recording
        np.testing.assert_array_equal(cut.load_features(), plain.load_features())
        audio = lhotse.Recording.from_file(SAMPLE / f"{cut.id}.flac").load_audio()
        np.testing.assert_array_equal(cut.load_audio(), audio[:, : cut.num_samples])
    with pytest.raises(kio.DataError, match="Is frame_shift right"):
        adapter.load_cuts(url, recordings=True, frame_shift=0.03)
    with pytest.raises(kio.UsageError, match="needs the sampling_rate"):
        adapter.load_cuts(url)


def test_optional_files_are_used_where_they_exist(adapter, corpus, corpus_url):
    key = corpus.keys[0]
    (corpus.path / "text").unlink()
    write_lines(corpus.path / "frame_shift", ["0.03"])
    write_lines(corpus.path / "utt2lang", [f"{key} de"])
    write_lines(corpus.path / "spk2gender", [f"{corpus.utt2spk[key]} f"])
    first, *_, last = adapter.load_cuts(corpus_url, 8000)
    assert (first.frame_shift, first.num_frames) == (0.03, len(corpus.feats[key]))
    described = [(each.text, each.language, each.gender) for each in first.supervisions + last.supervisions]
    assert described == [(None, "de", "f"), (None, None, None)]


def test_a_shift_that_is_not_whole_samples_adds_no_frame(lhotse, adapter, tmp_path):
    folder = make_data_dir(tmp_path / "long", [3000], speakers=1)
    [cut] = adapter.load_cuts(folder.path, 22050)
    lhotse.validate(cut)
    np.testing.assert_array_equal(cut.load_features(), folder.feats[cut.id])
    with pytest.raises(kio.UsageError, match="less than a sample"):
        adapter.load_cuts(folder.path, 16000, frame_shift=0)


def test_a_key_without_a_transcript_is_reported_or_dropped(adapter, corpus, corpus_url):
    corpus.rewrite("text", lambda lines: lines[1:])
    with pytest.raises(kio.DataError, match="1 without 'text'"):
        adapter.load_cuts(corpus_url, 16000)
    assert list(adapter.load_cuts(corpus_url, 16000, missing="drop").ids) == corpus.keys[1:]


def test_each_load_is_one_call_for_its_own_rows(adapter, serve, tmp_path, calls):
    folder = make_data_dir(tmp_path / "long", [3000], speakers=1, dim=40)
    [cut] = adapter.load_cuts(serve(folder.path).url, 16000)
    calls.clear()
    np.testing.assert_array_equal(cut.load_features(), folder.feats[cut.id])
    part = cut.truncate(offset=10, duration=0.3).load_features()
    np.testing.assert_array_equal(part, folder.feats[cut.id][1000:1030])
    assert [call.method for call in calls] == ["Fetch", "Fetch"]
    assert calls[1].received < calls[0].received / 50


def test_offsets_work_as_in_a_slice(adapter, corpus, corpus_url, calls):
    key, feats = next(iter(corpus.feats.items()))
    end = len(feats)
    for offsets in [(0, None), (4, None), (4, 9), (4, end), (4, end + 1), (end + 3, end + 5), (9, 4)]:
        found = adapter.KioReader(f"{corpus_url}/feats.ark").read(key, *offsets)
        np.testing.assert_array_equal(found, feats[slice(*offsets)], strict=True)
    assert [call.method for call in calls].count("Describe") == 1


def test_faults_raise(adapter, corpus, corpus_url):
    ark = corpus.path / "feats.ark"
    ark.write_bytes(ark.read_bytes()[:-9])
    reader = adapter.KioReader(f"{corpus_url}/feats.scp")
    with pytest.raises(kio.MissingKeyError, match="nobody"):
        reader.read("nobody")
    with pytest.raises(kio.DataError, match=corpus.keys[-1]):
        reader.read(corpus.keys[-1], 0, 99)


def test_changed_files_raise_until_the_cuts_are_loaded_again(adapter, cuts, corpus, corpus_url):
    key = corpus.keys[0]
    with kio.create(f"ark,scp:{corpus.path}/feats.ark,{corpus.path}/feats.scp", kind="float_matrix") as table:
        for each, feats in corpus.feats.items():
            table[each] = feats + 1
    for _ in range(2):
        with pytest.raises(kio.ChangedError):
            cuts[key].load_features()
    renewed = adapter.load_cuts(corpus_url, 16000)
    np.testing.assert_array_equal(renewed[key].load_features(), corpus.feats[key] + 1)


@pytest.mark.parametrize("direction", ["right", "left"])
def test_a_batch_is_one_call_and_equals_lhotses_own(lhotse, adapter, cuts, calls, direction):
    from lhotse.dataset import PrecomputedFeatures

    batch = lhotse.CutSet.from_cuts(
        [
            cuts[0],
            cuts[2].truncate(offset=0.123, duration=0.256),
            cuts[3].pad(duration=0.3),
            cuts[4].append(cuts[5]),
            cuts[6].mix(cuts[0], offset_other_by=0.1, snr=10),
            cuts[7].move_to_memory(),
        ]
    )
    expected = PrecomputedFeatures()(batch, pad_direction=direction)
    calls.clear()
    found = adapter.KioFeatures()(batch, pad_direction=direction)
    assert [call.method for call in calls] == ["Fetch"]
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_recipes_data_loader(adapter, cuts, corpus, start):
    from lhotse.dataset import K2SpeechRecognitionDataset, SimpleCutSampler
    from torch.utils.data import DataLoader

    data = K2SpeechRecognitionDataset(input_strategy=adapter.KioFeatures(), return_cuts=True)
    sampler = SimpleCutSampler(cuts, max_cuts=5, shuffle=True)
    seen = []
    for batch in DataLoader(data, None, sampler=sampler, num_workers=1, multiprocessing_context=start):
        supervisions = batch["supervisions"]
        for feats, cut, frames in zip(
            batch["inputs"], supervisions["cut"], supervisions["num_frames"], strict=True
        ):
            np.testing.assert_array_equal(feats[:frames].numpy(), corpus.feats[cut.id])
            seen.append(cut.id)
    assert sorted(seen) == corpus.keys
