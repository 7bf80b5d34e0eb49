"""Rows of a segment, from a server that does not know `Segment.rows` and so sends the whole segment."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from kio_client.core.backend import Batches, Part, Segment
from kio_client.core.batch import Batch, Encoding, Packed
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted
from kio_client.core.packed_layouts import SAMPLE_RATE
from kio_client.values.audio import packed_samples, samples_of


def with_rows_cut(batches: Batches, keys: Sequence[bytes], parts: Sequence[Part]) -> Batches:
    """The answer to a fetch, with each segment cut to its rows unless the server has done that."""
    if any(isinstance(part, Segment) and part.rows for part in parts):
        return _cut_batches(batches, keys, parts)
    return batches


def _cut_batches(batches: Batches, keys: Sequence[bytes], parts: Sequence[Part]) -> Batches:
    requests = zip(keys, parts, strict=True)
    with closing(batches):
        for batch in batches:
            if batch.skipped:  # A recording's key repeats, so it does not say which segment was skipped.
                raise batch.skipped[0].error
            cut = Batch(batch.kind)
            for key, value in zip(batch.keys, batch.values(), strict=True):
                part = next(part for asked, part in requests if asked == key)
                cut.append(key, _cut(key, value, part) if isinstance(part, Segment) else value)
            yield cut


def _cut(key: bytes, value: Packed, segment: Segment) -> Packed:
    if not (segment.rows and value.cols):
        return value
    start, stop = segment.rows
    if value.rows == stop - start and _may_have(segment, stop, value):
        return value
    if not start <= stop <= value.rows:
        cause = f"rows {start:,} up to {stop:,} were asked for, but the value has {value.rows:,}"
        raise DataError(f"key {quoted(key)}: {cause}")
    if value.encoding in (Encoding.NONE, Encoding.AUDIO_INFO):
        return value._replace(rows=stop - start)
    rate, samples = samples_of(value)
    return packed_samples(rate, samples[start:stop])


def _may_have(segment: Segment, samples: int, value: Packed) -> bool:
    """Whether the segment's times leave room for so many samples. If not, `value` is the whole segment."""
    if segment.end is None or not value.data:
        return True
    rate: int = SAMPLE_RATE.unpack_from(value.data)[0]
    return samples <= int(segment.end * rate + 0.5) - int(segment.start * rate + 0.5)
