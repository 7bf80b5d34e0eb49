"""Reads the lines of an scp file into columns."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer
from kio_client.kernels.strings import GrowingStrings, Strings, interned
from kio_server.engine.codecs.kernels import dispatch

_OFFSET = re.compile(rb"0*([0-9]{1,19})")


@dataclass(frozen=True, slots=True, eq=False)
class ScriptColumns:
    """Entry i is `keys[i] sources[source_ids[i]]:offsets[i][ranges[range_ids[i]]]`, on line `lines[i]`."""

    keys: Strings
    sources: Strings
    """The distinct rxfilenames, without offset and range. A line with only a key has the empty one."""
    source_ids: NDArray[np.int32]
    offsets: NDArray[np.int64]
    """-1 for none."""
    ranges: Strings
    """The distinct texts between brackets."""
    range_ids: NDArray[np.int32]
    """-1 for none."""
    lines: NDArray[np.int32]
    """Counted from 1."""
    line_count: int
    """How many LFs the text has."""

    @classmethod
    def join(cls, pieces: Iterable[ScriptColumns]) -> ScriptColumns:
        """The columns of a whole text, from those of its pieces, cut at line ends. It keeps no piece."""
        keys, sources, ranges = GrowingStrings(), GrowingStrings(), GrowingStrings()
        source_ids, offsets, range_ids, lines = bytearray(), bytearray(), bytearray(), bytearray()
        line_count = 0
        for piece in pieces:
            source_ids += (piece.source_ids + np.int32(len(sources))).data
            offsets += piece.offsets.data
            range_ids += (piece.range_ids + np.int32(len(ranges)) * (piece.range_ids >= 0)).data
            lines += (piece.lines + np.int32(line_count)).data
            keys.extend(piece.keys)
            sources.extend(piece.sources)
            ranges.extend(piece.ranges)
            line_count += piece.line_count
        return cls(
            keys.finish(),
            *_renumbered(sources.finish(), source_ids),
            np.frombuffer(offsets, np.int64),
            *_renumbered(ranges.finish(), range_ids),
            np.frombuffer(lines, np.int32),
            line_count,
        )


def scan_script(text: Buffer) -> ScriptColumns:
    """The columns of the lines that are not blank. It accepts any bytes; the caller checks the fields."""
    if not (dispatch.compiled() and (scanned := dispatch.native.scan_script(text))):
        return _scan_script(bytes(text))
    columns, line_count = scanned
    keys, key_ends, sources, source_ends, source_ids, offsets, ranges, range_ends, range_ids, lines = columns
    return ScriptColumns(
        Strings(keys, np.frombuffer(key_ends, np.int64)),
        *_renumbered(Strings(sources, np.frombuffer(source_ends, np.int64)), source_ids),
        np.frombuffer(offsets, np.int64),
        *_renumbered(Strings(ranges, np.frombuffer(range_ends, np.int64)), range_ids),
        np.frombuffer(lines, np.int32),
        line_count,
    )


def _scan_script(text: bytes) -> ScriptColumns:
    keys, source_ids, offsets, range_ids, lines = [], [], [], [], []
    sources: dict[bytes, int] = {}
    ranges: dict[bytes, int] = {}
    for number, line in enumerate(text.split(b"\n"), 1):
        if fields := line.strip().split(None, 1):
            source, offset, part = _location(b"".join(fields[1:]))
            keys.append(fields[0])
            source_ids.append(sources.setdefault(source, len(sources)))
            offsets.append(offset)
            range_ids.append(-1 if part is None else ranges.setdefault(part, len(ranges)))
            lines.append(number)
    return ScriptColumns(
        Strings.of(keys),
        Strings.of(list(sources)),
        np.array(source_ids, np.int32),
        np.array(offsets, np.int64),
        Strings.of(list(ranges)),
        np.array(range_ids, np.int32),
        np.array(lines, np.int32),
        text.count(b"\n"),
    )


def _location(value: bytes) -> tuple[bytes, int, bytes | None]:
    """The source, the offset and the range."""
    part = None
    if value.endswith(b"]") and b"[" in value:
        value, _, part = value[:-1].rpartition(b"[")
    source, colon, digits = value.rpartition(b":")
    if colon and (offset := _OFFSET.fullmatch(digits)) and int(offset[1]) < 1 << 63:
        return source, int(offset[1]), part
    return value, -1, part


def _renumbered(strings: Strings, raw_ids: bytearray) -> tuple[Strings, NDArray[np.int32]]:
    """Drops the repeats among `strings`, and updates the int32 ids that point at them, in place."""
    ids = np.frombuffer(raw_ids, np.int32)
    distinct, new_ids = interned(strings)
    if len(distinct) < len(strings):
        new_ids = np.append(new_ids, np.int32(-1))
        for start in range(0, len(ids), 1 << 16):
            block = ids[start : start + (1 << 16)]
            block[...] = new_ids.take(block)
    return distinct, ids
