import os
import pickle
import wave

import kaldi_native_io as knio
import numpy as np
import pytest

import kio_client as kio
from tests.support.data_dirs import assert_padded, write_lines
from tests.support.servers import Server

SEGMENTS = ["a-1 a 0 0.75", "a-2 a 1.00099 1.503", "a-3 a 1.5 -1", "b-1 b 0.25 1.2", "c-1 c 0.1 0.6 1"]


def write_wave(path, samples, rate=8000):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(samples), 2, rate, 0, "NONE", ""))
        file.writeframes(samples.T.astype("<i2").tobytes())


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """Read-only, since a server follows no pipe that it finds under a writable folder."""
    server = Server(tmp_path_factory.mktemp("audio"))
    yield server
    server.stop()


@pytest.fixture
def recordings(root):
    """Mono, mono behind a pipe, and stereo."""
    random = np.random.default_rng(0)
    shapes = {"a": (1, 16000), "b": (1, 8000), "c": (2, 6000)}
    samples = {name: random.integers(-9000, 9000, shape) for name, shape in shapes.items()}
    for name, each in samples.items():
        write_wave(root / f"{name}.wav", each)
    write_lines(root / "wav.scp", [f"a {root}/a.wav", f"b cat {root}/b.wav |", f"c {root}/c.wav"])
    return samples


@pytest.mark.parametrize("preload", [False, True])
def test_segments_are_cut_as_extract_segments_does(root, recordings, reach, kaldi, preload):
    write_lines(root / "segments", SEGMENTS)
    kaldi(f"extract-segments scp:{root}/wav.scp {root}/segments ark:{root}/expected.ark")
    with knio.SequentialWaveReader(f"ark:{root}/expected.ark") as table:
        expected = {key: value.data.numpy()[0].copy() for key, value in table}
    data = pickle.loads(pickle.dumps(kio.Dataset(reach(root), preload=preload)))
    assert data.keys() == list(expected)
    assert data["a-2"]["wav"] == kio.WaveData(8000, expected["a-2"])
    for batch in data.batches(max_frames=13_000):
        assert_padded(batch, "wav", expected)
        assert batch["wav"].size <= 13_000
        assert batch.sample_rates == {"wav": 8000}
    # b-1 overshoots its recording.
    assert data.lengths.tolist() == [6000, 4016, 4000, 7600, 4000]
    assert kio.Dataset(reach(root), exact_lengths=True).lengths.tolist() == list(map(len, expected.values()))
    assert {example["wav"].data.shape for example in data.crop(500)} == {(1, 500)}


def test_whole_recordings_take_their_lengths_from_headers_or_utt2dur(root, recordings, reach):
    data = kio.Dataset(reach(root))
    assert data.lengths.tolist() == [16000, 8000, 6000]
    [stereo] = data.subset(["c"]).batches(batch_size=1)
    np.testing.assert_array_equal(stereo["wav"], [recordings["c"]])
    with pytest.raises(kio.DataError, match="one channel count"):
        list(data.batches(batch_size=3))

    write_lines(root / "utt2dur", ["a 1.99", "b 1.5"])
    data = kio.Dataset(reach(root))
    assert data.lengths.tolist() == [15920, 12000, 6000]
    np.testing.assert_array_equal(data["a"]["wav"].data, recordings["a"])
    np.testing.assert_array_equal(
        data.crop(100)["a"]["wav"].data[0], kio.transforms.crop(recordings["a"][0], 100, key="a")
    )
    with pytest.raises(kio.DataError, match=r"utt2dur, key 'b'.*12,000 samples at 8000 Hz.*8,000"):
        data["b"]


def test_a_batch_of_mixed_rates_is_refused(root, recordings):
    write_wave(root / "b.wav", recordings["b"], rate=16000)
    with pytest.raises(kio.DataError, match="one sample rate"):
        list(kio.Dataset(root).subset(["a", "b"]).batches(batch_size=2))


def test_a_segment_needs_its_own_recording_once_and_no_other(root, recordings):
    write_lines(root / "wav.scp", ["unused no.wav", *(f"{name} {root}/{name}.wav" for name in "abcb")])
    write_lines(root / "segments", [*SEGMENTS, "z-1 z 0 -1"])
    with pytest.raises(
        kio.DataError, match=r"2 whose recording is not in wav\.scp exactly once: 'b-1', 'z-1'"
    ):
        kio.Dataset(root)
    assert kio.Dataset(root, missing="drop").lengths.tolist() == [6000, 4016, 4000, 4000]


def test_exact_lengths_find_the_segments_outside_their_recordings(root, recordings, reach):
    write_lines(
        root / "segments", ["a-0 a 1 2.6", *SEGMENTS[:2], "b-2 b 3 -1", *SEGMENTS[2:], "c-2 c 0 0.5 2"]
    )
    with pytest.raises(
        kio.DataError, match="3 whose segment lies outside its recording: 'a-0', 'b-2', 'c-2'"
    ):
        kio.Dataset(reach(root), exact_lengths=True)
    data = kio.Dataset(reach(root), exact_lengths=True, missing="drop")
    assert (data.lengths.tolist(), data.report.dropped) == ([6000, 4016, 4000, 6000, 4000], 3)

    os.truncate(root / "c.wav", 1000)
    with pytest.raises(kio.DataError, match=r"c\.wav"):
        kio.Dataset(reach(root), exact_lengths=True)


def test_an_open_ended_segment_past_its_recording_is_found_without_exact_lengths(root, recordings, reach):
    write_lines(root / "segments", ["a-0 a 2.5 -1", *SEGMENTS, "c-2 c 0.25 -1"])
    with pytest.raises(kio.DataError, match="1 whose segment lies outside its recording: 'a-0'"):
        kio.Dataset(reach(root))
    data = kio.Dataset(reach(root), missing="drop")
    assert (data.lengths.tolist(), data.report.dropped) == ([6000, 4016, 4000, 7600, 4000, 4000], 1)

    os.truncate(root / "c.wav", 1000)
    with pytest.raises(kio.DataError, match=r"c\.wav"):
        kio.Dataset(reach(root))


def test_a_crop_of_samples_refuses_labels_of_frames(root, recordings):
    write_lines(root / "ali", [name + " 7" * (each.shape[1] // 80) for name, each in recordings.items()])
    with pytest.raises(kio.UsageError, match="crop cannot keep 'ali' aligned"):
        kio.Dataset(root, tables={"ali": kio.Field(f"ark:{root}/ali", "int32_vector")}).crop(800)


@pytest.mark.parametrize("line", ["", "a", "a 1", "a one 2", "a 2 1", "a -1 1", "a 0 nan", "a 0 1 0 0"])
def test_a_malformed_segment_is_named(root, recordings, line):
    write_lines(root / "segments", [f"bad {line}"])
    with pytest.raises(kio.DataError, match="segments, key 'bad': expected RECORDING START END"):
        kio.Dataset(root)
