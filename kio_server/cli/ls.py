"""`kio ls`."""

from __future__ import annotations

import click

from kio_client.core.backend import BRACES, Detail
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_texts
from kio_client.core.specifiers import is_specifier, names_table
from kio_client.tables.lookup import shapes_of
from kio_client.tables.reading import log_skipped
from kio_client.tables.routing import browse, read_batches
from kio_server.cli import corpora, terminal
from kio_server.cli.saving.file_lists import needed_files


@click.command()
@click.argument("url")
@click.option("--shapes", is_flag=True, help="List the keys of a table, each with its value's shape.")
@click.option("--keys", is_flag=True, help="List the utterances of a manifest, a Shar folder or tars.")
@click.option("--files", is_flag=True, help="List the files that a table or a corpus needs, for rsync.")
@terminal.kind_option
@corpora.format_option
def ls(url: str, shapes: bool, keys: bool, files: bool, kind: str | None, format: str | None) -> None:
    """List a folder or a glob, or the keys of a table if URL is an rspecifier."""
    if files:
        if keys or shapes or kind:
            raise UsageError("--files lists files and not entries, so it takes no --keys, --shapes or --kind")
        for path in needed_files(url, format):
            terminal.show(path)
        return
    if keys or shapes or format or (BRACES.search(url) and not is_specifier(url)):
        if spec := corpora.corpus_spec(url, format):
            url, kind = spec, kind or "wave"
        elif keys and not names_table(url):
            raise UsageError(f"{url} is a folder, but no Shar folder. For a data dir, name a table of it")
    if not (is_specifier(url) or ((keys or shapes) and names_table(url))):
        for name, folder, size in browse(url, None):
            terminal.show(f"{'':>9}  {name}/" if folder else f"{terminal.size(size):>9}  {name}")
        return
    for batch in read_batches(url, kind or "", None, Detail.SHAPES if shapes else Detail.KEYS):
        log_skipped(batch)
        if shapes:
            for key, shape in shapes_of(batch):
                terminal.show(" ".join([key, *map(str, shape)]))
        else:
            for key in to_texts(batch.keys):
                terminal.show(key)
