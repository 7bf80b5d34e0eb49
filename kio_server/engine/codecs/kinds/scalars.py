"""Single numbers and bools."""

from __future__ import annotations

from kio_client.core.batch import Batch, Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.packed_layouts import DTYPES
from kio_server.engine.codecs import kernels, text
from kio_server.engine.codecs.base import Codec, Head, Incomplete, Window, malformed
from kio_server.engine.codecs.binary import check_end, flat, stored
from kio_server.engine.codecs.encodings import array_of
from kio_server.engine.codecs.markers import (
    BINARY,
    DOUBLE,
    FALSE,
    FM,
    FV,
    TRUE,
    WORD,
    marker_of,
    mismatch,
    misread,
)

_INTEGERS = {WORD: Head(E.INT32, 1, 1, len(WORD.prefix) + 4, len(WORD.prefix))}
_REALS = {
    WORD: Head(E.FLOAT32, 1, 1, len(WORD.prefix) + 4, len(WORD.prefix)),
    DOUBLE: Head(E.FLOAT64, 1, 1, len(DOUBLE.prefix) + 8, len(DOUBLE.prefix)),
}


class NumberCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        name = self.kind.name
        marker = marker_of(window)
        if marker is None:
            body, length = text.line(window, name)
            encoding = self.kind.encodings[0]
            numbers = text.numbers(body, DTYPES[encoding], name)
            if len(numbers) != 1 or text.has_rows(body):
                raise misread("a list" if len(numbers) else "no number", name)
            return Packed(encoding, 1, 1, flat(numbers)), length
        if not (head := (_INTEGERS if name == "int32" else _REALS).get(marker)):
            raise mismatch(marker, name)
        check_end(window, head.length, name)
        return stored(window, head, "the number")

    def encode_all(self, batch: Batch, text: bool) -> list[bytes] | None:
        if not self._is_uniform(batch):
            return None
        encoding = batch.encodings[0]
        if text:
            numbers = array_of(Packed(encoding, len(batch), 1, b"".join(batch.data)))
            return kernels.format_numbers(numbers).replace(b" ", b" \n").splitlines(keepends=True)
        prefix = _prefix(encoding)
        return [prefix + data for data in batch.data]

    def _binary(self, value: Packed) -> list[Buffer]:
        return [_prefix(value.encoding), value.data]

    def _text(self, value: Packed) -> list[Buffer]:
        return [kernels.format_numbers(array_of(value)), b"\n"]


def _prefix(encoding: int) -> bytes:
    return (DOUBLE if encoding == E.FLOAT64 else WORD).prefix


def _is_false(window: Window) -> bool:
    """A binary false before the key `M` or `V` looks like FM or FV, but no size tag follows it."""
    head = bytes(window.view[: len(FM.prefix) + 1])
    if not head.startswith(FALSE.prefix):
        return False
    tagged = [marker.prefix + b"\x04" for marker in (FM, FV)]
    if head not in tagged and not window.final and any(opening.startswith(head) for opening in tagged):
        raise Incomplete(len(head) + 1)
    return head not in tagged


class BoolCodec(Codec):
    _LETTERS = b"F", b"T"

    def decode(self, window: Window) -> tuple[Packed, int]:
        marker = FALSE if _is_false(window) else marker_of(window)
        if marker is None:
            body, length = text.line(window, self.kind.name)
            letter = body.strip()
            if letter not in self._LETTERS:
                raise misread("text other than T or F", self.kind.name)
        elif marker in (TRUE, FALSE):
            letter, length = marker.prefix[-1:], len(marker.prefix)
        else:
            raise mismatch(marker, self.kind.name)
        return Packed(E.INT8, 1, 1, bytes([self._LETTERS.index(letter)])), length

    def encode_all(self, batch: Batch, text: bool) -> list[bytes] | None:
        if not self._is_uniform(batch) or max(flags := b"".join(batch.data)) > 1:
            return None
        objects = [b"".join(self.encode(Packed(E.INT8, 1, 1, flag), text)) for flag in (b"\0", b"\1")]
        return [objects[flag] for flag in flags]

    def _check(self, value: Packed) -> None:
        if value.data[0] > 1:
            raise malformed(self.kind, "it must be 0 or 1")

    def _binary(self, value: Packed) -> list[Buffer]:
        return [BINARY + self._LETTERS[value.data[0]]]

    def _text(self, value: Packed) -> list[Buffer]:
        return [self._LETTERS[value.data[0]] + b" \n"]
