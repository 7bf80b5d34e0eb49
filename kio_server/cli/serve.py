"""`kio serve`."""

from __future__ import annotations

import asyncio
import sys

import click

from kio_client._specifiers import DEFAULT_PORT, Host
from kio_server.cli import terminal


@click.command()
@click.argument("root")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--also", multiple=True, metavar="DIR", help="A folder that scripts and symlinks may lead into."
)
@click.option(
    "--map", "maps", multiple=True, metavar="OLD=NEW", help="Rewrite a prefix in scripts and symlinks."
)
@click.option("--writable", multiple=True, metavar="SUBDIR", help="A folder that clients may write in.")
@click.option("--allow-command", multiple=True, metavar="NAME", help="A program that scripts' pipes may run.")
def serve(
    root: str,
    host: str,
    port: int,
    also: tuple[str, ...],
    maps: tuple[str, ...],
    writable: tuple[str, ...],
    allow_command: tuple[str, ...],
) -> None:
    """Serve the tables under ROOT. Once it accepts calls, one line on stdout ends in its URL."""
    from kio_server.engine.sites.served import ServedSite
    from kio_server.service import server

    pairs = [each.partition("=")[::2] for each in maps]
    if not all(old and new for old, new in pairs):
        raise click.BadParameter("it has the form OLD=NEW", param_hint="--map")
    site = ServedSite(root, also=also, maps=dict(pairs), writable=writable, programs=allow_command)

    def announce(address: Host) -> None:
        terminal.show(f"serving {root} at kio://{address}")
        sys.stdout.flush()

    asyncio.run(server.serve(site, Host(host.strip("[]"), port), announce))
