"""The shares of replicas, on a clock that moves only during calls and with seeded choices."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from kio_client.core.specifiers import Host
from kio_client.wire import balancing
from kio_client.wire.channels import Address

REPLICAS = FIRST, SECOND = [Address(Host(name, 1), "127.0.0.1", False) for name in ("first", "second")]


@pytest.fixture
def calls(monkeypatch):
    """`calls(count, first, second)` makes calls that take those seconds, and returns the first's share."""
    balancer, clock = balancing.Balancer(), SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(balancing, "time", clock)
    monkeypatch.setattr(balancing, "unseeded", random.Random(0))

    def answer_after(seconds):
        clock.now += seconds
        yield b"answer"

    def make(count, first, second):
        chosen = Counter()
        for _ in range(count):
            address = balancer.ordered(REPLICAS, in_order=False)[0]
            list(balancer.measured(address, answer_after(first if address == FIRST else second)))
            chosen[address] += 1
        return chosen[FIRST] / count

    return make


def test_equal_replicas_get_equal_shares(calls):
    assert 0.45 < calls(1000, 0.001, 0.001) < 0.55


def test_a_slow_replica_gets_its_share_back_once_it_has_recovered(calls):
    assert 0 < calls(1000, 0.02, 0.001) < 0.01
    calls(1000, 0.001, 0.001)  # 50 times its old time
    assert 0.45 < calls(1000, 0.001, 0.001) < 0.55
