"""The user's own pipes, which run through the shell as in Kaldi."""

from __future__ import annotations

from kio_client.core.keys import to_bytes
from kio_server.engine.storage.commands.output import CommandOutput
from kio_server.engine.storage.commands.pipeline import Launch, RunningCommand
from kio_server.engine.storage.sources import Stream


def read_shell(command: str, folder: bytes) -> Stream:
    """The command's stdout. At its end, a failed command raises CommandError."""
    return CommandOutput(_launch(command, folder))


def write_shell(command: str, folder: bytes) -> RunningCommand:
    """The running command, whose `end` is its stdin."""
    return RunningCommand(_launch(command, folder), fed=True)


def _launch(command: str, folder: bytes) -> Launch:
    return Launch(command, [[b"/bin/sh", b"-c", to_bytes(command)]], folder)
