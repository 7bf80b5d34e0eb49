"""A batch's entries as the bytes that are stored, once they have passed every check."""

from __future__ import annotations

from collections.abc import Sequence

from kio_client.core.backend import Target
from kio_client.core.batch import Batch, Buffer
from kio_client.core.errors import KioError, UsageError, located
from kio_client.core.keys import WORD_BYTES, checked, quoted
from kio_client.core.kinds import kind_named
from kio_server.engine import codecs
from kio_server.engine.limits import Limits


class Encoder:
    def __init__(self, target: Target, limits: Limits) -> None:
        kind = kind_named(target.kind)
        if not kind.writable:
            raise UsageError(f"{kind.name} can only be read")
        if target.text and not kind.text:
            raise UsageError(f"{kind.name} has no text form; leave out the `t` option")
        self._codec = codecs.codec_for(kind.name)
        self._text = target.text
        self._limits = limits

    def check_keys(self, keys: Sequence[bytes]) -> None:
        longest = max(keys, key=len)
        self._limits.enforce("max_key_bytes", len(longest), f"the key {quoted(longest)}")
        if not all(keys) or b"".join(keys).translate(None, WORD_BYTES):
            for key in keys:
                checked(key)

    def objects(self, batch: Batch) -> tuple[list[list[Buffer]], list[int]]:
        """Each value's pieces, and its size."""
        encode, text = self._codec.encode, self._text
        objects: list[list[Buffer]] = []
        try:
            for value in batch.values():
                objects.append(encode(value, text))
        except KioError as error:
            key = batch.keys[len(objects)]
            raise (located(error, f"key {quoted(key)}") if key else error) from None
        return objects, self._allowed(batch, [sum(map(len, pieces)) for pieces in objects])

    def entries(self, batch: Batch) -> tuple[list[Buffer], list[int]]:
        """The pieces of an archive, and each value's size."""
        self.check_keys(batch.keys)
        pieces: list[Buffer] = []
        if whole := self._codec.encode_all(batch, self._text):
            sizes = self._allowed(batch, list(map(len, whole)))
            pieces += [b" "] * (3 * len(whole))
            pieces[0::3], pieces[2::3] = batch.keys, whole
            return [b"".join(pieces)], sizes
        objects, sizes = self.objects(batch)
        for key, value in zip(batch.keys, objects, strict=True):
            pieces.append(key + b" ")
            pieces += value
        return pieces, sizes

    def _allowed(self, batch: Batch, sizes: list[int]) -> list[int]:
        key = batch.keys[sizes.index(largest := max(sizes))]
        self._limits.enforce("max_entry_bytes", largest, f"the entry {quoted(key)}" if key else "the object")
        return sizes


def script_lines(keys: Sequence[bytes], sizes: Sequence[int], ark: bytes, offset: int) -> tuple[bytes, int]:
    """The script's lines for entries that are written to `ark` at `offset`, and the offset after them."""
    lines = []
    for key, size in zip(keys, sizes, strict=True):
        offset += len(key) + 1
        lines.append(b"%s %s:%d\n" % (key, ark, offset))
        offset += size
    return b"".join(lines), offset
