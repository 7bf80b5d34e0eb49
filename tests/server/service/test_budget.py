"""The rules for bytes in flight, with real threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kio_client as kio
from kio_server.engine.limits import Limits
from kio_server.service import budget as budgets
from kio_server.service.budget import Budget, Share
from tests.support.children import eventually


@pytest.fixture
def budget(monkeypatch):
    monkeypatch.setattr(budgets, "_WAIT_SECONDS", 60)
    return Budget(Limits(max_inflight_bytes=100))


@pytest.fixture
def queue(budget):
    """Starts a reservation that has to wait."""
    with ThreadPoolExecutor(4) as pool:

        def start(share, size, **options):
            future = pool.submit(share.reserve, size, **options)
            eventually(lambda: share in budget.waiting)
            return future

        yield start


def holding(budget, size):
    share = Share(budget)
    share.reserve(size)
    return share


def test_what_can_never_fit_is_past_a_limit(budget):
    with pytest.raises(kio.LimitError, match="--max-inflight-bytes"):
        holding(budget, 101)
    assert holding(budget, 100).held == budget.used == 100


def test_a_small_request_does_not_overtake_a_large_one(budget, queue):
    holder, large, small = holding(budget, 50), Share(budget), Share(budget)
    first, second = queue(large, 100), queue(small, 10)
    holder.release()
    first.result()
    assert (large.held, small.held) == (100, 0)
    large.release()
    second.result()
    assert budget.used == 10


def test_of_two_holders_that_need_more_one_is_refused(budget, queue):
    one, other = holding(budget, 40), holding(budget, 40)
    growing = queue(one, 90)
    with pytest.raises(kio.UnavailableError):
        other.reserve(90)
    other.release()
    growing.result()
    assert budget.used == 90


def test_a_stream_gives_way_between_batches(budget, queue):
    stream = holding(budget, 60)
    waiting = queue(Share(budget), 60)
    stream.reserve(70)
    stream.settle()
    with pytest.raises(kio.UnavailableError):
        stream.reserve(60)
    stream.release()
    waiting.result()


def test_bytes_are_free_one_batch_later(budget):
    stream = holding(budget, 60)
    stream.settle()
    assert budget.used == 60
    stream.settle()
    assert budget.used == 0


def test_only_an_upload_waits_on(budget, queue, monkeypatch):
    monkeypatch.setattr(budgets, "_WAIT_SECONDS", 0)
    holder = holding(budget, 100)
    upload = queue(Share(budget), 10, repeatable=False)
    with pytest.raises(kio.UnavailableError):
        holding(budget, 10)
    holder.release()
    upload.result()
    assert (budget.used, len(budget.waiting)) == (10, 0)
