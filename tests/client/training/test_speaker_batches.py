"""Batches by speaker, and `drop_last`."""

import warnings
from collections import Counter

import numpy as np
import pytest

import kio_client as kio
from kio_client.training._planning.speakers import plan_speakers
from tests.support.data_dirs import DIM, make_data_dir, write_lines
from tests.support.ranks import run_ranks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lengths = np.random.default_rng(0).integers(9, 90, 203)
    return make_data_dir(tmp_path_factory.mktemp("speakers") / "train", lengths, speakers=11)


@pytest.fixture(scope="module")
def data(folder):
    return kio.Dataset(folder.path, preload=True)


def contents(batches):
    return [(batch.keys, batch["feats"].tobytes()) for batch in batches]


def greedy_batches(groups, speakers):
    """Taking from the speakers that have most groups left is known to give the most batches."""
    groups, batches = sorted(groups), 0
    while len(groups) >= speakers and groups[-speakers]:
        groups = sorted(groups[:-speakers] + [count - 1 for count in groups[-speakers:]])
        batches += 1
    return batches


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_has_as_many_batches_of_different_speakers_as_can_be_formed(seed):
    random = np.random.default_rng(seed)
    labels = random.zipf(1.5, random.integers(1, 400)) % 25
    speakers, per_speaker = random.integers(1, 6, 2).tolist()
    plan = plan_speakers(labels, np.zeros_like(labels), speakers, per_speaker, seed, 0)
    assert len(plan.ends) == greedy_batches(np.bincount(labels) // per_speaker, speakers)
    assert len(set(plan.order)) == len(plan.order)
    for batch in labels[plan.order].reshape(-1, speakers, per_speaker):
        assert (batch == batch[:, :1]).all()
        assert len(set(batch[:, 0])) == speakers


def test_what_is_left_out_and_who_meets_whom_change():
    labels = np.arange(630) // 21
    plans = [plan_speakers(labels, np.zeros_like(labels), 3, 2, 0, epoch) for epoch in range(6)]
    assert len(set(np.concatenate([plan.order for plan in plans]))) == 630
    assert len({frozenset(batch) for batch in labels[plans[0].order].reshape(-1, 6)}) > 80


def test_speaker_batches_resume_on_other_world_sizes(data, folder):
    chunks = data.encode("utt2spk").crop(seconds=0.5, pad="repeat")
    settings = {"epoch": 1, "speakers": 3, "per_speaker": 2}
    unbroken = run_ranks(chunks, [(1, None)], **settings)
    for batch in unbroken:
        assert batch["feats"].shape == (6, 50, DIM)
        assert [*Counter(folder.utt2spk[key] for key in batch.keys).values()] == [2, 2, 2]
        assert batch["utt2spk"][::2].tolist() == batch["utt2spk"][1::2].tolist()
    resumed = run_ranks(chunks, [(8, 1), (5, 3), (3, None)], **settings)
    assert (len(unbroken), len(resumed)) == (33, 32)
    assert contents(resumed) == contents(unbroken[:32])


def test_in_a_mixture_one_name_is_one_speaker_unless_it_is_mapped(data):
    with pytest.raises(kio.UsageError, match="only 11 of the 11 speakers"):
        kio.mix([data, data]).batches(speakers=12, per_speaker=2)
    mixture = kio.mix([data, data.map(str.upper, "utt2spk")])
    for batch in mixture.batches(speakers=20, per_speaker=2):
        assert set(Counter(batch["utt2spk"]).values()) == {2}
        assert [name.isupper() for name in batch["utt2spk"]] == batch.sources.tolist()


def test_a_map_after_encode_gets_the_integers(data):
    merged = data.encode("utt2spk").map(lambda number: number // 4, "utt2spk")
    batches = list(merged.batches(speakers=3, per_speaker=2))
    assert batches and all(sorted(batch["utt2spk"]) == [0, 0, 1, 1, 2, 2] for batch in batches)


def test_what_goes_by_the_stored_speakers_warns_after_a_map(data, folder):
    merged = data.map(lambda _: "all", "utt2spk")
    with pytest.warns(UserWarning, match="split goes by the speakers as they are stored"):
        assert merged.split(0.2, by_speaker=True)[1].keys() == data.split(0.2, by_speaker=True)[1].keys()
    with pytest.warns(UserWarning, match="compute_cmvn goes by the speakers as they are stored"):
        assert len(merged.compute_cmvn("speaker")) == 11
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(merged.compute_cmvn("speaker", utt2spk=f"ark:{folder.path}/utt2spk")) == 11
        assert len(data.encode("utt2spk").compute_cmvn("speaker")) == 11


def test_speakers_that_are_integers_are_named_by_their_digits(folder, tmp_path):
    write_lines(tmp_path / "numbers", (f"{key} {name[1:]}" for key, name in folder.utt2spk.items()))
    numbers = kio.Field(f"ark:{tmp_path}/numbers", "int32")
    data = kio.Dataset(folder.path, ["feats"], tables={"utt2spk": numbers})
    stats = data.compute_cmvn("speaker")
    assert list(stats) == sorted(map(str, range(11)))
    np.testing.assert_allclose(data.cmvn(stats)[-1]["feats"], kio.Dataset(folder.path).cmvn()[-1]["feats"])


def test_a_dataset_of_many_speakers_keeps_its_share_and_is_walked(data, tmp_path, caplog):
    many = kio.Dataset(make_data_dir(tmp_path / "many", [9] * 400, speakers=50, prefix="m").path)
    loader, seen = kio.mix([data, many], [1, 1], size=200).batches(speakers=4, per_speaker=4), Counter()
    for epoch in range(4):
        loader.set_epoch(epoch)
        keys = [key for batch in loader for key in batch.keys if key.startswith("m")]
        assert 84 <= len(keys) <= 100
        seen.update(keys)
    assert set(seen.values()) == {1}
    assert "dataset 1" not in caplog.text


def test_a_share_that_too_few_speakers_cannot_fill_gets_a_warning(data, caplog):
    one_speaker = data.map(lambda _: "alone", "utt2spk")
    batches = list(kio.mix([data, one_speaker]).batches(speakers=8, per_speaker=2))
    kept = sum(batch.sources.sum() for batch in batches)
    assert f"only {kept} of the 203 utterances of dataset 1" in caplog.text


def test_an_unreadable_utterance_is_skipped_with_its_group(data, folder):
    def read(feats, key):
        if key in folder.keys[::20]:
            raise kio.DataError("damaged")
        return feats

    shape = {"speakers": 3, "per_speaker": 2}
    skipping = data.map(read, "feats", key=True).batches(**shape, on_error="skip", max_skipped=0.2)
    for batch, whole in zip(skipping, data.batches(**shape), strict=True):
        assert batch["utt2spk"][::2] == batch["utt2spk"][1::2]
        assert sorted(batch.keys + [key for key, _ in batch.skipped]) == sorted(whole.keys)
    assert 11 < skipping.stats()["skipped"] <= 22


def test_a_state_belongs_to_its_speakers(train):
    def loader():
        return kio.Dataset(train.path, ["feats"]).batches(speakers=2, per_speaker=2)

    state = loader().state_dict()
    train.rewrite("utt2spk", lambda lines: ["s0-0000 s2", *lines[1:]])
    with pytest.raises(kio.UsageError, match="speakers of the utterances"):
        loader().load_state_dict(state)
    train.rewrite("utt2spk", lambda lines: lines[1:])
    with pytest.raises(kio.DataError, match="no speaker for 's0-0000'"):
        loader()


def test_bad_settings_and_small_speakers(data, caplog):
    with pytest.raises(kio.UsageError, match="go together"):
        data.batches(speakers=2)
    with pytest.raises(kio.UsageError, match="no other limit"):
        data.batches(speakers=2, per_speaker=2, max_frames=100)
    data.batches(speakers=2, per_speaker=19)
    assert "6 of 11 speakers have fewer than per_speaker=19" in caplog.text


@pytest.mark.parametrize("mixed", [False, True])
def test_drop_last_gives_only_full_batches_and_drops_others_in_each_epoch(data, mixed):
    data = kio.mix([data]) if mixed else data
    epochs = [run_ranks(data, [(3, None)], epoch, batch_size=4, drop_last=True) for epoch in range(4)]
    for batches in epochs:
        assert list(map(len, batches)) == [4] * 48
        assert len({key for batch in batches for key in batch.keys}) == 192
    assert len({key for batches in epochs for batch in batches for key in batch.keys}) == 203


@pytest.mark.parametrize("limit", [{"batch_size": 4}, {"max_frames": 250}])
def test_drop_last_never_splits_a_batch_and_resumes(data, limit):
    unbroken = run_ranks(data, [(1, None)], drop_last=True, **limit)
    resumed = run_ranks(data, [(8, 2), (5, 2), (7, None)], drop_last=True, **limit)
    assert 0 < len(unbroken) - len(resumed) < 7
    assert contents(resumed) == contents(unbroken[: len(resumed)])


def test_a_state_from_the_end_of_an_epoch_is_used_up_by_one_loop(data):
    loader = data.batches(batch_size=30, drop_last=True, rank=0, world_size=4)
    assert len(list(loader)) == 1
    loader.load_state_dict(loader.state_dict())
    assert [len(list(loader)) for _ in range(2)] == [0, 1]
    with pytest.raises(kio.UsageError, match="drop_last=True"):
        data.batches(batch_size=30).load_state_dict(loader.state_dict())


def test_an_epoch_with_no_step_gets_a_warning(data, caplog):
    assert not list(data.batches(batch_size=100, drop_last=True, rank=0, world_size=3))
    assert "2 full batches, too few for one step on 3 ranks" in caplog.text
