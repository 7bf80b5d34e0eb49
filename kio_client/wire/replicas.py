"""Which replica gets a call, and what happens when it fails.

- balancing.py puts the replicas in order. One that was lost is left out for a while, longer each time.
- While another replica is left to try, a new connection has half a second to show that its server is alive.
- A replica that refuses the token, or whose files are missing, unreadable or another version, is not asked
  again in that call.
- When every replica has failed, the call backs off and tries again on new connections. It does so at least
  once, since the old connection may have been at fault, and then for as long as the options allow.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TypeVar

from kio_client.core import cancellation
from kio_client.core.errors import ChangedError, KioError, MissingFileError, StorageError, UnavailableError
from kio_client.core.options import Options
from kio_client.core.specifiers import Host
from kio_client.wire.balancing import Balancer, health_of, unseeded
from kio_client.wire.channels import (
    Address,
    Channel,
    Interrupted,
    Lost,
    Rejected,
    Silent,
    channel_to,
    discard,
)

_T = TypeVar("_T")
Attempt = Callable[[Channel], Generator[_T, None, None]]
"""Makes a call on a channel. After a failure it is called again, and must go on from where it was."""

_log = logging.getLogger("kio")
_DNS_SECONDS = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_FIRST_ANSWER_SECONDS = 0.5
_UNANNOUNCED_SECONDS = 2.5
"""A longer wait for a server is logged."""

_resolved: dict[Host, tuple[float, list[str]]] = {}


class _Failures:
    """What has gone wrong in one call, and whether to go on trying."""

    def __init__(self, options: Options, pinned: bool) -> None:
        self.causes: dict[Address | Host, Exception] = {}
        """The latest failure of each replica."""
        self.refusals: dict[Address, KioError] = {}
        """The failures that would only come again, so that those replicas are not asked any more."""
        self._options = options
        self.note_progress(pinned)

    def note_progress(self, pinned: bool = True) -> None:
        self.rounds = 0
        """How often every replica has failed since the last response."""
        self._pinned, self._since, self._announced = pinned, 0.0, False
        # The call is now past the place that a replica could not read.
        self.refusals = {
            each: why for each, why in self.refusals.items() if not isinstance(why, StorageError)
        }

    def note(self, address: Address, cause: Exception) -> None:
        if isinstance(cause, Rejected) and isinstance(self.causes.get(address), Rejected):
            cause = cause.error
        self.causes[address] = cause
        if isinstance(cause, UnavailableError):
            self._pinned = True
        elif isinstance(cause, KioError):
            self.refusals[address] = cause
        # Silence counts against the timeout, but the time that a live server worked does not.
        silence = self._options.silence_timeout if isinstance(cause, Silent) else 0
        self._since = self._since or time.monotonic() - silence

    def back_off(self, addresses: list[Address]) -> None:
        """Waits until it is time for another round of these addresses, or raises the call's error."""
        self._since = self._since or time.monotonic()
        options, waited = self._options, time.monotonic() - self._since
        timeout = min(options.retry_timeout, math.inf if self._pinned else options.connect_timeout)
        candidates = [each for each in addresses if each not in self.refusals]
        # If some replicas have another version or a damaged copy, wait only for one that has answered before.
        worth_waiting = not self.refusals or (
            all(isinstance(refusal, ChangedError | StorageError) for refusal in self.refusals.values())
            and any(health_of(each).answered for each in candidates)
        )
        if (self.rounds or not candidates) and (waited >= timeout or not worth_waiting):
            raise self._error(waited)
        if _UNANNOUNCED_SECONDS < waited < timeout and not self._announced:
            self._announced = True
            _log.warning("waiting for a server, for up to %.0f s in all. Tried %s", timeout, self._tried())
        pause = min(_FIRST_PAUSE * 2 ** min(self.rounds, 10), _LONGEST_PAUSE) * unseeded.uniform(0.5, 1.5)
        cancellation.sleep(min(pause, max(timeout - waited, 0)) if worth_waiting else 0)
        self.rounds += 1

    def _tried(self) -> str:
        return "; ".join(f"{address}: {cause}" for address, cause in self.causes.items())

    def _error(self, seconds: float) -> KioError:
        if not self.refusals:
            return UnavailableError(f"no server took the call in {seconds:.0f} s. Tried {self._tried()}")
        first = next(iter(self.refusals.values()))
        same = all(str(cause) == str(first) or _is_unused_ipv6(each) for each, cause in self.causes.items())
        return first if same else type(first)(f"no replica can answer. Tried {self._tried()}")


class Replicas:
    def __init__(self, hosts: tuple[Host, ...], tls: bool, options: Options) -> None:
        self.retries = 0
        self.hosts = hosts
        self._tls = tls
        self._options = options
        self._balancer = Balancer()

    def addresses(self, failures: _Failures | None = None) -> list[Address]:
        """In the order listed. A name that does not resolve is left out, and noted in `failures`."""
        addresses = []
        for host in self.hosts:
            try:
                ips = _ips(host, fresh=bool(failures and failures.rounds))
                addresses += [Address(host, ip, self._tls) for ip in ips]
            except OSError as error:
                if failures:
                    failures.causes[host] = Lost(f"the name does not resolve ({error.strerror or error})")
        return addresses

    def run(self, attempt: Attempt[_T], pinned: bool, in_order: bool = False) -> Generator[_T, None, None]:
        """Yields what `attempt` yields, from whichever replicas answer.

        `pinned`: the table is known to exist, so its servers are worth waiting for.
        `in_order`: prefer the replica that is listed first, so that every client asks the same one.
        """
        failures = _Failures(self._options, pinned)
        while True:
            addresses = self.addresses(failures)
            candidates = [each for each in addresses if each not in failures.refusals]
            ordered = self._balancer.ordered(candidates, in_order)
            for address in ordered:
                self.retries += bool(failures.causes)
                check_first = not (in_order or failures.rounds or address is ordered[-1])
                try:
                    with closing(self._on_replica(address, attempt, check_first)) as responses:
                        for response in responses:
                            failures.note_progress()
                            yield response
                    return
                except (Lost, UnavailableError, ChangedError, MissingFileError, StorageError) as cause:
                    is_damage = isinstance(cause, StorageError) and address is not ordered[-1]
                    _log.log(logging.WARNING if is_damage else logging.INFO, "%s: %s", address, cause)
                    failures.note(address, cause)
            failures.back_off(addresses)

    def first_answer(self, call: Callable[[Channel], _T]) -> _T:
        """The result of `call` on the first listed replica on which it succeeds."""

        def attempt(channel: Channel) -> Generator[_T, None, None]:
            yield call(channel)

        (answer,) = self.run(attempt, pinned=False, in_order=True)
        return answer

    def try_others(self, known: Address, attempt: Attempt[object]) -> None:
        """Makes one attempt on each other replica that is up, and ignores their errors."""
        for address in self.addresses():
            if address != known and not health_of(address).is_avoided:
                with suppress(Lost, KioError):
                    list(self._on_replica(address, attempt, check_first=True))

    def _on_replica(
        self, address: Address, attempt: Attempt[_T], check_first: bool
    ) -> Generator[_T, None, None]:
        """With `check_first`, a server that has never answered must pass a quick health check."""
        while True:
            channel, health = channel_to(address, self._options), health_of(address)
            last_response = time.monotonic()
            try:
                if check_first:
                    channel.expect_life(_FIRST_ANSWER_SECONDS)
                with closing(self._balancer.measured(address, attempt(channel))) as responses:
                    for response in responses:
                        health.note_response()
                        yield response
                        last_response = time.monotonic()
                return
            except Interrupted:
                continue
            except Lost:
                discard(channel)
                health.note_loss(time.monotonic() - last_response)
                raise
            except ChangedError:
                self._balancer.note_other_data(address)
                raise


def _ips(host: Host, fresh: bool) -> list[str]:
    expires, ips = _resolved.get(host, (0.0, []))
    if fresh or time.monotonic() > expires:
        try:
            ips = host.ips()
        except OSError:
            if not ips:  # otherwise the name server is down, and the replicas may well be up
                raise
        _resolved[host] = (time.monotonic() + _DNS_SECONDS, ips)
    return ips


def _is_unused_ipv6(address: Address | Host) -> bool:
    """`localhost` often has an IPv6 address on which nothing listens. That is not worth a mention."""
    return isinstance(address, Address) and address.ip == "::1" and not health_of(address).answered
