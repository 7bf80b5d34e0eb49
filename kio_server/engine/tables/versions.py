"""The version of a table: how a reader knows that another server, or a later moment, has the same data.

    format (1 byte) | content (16) | node (8) | stamps (8)

`content` survives a copy. It covers all of every script, the size of every pinned file, and a sample of the
archives' bytes: all of them in a small table. Reading terabytes at each open is out of the question, so on
the node that gave the version out the files' stamps must agree too, and there any write at all is seen.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kio_client.core.backend import CONTENT
from kio_client.core.batch import BATCH_BYTES, Buffer
from kio_client.core.errors import AccessError
from kio_server.engine.storage.sources import Source

_FORMAT = b"\x01"
_NODE, _STAMPS = slice(17, 25), slice(25, 33)
VERSION_BYTES = _STAMPS.stop

_SAMPLE_BYTES = 16 << 20
_SAMPLED_FILES = 256
_SEEKS = 512


def version_of(identity: bytes, scripts: Sequence[Source | None], archives: Sequence[Source | None]) -> bytes:
    content, stamps = hashlib.sha256(), hashlib.sha256()
    for file in (*scripts, *archives):
        content.update(b"%d " % (file.size if file else -1))
        stamps.update(repr(file and file.stamp).encode())
    for script in filter(None, scripts):
        for offset in range(0, script.size, BATCH_BYTES):
            content.update(script.read(offset, BATCH_BYTES))
    sampled = archives[:: len(archives) // _SAMPLED_FILES + 1]
    for archive in filter(None, sampled):
        with suppress(AccessError):  # reading an entry of that file raises the error again
            for block in _sample(archive, _SAMPLE_BYTES // len(sampled), min(_SEEKS // len(sampled), 32)):
                content.update(block)
    return _FORMAT + content.digest()[:16] + identity[:8].ljust(8) + stamps.digest()[:8]


def agree(pinned: bytes, ours: bytes) -> bool:
    same_node = pinned[_NODE] == ours[_NODE]
    return pinned[CONTENT] == ours[CONTENT] and (not same_node or pinned[_STAMPS] == ours[_STAMPS])


def _sample(file: Source, budget: int, blocks: int) -> Iterator[Buffer]:
    """The whole file, or evenly spaced blocks from its first byte to its last."""
    if file.size <= budget:
        yield file.read(0, file.size)
        return
    size = budget // blocks
    for block in range(blocks):
        yield file.read((file.size - size) * block // (blocks - 1), size)
