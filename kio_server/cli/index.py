"""`kio index`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import cast

import click
from tqdm import tqdm

from kio_client.core.backend import Batches, Detail, TableRef
from kio_client.core.errors import KioError, UsageError, naming
from kio_client.core.keys import to_bytes, to_text
from kio_client.core.specifiers import is_url, names_table, parse_read
from kio_client.corpora.fields import SCRIPT_KINDS
from kio_client.tables.routing import load_batch
from kio_server.cli import corpora, settings, terminal
from kio_server.cli.verify.data_dir_tables import tables_in
from kio_server.engine.storage.pipe_cache import PipeCache
from kio_server.engine.storage.sites import buckets
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.confinement import is_under
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.storage.sites.object_names import is_object, prefix_of, split
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.index_builder import build_index
from kio_server.engine.tables.pinned_table import PinnedTable
from kio_server.engine.tables.stored_index import index_path
from kio_server.engine.writers.wxfilenames import open_output


@click.command()
@click.argument("targets", metavar="TABLE|DIR...", nargs=-1, required=True)
@terminal.kind_option
@corpora.format_option
@click.option("--output", metavar="DIR", help="Write the indexes under DIR, for kio serve --index-dir DIR.")
@click.option("--root", metavar="s3://BUCKET/PREFIX", help="The served root, if it is in an object store.")
@click.option("--also", metavar="s3://BUCKET/PREFIX", multiple=True, help="Objects that scripts may name.")
@click.option("--map", "maps", metavar="OLD=NEW", multiple=True, help="Find files as kio serve --map does.")
@click.option(
    "--allow-command", "programs", metavar="PROGRAM", multiple=True, help="With --map: what pipes may run."
)
def index(
    targets: Sequence[str],
    kind: str | None,
    format: str | None,
    output: str | None,
    root: str | None,
    also: Sequence[str],
    maps: Sequence[str],
    programs: Sequence[str],
) -> None:
    """Read all of a table, a data dir or a corpus, and store its checksums and shapes in .kio/NAME.index.

    From then on every byte that is read from it is checked. Run it on the data node, in the folder that the
    scripts' relative paths start from. With --output, --also or --map, that must be the served root.
    A table, a data dir and --output may also be s3://BUCKET/PATH.
    """
    pairs = cast("tuple[tuple[str, str], ...]", settings.TABLE["map"].parsed(maps, "--map"))
    if root and not is_object(root):
        raise UsageError("--root is for s3://BUCKET/PREFIX. For a folder, run kio index in that folder")
    if output and is_object(output):
        buckets.require_extra()
        output = to_text(prefix_of(output))
    for target in targets:
        path = parse_read(target).path if names_table(target) else target
        if is_url(path):
            raise UsageError(f"{target} is a URL. Run kio index on the data node, with the path there")
        served = root
        if is_object(path):
            if output and not root:
                raise UsageError("--output places an index by its table's path from the root: add --root")
            served = root or f"s3://{split(prefix_of(path))[0]}"
            target = target.removesuffix(path) + _under(served, path)
        site: Site = _local_site()
        if served or also or pairs:
            readable = ["/", *also, *(new for _, new in pairs if is_object(new))]
            site = ServedSite(
                served or ".", also=readable, maps=dict(pairs), programs=programs, limits=site.limits
            )
        folder = output or served
        if spec := corpora.corpus_spec(target, format, browse=site.browse):
            _index_table(site, spec, kind or "wave", folder)
        elif names_table(target):
            _index_table(site, target, kind or "", folder)
        elif kind:
            raise UsageError("--kind is for one table; the names of a data dir's files give their kinds")
        else:
            _index_data_dir(site, target, folder)


def _index_data_dir(site: Site, folder: str, output: str | None) -> None:
    """A table that cannot be indexed does not keep the others from it.

    A script that only needs `--kind` is no failure, just as it is none for `kio verify`.
    """

    def read_tokens(path: str) -> Batches:
        return PinnedTable(site, TableRef("ark", path, "token"), PipeCache(site.limits)).stream(Detail.VALUES)

    failed = False
    for table in tables_in(folder, site.browse, read_tokens):
        try:
            # The kind of a usual script is detected, so that its shapes also serve readers that name no kind.
            is_usual = table.name.removesuffix(".scp") in SCRIPT_KINDS
            _index_table(site, table.spec, "" if is_usual else table.kind, output)
        except KioError as error:
            if isinstance(error, UsageError) and not table.kind:
                command = f"kio index {shlex.quote(table.spec)} --kind KIND"
                terminal.complain(f"{table.name} is not indexed: {error}. For that, run: {command}")
            else:
                terminal.complain(f"{table.spec} is not indexed: {error}")
                failed = True
    if failed:
        sys.exit(1)


def _index_table(site: Site, spec: str, kind: str, output: str | None) -> None:
    container, path, _, corpus = parse_read(spec)
    destination = index_path(path) if output is None else os.path.join(output, index_path(_from_root(path)))
    with tqdm(desc=path, unit_scale=True, leave=False, disable=None) as bar:

        def progress(unit: str, done: int, total: int) -> None:
            if bar.total != total:
                bar.unit = f" {unit}"
                bar.reset(total)
            bar.update(done - bar.n)

        content = build_index(site, TableRef(container, path, kind, corpus=corpus), progress)
    _write(destination, content)
    terminal.show(f"{terminal.size(len(content)):>9}  {destination}")


def _write(destination: str, content: bytes) -> None:
    if is_object(destination):
        buckets.put(to_bytes(destination), content)
        return
    with naming(destination):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
    with closing(open_output(_local_site(), destination)) as file:
        file.write([content])
        file.seal()
        file.publish(final=True)


def _under(root: str, name: str) -> str:
    """An object's path from the root."""
    prefix, path = prefix_of(root), prefix_of(name)
    if not is_under(path, [prefix]):
        raise UsageError(f"{name} is outside --root {root}")
    return to_text(path[len(prefix) + 1 :]) or "."


def _local_site() -> Site:
    return LocalSite(lambda url, kind: load_batch(url, kind, None))


def _from_root(path: str) -> str:
    relative = os.path.relpath(path or "-")
    if relative.split("/")[0] == "..":
        raise UsageError(f"{path} is outside the working directory, which --output takes for the served root")
    return relative
