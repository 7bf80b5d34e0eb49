"""Batches as the bytes of Batch messages.

A protobuf `bytes` field is copied on the way in and again at every access. So the payload bypasses it:
it is joined on behind the other fields, and sliced off again. Any protobuf library reads the result.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator

import numpy as np
from google.protobuf.message import DecodeError

from kio_client import kernels
from kio_client.core.batch import MESSAGE_BYTES, Batch, Buffer, Skipped
from kio_client.core.errors import DataError
from kio_client.wire import checksums, messages
from kio_client.wire import tables_pb2 as pb

_PAYLOAD_SIZE = struct.Struct("<BI")
_PAYLOAD_SIZE_TAG = pb.Batch.PAYLOAD_SIZE_FIELD_NUMBER << 3 | 5
_LAST_FIELD_TAG = pb.Batch.PAYLOAD_FIELD_NUMBER << 3 | 2


def last_field_header(size: int) -> bytes:
    """What precedes `size` bytes of field 15: `Batch.payload`, and also `WriteRequest.batch`."""
    header = bytearray([_LAST_FIELD_TAG])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


def serialize(batch: Batch, join: Callable[[list[Buffer]], bytes] = b"".join) -> Iterator[bytes]:
    """One message, or several if the entries are large. `join` makes a message of its pieces."""
    sizes = list(map(len, batch.data))
    fields = pb.Batch(
        kind=messages.kind_to_wire(batch.kind),
        keys=batch.keys,
        encodings=batch.encodings,  # type: ignore[arg-type]
        rows=batch.rows,
        cols=batch.cols,
        sizes=sizes,
        skipped=[pb.Skipped(key=key, error=messages.error_to_wire(error)) for key, error in batch.skipped],
        cursor=batch.cursor,
    ).SerializeToString()
    total = sum(sizes)
    for pieces, size in _portions(batch.data) if total > MESSAGE_BYTES else [(batch.data, total)]:
        yield join([_PAYLOAD_SIZE.pack(_PAYLOAD_SIZE_TAG, size), fields, last_field_header(size), *pieces])
        fields = b""


def _portions(data: list[Buffer]) -> Iterator[tuple[list[Buffer], int]]:
    pieces: list[Buffer] = []
    room = MESSAGE_BYTES
    for item in data:
        rest = memoryview(item)
        while len(rest) > room:
            yield [*pieces, rest[:room]], MESSAGE_BYTES
            pieces, rest, room = [], rest[room:], MESSAGE_BYTES
        pieces.append(rest)
        room -= len(rest)
    yield pieces, MESSAGE_BYTES - room


def parse(raw: bytes) -> tuple[pb.Batch, Buffer]:
    """A message's other fields, and its payload."""
    try:
        start = checksums.body_offset(raw)
        if len(raw) > start + _PAYLOAD_SIZE.size and raw[start] == _PAYLOAD_SIZE_TAG:
            size = _PAYLOAD_SIZE.unpack_from(raw, start)[1]
            header = last_field_header(size)
            end = len(raw) - size - len(header)
            if end > start and raw.startswith(header, end):
                return pb.Batch.FromString(raw[start:end]), memoryview(raw)[end + len(header) :]
        fields = pb.Batch.FromString(raw)
    except DecodeError:
        raise DataError("a message is no kio.v1.Batch") from None
    return fields, fields.payload


def whole(raw: bytes) -> Batch:
    """The batch of a message that holds all of it."""
    fields, payload = parse(raw)
    return _batch(fields, kernels.split(payload, fields.sizes[:]))


class Assembler:
    """Makes batches of the messages of one call."""

    def __init__(self) -> None:
        self._fields: pb.Batch | None = None
        self._payload = memoryview(b"")
        self._filled = 0

    @property
    def between_batches(self) -> bool:
        return self._fields is None

    def add(self, fields: pb.Batch, payload: Buffer) -> Batch | None:
        """The batch, once it is whole. Raises DataError if the messages do not fit together."""
        if self._fields is None:
            sizes = fields.sizes[:]
            if (total := sum(sizes)) <= len(payload):
                return _batch(fields, kernels.split(payload, sizes))
            # Unlike a bytearray, this takes no memory until it is filled.
            self._fields, self._payload, self._filled = fields, np.empty(total, np.uint8).data, 0
        elif fields.keys or self._filled + len(payload) > len(self._payload):
            raise DataError("the messages of a batch do not add up to its sizes")
        self._payload[self._filled : self._filled + len(payload)] = payload
        self._filled += len(payload)
        if self._filled < len(self._payload):
            return None
        fields, whole = self._fields, self._payload
        self._fields, self._payload = None, memoryview(b"")
        return _batch(fields, kernels.split(whole, fields.sizes[:]))


def _batch(fields: pb.Batch, data: list[Buffer]) -> Batch:
    batch = Batch(
        messages.kind_from_wire(fields.kind),
        fields.keys[:],
        fields.encodings[:],  # type: ignore[arg-type]
        fields.rows[:],
        fields.cols[:],
        data,
        [Skipped(each.key, messages.error_from_wire(each.error)) for each in fields.skipped],
        fields.cursor,
    )
    if not len(batch.keys) == len(batch.encodings) == len(batch.rows) == len(batch.cols) == len(data):
        raise DataError("the columns of a batch differ in length")
    return batch
