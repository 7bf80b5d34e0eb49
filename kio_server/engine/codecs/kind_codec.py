"""What the codecs of all kinds share."""

from __future__ import annotations

from kio_client.core.batch import Batch, Buffer, Packed
from kio_client.core.errors import BadValueError, UsageError
from kio_client.core.kinds import Kind
from kio_server.engine.codecs.base import Codec
from kio_server.engine.codecs.encodings import check_packed


class KindCodec(Codec):
    """The codec of one row of the table of kinds. A subclass writes the modes that its kind has."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def encode(self, value: Packed, text: bool) -> list[Buffer]:
        """Raises BadValueError for a value that is not well formed, UsageError for a mode the kind lacks."""
        if self.kind.writable:
            check_packed(self.kind, value)
            self._check(value)
        return self._text(value) if text and self.kind.writable else self._binary(value)

    def _is_uniform(self, batch: Batch) -> bool:
        """Whether the values are all of one encoding, and each would pass `check_packed`."""
        try:
            for rows, cols, size in set(zip(batch.rows, batch.cols, map(len, batch.data), strict=True)):
                check_packed(self.kind, Packed(batch.encodings[0], rows, cols, bytes(size)))
        except BadValueError:
            return False
        return len(set(batch.encodings)) == 1

    def _check(self, value: Packed) -> None:
        """Raises BadValueError for what the bytes hold. `check_packed` has passed."""

    def _binary(self, value: Packed) -> list[Buffer]:
        raise UsageError(f"{self.kind.name} can only be read")

    def _text(self, value: Packed) -> list[Buffer]:
        raise UsageError(f"{self.kind.name} has no text form; leave out the `t` option")
