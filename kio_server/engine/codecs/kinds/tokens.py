"""A token, or the tokens of a line. Both are text in either mode."""

from __future__ import annotations

from kio_client.core.batch import Batch, Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.keys import WORD_BYTES, checked
from kio_server.engine.codecs import text
from kio_server.engine.codecs.base import Codec, Window, malformed
from kio_server.engine.codecs.markers import marker_in, mismatch, misread

_LEGAL = WORD_BYTES + b" "


class TokenCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        # Not marker_of: `N` and `RIFF` are whole words, however much they look like a marker that was cut.
        marker = marker_in(window.view)
        if marker:
            raise mismatch(marker, self.kind.name)
        if self.kind.rank and window.final and not window.view:
            return Packed(E.BYTES, 0, 1), 0  # a transcript whose last line is a bare key, with no line end
        body, length = text.line(window, self.kind.name)
        tokens = body.split()
        if not self.kind.rank and len(tokens) != 1:
            raise misread(
                "several tokens, as in a token_vector" if tokens else "an empty line", self.kind.name
            )
        return Packed(E.BYTES, len(tokens), 1, b" ".join(tokens)), length

    def encode_all(self, batch: Batch, text: bool) -> list[bytes] | None:
        # Between blanks, so that a token that is missing at either end of a line shows as two of them.
        spaced = b" ".join([b"", *filter(None, batch.data), b""])
        if not self._is_uniform(batch) or b"  " in spaced or spaced.translate(None, _LEGAL):
            return None
        lines = b"\n".join([*batch.data, b""]).splitlines(keepends=True)
        if not self.kind.rank:
            return lines if all(batch.data) and spaced.count(b" ") == len(lines) + 1 else None
        return lines if [line.count(b" ") + (line != b"\n") for line in lines] == batch.rows else None

    def _check(self, value: Packed) -> None:
        data = bytes(value.data)
        tokens = data.split(b" ") if data or value.rows else []
        if len(tokens) != value.rows:
            raise malformed(self.kind, f"it has {len(tokens):,} tokens rather than {value.rows:,}")
        if b"" in tokens or data.translate(None, _LEGAL):
            for token in tokens:
                checked(token, "token")

    def _binary(self, value: Packed) -> list[Buffer]:
        return [value.data, b"\n"]

    _text = _binary
