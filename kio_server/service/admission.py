"""Wraps every call but the health check in authentication, the limit on streams, metrics and logging."""

from __future__ import annotations

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import grpc

from kio_client.core.errors import AccessError, KioError, MissingFileError, MissingKeyError, UnavailableError
from kio_server.engine.limits import Limits
from kio_server.service import status
from kio_server.service.access import Authenticator
from kio_server.service.budget import Budget, Share, overloaded
from kio_server.service.calls import Call, ClientGone, Context

if TYPE_CHECKING:
    from kio_server.service.metrics import Metrics

Body = Callable[[Call], Awaitable[bytes | None]]
"""Handles a call. For a unary method it returns the response."""

_log = logging.getLogger("kio")
_ROUTINE = (MissingKeyError, MissingFileError, UnavailableError)
_TICK = 0.25
_FAILURES_LOGGED_IN_A_TICK = 25
_MESSAGES_IN_A_STREAM = 4
"""A waiting stream holds its message, gRPC's copy of that, the next message and the batch it is made of."""
_MESSAGES_IN_A_SHED_STREAM = 2


class Admission:
    def __init__(self, authenticator: Authenticator, limits: Limits, metrics: Metrics | None) -> None:
        self._metrics = metrics
        self._authenticator = authenticator
        self._limits = limits
        self._budget = Budget(limits)
        self._calls: set[Call] = set()
        """A call stays until its threads have stopped too, so that cancelling is no way around the limit."""
        self._draining = False
        self._failures = 0
        self._turned_away = False
        """Whether a call has been refused for lack of room since the last tick."""
        self._left_in_grpc = 0
        """The bytes of shed streams' last messages, which gRPC has no way to take back."""

    def handler(self, method: str, body: Body, unary: bool = False) -> grpc.RpcMethodHandler[bytes, bytes]:
        """Requests are handled as a stream, so that no request is read before its call is admitted."""

        async def handle(_: object, context: Context) -> bytes | None:
            began, call, token_line, response = time.monotonic(), None, None, None
            error: KioError | None = None
            cancelled = True
            if self._metrics:
                self._metrics.note_start()
            try:
                site, token_line = self._authenticator.authenticate(context.invocation_metadata())
                self._check_capacity()
                self._calls.add(call := Call(method, context, site, Share(self._budget)))
                response = await body(call)
                cancelled = False
            except ClientGone:
                pass
            except Exception as failure:
                error = status.as_kio_error(failure)
                traceback.clear_frames(failure.__traceback__)  # or they keep buffers until the client reads
            finally:
                if call:
                    self._finish(call)
                seconds = time.monotonic() - began
                if self._metrics:
                    self._metrics.note_end(method, seconds, error, cancelled)
                    if not unary:
                        self._note_state()
            if error or _log.isEnabledFor(logging.DEBUG):
                self._report(method, context, token_line, seconds, error)
            if error:
                await self._abort(context, error, _MESSAGES_IN_A_SHED_STREAM * call.sending if call else 0)
            return response

        shape = grpc.stream_unary_rpc_method_handler if unary else grpc.stream_stream_rpc_method_handler
        return shape(handle)

    def note_traffic(self, call: Call, size: int, entries: int) -> None:
        if self._metrics:
            self._metrics.note_traffic(call.method, size, entries)

    async def watch(self) -> None:
        """Updates the metrics, stops stalled calls and resets the log's rate limit, until it is cancelled."""
        while True:
            await asyncio.sleep(_TICK)
            self._count_unread()
            self._note_state()
            self._shed_stalled()
            if (unlogged := self._failures - _FAILURES_LOGGED_IN_A_TICK) > 0:
                _log.warning("%d more calls failed, too many to log", unlogged)
            self._failures = 0

    async def drain(self, seconds: float) -> int:
        """Turns new calls away, and waits for those under way. Returns how many are left."""
        self._draining = True
        deadline = time.monotonic() + seconds
        while self._calls and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return len(self._calls)

    def _check_capacity(self) -> None:
        if self._draining:
            raise UnavailableError("the server is shutting down")
        if len(self._calls) >= (most := self._limits.max_streams):
            self._turned_away = True
            raise UnavailableError(f"the server is at its limit of {most:,} calls (kio serve --max-streams)")
        if self._budget.free < 0:
            self._turned_away = True
            raise overloaded()

    async def _abort(self, context: Context, error: KioError, held: int) -> None:
        """Waits until the client has read what comes before the status, which takes `held` bytes."""
        self._left_in_grpc += held
        try:
            with suppress(grpc.aio.InternalError):  # the client has left
                await status.abort(context, error)
        finally:
            self._left_in_grpc -= held

    def _note_state(self) -> None:
        if self._metrics:
            self._metrics.note_state(self._budget.used + self._budget.unread + self._left_in_grpc)

    def _finish(self, call: Call) -> None:
        call.drop_context()
        if call.is_working:
            call.stop().add_done_callback(lambda _: self._calls.discard(call))
        else:
            self._calls.discard(call)

    def _stalled(self, seconds: float) -> list[Call]:
        latest = time.monotonic() - seconds
        return [call for call in list(self._calls) if call.stalled_since and call.stalled_since < latest]

    def _count_unread(self) -> None:
        self._budget.unread = _MESSAGES_IN_A_STREAM * sum(call.sending for call in self._stalled(_TICK))

    def _shed_stalled(self) -> None:
        """A client may pause for any time, unless its call holds what other calls wait for.

        A write cannot resume, so it is stopped only for the memory of a large entry.
        """
        if self._turned_away or self._budget.waiting:
            for call in self._stalled(self._limits.max_stall_seconds):
                if call.sending and call.method != "Write":
                    call.shed()
                elif call.share.held and self._budget.waiting:
                    call.stop()
        self._turned_away = False

    def _report(
        self, method: str, context: Context, token_line: int | None, seconds: float, error: KioError | None
    ) -> None:
        level = logging.WARNING if isinstance(error, AccessError) else logging.INFO
        if error is None or isinstance(error, _ROUTINE):
            level = logging.DEBUG
        elif _log.isEnabledFor(level):
            self._failures += 1
            if self._failures > _FAILURES_LOGGED_IN_A_TICK:
                return
        fields = {"method": method, "peer": context.peer(), "token_line": token_line}
        outcome = {"cause": type(error).__name__, "error": str(error)} if error else {}
        extra = {"fields": {**fields, "seconds": round(seconds, 6), **outcome}}
        _log.log(level, "a call failed" if error else "a call ended", extra=extra)
