"""Data dirs with a bad file, a bad line or another encoding."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.verifying import RAMP, both, replace, write

KEYS = ["utt1", "utt2", "utt3"]


@pytest.fixture
def folder(place):
    for number in (1, 2, 3):
        soundfile.write(f"{number}.wav", RAMP[:4000] + number, 16_000)
    write("wav.scp", "utt1 1.wav", "utt2 2.wav", "utt3 3.wav")
    write("text", *(f"{key} word" for key in KEYS))
    return place.path(".")


def first_samples(data):
    [batch] = pickle.loads(pickle.dumps(data)).batches(batch_size=3, shuffle=False)
    return dict(zip(batch.keys, batch["wav"][:, 0].tolist(), strict=True))


@both
@pytest.mark.parametrize("lengths", ["headers", "utt2dur", "segments"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: soundfile.write("1.wav", np.empty(0, np.int16), 16_000), "no samples"),
        (lambda: Path("1.wav").write_bytes(b""), "empty"),
        (lambda: Path("1.wav").unlink(), "no such file"),
    ],
)
def test_bad_audio_is_dropped(folder, caplog, lengths, spoil, cause):
    spoil()
    if lengths == "utt2dur":
        write("utt2dur", *(f"{key} 0.25" for key in KEYS))
    if lengths == "segments":
        write("wav.scp", "r1 1.wav", "r2 2.wav", "r3 3.wav")
        write("segments", "utt1 r1 0 0.2", "utt2 r2 0 -1", "utt3 r3 0 0.1")
    data = kio.Dataset(folder, missing="drop")
    assert first_samples(data) == {"utt2": 2, "utt3": 3}
    assert str(data.report) == "2 kept, 1 dropped\n  1 whose audio is absent, empty or damaged: 'utt1'"
    assert cause in caplog.text
    with pytest.raises(kio.KioError, match=cause):
        kio.Dataset(folder)


@pytest.mark.parametrize("place", ["local"], indirect=True)
def test_a_pipe_runs_at_opening_only_if_its_length_is_needed(folder):
    replace("wav.scp", "2.wav", "touch ran; false |")
    write("utt2dur", *(f"{key} 0.25" for key in KEYS))
    assert kio.Dataset(folder, missing="drop").keys() == KEYS and not Path("ran").exists()
    assert kio.Dataset(folder, missing="drop", exact_lengths=True).keys() == ["utt1", "utt3"]


@pytest.mark.parametrize("place", ["local"], indirect=True)
@pytest.mark.parametrize(
    ("file", "lines", "is_found"),
    [
        ("utt2dur", ["utt1 0.25", "utt2 0.25", "utt3 0.25"], False),
        ("utt2dur", ["utt2 0.25", "utt3 0.25"], True),
        ("segments", ["utt1 utt1 0 0.2", "utt2 utt2 0 0.2", "utt3 utt3 0 0.2"], False),
        ("segments", ["utt1 utt1 0 -1", "utt2 utt2 0 -1", "utt3 utt3 0 0.2"], True),
    ],
)
def test_a_failing_pipe_does_not_stop_the_opening(folder, file, lines, is_found):
    replace("wav.scp", "1.wav", "false |")
    write(file, *lines)
    data = kio.Dataset(folder, missing="drop")
    assert data.keys() == KEYS[is_found:] and "outside" not in str(data.report)
    assert first_samples(data.subset(KEYS[1:])) == {"utt2": 2, "utt3": 3}
    with pytest.raises(kio.CommandError, match="utt1"):
        kio.Dataset(folder)


@pytest.mark.parametrize("place", ["remote"], indirect=True)
@pytest.mark.parametrize("line", ["../../outside.wav", "sox 2.wav -t wav - |"])
def test_what_a_server_refuses_is_not_dropped(folder, line):
    replace("wav.scp", "2.wav", line)
    with pytest.raises(kio.AccessError, match="utt2"):
        kio.Dataset(folder, missing="drop")


@both
def test_a_repeated_key_is_still_dropped(folder):
    replace("wav.scp", "utt3 3.wav", "utt3 3.wav\nutt1 2.wav")
    assert first_samples(kio.Dataset(folder, missing="drop")) == {"utt2": 2, "utt3": 3}


@both
def test_dropping_no_utterance_changes_no_state(folder):
    replace("wav.scp", "utt1", "unused absent.wav\nutt1")
    write("segments", *(f"{key} {key} 0 0.1" for key in KEYS))
    strict, dropping = (kio.Dataset(folder, missing=how).batches(batch_size=1) for how in ("error", "drop"))
    assert strict.state_dict() == dropping.state_dict()


@both
@pytest.mark.parametrize("line", ["utt2 0.12 0.12", "utt2 0,1 0,2", ""])
def test_a_bad_segment_is_dropped(folder, line):
    write("segments", "utt1 utt1 0 0.2", f"utt2 {line}", "utt3 utt3 0.05 0.25")
    data = kio.Dataset(folder, missing="drop")
    assert first_samples(data) == {"utt1": 1, "utt3": 803}
    assert str(data.report) == "2 kept, 1 dropped\n  1 whose line of segments is malformed: 'utt2'"
    with pytest.raises(kio.DataError, match="key 'utt2': expected RECORDING START END"):
        kio.Dataset(folder)


@both
def test_segments_of_which_none_has_a_recording_are_reported(folder):
    write("segments", *(f"{key} absent 0 -1" for key in KEYS))
    with pytest.raises(kio.DataError, match=r"used.\n  3 whose recording is not in wav\.scp[^\n]*\nThat"):
        kio.Dataset(folder, missing="drop")


@both
@pytest.mark.parametrize("bad", KEYS)
def test_a_number_that_does_not_read_is_quoted_with_its_key(folder, bad):
    write("utt2dur", *(f"{key} {'0,25' if key == bad else '0.25'}" for key in KEYS))
    for fields in (["wav"], ["wav", "utt2dur"]):
        with pytest.raises(kio.DataError, match=f"'{bad}'.*'0,25'"):
            kio.Dataset(folder, fields)


@both
@pytest.mark.parametrize("held", [True, False])
def test_transcripts_in_another_encoding(place, folder, caplog, held):
    def words(**options):
        source = folder if held else {"text": f"ark:{place.path('text')}"}
        return [example["text"] for example in kio.Dataset(source, **options)]

    text = "utt1 你好 世界\nutt2 天气 很好\nutt3 谢谢\n"
    expected = [["你好", "世界"], ["天气", "很好"], ["谢谢"]]
    Path("text").write_bytes(text.encode())
    assert words() == expected and not caplog.text
    assert words(encoding="utf8") == expected and not caplog.text
    assert words(encoding="latin-1") != expected and "text seems to be UTF-8" in caplog.text
    caplog.clear()
    Path("text").write_bytes(text.encode("gbk"))
    assert words(encoding="gbk") == expected and not caplog.text
    assert words() != expected and "text is not UTF-8" in caplog.text
    with pytest.raises(kio.DataError, match="key 'utt1': the line is not valid utf-8"):
        words(encoding="utf-8")
    for encoding in ("no-such", "utf-16", "base64", 8):
        with pytest.raises(kio.UsageError, match="encoding"):
            words(encoding=encoding)
