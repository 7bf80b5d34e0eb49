"""Outputs that cannot be replaced, and so get their bytes as they come: stdout, FIFOs, devices and pipes."""

from __future__ import annotations

import errno
import os
import select
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from kio_client.core import cancellation
from kio_client.core.batch import Buffer
from kio_server.engine.storage.close_on_fork import CloseOnFork, no_fork
from kio_server.engine.storage.commands.pipeline import RunningCommand, in_shell
from kio_server.engine.storage.streams import wait_for
from kio_server.engine.writers.claims import sync
from kio_server.engine.writers.outputs import Output, write_all


class DescriptorOutput(Output):
    def __init__(self, name: str, descriptor: CloseOnFork) -> None:
        super().__init__(name, name.endswith(".gz"))
        self._descriptor = descriptor

    @classmethod
    def inherited(cls, name: str, number: int) -> DescriptorOutput:
        """One of the process's own descriptors, which stays open."""
        with suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()  # what was printed before must come out before
        with no_fork:
            return cls(name, CloseOnFork(os.dup(number)))

    @classmethod
    def special(cls, name: str, path: bytes) -> DescriptorOutput:
        """A device, or a FIFO once it has a reader."""
        while True:
            try:
                with no_fork:
                    return cls(name, CloseOnFork(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)))
            except OSError as error:
                if error.errno != errno.ENXIO or not stat.S_ISFIFO(os.stat(path).st_mode):
                    raise
            cancellation.sleep(0.01)

    def close(self) -> None:
        self._descriptor.close()

    def _write(self, pieces: Sequence[Buffer]) -> None:
        number = self._descriptor.number
        write_all(number, pieces, lambda: wait_for(number, select.POLLOUT))

    def _sync(self) -> None:
        sync(self._descriptor)


class PipeOutput(Output):
    """Unless it is published for good, the command is killed: a clean end would pass for a whole table."""

    def __init__(self, command: str, folder: bytes) -> None:
        super().__init__(f"| {command}")
        self._pipeline = RunningCommand(in_shell(command, folder), fed=True)

    def close(self) -> None:
        self._pipeline.close()

    def _write(self, pieces: Sequence[Buffer]) -> None:
        pipeline = self._pipeline
        try:
            write_all(pipeline.end.number, pieces, lambda: pipeline.wait_for(select.POLLOUT))
        except BrokenPipeError:
            pipeline.finish()
            raise pipeline.failure("ended before it had read all its input") from None

    def _publish(self, final: bool) -> None:
        if final:
            self._pipeline.finish()
            # What it left in the background, as `tee >(...)` does, may still be writing.
            self._pipeline.stop(kill=False)
