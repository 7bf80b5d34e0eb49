"""The order in which to try replicas, from how they have behaved in this process.

The choice is random, so that clients spread out. A replica's share falls with the number of calls that are
outstanding there, and steeply with its time: that of its latest calls, or the age of its oldest outstanding
one if that is more. A loader hands out batches in order, so even one call in eight on a slow replica would
set the pace.
"""

from __future__ import annotations

import random
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from kio_client.core import forks
from kio_client.wire.channels import Address

_T = TypeVar("_T")

_FIRST_COOLDOWN, _LONGEST_COOLDOWN = 2.0, 120.0
_SLOW_FAILURE_SECONDS = 0.4
_NOISE_SECONDS = 0.002
"""This is added to each time, since smaller differences come from the scheduler and not from the replica."""
_PREFERENCE = 6
"""A replica's share falls with this power of its time. A slower replica then adds about 5% at most."""
_STALE_AFTER = 50
"""A replica that had no call for this many times its own time gets one, to see whether it has recovered."""
_OTHER_DATA_SECONDS = 30.0
"""For so long, a replica that has another version of the table is tried last."""

unseeded = random.SystemRandom()
"""Ranks seed `random` alike, and must neither choose the same replicas nor retry in step."""


@dataclass
class Health:
    """What this process knows of an address."""

    answered: bool = False
    cooldown: float = 0.0
    avoid_until: float = 0.0
    loss_seconds: float = 0.0
    """How long it took to notice the latest loss."""
    outstanding: list[float] = field(default_factory=list)
    """When each thread that is waiting for this address began to wait."""

    @property
    def is_avoided(self) -> bool:
        return time.monotonic() < self.avoid_until

    @property
    def was_slow_to_fail(self) -> bool:
        return self.is_avoided and self.loss_seconds > _SLOW_FAILURE_SECONDS

    def note_response(self) -> None:
        self.answered, self.cooldown, self.avoid_until = True, 0.0, 0.0

    def note_loss(self, seconds: float) -> None:
        """The longer it took to notice the loss, the longer the address is avoided."""
        self.loss_seconds = seconds
        self.cooldown = min(max(2 * self.cooldown, _FIRST_COOLDOWN, 10 * seconds), _LONGEST_COOLDOWN)
        self.avoid_until = time.monotonic() + self.cooldown


_health: dict[Address, Health] = {}


def health_of(address: Address) -> Health:
    return _health.get(address) or _health.setdefault(address, Health())


def _forget_parents_calls() -> None:
    for health in _health.values():
        health.outstanding = []


forks.in_child(_forget_parents_calls)


class _Timing(NamedTuple):
    """The seconds that a replica's last two calls took. The lesser counts, since one may be an accident."""

    latest: float = 0.0
    before: float = 0.0
    taken_at: float = 0.0

    @property
    def seconds(self) -> float:
        return min(self.latest, self.before)


class Balancer:
    """Each table has its own, because the calls of different tables differ in size."""

    def __init__(self) -> None:
        self._timings: dict[Address, _Timing] = {}
        self._differs_until: dict[Address, float] = {}

    def ordered(self, addresses: list[Address], in_order: bool) -> list[Address]:
        """With `in_order` they stay as listed, but for one that was slow to fail the last time."""
        if len(addresses) < 2:
            return addresses
        if in_order:
            return sorted(addresses, key=lambda each: health_of(each).was_slow_to_fail)
        now = time.monotonic()
        ready = [
            each
            for each in addresses
            if not health_of(each).is_avoided and self._differs_until.get(each, 0) <= now
        ]
        avoided = sorted(
            (each for each in addresses if each not in ready), key=lambda each: health_of(each).cooldown
        )
        first = self._choose(ready, now) if ready else None
        return sorted(ready, key=lambda each: each is not first) + avoided

    def measured(self, address: Address, responses: Generator[_T, None, None]) -> Generator[_T, None, None]:
        """Yields the responses, which must not be None. The time that their consumer takes does not count."""
        waited = 0.0
        with closing(responses):
            while True:
                began, outstanding = time.monotonic(), health_of(address).outstanding
                outstanding.append(began)
                try:
                    response = next(responses, None)
                finally:
                    outstanding.remove(began)
                waited += time.monotonic() - began
                if response is None:
                    break
                yield response
        self._timings[address] = _Timing(
            waited, self._timings.get(address, _Timing()).latest, time.monotonic()
        )

    def note_other_data(self, address: Address) -> None:
        self._differs_until[address] = time.monotonic() + _OTHER_DATA_SECONDS

    def _choose(self, addresses: list[Address], now: float) -> Address:
        timings = [self._timings.get(each, _Timing()) for each in addresses]
        for address, timing in zip(addresses, timings, strict=True):
            if timing.seconds and now - timing.taken_at > _STALE_AFTER * timing.seconds:
                self._timings[address] = timing._replace(taken_at=now)
                return address
        quickest = min((timing.seconds for timing in timings if timing.seconds), default=0.0)
        weights = []
        for address, timing in zip(addresses, timings, strict=True):
            outstanding = health_of(address).outstanding.copy()
            seconds = max(timing.seconds or quickest, now - min(outstanding, default=now))
            weights.append((seconds + _NOISE_SECONDS) ** -_PREFERENCE / (len(outstanding) + 1))
        return unseeded.choices(addresses, weights)[0]
