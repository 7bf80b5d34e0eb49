"""The `kio` command. Exit status: 0 success, 1 failure, 2 wrong usage. A user's mistake gets no traceback."""

from __future__ import annotations

import logging
import sys

import click

from kio_server.cli.start_up import cheap_imports

with cheap_imports():
    from kio_client import KioError, UsageError, __version__, kernels
    from kio_server.cli import terminal
    from kio_server.cli.cache import cache
    from kio_server.cli.copy import copy
    from kio_server.cli.demo import demo
    from kio_server.cli.health import health
    from kio_server.cli.index import index
    from kio_server.cli.info import info
    from kio_server.cli.ls import ls
    from kio_server.cli.saving.commands import features, pack
    from kio_server.cli.serve import serve
    from kio_server.cli.show import show
    from kio_server.cli.verify import verify


@click.group(
    commands=[serve, ls, info, show, verify, index, copy, pack, features, cache, health, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message=f"kio %(version)s (kernels: {kernels.IMPLEMENTATION})")
def kio() -> None:
    """Serve, inspect and copy Kaldi tables. A kio:// URL works wherever a path does."""


def main() -> None:
    logging.getLogger("kio").addHandler(terminal.Warnings())
    try:
        try:
            kio()
        finally:
            terminal.flush()
    except KioError as error:
        terminal.complain(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
