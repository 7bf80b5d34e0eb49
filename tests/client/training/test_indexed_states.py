"""What a stored index changes about a loader's state, and what it must not."""

import json
import shutil
from pathlib import Path

import pytest

import kio_client as kio
from tests.support.data_dirs import make_data_dir
from tests.support.indexes import flip_bit, index, write_wave

pytestmark = pytest.mark.parametrize("place", ["local", "remote"], indirect=True)


def state_of(loader):
    next(iter(loader))
    return json.loads(json.dumps(loader.state_dict()))


def test_an_index_changes_no_plan_and_an_earlier_state_resumes(place):
    make_data_dir(place.folder / "data")

    def loader():
        return kio.Dataset(place.path("data")).cmvn().batches(max_frames=150, seed=3)

    running = loader()
    planned, state = [batch.keys for batch in running], state_of(loader())
    index("scp:data/feats.scp", "scp:data/cmvn.scp")
    index("ark:data/text", "ark:data/utt2spk", "--kind", "token_vector")
    resumed = loader()
    resumed.load_state_dict(state)
    assert [batch.keys for batch in resumed] == planned[1:]
    assert [batch.keys for batch in running] == planned
    assert len(state_of(loader())["data"]["indexes"].split()) == 2


@pytest.mark.parametrize("segments", [False, True])
def test_a_strict_resume_sees_a_change_outside_the_sample(place, segments):
    Path("data").mkdir()
    for number in range(257):  # of so many files, every second one is sampled
        write_wave(f"data/{number}.wav", 800)
    Path("data/wav.scp").write_text("".join(f"r{number} data/{number}.wav\n" for number in range(257)))
    if segments:
        Path("data/segments").write_text("a r0 0 0.05\nb r1 0 0.05\n")

    def loader():
        return kio.Dataset(place.path("data"), preload=True).batches(batch_size=1)

    def noisy():
        return kio.Dataset("speech").add_noise(place.path("data")).batches(batch_size=1)

    Path("speech").mkdir()
    Path("speech/wav.scp").write_text("a data/0.wav\n")
    unindexed = state_of(loader())
    index("data")
    state, noisy_state = state_of(loader()), state_of(noisy())
    index("data")
    loader().load_state_dict(state)

    flip_bit("data/1.wav", 100)
    index("data")
    loader().load_state_dict(unindexed)
    loader().load_state_dict(state, strict=False)
    with pytest.raises(kio.UsageError, match="stored index"):
        loader().load_state_dict(state)
    with pytest.raises(kio.UsageError, match="stored index"):
        noisy().load_state_dict(noisy_state)
    shutil.rmtree("data/.kio")
    with pytest.raises(kio.UsageError, match="stored index"):
        loader().load_state_dict(state)


def test_a_state_holds_the_index_of_transcripts_that_were_converted(place):
    make_data_dir(place.folder / "data")
    index("ark:data/text", "--kind", "token_vector")
    plain, converted = (
        state_of(kio.Dataset({"text": f"ark:{place.path('data/text')}"}, encoding=each).batches(batch_size=2))
        for each in (None, "gbk")
    )
    assert converted["data"]["indexes"] == plain["data"]["indexes"]


def test_an_edited_text_is_refused_with_the_remedy_and_read_once_it_is_indexed_again(place):
    data = make_data_dir(place.folder / "data")
    (data.path / "ali.scp").unlink()  # its kind cannot be detected
    index("data")
    data.rewrite("text", lambda lines: [f"{line} more" for line in lines])
    with pytest.raises(kio.StorageError, match=r"data/text has \d+ bytes.*run `kio index` again"):
        kio.Dataset(place.path("data"))
    index("data")
    assert kio.Dataset(place.path("data"))[0]["text"][-1] == "more"
