"""`kio index`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import cast

import click
from tqdm import tqdm

from kio_client.core.backend import TableRef
from kio_client.core.errors import KioError, UsageError, naming
from kio_client.core.specifiers import is_url, names_table, parse_read
from kio_client.tables.routing import load_batch
from kio_server.cli import settings, terminal
from kio_server.cli.verify.data_dirs import tables_in
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.index_builder import build_index
from kio_server.engine.tables.stored_index import index_path
from kio_server.engine.writers.wxfilenames import open_output


@click.command()
@click.argument("targets", metavar="TABLE|DIR...", nargs=-1, required=True)
@terminal.kind_option
@click.option("--output", metavar="DIR", help="Write the indexes under DIR, for kio serve --index-dir DIR.")
@click.option("--map", "maps", metavar="OLD=NEW", multiple=True, help="Find files as kio serve --map does.")
@click.option(
    "--allow-command", "programs", metavar="PROGRAM", multiple=True, help="With --map: what pipes may run."
)
def index(
    targets: Sequence[str], kind: str | None, output: str | None, maps: Sequence[str], programs: Sequence[str]
) -> None:
    """Read all of a table or a data dir, and store its checksums and shapes in .kio/NAME.index.

    From then on every byte that is read from it is checked. Run it on the data node, in the folder that the
    scripts' relative paths start from. With --output or --map, that must be the served root.
    """
    site: Site = _local_site()
    if maps:
        pairs = cast("tuple[tuple[str, str], ...]", settings.TABLE["map"].parsed(maps, "--map"))
        site = ServedSite(".", also=["/"], maps=dict(pairs), programs=programs, limits=site.limits)
    for target in targets:
        if is_url(parse_read(target).path if names_table(target) else target):
            raise UsageError(f"{target} is a URL. Run kio index on the data node, with the path there")
        if names_table(target):
            _index_table(site, target, kind or "", output)
        elif kind:
            raise UsageError("--kind is for one table; the names of a data dir's files give their kinds")
        else:
            _index_data_dir(site, target, output)


def _index_data_dir(site: Site, folder: str, output: str | None) -> None:
    """A table that cannot be indexed does not keep the others from it."""
    failed = False
    for table in tables_in(folder):
        try:
            # A script's kind is detected, so that its shapes also serve readers that name no kind.
            _index_table(site, table.spec, "" if table.name.endswith(".scp") else table.kind, output)
        except KioError as error:
            terminal.complain(f"{table.spec} is not indexed: {error}")
            failed = True
    if failed:
        sys.exit(1)


def _index_table(site: Site, spec: str, kind: str, output: str | None) -> None:
    container, path, _ = parse_read(spec)
    destination = index_path(path) if output is None else os.path.join(output, index_path(_from_root(path)))
    with tqdm(desc=path, unit_scale=True, leave=False, disable=None) as bar:

        def progress(unit: str, done: int, total: int) -> None:
            if bar.total != total:
                bar.unit = f" {unit}"
                bar.reset(total)
            bar.update(done - bar.n)

        content = build_index(site, TableRef(container, path, kind), progress)
    with naming(destination):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
    with closing(open_output(_local_site(), destination)) as file:
        file.write([content])
        file.seal()
        file.publish(final=True)
    terminal.show(f"{terminal.size(len(content)):>9}  {destination}")


def _local_site() -> Site:
    return LocalSite(lambda url, kind: load_batch(url, kind, None))


def _from_root(path: str) -> str:
    relative = os.path.relpath(path or "-")
    if relative.split("/")[0] == "..":
        raise UsageError(f"{path} is outside the working directory, which --output takes for the served root")
    return relative
