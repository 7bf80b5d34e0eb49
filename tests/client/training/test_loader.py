import json
import shutil
import signal
import threading

import kaldi_native_io as knio
import numpy as np
import pytest

import kio_client as kio
from kio_client.corpora.field_tables import StoredTable
from tests.support import archives
from tests.support.data_dirs import DIM, LENGTHS, assert_padded, make_data_dir, write_table


def keys_of(batches):
    return [batch.keys for batch in batches]


@pytest.fixture
def many(root):
    return make_data_dir(root / "many", np.random.default_rng(0).integers(9, 90, 150))


@pytest.mark.parametrize("prefetch", [0, 3])
def test_batches_are_padded_and_counted(train, with_ali, prefetch):
    loader = with_ali().batches(max_frames=150, pad={"ali": -100}, prefetch=prefetch)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert sorted(key for batch in batches for key in batch.keys) == train.keys
    for batch in batches:
        assert_padded(batch, "feats", train.feats)
        assert_padded(batch, "ali", {key: range(len(x)) for key, x in train.feats.items()}, pad=-100)
        assert (batch["feats"].dtype, batch["ali"].dtype) == (np.float32, np.int32)
        assert batch["feats"].flags.c_contiguous and batch["feats"].flags.writeable
        assert batch["ali"].size <= 150
        assert batch["text"] == [train.text[key] for key in batch.keys]
        assert batch.lengths["text"].tolist() == list(map(len, batch["text"]))
        assert batch["utt2spk"] == [train.utt2spk[key] for key in batch.keys]
    stats = loader.stats()
    assert stats.pop("wait_seconds") > 0
    padding = 1 - sum(LENGTHS) / sum(batch["ali"].size for batch in batches)
    assert stats == {
        "batches": len(batches),
        "utterances": 12,
        "frames": sum(LENGTHS),
        "padding": padding,
        "dropped": 0,
        "retries": 0,
    }


def test_a_batch_takes_one_call_for_each_table_and_node(root, train, fetches):
    other = make_data_dir(root / "other", prefix="o")
    loader = kio.Dataset([train.path, other.path], ["feats", "vad", "text"]).cmvn().batches(batch_size=24)
    fetches.clear()
    assert len(next(iter(loader))) == 24
    assert sorted(name for name, _ in fetches) == [
        f"scp:{folder.path}/{file}.scp" for folder in (other, train) for file in ("feats", "vad")
    ]


def test_the_served_fields_of_a_batch_are_fetched_at_the_same_time(root, shared_server, monkeypatch):
    tables = {name: archives.matrices(5, seed=seed) for seed, name in enumerate(["feats", "second", "third"])}
    for name, table in tables.items():
        archives.write_table(root / f"{name}.ark", table)
    data = kio.Dataset({name: f"{shared_server.url}/{root.name}/{name}.ark" for name in tables})
    loader, all_asked, fetch = (
        data.batches(max_frames=100),
        threading.Barrier(3, timeout=20),
        StoredTable.fetch,
    )

    def fetch_with_the_others(table, *arguments):
        all_asked.wait()
        return fetch(table, *arguments)

    monkeypatch.setattr(StoredTable, "fetch", fetch_with_the_others)
    [batch] = loader
    for name, table in tables.items():
        for key, row, length in zip(batch.keys, batch[name], batch.lengths[name], strict=True):
            assert np.array_equal(row[:length], table[key])
    (root / "third.ark").write_bytes(b"")
    with pytest.raises(kio.ChangedError, match=r"third\.ark"):
        list(loader)


@pytest.mark.parametrize("source", ["file", "memory", "map"])
def test_cmvn_in_a_batch_writes_over_nothing_that_is_used_again(root, source):
    archives.write_table(root / "x.ark", table := archives.matrices(5))
    kept = archives.matrices(5)["utt00000"]
    data = kio.Dataset({"feats": root / "x.ark"}, preload=source == "memory")
    if source == "map":
        data, table = data.map(lambda example: {"feats": kept}), dict.fromkeys(table, kept.copy())
    stats = np.array([[1, 2, 3, 4, 2], [9, 9, 9, 9, 0]], float)
    loader = data.cmvn(stats, norm_vars=True).batches(max_frames=100, pad={"feats": -7})
    for batch in [*loader, *loader]:
        for key, row, length in zip(batch.keys, batch["feats"], batch.lengths["feats"], strict=True):
            assert np.array_equal(row[:length], kio.transforms.cmvn(table[key], stats, norm_vars=True))
            assert (row[length:] == -7).all()


def test_several_batches_are_in_flight_at_once(train):
    meeting = threading.Barrier(4, timeout=60)
    data = kio.Dataset(train.path).map(lambda feats: feats + 0 * meeting.wait(), "feats")
    assert len(list(data.batches(batch_size=1, prefetch=4))) == 12


def test_ranks_resume_on_other_world_sizes(many, reach):
    data = kio.Dataset(reach(many.path)).crop(40)
    expected = {}
    whole = data.batches(max_frames=200, seed=3)
    whole.set_epoch(2)
    for batch in whole:
        expected |= {
            k: x[:n] for k, x, n in zip(batch.keys, batch["feats"], batch.lengths["feats"], strict=True)
        }

    state, seen = None, []
    for world_size, steps in ((2, 3), (5, 2), (3, None)):
        states, lengths = [], set()
        for rank in range(world_size):
            loader = data.batches(max_frames=200, seed=3, rank=rank, world_size=world_size)
            if state:
                loader.load_state_dict(json.loads(state))
            loader.set_epoch(2)
            lengths.add(len(loader))
            for step, batch in enumerate(loader, 1):
                assert_padded(batch, "feats", expected)
                seen += batch.keys
                if step == steps:
                    break
            states.append(json.dumps(loader.state_dict()))
        [state], [length] = set(states), lengths
    assert step == length
    assert sorted(seen) == many.keys
    assert len(state) < 400


def test_only_the_first_loop_after_loading_resumes(many):
    data = kio.Dataset(many.path)
    loader = data.batches(batch_size=20)
    first = keys_of(loader)
    finished = loader.state_dict()
    batches = iter(loader)
    assert keys_of([next(batches), next(batches)]) == first[:2]
    state = loader.state_dict()
    assert keys_of(loader) == first

    loader.load_state_dict(state)
    next(batches)
    assert (loader.state_dict(), len(loader), keys_of(loader)) == (state, 6, first[2:])
    assert (len(loader), keys_of(loader)) == (8, first)
    loader.load_state_dict(finished)
    loader.set_epoch(0)
    assert list(loader) == []
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert len(second := keys_of(loader)) == 8
    assert second != first


def test_a_loop_that_hands_out_nothing_keeps_a_loaded_state(train):
    faults = [ZeroDivisionError]

    def flaky(example):
        if faults:
            raise faults.pop()
        return example

    loader = kio.Dataset(train.path).map(flaky).batches(batch_size=4, shuffle=False, prefetch=0)
    loader.load_state_dict(loader.state_dict() | {"cursor": 4})
    iter(loader)
    loader.set_epoch(0)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert [sum(map(len, loader)) for _ in range(2)] == [8, 12]


def test_a_rank_with_no_key_left_gets_an_empty_batch(train):
    data = kio.Dataset(train.path).deltas().subset([0, 1])
    batches = [batch for rank in range(3) for batch in data.batches(batch_size=4, rank=rank, world_size=3)]
    assert list(map(len, batches)) == [1, 1, 0]
    empty = batches[2]
    assert (empty["feats"].shape, empty["feats"].dtype, empty["text"]) == ((0, 0, 3 * DIM), np.float32, [])
    assert empty.lengths["feats"].shape == (0,)


def test_rank_and_world_size_default_to_torchruns(many, monkeypatch):
    data = kio.Dataset(many.path)
    explicit = keys_of(data.batches(batch_size=10, rank=2, world_size=3))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert keys_of(data.batches(batch_size=10)) == explicit
    assert len(data.batches(batch_size=10, world_size=1)) == 15


def test_a_state_moves_between_paths_urls_and_memory(many, reach):
    loader = kio.Dataset(many.path).batches(batch_size=50)
    batches = iter(loader)
    next(batches)
    moved = kio.Dataset(reach(many.path), preload=True).batches(batch_size=50)
    moved.load_state_dict(loader.state_dict())
    assert keys_of(moved) == keys_of(batches)


def test_a_state_is_refused_with_the_reason(train):
    data = kio.Dataset(train.path)
    state = data.subset(range(6)).batches(max_frames=99).state_dict()
    same = data.subset(range(6))
    for loader, given, reason in [
        (same.batches(max_frames=99, seed=1), state, "seed=0, but this loader has 1"),
        (same.batches(max_frames=98), state, "max_frames=99"),
        (same.crop(500).batches(max_frames=99), state, r"transforms=\[\].*crop"),
        (data.batches(max_frames=99), state, "6 then, 12 here"),
        (data.subset(range(1, 7)).batches(max_frames=99), state, "the keys"),
        (same.batches(max_frames=99), {**state, "version": 2}, "version 2"),
        (same.batches(max_frames=99), {**state, "cursor": 7}, "damaged"),
        (same.batches(max_frames=99), {**state, "data": None}, "damaged"),
        (same.batches(max_frames=99), {}, "not a state"),
    ]:
        with pytest.raises(kio.UsageError, match=reason):
            loader.load_state_dict(given)


@pytest.mark.parametrize(("lengths", "reason"), [(LENGTHS, "strict=False"), (LENGTHS[::-1], "the lengths")])
def test_a_state_is_refused_on_other_features_of_the_same_keys(train, lengths, reason):
    state = kio.Dataset(train.path).batches(batch_size=5).state_dict() | {"cursor": 5}
    shutil.rmtree(train.path)
    make_data_dir(train.path, lengths, seed=9)
    loader = kio.Dataset(train.path).batches(batch_size=5)
    with pytest.raises(kio.UsageError, match=reason):
        loader.load_state_dict(state)
    if lengths == LENGTHS:
        loader.load_state_dict(state, strict=False)
        assert sum(map(len, loader)) == 7


def test_a_state_is_refused_on_other_statistics_or_matrices(root, train):
    data, other = kio.Dataset(train.path), make_data_dir(root / "other", seed=9).path / "cmvn.scp"
    for saved, loaded in [
        (data.cmvn(), data.cmvn(other)),
        (data.cmvn(by="global"), data.cmvn(other, by="global")),
        (data.transform(np.eye(5)), data.transform(-np.eye(5))),
    ]:
        state = saved.batches(batch_size=5).state_dict()
        with pytest.raises(kio.UsageError, match="statistics or matrices"):
            loaded.batches(batch_size=5).load_state_dict(state)
        loaded.batches(batch_size=5).load_state_dict(state, strict=False)


def test_a_failed_batch_is_not_consumed(train):
    def fussy(example):
        if len(example["feats"]) == 44:
            raise ZeroDivisionError
        return example

    loader = kio.Dataset(train.path).map(fussy).batches(batch_size=1, shuffle=False)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert loader.state_dict()["cursor"] == 3


def test_batches_go_on_unchanged_when_a_replica_is_killed(many, serve):
    one, two = serve(many.path), serve(many.path)
    loader = kio.Dataset(f"{one.url}+{two.address}/").batches(batch_size=4, prefetch=2)
    seen = []
    for batch in loader:
        assert_padded(batch, "feats", many.feats)
        seen.append(batch.keys)
        if len(seen) == 5:
            one.stop(signal.SIGKILL)
    assert seen == keys_of(kio.Dataset(many.path).batches(batch_size=4))


@pytest.mark.timeout(60)
def test_leaving_a_loop_ends_its_threads_even_if_they_wait_for_a_server(many, serve):
    server = serve(many.path)
    patient = kio.Options(retry_timeout=3600)
    threads = []

    def kill_the_server(example):
        threads.append(threading.current_thread())
        server.stop()
        return example

    data = kio.Dataset(server.url, options=patient).map(kill_the_server)
    for _ in data.batches(batch_size=1, prefetch=1):
        threads[0].join(0.3)
        assert threads[0].is_alive()
        break
    threads[0].join()


@pytest.mark.parametrize("transformed", [False, True])
def test_empty_matrices_pad_and_mixed_dimensions_are_named(root, transformed):
    shapes = {"a": (3, 4), "b": (0, 0), "c": (2, 5)}
    write_table(knio.FloatMatrixWriter, root / "x", {k: np.ones(s, np.float32) for k, s in shapes.items()})
    data = kio.Dataset({"feats": root / "x.scp"})
    data = data.splice(0, 0) if transformed else data
    [batch] = data.subset(["a", "b"]).batches(batch_size=3, shuffle=False)
    np.testing.assert_array_equal(batch["feats"], [np.ones((3, 4)), np.zeros((3, 4))])
    with pytest.raises(kio.DataError, match=r"field 'feats'.*'a' has .?4.* but 'c' has .?5"):
        list(data.batches(batch_size=3, shuffle=False))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "max_frames, batch_size, max_seconds or max_tokens"),
        ({"max_frames": 0}, "at least 1"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": 2, "rank": 2, "world_size": 2}, "below world_size"),
        ({"batch_size": 2, "world_size": 2}, "needs a rank"),
        ({"batch_size": 2, "pad": {"feat": 1}}, "pad names 'feat'"),
    ],
)
def test_mistakes_get_clear_errors(train, arguments, message):
    with pytest.raises(kio.UsageError, match=message):
        list(kio.Dataset(train.path).batches(**arguments))
