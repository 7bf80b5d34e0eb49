import hashlib
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kio_client.core.rng import crop_start, draws
from kio_client.training._planning.plan import plan_epoch

seeded = settings(derandomize=True, deadline=None, max_examples=150)
world_sizes = st.integers(1, 64)


def log_normal(count, seed=0):
    return np.random.default_rng(seed).lognormal(6.2, 0.6, count).astype(np.int64)


@st.composite
def cases(draw):
    count = draw(st.integers(0, 70) | st.integers(0, 1500))
    lengths = np.random.default_rng(draw(st.integers(0, 99))).integers(0, draw(st.integers(1, 900)), count)
    limits = draw(
        st.fixed_dictionaries(
            {"max_frames": st.integers(1, 9000)}, optional={"batch_size": st.integers(1, 9)}
        )
        | st.fixed_dictionaries({"batch_size": st.integers(1, 40)})
    )
    plan = plan_epoch(lengths, **limits, shuffle=draw(st.booleans()), seed=draw(st.integers(0, 9)))
    return lengths, limits, plan


def steps_of(plan, world_size, cursor=0):
    """For each step, its cursor and the batch of each rank."""
    steps = []
    while cursor < len(plan.order):
        bounds = plan.step(cursor, world_size)
        steps.append((cursor, [plan.order[start:stop].tolist() for start, stop in pairwise(bounds)]))
        cursor = bounds[-1]
    return steps


def batches_of(plan):
    return [batch for _, [batch] in steps_of(plan, 1)]


def check(steps, lengths, limits, world_size):
    for _, batches in steps:
        assert len(batches) == world_size
        for batch in filter(None, batches):
            assert len(batch) <= limits.get("batch_size", np.inf)
            assert len(batch) == 1 or len(batch) * lengths[batch].max() <= limits.get("max_frames", np.inf)
    utterances = sum(len(batch) for _, batches in steps for batch in batches)
    never_empty = steps if utterances >= len(steps) * world_size else steps[:-1]
    assert all(all(batches) for _, batches in never_empty)


@seeded
@given(cases(), st.lists(st.tuples(world_sizes, st.floats(0, 1)), max_size=3), world_sizes)
def test_stops_and_resumes_on_other_world_sizes_lose_and_repeat_nothing(case, stops, last_size):
    lengths, limits, plan = case
    cursor, seen = 0, []
    for world_size, share in [*stops, (last_size, 1)]:
        steps = steps_of(plan, world_size, cursor)
        assert len(steps) == plan.steps_left(cursor, world_size)
        check(steps, lengths, limits, world_size)
        seen += [key for _, batches in steps[: round(share * len(steps))] for each in batches for key in each]
        cursor = len(seen)
    assert sorted(seen) == list(range(len(lengths)))


@seeded
@given(cases(), world_sizes)
def test_steps_left_counts_down_by_one(case, world_size):
    plan = case[2]
    steps = steps_of(plan, world_size)
    assert [plan.steps_left(cursor, world_size) for cursor, _ in steps] == list(range(len(steps), 0, -1))


@pytest.mark.parametrize("world_size", range(1, 65))
def test_every_rank_has_as_many_batches_and_none_is_empty(world_size):
    lengths = log_normal(700, world_size)
    steps = steps_of(plan_epoch(lengths, max_frames=3000, seed=world_size), world_size)
    check(steps, lengths, {"max_frames": 3000}, world_size)
    assert all(all(batches) for _, batches in steps)
    assert sorted(key for _, batches in steps for batch in batches for key in batch) == list(range(700))


def test_the_highest_ranks_get_nothing_when_fewer_keys_remain_than_ranks():
    plan = plan_epoch(np.array([5, 4, 3]), batch_size=8, shuffle=False)
    assert steps_of(plan, 5) == [(0, [[0], [1], [2], [], []])]


def test_the_last_step_borrows_from_the_one_before():
    plan = plan_epoch(np.arange(7, 0, -1), batch_size=2, shuffle=False)
    assert steps_of(plan, 3) == [(0, [[0], [1], [2, 3]]), (4, [[4], [5], [6]])]


@pytest.mark.parametrize("limits", [{"max_frames": 20_000}, {"batch_size": 32}])
@pytest.mark.parametrize("count", [3000, 50_000])
def test_padding_is_under_five_percent(limits, count):
    lengths = log_normal(count)
    padded = sum(len(batch) * lengths[batch].max() for batch in batches_of(plan_epoch(lengths, **limits)))
    assert 1 - lengths.sum() / padded < 0.05


@pytest.mark.parametrize("other", [{"epoch": 1}, {"seed": 1}])
def test_batches_differ_between_epochs_and_seeds(other):
    lengths = log_normal(5000)
    one, two = (
        set(map(frozenset, batches_of(plan_epoch(lengths, max_frames=20_000, **each))))
        for each in ({}, other)
    )
    assert len(one & two) < 0.1 * len(one)


def test_without_shuffle_every_epoch_runs_from_long_to_short():
    for epoch in (0, 1):
        plan = plan_epoch(np.array([3, 9, 3, 5]), batch_size=3, shuffle=False, epoch=epoch)
        assert batches_of(plan) == [[1, 3, 0], [2]]


@pytest.mark.parametrize(("world_size", "ratio"), [(2, 1.03), (3, 1.05), (8, 1.05), (24, 1.4)])
def test_the_ranks_of_a_step_get_similar_lengths(world_size, ratio):
    lengths = log_normal(40_000)
    steps = steps_of(plan_epoch(lengths, max_frames=20_000), world_size)
    longest = np.array([[lengths[batch].max() for batch in batches] for _, batches in steps])
    assert np.median(longest.max(1) / longest.min(1)) < ratio


def test_each_half_of_an_epoch_is_a_fair_sample():
    lengths = log_normal(40_000)
    for half in np.split(lengths[plan_epoch(lengths, max_frames=20_000).order], 2):
        assert half.mean() == pytest.approx(lengths.mean(), rel=0.1)


def test_planning_takes_under_100_bytes_for_each_utterance():
    lengths = log_normal(200_000)
    tracemalloc.start()
    plan_epoch(lengths, max_frames=20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(lengths)


@pytest.mark.parametrize(
    ("limits", "digest"),
    [({"max_frames": 9000}, "fca24497f64fbfd7"), ({"batch_size": 7}, "9d15793944e50e8e")],
)
def test_the_plan_is_pinned(limits, digest):
    """Saved cursors point into this order. If it must change, so must STATE_VERSION."""
    lengths = np.arange(20_000) * 7919 % 1201 + 20
    plan = plan_epoch(lengths, **limits, seed=17, epoch=3)
    assert hashlib.sha256(repr(batches_of(plan)).encode()).hexdigest()[:16] == digest


def test_the_random_numbers_are_pinned():
    assert draws(2, "split", 17).tolist() == [1228950979979617, 18008351355720530514]
    assert [crop_start(1000, 200, 17, epoch, "utt1") for epoch in range(3)] == [612, 610, 596]
