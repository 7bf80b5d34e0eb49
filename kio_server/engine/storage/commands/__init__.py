"""Pipes: through the shell on the user's own machine, and by the operator's list on a server."""

from kio_server.engine.storage.commands.allowed import AllowedCommands
from kio_server.engine.storage.commands.plain import plain_input
from kio_server.engine.storage.commands.shell import read_shell, write_shell

__all__ = ["AllowedCommands", "plain_input", "read_shell", "write_shell"]
