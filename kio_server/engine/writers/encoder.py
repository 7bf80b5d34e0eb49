"""A batch's entries as the bytes that are stored, once they have passed every check."""

from __future__ import annotations

from collections.abc import Sequence

from kio_client._backend import Target
from kio_client._batch import Batch, Buffer
from kio_client._errors import KioError, UsageError, located
from kio_client._keys import checked, quoted
from kio_client._kinds import kind_named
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
        try:
            # All at once. Joining would hide an empty key, which is the least if there is one.
            checked(min(keys) and b"".join(keys))
        except KioError:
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
        sizes = [sum(map(len, pieces)) for pieces in objects]
        key = batch.keys[sizes.index(largest := max(sizes))]
        self._limits.enforce("max_entry_bytes", largest, f"the entry {quoted(key)}" if key else "the object")
        return objects, sizes
