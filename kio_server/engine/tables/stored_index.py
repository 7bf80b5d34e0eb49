"""Finds a table's stored index, and decides whether it may be used."""

from __future__ import annotations

import posixpath
import re

from kio_client.core.backend import TableRef
from kio_client.core.errors import AccessError, DataError, KioError, LimitError, StorageError
from kio_server.engine.readers.manifests.formats import corpus_paths, is_tar
from kio_server.engine.storage.checked_source import FileSums
from kio_server.engine.storage.filenames import Filename, parse_input
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source, StoreError, suppress_file_errors
from kio_server.engine.tables import index_format
from kio_server.engine.tables.index_format import StoredIndex

FOLDER, SUFFIX = ".kio", ".index"

_NAME = re.compile(r"((?:[^*?[{]*/)?)(.*)", re.DOTALL)
"""A path's folders as far as they have no wildcard, and the rest."""
_SAME_SHAPES = (
    ("float_matrix", "double_matrix", "compressed_matrix", "matrix_shape"),
    ("float_vector", "double_vector"),
    ("wave", "wave_info"),
)


def index_path(table_path: str) -> str:
    """`data/feats.scp` has `data/.kio/feats.scp.index`. A glob is one table, and has one index."""
    folder, name = _NAME.findall(table_path)[0]
    return posixpath.join(folder, FOLDER, name.replace("/", "%2F") + SUFFIX)


def is_index(path: str) -> bool:
    return posixpath.basename(posixpath.dirname(path)) == FOLDER and path.endswith(SUFFIX)


def find_index(site: Site, table_path: str) -> Source | None:
    """The index file in the site's folder of indexes, or else the one beside the table."""
    return find_index_elsewhere(site, table_path) or _index_on(site, table_path)


def find_index_elsewhere(site: Site, table_path: str) -> Source | None:
    # After a symlink, `..` would lead to another table's place among the indexes.
    if site.index_site is None or ".." in table_path.split("/"):
        return None
    return _index_on(site.index_site, table_path)


def load_index(site: Site, ref: TableRef, file: Source) -> StoredIndex | None:
    """None if the table is read as another container. Raises DataError if the index must be ignored."""
    try:
        site.limits.enforce("max_index_bytes", file.size, f"its size, {file.size:,} bytes,")
        index = index_format.parse(file.read(0, file.size))
    except StoreError:
        raise
    except (LimitError, AccessError, StorageError) as error:
        raise DataError(f"{file.name} is ignored: {error}") from None
    except KioError as error:
        raise _ignored(file, str(error)) from None
    if index.is_script != (ref.container == "scp") or (index.corpus is None) != (ref.corpus is None):
        return None
    if index.is_script:
        paths = corpus_paths(site, ref.path) if ref.corpus else site.glob(ref.path)
        # Tars are checked as they are read, like archives. They come after any manifests.
        scripts = [site.file(Filename(path)) for path in paths if not (ref.corpus and is_tar(path))]
        recorded = [index.files[number] for number in range(index.files.own_count)][: len(scripts)]
        sums = [script and FileSums.of(script) for script in scripts]
        if len(paths) != index.files.own_count or sums != recorded:
            raise _ignored(file, f"{ref.path} has changed since it was indexed")
    return index


def has_entries_of(index: StoredIndex, kind: str) -> bool:
    """Whether a read as `kind`, which is empty to detect it, would find the recorded places and shapes."""
    recorded = index.shapes.kind
    if not kind:
        return index.kind_was_detected
    return kind == recorded or any(kind in group and recorded in group for group in _SAME_SHAPES)


def _index_on(site: Site, table_path: str) -> Source | None:
    with suppress_file_errors():
        if table_path and parse_input(table_path) == Filename(table_path):  # no pipe, and no offset
            return site.file(Filename(index_path(table_path)))
    return None


def _ignored(file: Source, cause: str) -> DataError:
    return DataError(f"{file.name} is ignored: {cause}. Run `kio index` again")
