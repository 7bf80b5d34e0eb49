"""Parts of a value: Kaldi's `[r0:r1,c0:c1]`, rows, and segments of a wave."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from kio_client.core.backend import Rows, Segment
from kio_client.core.batch import Encoding as E
from kio_client.core.batch import Packed
from kio_client.core.errors import DataError, UsageError
from kio_client.core.packed_layouts import CM_COLUMN_HEADER, COMPRESSED_HEADER, GRIDS, HTK_HEADER
from kio_server.engine.codecs.binary import flat

_SPAN = re.compile(r"[ \t]*\+?([0-9]{1,18}):[ \t]*(\+?[0-9]{1,18}|-1)")
_MATRICES = ("float_matrix", "double_matrix", "compressed_matrix", "htk_matrix", "matrix_shape", "any")
_VECTORS = ("float_vector", "double_vector", "int32_vector", "int8_vector")
_ROW_OVERSHOOT = 2
"""Frame counts that were worked out from times may be off by a little, so Kaldi clips them."""
_SECONDS_OVERSHOOT = 0.5


class Bounds(NamedTuple):
    """A block of a value. The stops are not included."""

    row_start: int
    row_stop: int
    col_start: int
    col_stop: int

    @classmethod
    def whole(cls, rows: int, cols: int) -> Bounds:
        return cls(0, rows, 0, cols)

    @property
    def rows(self) -> int:
        return self.row_stop - self.row_start

    @property
    def cols(self) -> int:
        return self.col_stop - self.col_start

    def narrowed(self, part: Rows) -> Bounds:
        """Some of this block's rows, counted from its first. Raises DataError if they lie outside it."""
        start, stop = part
        if not 0 <= start <= stop <= self.rows:
            raise DataError(f"rows {start:,} up to {stop:,} were asked for, but the value has {self.rows:,}")
        return self._replace(row_start=self.row_start + start, row_stop=self.row_start + stop)


class Range(NamedTuple):
    """A range as it is written. Each span has its first and last index, or is None for everything."""

    text: str
    spans: tuple[tuple[int, int] | None, ...]

    @classmethod
    def parse(cls, text: str) -> Range:
        """From what stands between the brackets. Raises DataError if that is no range."""
        parts = text.split(",")
        if len(parts) == 2 and not parts[0]:
            parts[0] = ":"
        spans: list[tuple[int, int] | None] = []
        for part in parts:
            match = _SPAN.fullmatch(part)
            if len(parts) > 2 or not (match or part == ":"):
                raise DataError(
                    f"[{text}] is not a range: write [FIRST:LAST] or [FIRST:LAST,FIRST:LAST], "
                    "with both ends included, or ':' for everything"
                )
            if match and 0 <= int(match[2]) < int(match[1]):
                raise DataError(f"the range [{text}] ends before it starts")
            spans.append((int(match[1]), int(match[2])) if match else None)
        return cls(text, tuple(spans))

    def bounds(self, kind: str, rows: int, cols: int) -> Bounds:
        """The block of a value of this kind and shape. Raises DataError if the range does not fit it."""
        matrix = kind in _MATRICES
        if not (matrix or kind in _VECTORS or kind == "blob"):
            raise DataError(f"the range [{self.text}] needs a matrix, a vector or a blob, not kind {kind}")
        if len(self.spans) == 2 and not matrix:
            raise DataError(f"the range [{self.text}] has columns, but kind {kind} has none")
        row_span, col_span = (*self.spans, None)[:2]
        bounds = Bounds.whole(rows, cols)
        fits = True
        if row_span:
            first, last = row_span
            if kind == "blob":
                last = rows - 1 if last == -1 else last
                fits = first <= last < rows
            else:
                fits = first <= last <= rows + _ROW_OVERSHOOT and (first < rows if matrix else first <= rows)
            bounds = bounds._replace(row_start=first, row_stop=min(last + 1, rows))
        if col_span:
            first, last = col_span
            fits = fits and first <= last < cols
            bounds = bounds._replace(col_start=first, col_stop=last + 1)
        if not fits:
            size = f"is {rows:,} x {cols:,}" if matrix else f"has length {rows:,}"
            raise DataError(
                f"the range [{self.text}] lies outside the {kind}, which {size}. "
                "Indices start at 0, and both ends are included"
            )
        return bounds


def segment_bounds(segment: Segment, rate: int, samples: int, channels: int) -> Bounds:
    """The block that extract-segments cuts. Raises DataError if it is empty or lies outside the recording."""
    start, end, channel, rows = segment
    duration = samples / rate
    if end is None or end == -1:
        end = duration
    name = f"the segment from {start:g} s to {end:g} s"
    if not (math.isfinite(start) and math.isfinite(end)) or start < 0:
        raise DataError(f"{name} has a time that is negative or not a number")
    if start >= duration:
        raise DataError(f"{name} starts after the end of the recording, which is {duration:g} s long")
    if end > duration + _SECONDS_OVERSHOOT:
        raise DataError(
            f"{name} ends more than {_SECONDS_OVERSHOOT} s after the recording, which is {duration:g} s long"
        )
    first, stop = int(start * rate + 0.5), min(int(max(end, 0) * rate + 0.5), samples)
    if first >= stop:
        raise DataError(f"{name} has no samples")
    if channel is not None and not 0 <= channel < channels:
        raise DataError(f"{name} is on channel {channel}, but the recording has channels 0 to {channels - 1}")
    bounds = Bounds(first, stop, *((0, channels) if channel is None else (channel, channel + 1)))
    return bounds.narrowed(rows) if rows else bounds


def crop(value: Packed, bounds: Bounds) -> Packed:
    """A block of a value, in the same encoding and with the same bits. It may be a view of the value.

    Raises UsageError for a value that is not a grid, and DataError for bounds outside it.
    """
    encoding, rows, cols, data = value
    top, bottom, left, right = bounds
    if not (0 <= top <= bottom <= rows and 0 <= left <= right <= cols):
        raise DataError(f"the part that was asked for lies outside the value, which is {rows:,} x {cols:,}")
    if bounds == Bounds.whole(rows, cols):
        return value
    part = Packed(encoding, bounds.rows, bounds.cols, data)
    view = memoryview(data)
    if encoding in (E.NONE, E.AUDIO_INFO):
        return part
    if encoding == E.BYTES and rows == len(data):
        return part._replace(data=view[top:bottom])
    if encoding == E.CM:
        columns, codes = view[COMPRESSED_HEADER.size :], COMPRESSED_HEADER.size + cols * CM_COLUMN_HEADER
        block = np.frombuffer(view[codes:], np.uint8).reshape(cols, rows)[left:right, top:bottom]
        columns = columns[left * CM_COLUMN_HEADER : right * CM_COLUMN_HEADER]
        return part._replace(data=b"".join((_header(part), columns, flat(block))))
    if encoding not in GRIDS:
        raise UsageError("only matrices, vectors, blobs and waves can be read in part")
    start, item = GRIDS[encoding]
    size = item.itemsize
    items = view[start + top * cols * size : start + bottom * cols * size]
    if bounds.cols != cols:
        grid = np.frombuffer(items, np.uint8).reshape(bounds.rows, cols * size)
        items = flat(grid[:, left * size : right * size])
    return part._replace(data=b"".join((_header(part), items)) if start else items)


def _header(part: Packed) -> bytes:
    """The header that a part's data begins with, made to give the part's shape."""
    encoding, rows, cols, data = part
    if encoding == E.HTK:
        _, period, _, sample_kind = HTK_HEADER.unpack_from(data)
        return HTK_HEADER.pack(rows, period, 4 * cols, sample_kind)
    if encoding in (E.AUDIO_INT16, E.AUDIO_FLOAT32, E.AUDIO_UINT8):
        return bytes(data[: GRIDS[encoding][0]])
    return COMPRESSED_HEADER.pack(COMPRESSED_HEADER.unpack_from(data)[0], rows, cols)
