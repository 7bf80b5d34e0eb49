"""The files that a copy of a table, a data dir or a manifest needs, for `kio ls --files`."""

from __future__ import annotations

import os
from collections.abc import Iterator

from kio_client.core.backend import TableRef
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_text
from kio_client.core.specifiers import is_url, names_table, parse_read
from kio_client.tables.routing import load_batch
from kio_server.cli import corpora, terminal
from kio_server.cli.verify.data_dir_tables import is_usual, tables_in
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.storage.sources import Source
from kio_server.engine.tables.index_builder import files_read
from kio_server.engine.tables.stored_index import find_index


def needed_files(target: str, format: str | None) -> list[str]:
    """Each path once. If `target` is relative, so are the paths that lie in the working directory."""
    path = parse_read(target).path if names_table(target) else target
    if is_url(path):
        raise UsageError(f"{target} is a URL. Run kio ls --files on the data node, with the path there")
    site = LocalSite(lambda url, kind: load_batch(url, kind, None))
    spec = corpora.corpus_spec(target, format) or target
    files = _of_table(site, spec) if names_table(spec) else _of_data_dir(site, target)
    paths = list(dict.fromkeys(os.path.normpath(to_text(file.path)) for file in files))
    if os.path.isabs(path):
        return paths
    here = os.path.join(os.getcwd(), "")
    if outside := [each for each in paths if not each.startswith(here)]:
        terminal.complain(
            f"{outside[0]} lies outside the working directory, so the list mixes absolute and relative "
            "paths. For a list that starts at /, give an absolute path"
        )
    return [each.removeprefix(here) for each in paths]


def _of_table(site: Site, spec: str) -> Iterator[Source]:
    container, path, _, corpus = parse_read(spec)
    yield from files_read(site, TableRef(container, path, corpus=corpus))
    if index := find_index(site, path):
        yield index


def _of_data_dir(site: Site, folder: str) -> Iterator[Source]:
    for table in tables_in(folder):
        if table.name.endswith(".scp"):
            yield from _of_table(site, table.spec)
    # Any file of the folder may be opened as a field.
    for entry in site.browse(folder):
        path = os.path.join(folder, entry.name)
        if not entry.folder and (is_usual(entry.name) or site.exists(path)):
            yield from filter(None, (site.file(Filename(path)), find_index(site, path)))
