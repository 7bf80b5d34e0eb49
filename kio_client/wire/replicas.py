"""Which replica gets a call, and what happens when it fails.

- Calls go to the replicas in turn. One that was lost is left out for a while, longer each time.
- A replica whose files are missing, unreadable or another version is not asked again in that call.
- When every replica has failed the call backs off and tries again, for as long as the options allow.
"""

from __future__ import annotations

import itertools
import logging
import os
import random
import socket
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from kio_client.core import cancellation
from kio_client.core.errors import ChangedError, KioError, MissingFileError, StorageError, UnavailableError
from kio_client.core.options import Options
from kio_client.core.specifiers import Host
from kio_client.wire.channels import Address, Channel, Interrupted, Lost, Silent, channel_to, discard

_T = TypeVar("_T")

_log = logging.getLogger("kio")
_DNS_SECONDS = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_FIRST_COOLDOWN, _LONGEST_COOLDOWN = 2.0, 120.0
_jitter = random.SystemRandom()  # ranks seed `random` alike, and must not retry in step


@dataclass
class _Health:
    """What this process knows of an address."""

    answered: bool = False
    cooldown: float = 0.0
    avoid_until: float = 0.0

    def note_response(self) -> None:
        self.answered, self.cooldown, self.avoid_until = True, 0.0, 0.0

    def note_loss(self, cost: float) -> None:
        """`cost` is the seconds that it took to notice the loss. The more, the longer it is avoided."""
        self.cooldown = min(max(2 * self.cooldown, _FIRST_COOLDOWN, 5 * cost), _LONGEST_COOLDOWN)
        self.avoid_until = time.monotonic() + self.cooldown


_health: dict[Address, _Health] = {}
_resolved: dict[Host, tuple[float, list[str]]] = {}
_turns = itertools.count()


class Replicas:
    def __init__(self, hosts: tuple[Host, ...], tls: bool, options: Options) -> None:
        self.retries = 0
        self._hosts = hosts
        self._tls = tls
        self._options = options

    @property
    def several(self) -> bool:
        return len(self._addresses({}, fresh=False)) > 1

    def run(
        self, attempt: Callable[[Channel], Generator[_T, None, None]], pinned: bool, in_order: bool = False
    ) -> Generator[_T, None, None]:
        """What `attempt` yields. After a failure it is called again, and must go on from where it was.

        `pinned`: the table is known to exist, so its servers are worth waiting for.
        `in_order`: prefer the replica that is listed first, so that every client asks the same one.
        """
        failures: dict[Address | Host, Exception] = {}
        refusals: dict[Address, KioError] = {}
        since, pause = None, _FIRST_PAUSE
        while True:
            addresses = [
                each for each in self._addresses(failures, since is not None) if each not in refusals
            ]
            for address in self._ordered(addresses, in_order):
                self.retries += bool(failures)
                channel, health = channel_to(address, self._options), _health[address]
                last_response = time.monotonic()
                try:
                    with closing(self._across_forks(attempt, channel)) as responses:
                        for response in responses:
                            health.note_response()
                            pinned, since, pause = True, None, _FIRST_PAUSE
                            yield response
                            last_response = time.monotonic()
                    return
                except Lost as cause:
                    _log.info("%s: %s", address, cause)
                    discard(channel)
                    health.note_loss(time.monotonic() - last_response)
                    failures[address] = cause
                except UnavailableError as overload:
                    failures[address], pinned = overload, True
                except (ChangedError, MissingFileError, StorageError) as refusal:
                    failures[address] = refusals[address] = refusal
                # Silence counts against the timeout, but the time that a live server worked does not.
                silence = self._options.silence_timeout if isinstance(failures[address], Silent) else 0
                since = since or time.monotonic() - silence

            since = since or time.monotonic()
            timeout = self._options.retry_timeout
            left = (
                since
                + (timeout if pinned else min(timeout, self._options.connect_timeout))
                - time.monotonic()
            )
            # If some replicas have another version, wait for one that has answered before.
            changed = all(isinstance(refusal, ChangedError) for refusal in refusals.values())
            worth_waiting = changed and any(
                _health[each].answered for each in addresses if each not in refusals
            )
            if left <= 0 or (refusals and not worth_waiting):
                raise _failure(failures, refusals, time.monotonic() - since)
            cancellation.sleep(min(pause * _jitter.uniform(0.5, 1.5), left))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _across_forks(
        self, attempt: Callable[[Channel], Generator[_T, None, None]], channel: Channel
    ) -> Generator[_T, None, None]:
        while True:
            try:
                return (yield from attempt(channel))
            except Interrupted:
                channel = channel_to(channel.address, self._options)

    def _addresses(self, failures: dict[Address | Host, Exception], fresh: bool) -> list[Address]:
        addresses = []
        for host in self._hosts:
            try:
                addresses += [Address(host, ip, self._tls) for ip in _ips(host, fresh)]
            except (OSError, UnicodeError) as error:
                failures[host] = Lost(f"the name does not resolve ({getattr(error, 'strerror', error)})")
        return addresses

    def _ordered(self, addresses: list[Address], in_order: bool) -> list[Address]:
        now = time.monotonic()
        ready = [each for each in addresses if _health.setdefault(each, _Health()).avoid_until <= now]
        avoided = sorted(
            (each for each in addresses if each not in ready), key=lambda each: _health[each].cooldown
        )
        turn = 0 if in_order or len(ready) < 2 else (next(_turns) + os.getpid()) % len(ready)
        return ready[turn:] + ready[:turn] + avoided


def _ips(host: Host, fresh: bool) -> list[str]:
    expires, ips = _resolved.get(host, (0.0, []))
    if fresh or time.monotonic() > expires:
        try:
            found = socket.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
            ips = sorted({str(address[0]) for *_, address in found}, key=lambda ip: (":" in ip, ip))
        except OSError:
            if not ips:  # otherwise the name server is down, and the replicas may well be up
                raise
        _resolved[host] = (time.monotonic() + _DNS_SECONDS, ips)
    return ips


def _failure(
    failures: dict[Address | Host, Exception], refusals: dict[Address, KioError], seconds: float
) -> KioError:
    tried = "; ".join(f"{address}: {cause}" for address, cause in failures.items())
    if not refusals:
        return UnavailableError(f"no server took the call in {seconds:.0f} s. Tried {tried}")
    first = next(iter(refusals.values()))
    same = all(str(cause) == str(first) or not _was_up(each) for each, cause in failures.items())
    return first if same else type(first)(f"no replica can answer. Tried {tried}")


def _was_up(address: Address | Host) -> bool:
    """`localhost` often has an IPv6 address on which nothing listens. That is not worth a mention."""
    return not (isinstance(address, Address) and address.ip == "::1" and not _health[address].answered)
