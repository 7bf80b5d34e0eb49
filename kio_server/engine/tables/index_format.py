"""The bytes of a stored index. This module does no I/O, and trusts nothing in its input.

    "kioindex" | version (uint32) | sections | xxh3-128 of all the bytes before it

A section is its length (uint64) and its bytes. Numbers are little-endian. A list of strings takes two
sections: the strings end to end, and where each ends (int64). `_Sections` gives their order.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_digest

from kio_client.core.backend import CONTENT
from kio_client.core.batch import Buffer
from kio_client.core.errors import DataError
from kio_client.core.keys import to_text
from kio_client.core.kinds import KINDS
from kio_client.core.packed_layouts import AUDIO_INFO
from kio_client.kernels import Strings
from kio_server.engine.readers.catalogs import StoredShapes
from kio_server.engine.readers.manifests.corpus_reader import StoredCorpus
from kio_server.engine.storage.checked_files import TableSums

VERSION = 1
_MAGIC = b"kioindex"
_HEAD = struct.Struct("<8sI")
_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = 16
_FACTS = struct.Struct(f"<???{CONTENT.stop}s{CONTENT.stop}s")
_MOST_BYTES = 1 << 60


class _Sections(NamedTuple):
    facts: bytes
    """The first five fields of StoredIndex."""
    kind: bytes
    names: bytes
    name_ends: bytes
    sizes: bytes
    gzipped: bytes
    sums: bytes
    counts: bytes
    keys: bytes
    key_ends: bytes
    offsets: bytes
    rows: bytes
    cols: bytes
    audio: bytes
    corpus: bytes


@dataclass(frozen=True, eq=False)
class StoredIndex:
    is_script: bool
    kind_was_detected: bool
    covers_all: bool
    """False if some entries come from commands or URLs, whose bytes have no checksums."""
    fingerprint: bytes
    """The CONTENT of the version that the table has without an index. Loader states hold it."""
    decoded_fingerprint: bytes
    """The same on a site that reads the file of a command such as `flac -c -d -s FILE` itself."""
    files: TableSums
    counts: NDArray[np.int64]
    """How many entries each of the table's own files has."""
    keys: Strings
    """Those of archives. A script is read in any case, so its keys and places are not stored again."""
    offsets: NDArray[np.int64]
    shapes: StoredShapes
    corpus: StoredCorpus | None = None

    @cached_property
    def content_hash(self) -> bytes:
        content = xxh3_128(self.files.sizes.astype("<i8").tobytes())
        content.update(self.files.sums)
        return content.digest()

    @cached_property
    def _row_ends(self) -> NDArray[np.int64]:
        return self.counts.cumsum()

    def rows_of(self, number: int) -> slice:
        """The entries of the table's own file `number`."""
        stop = self._row_ends.item(number)
        return slice(stop - self.counts.item(number), stop)

    def places_of(self, number: int) -> tuple[Strings, NDArray[np.int64]]:
        """The keys and the offsets in archive `number`."""
        rows = self.rows_of(number)
        ends, first = self.keys.ends[rows], self.keys.ends.item(rows.start - 1) if rows.start else 0
        return Strings(self.keys.blob[first : ends.max(initial=first)], ends - first), self.offsets[rows]

    @property
    def nbytes(self) -> int:
        tars = sum(map(len, self.corpus.tars.values())) if self.corpus else 0
        return self.files.nbytes + self.keys.nbytes + self.offsets.nbytes + self.shapes.nbytes + tars


def encode(index: StoredIndex) -> bytes:
    files, shapes = index.files, index.shapes
    facts = index.is_script, index.kind_was_detected, index.covers_all
    sections = _Sections(
        facts=_FACTS.pack(*facts, index.fingerprint, index.decoded_fingerprint),
        kind=shapes.kind.encode(),
        names=bytes(files.names.blob),
        name_ends=_packed(files.names.ends),
        sizes=_packed(files.sizes),
        gzipped=files.gzipped.tobytes(),
        sums=files.sums,
        counts=_packed(index.counts),
        keys=bytes(index.keys.blob),
        key_ends=_packed(index.keys.ends),
        offsets=_packed(index.offsets),
        rows=_packed(shapes.rows),
        cols=_packed(shapes.cols, "<i4"),
        audio=shapes.audio.tobytes(),
        corpus=index.corpus.encode() if index.corpus else b"",
    )
    pieces = (piece for section in sections for piece in (_LENGTH.pack(len(section)), section))
    return sealed(b"".join((_HEAD.pack(_MAGIC, VERSION), *pieces)))


def sealed(body: bytes) -> bytes:
    return body + xxh3_128_digest(body)


def parse(data: Buffer) -> StoredIndex:
    """Raises DataError, with the cause alone, unless the bytes are a whole and consistent index."""
    found = _split(memoryview(data))
    _require(len(found.facts) == _FACTS.size, "header")
    is_script, detected, covers_all, fingerprint, decoded = _FACTS.unpack(found.facts)
    kind = to_text(found.kind)
    _require(not kind or kind in KINDS, "kind")

    names, counts = _strings(found.names, found.name_ends, "names"), _numbers(found.counts, "counts")
    sizes = _numbers(found.sizes, "sizes", len(counts) + len(names))
    _require(len(counts) > 0 and len(found.gzipped) == len(sizes), "files")
    _require(sizes.sum(dtype=np.float64) < _MOST_BYTES, "sizes")
    files = TableSums(names, sizes, np.frombuffer(found.gzipped, np.uint8), found.sums)
    _require(files.sum_ends[-1] == len(found.sums), "checksums")

    total = sum(counts.tolist())
    rows, cols = _numbers(found.rows, "shapes", total, least=-1), _numbers(found.cols, "shapes", total, "<i4")
    _require(rows.max(initial=0) < 1 << 32, "shapes")
    width = AUDIO_INFO.size if kind == "wave" else 0
    _require(len(found.audio) == total * width, "sample rates")
    audio = np.frombuffer(found.audio, np.uint8).reshape(total, width)
    _require(not width or audio[rows >= 0, :4].any(axis=1).all(), "sample rates")

    keys = _strings(found.keys, found.key_ends, "keys")
    _require(len(keys) == (0 if is_script else total), "keys")
    offsets = _numbers(found.offsets, "offsets", len(keys))
    _require(offsets.max(initial=0) < _MOST_BYTES, "offsets")
    shapes = StoredShapes(kind, rows, cols, audio)
    corpus = StoredCorpus.parse(found.corpus) if found.corpus else None
    return StoredIndex(
        is_script, detected, covers_all, fingerprint, decoded, files, counts, keys, offsets, shapes, corpus
    )


def _split(data: memoryview) -> _Sections:
    body = data[:-_CHECKSUM_BYTES]
    if len(body) < _HEAD.size or body[: len(_MAGIC)] != _MAGIC:
        raise DataError("it is no index of kio's")
    if (version := _HEAD.unpack_from(body)[1]) != VERSION:
        raise DataError(f"it has version {version} of the format, and this kio reads version {VERSION}")
    if xxh3_128_digest(body) != data[-_CHECKSUM_BYTES:]:
        raise DataError("it is damaged or cut short")
    sections, end = [], _HEAD.size
    for _ in _Sections._fields:
        start = end + _LENGTH.size
        _require(start <= len(body), "sections")
        end = start + _LENGTH.unpack_from(body, end)[0]
        sections.append(bytes(body[start:end]))
    _require(end == len(body), "sections")
    return _Sections(*sections)


def _packed(numbers: NDArray[Any], dtype: str = "<i8") -> bytes:
    return numbers.astype(dtype).tobytes()


def _numbers(
    section: bytes, what: str, count: int | None = None, dtype: str = "<i8", least: int = 0
) -> NDArray[Any]:
    _require(len(section) % np.dtype(dtype).itemsize == 0, what)
    numbers = np.frombuffer(section, dtype)
    _require(count in (None, len(numbers)) and numbers.min(initial=least) >= least, what)
    return numbers


def _strings(blob: bytes, ends: bytes, what: str) -> Strings:
    """None of them is empty."""
    strings = Strings(blob, _numbers(ends, what))
    _require((np.diff(strings.ends, prepend=0) > 0).all() and strings.ends.max(initial=0) == len(blob), what)
    return strings


def _require(condition: object, what: str) -> None:
    if not condition:
        raise DataError(f"it is malformed in its {what}")
