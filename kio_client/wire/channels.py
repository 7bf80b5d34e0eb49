"""One channel to one address, and the calls on it. Channels are made lazily, and belong to one process."""

from __future__ import annotations

import ipaddress
import logging
import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import grpc

from kio_client.core import cancellation, forks, threads
from kio_client.core.errors import AccessError, KioError, LimitError, UsageError, naming
from kio_client.core.options import Options
from kio_client.core.specifiers import Host
from kio_client.wire import checksums, messages
from kio_client.wire.checksums import CallChecksums, DamagedError
from kio_client.wire.waiting import Wait, guard_forks, hold_forks

_log = logging.getLogger("kio")
_CHANNEL_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),  # or a forked child would share its parent's connections
    ("grpc.enable_http_proxy", 0),  # `http_proxy` would divert even 127.0.0.1
    ("grpc.enable_retries", 0),  # they stop at a stream's first message; cursors do not
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_receive_message_length", messages.MOST_MESSAGE_BYTES),
    # The server's pings keep an idle connection alive; these are for the way to a proxy that answers those.
    # A server of the first release hangs up on a client that pings more often, or for long with no call.
    ("grpc.keepalive_time_ms", 310_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.client_idle_timeout_ms", 400_000),
]
_FORK_DELAY = 0.0
"""How many seconds forks wait after a channel is closed."""
# Older releases of grpcio end a child with status 64 if one of their timers outlives the fork. 1.86 is the
# first that is known to be free of that.
if tuple(map(int, grpc.__version__.split(".")[:2])) < (1, 86):
    # One timer belongs to the probe for the window's size, so the window is fixed.
    _CHANNEL_OPTIONS += [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4 << 20)]
    # Another limits an attempt to connect, to 20 seconds by default. Closing the channel does not cancel it.
    _CHANNEL_OPTIONS += [("grpc.min_reconnect_backoff_ms", 5000)]
    _FORK_DELAY = 5.5
_LONGEST_DEADLINE = 1e8
"""Seconds. grpc takes infinity for a time long past."""
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_HANG_UP = re.compile("Socket closed|reset by peer|Broken pipe")
_REFUSALS: dict[grpc.StatusCode, type[KioError]] = {
    grpc.StatusCode.UNAUTHENTICATED: AccessError,
    grpc.StatusCode.PERMISSION_DENIED: AccessError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: LimitError,
    grpc.StatusCode.UNIMPLEMENTED: UsageError,
}


class Address(NamedTuple):
    """One replica: a host as the URL names it, and one of the IP addresses that it has."""

    host: Host
    ip: str
    tls: bool

    def __str__(self) -> str:
        return str(self.host) if self.ip == self.host.name else f"{self.host} ({self.ip})"


class Lost(Exception):
    """The call ended with no answer from kio: the server is down, silent or cut off."""


class Silent(Lost):
    """The server has said nothing for `silence_timeout`."""


class Interrupted(Lost):
    """A fork, or another call's loss, ended the call through no fault of the server's."""


class Rejected(Lost):
    """The call was turned away before its checksum was looked at, so a damaged header may be the cause."""

    def __init__(self, error: KioError) -> None:
        super().__init__(str(error))
        self.error = error


class Channel:
    def __init__(self, address: Address, options: Options) -> None:
        self.address = address
        self.options = options
        self._pid = os.getpid()
        if options.token and not (options.token.isascii() and options.token.isprintable()):
            raise UsageError("the token has characters other than printable ASCII, such as a line end")
        token = [("authorization", f"Bearer {options.token}")] if options.token else []
        self._metadata = ((checksums.METADATA, checksums.ALGORITHM), *token)
        if options.token and not address.tls and not ipaddress.ip_address(address.ip).is_loopback:
            _warn_of_plain_text(address.host)
        target = str(Host(address.ip, address.host.port))
        target = f"ipv6:{target}" if ":" in address.ip else f"ipv4:{target}"
        # grpc would send the IP address, and a proxy that routes by name would not know the call.
        settings = [*_CHANNEL_OPTIONS, ("grpc.default_authority", str(address.host))]
        with Wait():
            if address.tls:
                name = [("grpc.ssl_target_name_override", address.host.name)]
                self._channel = grpc.secure_channel(target, _credentials(options), [*settings, *name])
            else:
                self._channel = grpc.insecure_channel(target, settings)
        guard_forks()
        self._methods: dict[str, Any] = {}
        self._calls: list[None] = []
        self._closing = False
        self._last_answer = 0.0

    def ask(self, method: str, request: bytes) -> bytes:
        """Returns the response of a unary method, which never waits on the server. Raises as `call` does."""
        return self._ask(method, request, self.options.silence_timeout)

    def expect_life(self, seconds: float) -> None:
        """Raises Lost unless the server has answered on this channel before, or does within `seconds`."""
        if not self._last_answer:
            with suppress(Rejected):  # by a proxy that passes on only kio's own calls
                self._ask(_HEALTH_CHECK, b"", seconds)
            self._last_answer = time.monotonic()

    def call(self, method: str, request: bytes | Iterator[bytes]) -> Generator[bytes, None, None]:
        """Yields the responses, without the empty heartbeats. Raises Lost, or the server's own error."""
        with self._in_use():
            yield from self._responses(method, request)

    def close(self) -> None:
        """Takes effect once the calls under way have ended. Left open, it would reconnect for ever."""
        self._closing = True
        if not self._calls and os.getpid() == self._pid:
            hold_forks(_FORK_DELAY)
            threads.in_thread(self._hang_up)  # since a finalizer may get here

    def _hang_up(self) -> None:
        with Wait():
            self._channel.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._calls.append(None)
        began = time.monotonic()
        try:
            if self._closing:
                raise Interrupted("the channel was closed")
            yield
        except DamagedError as damage:
            _log.warning("%s: %s", self.address, damage)
            raise Lost(str(damage)) from None
        except (KioError, Lost):
            raise
        except BaseException:
            # The caller gave up. If grpc is still trying to connect, it would go on for ever.
            if self._last_answer < began:
                discard(self)
            raise
        finally:
            self._calls.pop()
            if self._closing:
                self.close()

    def _ask(self, method: str, request: bytes, seconds: float) -> bytes:
        sums = CallChecksums(method, in_use=True)
        with self._in_use():
            try:
                with Wait():
                    answer, call = self._method(method, "unary_unary").with_call(
                        sums.request_to_send(request), min(seconds, _LONGEST_DEADLINE), self._metadata
                    )
            except grpc.RpcError as error:
                cancellation.check()
                timed_out = error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
                raise (_silent(seconds) if timed_out else self._translated(error)) from None
            if answer:
                sums.answers.check(answer)
            sums.answers.check_end(_trailer(call, checksums.METADATA))
        self._last_answer = time.monotonic()
        return cast(bytes, answer)

    def _responses(self, method: str, request: bytes | Iterator[bytes]) -> Generator[bytes, None, None]:
        shape = "unary_stream" if isinstance(request, bytes) else "stream_stream"
        sums = CallChecksums(method, in_use=True)
        send = sums.request_to_send
        outgoing = send(request) if isinstance(request, bytes) else map(send, request)
        with Wait():
            call = self._method(method, shape)(outgoing, metadata=self._metadata)
        wait = Wait(self.options.silence_timeout, call.cancel, resumable=isinstance(request, bytes))
        try:
            while True:
                if os.getpid() != self._pid:
                    raise Interrupted("the call was made before a fork")
                with wait:
                    answer = next(call, None)
                self._last_answer = time.monotonic()
                if answer is None:
                    return sums.answers.check_end(_trailer(call, checksums.METADATA))
                if answer:
                    yield sums.answers.check(answer)
        except grpc.RpcError as error:
            cancellation.check()
            if wait.interrupted:
                raise Interrupted("the process forked") from None
            raise (
                _silent(self.options.silence_timeout) if wait.timed_out else self._translated(error)
            ) from None
        finally:
            if os.getpid() == self._pid:
                call.cancel()
            else:
                _inherited.append(call)

    def _method(self, name: str, shape: str) -> Any:
        if name not in self._methods:
            path = name if "/" in name else f"/{messages.SERVICE}/{name}"
            self._methods[name] = getattr(self._channel, shape)(path)
        return self._methods[name]

    def _translated(self, error: grpc.RpcError) -> Exception:
        if (report := _trailer(error, messages.ERROR_METADATA)) is not None:
            reported = messages.error_from_metadata(report)
            return Rejected(reported) if error.code() is grpc.StatusCode.UNAUTHENTICATED else reported
        # grpc nests its causes, and the innermost says the most.
        _, connecting, details = (error.details() or error.code().name).rpartition("last error: ")
        if "larger than max" in details:
            details += " (kio serve --max-request-bytes)"
        elif connecting and _HANG_UP.search(details):  # TLS gives no reason for this
            wanted = "a client certificate, or another (KIO_TLS_CERT)" if self.address.tls else "kios://"
            details += f" (does the server want {wanted}?)"
        if refusal := _REFUSALS.get(error.code()):
            return Rejected(refusal(f"{self.address}: {details}"))
        return Lost(details.removeprefix("UNKNOWN: ").removeprefix("UNAVAILABLE: "))


def _trailer(call: Any, name: str) -> Any:
    return dict(call.trailing_metadata() or ()).get(name)


def _silent(seconds: float) -> Silent:
    return Silent(f"silent for {seconds:g} s")


_channels: dict[tuple[Address, Options], Channel] = {}
_inherited: list[object] = []
"""A parent's channels and calls. A child keeps them for ever, since freeing them would end the parent's."""


def channel_to(address: Address, options: Options) -> Channel:
    key = (address, options)
    return _channels.get(key) or _channels.setdefault(key, Channel(address, options))


def discard(channel: Channel) -> None:
    """The next call connects afresh, rather than wait out grpc's back-off or a dead link's TCP time-out."""
    key = (channel.address, channel.options)
    if _channels.get(key) is channel:
        _channels.pop(key, None)
    channel.close()


@cache
def _warn_of_plain_text(host: Host) -> None:
    _log.warning("the token goes to %s as plain text; kios:// would encrypt it", host)


def _credentials(options: Options) -> grpc.ChannelCredentials:
    if bool(options.tls_cert) != bool(options.tls_key):
        raise UsageError("mutual TLS needs both a certificate and its key: KIO_TLS_CERT and KIO_TLS_KEY")
    return grpc.ssl_channel_credentials(*map(_pem, (options.tls_ca, options.tls_key, options.tls_cert)))


def _pem(path: str | os.PathLike[str] | None) -> bytes | None:
    with naming(str(path)):
        return Path(path).read_bytes() if path else None


def _leave_to_parent() -> None:
    _inherited.extend(_channels.values())
    _channels.clear()


forks.in_child(_leave_to_parent)
