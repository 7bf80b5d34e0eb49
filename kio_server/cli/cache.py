"""`kio cache`."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

import click

from kio_client.core.errors import naming
from kio_client.core.keys import to_text
from kio_client.tables.cache.folders import LABEL, TableFolder, remove, table_folders
from kio_server.cli import terminal


@click.command()
@click.argument("folder", envvar="KIO_CACHE_DIR", type=click.Path(path_type=Path))
@click.option("--clear", is_flag=True, help="Remove the cached tables. Jobs that are using them go on.")
def cache(folder: Path, clear: bool) -> None:
    """Show or clear the disk cache in FOLDER, by default KIO_CACHE_DIR.

    Each line has a table's size on disk, when it was last opened, and its path on its server. Other files in
    FOLDER are left alone.
    """
    with naming(str(folder)):
        tables = table_folders(folder.expanduser())
        for table in tables:
            if clear:
                remove(table.path)
            else:
                terminal.show(_line(table))
    count, size = terminal.counted(len(tables), "table", "tables"), sum(table.size for table in tables)
    terminal.show(f"{'removed ' if clear else ''}{count}, {terminal.size(size)}")


def _line(table: TableFolder) -> str:
    label = table.path.name
    with suppress(FileNotFoundError):
        label = to_text((table.path / LABEL).read_bytes())
    opened = time.strftime("%Y-%m-%d %H:%M", time.localtime(table.last_opened))
    return f"{terminal.size(table.size):>9}  {opened}  {label}{'  (temporary)' * table.is_temporary}"
