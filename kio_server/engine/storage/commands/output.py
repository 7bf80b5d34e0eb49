"""A pipeline's output as a Stream."""

from __future__ import annotations

import os
import select
import weakref

from kio_client.core.errors import UsageError
from kio_server.engine.storage.commands.pipeline import Launch, RunningCommand, in_shell
from kio_server.engine.storage.sources import Stream

_LARGEST_READ = 1 << 20
"""`os.read` allocates what it is asked for, and no pipe holds more than this."""


def read_shell(command: str, folder: bytes) -> Stream:
    return CommandOutput(in_shell(command, folder))


class CommandOutput(Stream):
    """Ends well only if every program did. Closing it or garbage collection ends them."""

    def __init__(self, launch: Launch) -> None:
        self.name = f"{launch.command} |"
        self._pipeline = RunningCommand(launch)
        self._closer = weakref.finalize(self, self._pipeline.close)
        self._ended_well = False

    def read(self, size: int) -> bytes:
        if not self._pipeline.is_ours or not (self._closer.alive or self._ended_well):
            raise UsageError(f"{self.name} can be read only once, and only by the process that opened it")
        if self._ended_well:
            return b""
        try:
            data = self._take(min(size, _LARGEST_READ))
        except BaseException:
            self.close()
            raise
        if not data:
            self._ended_well = True
            self.close()
        return data

    def close(self) -> None:
        self._closer()

    def _take(self, size: int) -> bytes:
        try:
            self._pipeline.wait_for(select.POLLIN)
            data = os.read(self._pipeline.end.number, size)
        except OSError:
            raise self._pipeline.failure("was stopped before it had ended") from None
        if not data:
            self._pipeline.finish()
        return data
