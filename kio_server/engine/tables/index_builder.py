"""Reads a table once, and makes its stored index."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from threading import Lock
from typing import TypeVar

import numpy as np

from kio_client.core.backend import Detail, TableRef
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_text
from kio_client.core.packed_layouts import AUDIO_INFO
from kio_client.core.specifiers import is_url
from kio_client.kernels import Strings
from kio_server.engine.readers.catalogs import Catalog, StoredShapes
from kio_server.engine.readers.entries import EntryReader
from kio_server.engine.readers.objects import Decoder
from kio_server.engine.storage.checked_files import TableSums, arguments_of
from kio_server.engine.storage.checked_source import FileSums
from kio_server.engine.storage.commands import decoded_file
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.pinned_files import PinnedFiles, find_each, parse_listed
from kio_server.engine.storage.pipe_cache import CachePolicy, PipeCache
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Input, Source, suppress_file_errors
from kio_server.engine.tables import index_format, versions
from kio_server.engine.tables.index import FULL_KINDS
from kio_server.engine.tables.index_format import StoredIndex
from kio_server.engine.tables.pinned_table import PinnedTable

_T = TypeVar("_T")
Progress = Callable[[str, int, int], object]
"""Is told the unit, "entries" or "bytes", how many of them are done, and how many there are."""

_ROWS_AT_ONCE = 512


def build_index(site: Site, ref: TableRef, progress: Progress = lambda *_: None) -> bytes:
    """The content of the table's index file, which belongs at `stored_index.index_path`.

    An earlier index is not used. Raises if an entry cannot be read, or if a file changes meanwhile.
    """
    ref = ref._replace(kind=FULL_KINDS.get(ref.kind, ref.kind), permissive=False)
    table = PinnedTable(site, ref, PipeCache(site.limits))
    files, is_script = table.files, ref.container == "scp"
    own = [file.source for file in files.own if file.source and file.filename.offset is None]
    if len(own) < len(files.own):
        raise UsageError(f"{ref.path or '-'} cannot be indexed: only whole files can, and no pipes")
    if corpus := table.corpus:
        corpus.keep_tars()
    index = table.index()
    catalogs = index.catalogs
    shapes = _read_shapes(site, catalogs, index.kind(), progress)

    lines = _listed_names(table)
    listed = _files_by_name(files, lines)
    sums = _read_sums([*own, *listed.values()], progress)
    _for_each(lambda file: file.check(), [*own, *filter(None, files.listed.values())])

    archives = [] if is_script else catalogs
    scripts = corpus.manifests if corpus else own if is_script else []
    stored = StoredIndex(
        is_script=is_script,
        kind_was_detected=bool(shapes.kind) and not ref.kind,
        covers_all=not any(is_url(name) or not _file_read_for(name, decodes=True) for _, name in lines),
        fingerprint=_fingerprint(files, scripts, own[len(scripts) :], decodes=False),
        decoded_fingerprint=_fingerprint(files, scripts, own[len(scripts) :], decodes=True),
        files=TableSums.of(sums[: len(own)], dict(zip(listed, sums[len(own) :], strict=True))),
        counts=np.array(list(map(len, catalogs))),
        keys=Strings.join(catalog.columns.keys for catalog in archives),
        offsets=np.concatenate([np.empty(0, np.int64), *(catalog.columns.offsets for catalog in archives)]),
        shapes=shapes,
        corpus=corpus.stored() if corpus else None,
    )
    return index_format.encode(stored)


def files_read(site: Site, ref: TableRef) -> Iterator[Source]:
    """The table's own files, and those that its scripts name. Raises if one of them is missing."""
    table = PinnedTable(site, ref, PipeCache(site.limits))
    for file in table.files.own:
        if file.source is None:
            raise UsageError(f"{ref.path or '-'} is a pipe or a stream, so its files are not known")
        yield file.source
    for script, name in _listed_names(table) if ref.container == "scp" else ():
        yield from _files_of(table.files, script, name)


def _listed_names(table: PinnedTable) -> list[tuple[Input, str]]:
    """Each name in the table's scripts, once, with its script. Only `listed` has the tars of a list."""
    named = [(catalog.origin, name) for catalog in table.index().catalogs for name in catalog.listed_names()]
    return list(dict.fromkeys([*named, *table.files.listed]))


def _files_by_name(files: PinnedFiles, lines: list[tuple[Input, str]]) -> dict[str, Source]:
    """An index knows a file by its name alone, but a relative name may depend on the script's folder."""
    listed: dict[str, Source] = {}
    for found in overlapped(lambda line: list(_files_of(files, *line)), lines, after=_has_object):
        for file in found:
            first = listed.setdefault(file.name, file)
            if first.path != file.path and first.stamp != file.stamp:
                raise UsageError(
                    f"{file.name} stands for both {to_text(first.path)} and {to_text(file.path)}, so the "
                    "files that name it cannot share an index. Index each of them by itself"
                )
    return listed


def _read_shapes(site: Site, catalogs: list[Catalog], kind: str, progress: Progress) -> StoredShapes:
    total, is_audio = sum(map(len, catalogs)), kind == "wave"
    rows, cols = np.full(total, -1, np.int64), np.zeros(total, np.int32)
    audio = np.zeros((total, AUDIO_INFO.size * is_audio), np.uint8)
    decoder = Decoder("wave_info", Detail.VALUES) if is_audio else Decoder(kind, Detail.SHAPES)
    first = 0
    for catalog in catalogs:
        # What lies behind a URL may change with no sign here, so its shape is not stored.
        urls = [number for number, name in enumerate(catalog.columns.sources) if is_url(to_text(name))]
        wanted = np.flatnonzero(~np.isin(catalog.columns.source_ids, urls))
        wanted = np.setdiff1d(wanted, list(catalog.faults), assume_unique=True)
        if catalog.shapes and not is_audio:  # the walk of an archive has read them
            rows[first + wanted], cols[first + wanted] = catalog.shapes.rows, catalog.shapes.cols
            wanted = wanted[:0]
        reader = EntryReader(site, decoder, False, CachePolicy.NOTHING)
        for start in range(0, len(wanted), _ROWS_AT_ONCE):
            for batch in reader.batches([(catalog, wanted[start : start + _ROWS_AT_ONCE], ())]):
                read = first + wanted[reader.done - len(batch) : reader.done]
                rows[read], cols[read] = batch.rows, batch.cols
                audio[read] = np.frombuffer(b"".join(batch.data), np.uint8).reshape(audio[read].shape)
            progress("entries", first + reader.done, total)
        first += len(catalog)
    return StoredShapes(kind, rows, cols, audio)


def _read_sums(files: list[Source], progress: Progress) -> list[FileSums]:
    done, total = 0, sum(file.size for file in files)
    lock = Lock()

    def on_read(size: int) -> None:
        nonlocal done
        with lock:
            progress("bytes", done := done + size, total)

    return _for_each(lambda file: FileSums.of(file, on_read), files)


def _for_each(work: Callable[[Source], _T], files: list[Source]) -> list[_T]:
    return list(overlapped(work, files) if _has_object(files) else map(work, files))


def _has_object(files: list[Source]) -> bool:
    return any(file.bucket for file in files)


def _files_of(files: PinnedFiles, script: Input, name: str) -> Iterator[Source]:
    """The stored files that are read for a name in a script."""
    if is_url(name):
        return
    if path := _file_read_for(name, decodes=True):
        if not (file := files.find(script, Filename(path))):
            raise UsageError(f"{script.name} names {path}, which is no regular file")
        yield file
        return
    for word in arguments_of(parse_listed(name).command):
        if file := _file_or_none(files, script, word):
            yield file


def _file_read_for(name: str, decodes: bool) -> str:
    """Empty for a command, unless the site `decodes` and the command only decodes one file."""
    filename = parse_listed(name)
    return filename.path or (decodes and decoded_file(filename.command)) or ""


def _file_or_none(files: PinnedFiles, script: Input, path: str) -> Source | None:
    with suppress_file_errors():
        if path and not is_url(path):
            return files.site.file(Filename(path), script)
    return None


def _fingerprint(files: PinnedFiles, scripts: list[Source], archives: list[Source], decodes: bool) -> bytes:
    pinned = find_each(
        lambda line: _file_or_none(files, line[0], _file_read_for(line[1], decodes)), files.listed
    )
    return versions.fingerprint(scripts, [*archives, *pinned])
