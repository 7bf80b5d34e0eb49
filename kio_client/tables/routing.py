"""From specifiers and paths to the backend that has them. All of the client reaches tables through here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import cache
from importlib.metadata import entry_points
from io import IOBase
from typing import Any

from kio_client.core.backend import (
    CONTENT,
    Backend,
    Batches,
    Detail,
    FileInfo,
    OpenTable,
    Sink,
    TableRef,
    Target,
    covers_all,
)
from kio_client.core.batch import Batch, Packed
from kio_client.core.errors import KioError, UsageError
from kio_client.core.kinds import kind_named
from kio_client.core.open_files import OpenFiles
from kio_client.core.options import Options, with_environment
from kio_client.core.specifiers import PathLike, WriteSpecifier, as_text, is_url, parse_read, parse_url
from kio_client.tables.cache.cached_table import CachedTable
from kio_client.tables.cache.disk_cache import cache_of
from kio_client.tables.joined import JoinedTable, split_versions
from kio_client.tables.permissive import PermissiveTable, skipping_damage
from kio_client.wire.remote import RemoteBackend

Specifiers = PathLike | Iterable[PathLike]
"""An rspecifier, or several that make one table."""


def read_batches(
    specs: Specifiers, kind: str, options: Options | None, detail: Detail = Detail.VALUES
) -> Batches:
    """A bad argument raises at once; whatever depends on the files, when its turn comes."""
    tables = route_tables(specs, kind, options)

    def batches() -> Batches:
        for backend, table in tables:
            with closing(backend.read(table, detail)) as some:
                yield from skipping_damage(some) if table.permissive else some

    return batches()


def open_table(specs: Specifiers, kind: str, options: Options | None, version: bytes = b"") -> OpenTable:
    tables = route_tables(specs, kind, options)
    if len(tables) == 1:
        return _open(*tables[0], version, options)
    versions = split_versions(version) if version else [b""] * len(tables)
    opened = [_open(*table, each, options) for table, each in zip(tables, versions, strict=True)]
    return JoinedTable(opened, [table.path for _, table in tables])


def fingerprint(version: bytes) -> bytes:
    """The part of a version that is equal for equal data, wherever it lies."""
    return b"".join(each[CONTENT] for each in split_versions(version))


def load_batch(path: PathLike, kind: str, options: Options | None) -> Batch:
    backend, name = _route(as_text(path), options)
    return backend.load(name, kind and kind_named(kind).name)


def browse(path: PathLike, options: Options | None) -> list[FileInfo]:
    backend, name = _route(as_text(path), options)
    return backend.browse(name)


def route_target(spec: WriteSpecifier, options: Options | None) -> Callable[[str], Sink]:
    """Resolves the target now, against the working directory. Call the result with the kind to open it."""
    names = [name for name in (spec.ark, spec.scp) if name is not None]
    if len({parse_url(name)[:2] if is_url(name) else None for name in names}) > 1:
        raise UsageError(f"{spec.ark} and {spec.scp} are published together, so they must be on one machine")
    ark, scp = (name and (parse_url(name).path if is_url(name) else name) for name in (spec.ark, spec.scp))
    backend, _ = _route(names[0], options)
    return lambda kind: backend.create(Target(kind, ark, scp, text=spec.text, permissive=spec.permissive))


def object_sink(path: PathLike, kind: str, text: bool, options: Options | None) -> Sink:
    backend, name = _route(as_text(path), options)
    return backend.create(Target(kind, object=name, text=text))


def folder_sink(path: PathLike, overwrite: bool, options: Options | None) -> Sink:
    backend, name = _route(as_text(path), options)
    return backend.create(Target("", folder=name, overwrite=overwrite))


@cache
def open_files() -> OpenFiles:
    """The engine's functions for files that the caller has opened."""
    functions: OpenFiles = _local_backend().open_files  # type: ignore[attr-defined]
    return functions


def listed(specs: Specifiers) -> list[str]:
    several = isinstance(specs, Iterable) and not isinstance(specs, str | bytes | Mapping | IOBase)
    if texts := [as_text(spec) for spec in (specs if several else [specs])]:  # type: ignore[union-attr, arg-type]
        return texts
    raise UsageError("the list of specifiers is empty")


def route_tables(specs: Specifiers, kind: str, options: Options | None) -> list[tuple[Backend, TableRef]]:
    tables = []
    for container, path, permissive, corpus in map(parse_read, listed(specs)):
        backend, name = _route(path, options)
        kind = kind and kind_named(kind).name
        tables.append((backend, TableRef(container, name, kind, permissive, corpus)))
    return tables


def _open(backend: Backend, table: TableRef, version: bytes, options: Options | None) -> OpenTable:
    opened = backend.open(table, version)
    if isinstance(backend, RemoteBackend) and (disk_cache := cache_of(options)):
        opened = CachedTable(opened, table, disk_cache, _cut_rows)
        if not version and not covers_all(opened.version):
            disk_cache.suggest_index(table.path)
    return PermissiveTable(opened) if table.permissive else opened


def _cut_rows(*arguments: Any) -> Packed:
    """The engine's function, which is imported only by a trainer that crops what it has cached."""
    rows: Packed = _local_backend().cut_rows(*arguments)  # type: ignore[attr-defined]
    return rows


def _route(path: str, options: Options | None) -> tuple[Backend, str]:
    """The backend, and its own name for the path."""
    if options is not None and not isinstance(options, Options):
        raise UsageError(f"options must be a kio.Options, not a {type(options).__name__}")
    if is_url(path):
        url = parse_url(path)
        return RemoteBackend(url, with_environment(options)), url.path
    if path.startswith(("kio:/", "kios:/")):
        raise UsageError(f"{path!r} lacks a slash after its scheme. pathlib drops it: keep a URL as a str")
    return _local_backend()(lambda url, kind: load_batch(url, kind, options)), path


@cache
def _local_backend() -> Callable[[Callable[[str, str], Batch]], Backend]:
    """The engine is the server's, and the client never imports the server. It is plugged in."""
    for entry in entry_points(group="kio.backends", name="local"):
        backend: Callable[[Callable[[str, str], Batch]], Backend] = entry.load()
        return backend
    raise KioError("local paths need kio's engine, which is found only when kio is installed with pip")
