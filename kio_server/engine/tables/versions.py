"""The version of a table: how a reader knows that another server, or a later moment, has the same data.

    without a stored index    format (1 byte) | content (16) | node (8) | stamps (8) [| time (8)]
    with one                  format (1 byte) | content (16) | mark (8) | hash of all files (8)

`content` survives a copy. It covers all of every script, the size of every pinned file, and a sample of the
archives' bytes: all of them in a small table. Reading terabytes at each open is out of the question, so on
the node that gave the version out the files' stamps must agree too. `time` is when the reader opened a
script that names more files than are pinned. An index records `content`, so adding one does not change it.

ETags hold on every machine. So if a table has objects, the first halves of `node` and `stamps` stand for the
machine and its files, and the second halves for the objects' names and their ETags.
"""

from __future__ import annotations

import hashlib
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from kio_client.core.backend import CONTENT, INDEXED, PARTLY_INDEXED, content_hash
from kio_client.core.batch import BATCH_BYTES, Buffer
from kio_client.core.errors import AccessError
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.storage.sources import Source
from kio_server.engine.tables.index_format import StoredIndex

_FORMAT = b"\x01"
_NODE, _STAMPS = slice(17, 25), slice(25, 33)
_HALF = 4
VERSION_BYTES = _STAMPS.stop
"""Without the time, which cursors leave out so that every release can read them."""
_TIME = struct.Struct("<q")

_SAMPLE_BYTES = 16 << 20
_SAMPLED_FILES = 256
_SEEKS = 512


def version_of(identity: bytes, scripts: Sequence[Source | None], archives: Sequence[Source | None]) -> bytes:
    files = [*scripts, *archives]
    node = identity[:8].ljust(8)
    stamps = _digest(file and file.stamp for file in files if not (file and file.bucket))
    if objects := [file for file in files if file and file.bucket]:
        node = node[:_HALF] + _digest(file.path for file in objects)[:_HALF]
        stamps = stamps[:_HALF] + _digest(file.stamp for file in objects)[:_HALF]
    return fingerprint(scripts, archives) + node + stamps


def indexed_version(site: Site, index: StoredIndex) -> bytes:
    content = index.decoded_fingerprint if site.decodes_files else index.fingerprint
    return content + (INDEXED if index.covers_all else PARTLY_INDEXED) + index.content_hash[:8]


def fingerprint(scripts: Sequence[Source | None], archives: Sequence[Source | None]) -> bytes:
    """The CONTENT of a version."""
    content = hashlib.sha256()
    for file in (*scripts, *archives):
        content.update(b"%d " % (file.size if file else -1))
    for script in filter(None, scripts):
        for piece in script.pieces():
            content.update(piece)
    sampled = archives[:: len(archives) // _SAMPLED_FILES + 1]

    def sample(archive: Source) -> Iterator[Buffer]:
        with suppress(AccessError):  # reading an entry of that file raises the error again
            yield from _sample(archive, _SAMPLE_BYTES // len(sampled), min(_SEEKS // len(sampled), 32))

    found = list(filter(None, sampled))
    in_store = any(file.bucket for file in found)
    for blocks in overlapped(lambda file: list(sample(file)), found) if in_store else map(sample, found):
        for block in blocks:
            content.update(block)
    return _FORMAT + content.digest()[:16]


def with_time(version: bytes, opened_at: int) -> bytes:
    return version + _TIME.pack(opened_at)


def time_in(version: bytes) -> int:
    """When the reader that holds this version opened the table. It is now if the version does not say."""
    has_time = len(version) == VERSION_BYTES + _TIME.size
    return _TIME.unpack_from(version, VERSION_BYTES)[0] if has_time else time.time_ns()


def agree(pinned: bytes, ours: bytes) -> bool:
    if pinned[:VERSION_BYTES] == ours[:VERSION_BYTES]:
        return True
    if content_hash(pinned) != content_hash(ours):
        return False
    return pinned[CONTENT] == ours[CONTENT] and all(
        pinned[_NODE][half] != ours[_NODE][half] or pinned[_STAMPS][half] == ours[_STAMPS][half]
        for half in (slice(_HALF), slice(_HALF, None))
    )


def _digest(values: Iterable[object]) -> bytes:
    return hashlib.sha256("".join(map(repr, values)).encode()).digest()[:8]


def _sample(file: Source, budget: int, blocks: int) -> Iterator[Buffer]:
    """The whole file, or evenly spaced blocks from its first byte to its last."""
    if file.size <= budget:
        size = budget if file.bucket else BATCH_BYTES
        starts: Sequence[int] = range(0, file.size, size)
    else:
        size = budget // blocks
        starts = [(file.size - size) * block // (blocks - 1) for block in range(blocks)]
    # A store is asked for all at once, to save round trips. From a disk, that would only take memory.
    if file.bucket:
        return iter(file.read_ranges((start, size) for start in starts))
    return (file.read(start, size) for start in starts)
