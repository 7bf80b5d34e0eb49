"""One call: its messages on the event loop, its work in threads, and its end."""

from __future__ import annotations

import asyncio
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Any, TypeVar

import grpc

from kio_client.core.errors import UnavailableError
from kio_client.core.threads import Job
from kio_server.engine.storage.sites.base import Site
from kio_server.service.budget import Share, overloaded

_T = TypeVar("_T")
Context = grpc.aio.ServicerContext[Any, Any]

REFLECTION = "Reflection"
"""The method name under which calls to the reflection service are counted and logged."""
_HEARTBEAT_SECONDS = 0.25


class ClientGone(Exception):
    """The client has cancelled the call, or is gone."""


class Call:
    def __init__(self, method: str, context: Context, site: Site, share: Share) -> None:
        self.method = method
        self.site = site
        self.share = share
        self.clean_up: Callable[[], object] | None = None
        """Ends unfinished work, if there is any. It runs in a thread, once the current step has stopped."""
        self.stalled_since: float | None = None
        """When the server began to wait for the client to send or read, or None if it is not waiting."""
        self.sending = 0
        """The size of the message that gRPC has been given, and the client has not taken."""
        self._context = context
        self._task = asyncio.current_task()
        self._has_sent = self._is_shed = False
        self._stopped: Future[None] | None = None

    async def receive(self) -> bytes | None:
        """None after the client's last message."""
        self.stalled_since = time.monotonic()
        message = await self._context.read()
        self._resume()
        return message if isinstance(message, bytes) else None

    async def send(self, message: bytes) -> None:
        """Waits while the client does not read. Raises UnavailableError if the call is shed meanwhile."""
        try:
            if not self._has_sent:
                # Left to the first write, the headers would be sent twice if that write were cancelled.
                await self._context.send_initial_metadata(())
                self._has_sent = True
            self.stalled_since, self.sending = time.monotonic(), len(message)
            await self._context.write(message)
        except grpc.aio.InternalError:
            raise ClientGone from None
        except asyncio.CancelledError:
            if not self._is_shed:
                raise
        if self._is_shed:
            raise UnavailableError(
                "the stream was left unread while other calls waited (kio serve --max-stall-seconds)"
            )
        self.sending = 0
        self._resume()

    def shed(self) -> None:
        """Ends a call that waits in `send`. Its client gets what was sent, and then the error."""
        if self._task and not self._is_shed:
            self._is_shed = True
            self._task.cancel()

    def has_metadata(self, name: str) -> bool:
        return any(each == name for each, _ in self._context.invocation_metadata() or ())

    def set_trailer(self, name: str, value: str) -> None:
        self._context.set_trailing_metadata(((name, value),))

    def start(self, step: Callable[[], _T]) -> asyncio.Future[_T]:
        return self._job.start(lambda: _clearing_frames(step))

    async def result(self, step: asyncio.Future[_T]) -> _T:
        """Waits for a step, and keeps telling the client that the server is alive."""
        while not step.done() and (await asyncio.wait([step], timeout=_HEARTBEAT_SECONDS))[1]:
            await self.send(b"")
        return step.result()

    def stop(self) -> Future[None]:
        """Ends the work without waiting for it. A stalled client that resumes gets UnavailableError."""
        if self._stopped is None:
            self._stopped = stopped = Future[None]()
            clean_up, self.clean_up = self.clean_up, None

            def finish() -> None:
                try:
                    if clean_up:
                        clean_up()
                finally:
                    self.share.release()
                    stopped.set_result(None)

            self._job.abandon(finish)
        return self._stopped

    def drop_context(self) -> None:
        """Frames may keep this object alive for long, and under old grpcio its context keeps the socket."""
        del self._context

    @property
    def is_working(self) -> bool:
        return bool(self.clean_up or self._stopped or self.share.held)

    @cached_property
    def _job(self) -> Job:
        return Job()

    def _resume(self) -> None:
        self.stalled_since = None
        if self._stopped:
            raise overloaded()


def _clearing_frames(step: Callable[[], _T]) -> _T:
    """Runs a step. An error's frames are cleared, or they would keep buffers that the budget has freed."""
    try:
        return step()
    except BaseException as error:
        cause: BaseException | None = error
        while cause is not None:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise
