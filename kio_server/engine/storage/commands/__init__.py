"""Pipes: through the shell on the user's own machine, and by the operator's list on a server."""

from kio_server.engine.storage.commands.allowed import AllowedCommands
from kio_server.engine.storage.commands.builtin import decoded_file
from kio_server.engine.storage.commands.output import read_shell

__all__ = ["AllowedCommands", "decoded_file", "read_shell"]
