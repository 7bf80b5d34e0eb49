"""`kio verify DIR`: the files of a data dir against each other."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.archives import write_table
from tests.support.verifying import RAMP, both, flip, replace, write


@pytest.fixture
def data_dir(place):
    """A sound one, in the working directory."""
    write_table("feats.ark", dict.fromkeys(["a1", "a2", "b1"], np.ones((5, 4), np.float32)), "feats.scp")
    write_table("cmvn.ark", dict.fromkeys("ab", np.ones((2, 5), np.float32)), "cmvn.scp")
    with kio.create("ark,scp:vad.ark,vad.scp") as writer:
        for key in ("a1", "a2", "b1"):
            writer[key] = np.ones(5, np.float32)
    soundfile.write("r.wav", RAMP, 8000)
    write("wav.scp", "ra r.wav", "rb r.wav")
    write("segments", "a1 ra 0 1", "a2 ra 1 -1", "b1 rb 0.5 2.2 0")
    write("text", "a1 one", "a2 two words", "b1 three")
    write("utt2spk", "a1 a", "a2 a", "b1 b")
    write("spk2utt", "a a1 a2", "b b1")
    write("utt2num_frames", "a1 5", "a2 5", "b1 5")
    write("utt2dur", "a1 1.01", "a2 1", "b1 1.7")
    write("reco2dur", "ra 2", "rb 2.00")
    write("utt2spk.bak", "old a")
    return place.path(".")


@both
@pytest.mark.parametrize(
    ("name", "old", "new", "expected", "words"),
    [
        ("text", "one", "1", [], ""),
        ("text", " three", "", [("dataset", None)], "1 with an empty transcript: 'b1'"),
        ("utt2num_frames", "a2 5", "a2 6", [("mismatch", "a2")], "says 6 frames, but the features have 5"),
        ("utt2num_frames", "5\na2 5", "x\na2 4", [("malformed", "a1"), ("mismatch", "a2")], "a number"),
        ("text", "a1 one\n", "", [("missing", "a1")], "utt2spk but not in text"),
        (
            "text",
            "a1 ",
            "a1\xa0",
            [("odd-key", "a1\xa0one"), ("missing", "a1"), ("missing", "a1\xa0one")],
            r"\xa0",
        ),
        ("text", "three", "three\na1 again", [("duplicate", "a1")], "text, byte 3"),
        ("text", "a2", "a\0", [("unreadable", None)], "text, byte 7"),
        ("wav.scp", "rb", "rc", [("missing", "rb"), ("missing", "rc")], "reco2dur but not in wav.scp"),
        ("cmvn.scp", "b ", "c ", [("missing", "b"), ("missing", "c")], "spk2utt but not in cmvn.scp"),
        ("cmvn.scp", "\n", "[:,0:2]\n", [("mismatch", "a"), ("mismatch", "b")], "are for 2 columns"),
        ("vad.scp", ":3\n", ":3[0:3]\n", [("mismatch", "a1")], "it has 4 items"),
        (
            "utt2dur",
            "1.01\na2 1",
            "3\na2 1,0",
            [("mismatch", "a1"), ("malformed", "a2")],
            "segments gives 1 s",
        ),
        ("reco2dur", "2.00", "2.2", [("mismatch", "rb")], "says 2.2 s, but wav.scp gives 2 s"),
        ("segments", "0.5 2.2", "1.5 3.2", [("mismatch", "b1")], "after the recording, which is 2 s long"),
        ("segments", "0 1", "1 0", [("malformed", "a1")], "RECORDING START END"),
        ("segments", "2.2 0", "2.2 65536", [("malformed", "b1")], "[CHANNEL]"),
        ("utt2spk", "a2 a", "a2 b", [("mismatch", "a")], "does not give 'a2' this speaker"),
        ("utt2spk", "a2 a", "a2 a b", [("malformed", "a2")], "one speaker"),
        ("spk2utt", " a2", "", [("mismatch", "a2")], "under no speaker"),
    ],
)
def test_a_data_dir(data_dir, check, name, old, new, expected, words):
    replace(name, old, new)
    assert check(data_dir) == expected and words in check.text


@both
def test_a_data_dir_with_little_in_it(place, check):
    soundfile.write("r.wav", RAMP, 8000)
    soundfile.write("fast.wav", RAMP, 16_000)
    write("wav.scp", "a r.wav", "b fast.wav", "c r.wav")
    write("text", "a one", "b two")
    assert check(place.path(".")) == [("dimension", "b"), ("missing", "c")]
    write("utt2dur", "a 2", "b 2", "c 2")
    assert ("mismatch", "b") in check(place.path("."))
    write("text")
    Path("utt2dur").unlink()
    write("feats.scp")
    assert [key for _, key in check(place.path("."))] == ["b", "a", "b", "c"]


@both
def test_utterances_that_cannot_share_a_batch(place, check):
    soundfile.write("mono.wav", RAMP, 8000)
    soundfile.write("stereo.wav", np.stack([RAMP, RAMP], axis=1), 8000)
    write("wav.scp", "a mono.wav", "b stereo.wav", "c mono.wav")
    assert check(place.path(".")) == [("dimension", "b")] and "channel count of 2" in check.text
    write("segments", "a1 a 0 1", "b1 b 0 1 1", "c1 c 0 1")
    assert check(place.path(".")) == []
    replace("segments", "0 1 1", "0 1")
    assert check(place.path(".")) == [("dimension", "b1")]


@both
def test_text_that_is_not_utf8(data_dir, check):
    Path("text").write_bytes("a1 one\na2 你好 世界\nb1 天气\n".encode("gbk"))
    assert check(data_dir) == [("encoding", "a2")] and "not UTF-8, in this and 1 more" in check.text


@both
def test_the_sums_of_a_data_dir(data_dir, check, tmp_path_factory):
    sums = str(tmp_path_factory.mktemp("sums") / "sums.gz")
    Path(sums).write_bytes(gzip.compress(b"kio-sums 1\n"))
    assert check(data_dir, "--write-sums", sums) == check(".", "--sums", sums) == []
    flip("r.wav", 1000)
    replace("text", "two", "too")
    Path("spk2utt").unlink()
    assert check(data_dir, "--sums", sums) == [("checksum", key) for key in ("ra", "rb", "a2", None)]
    with pytest.raises(kio.UsageError, match="of a data dir, not of one table"):
        check("feats.scp", "--sums", sums)
