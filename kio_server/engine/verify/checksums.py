"""Which bytes the checksum of a script's entry covers.

As a rule, the entry as it lies in an archive: the key, the blank after it and the object. So an archive and
its script have the same sums, and every stored byte counts. The exceptions:

- Under a new key, the object counts alone. A file of its own counts as if it followed its key.
- Of a range, a pipe or a URL the value counts. A server decodes `flac -c -d -s FILE |` itself, and never
  sees the bytes of that WAV.
- sox dithers at random, so of a pipeline with sox the arguments count, with files in place of their names.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from kio_client.core.batch import Buffer
from kio_client.core.errors import AccessError
from kio_client.core.keys import to_bytes, to_text
from kio_server.engine.readers.catalogs import Catalog
from kio_server.engine.readers.entries import Entry
from kio_server.engine.storage.commands.words import stages_of
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source, suppress_file_errors


def summed_bytes(site: Site, catalog: Catalog, row: int, label: bytes, entry: Entry) -> Iterator[Buffer]:
    """`label` is the entry's own key and blank, if they stand before its object."""
    columns, windows = catalog.columns, entry.windows
    name = columns.sources[columns.source_ids.item(row)]
    if windows is None or name.endswith(b"|") or columns.range_ids[row] >= 0:
        yield b"%d %d %d\n" % entry.value[:3]
        if arguments := _sox_arguments(site, catalog, to_text(name)):
            for word, file in arguments:
                yield from file.pieces() if file else [to_bytes(word) + b"\0"]
        else:
            yield entry.value.data
    elif (offset := columns.offsets.item(row)) >= 0:
        yield from (label, windows.held(offset).view[: entry.length])
    else:
        yield from (columns.keys[row], b" ")
        yield from windows.source.pieces()


def _sox_arguments(site: Site, catalog: Catalog, name: str) -> list[tuple[str, Source | None]]:
    """Each argument and the file that it names. Empty unless the name is a pipeline with sox and a file."""

    def named_by(word: str) -> Source | None:
        with suppress_file_errors():
            return site.file(Filename(word), catalog.origin)
        return None

    with suppress(AccessError):  # it has shell syntax
        stages = stages_of(name[:-1]) if name.endswith("|") else []
        if any(posixpath.basename(program) == "sox" for program, *_ in stages):
            arguments = [(word, named_by(word)) for _, *words in stages for word in words]
            if any(file for _, file in arguments):
                return arguments
    return []
