"""A field of a manifest that is text or numbers. It is held in memory unless it is large."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import ABSENT, NUMBER_MARK, Detail, Part
from kio_client.core.batch import Batch, Buffer, Encoding, Indices
from kio_client.core.keys import quoted, to_text
from kio_client.core.kinds import KINDS
from kio_client.corpora.field_tables import FieldTable
from kio_client.corpora.key_lists import selected
from kio_client.kernels.strings import GrowingStrings, Strings
from kio_client.values.packing import packer

HELD_BYTES = 16 << 20
_NUMBERS = {"int32": int, "double": float}

FetchListing = Callable[[list[bytes]], Batch]


class TextColumn:
    """One field of every listed utterance, gathered from the batches of a listing."""

    def __init__(self, field: str, number: int) -> None:
        """`number` is that of the field's cell in a listing."""
        self.number, self.is_words = number, field == "text"
        self.first_absent = ""
        """Where the first usable utterance that lacks the field is listed."""
        self._growing: GrowingStrings | None = GrowingStrings()
        self._size = 0
        self.kind = "token_vector" if self.is_words else "int32"
        """The narrowest that holds all the values so far."""
        self._present, self._word_counts = bytearray(), bytearray()
        self._digest = hashlib.sha256()

    def add(self, values: list[bytes], keys: list[bytes], places: list[bytes], faulty: set[bytes]) -> None:
        if ABSENT in values:
            self._present += bytes([value != ABSENT for value in values])
            for value, key, place in zip(values, keys, places, strict=True) if any(places) else ():
                if value == ABSENT and place and key not in faulty and not self.first_absent:
                    self.first_absent = f"{to_text(place)}, key {quoted(key)}"
        else:
            self._present += b"\1" * len(values)
        if self.kind in _NUMBERS:
            self._widen_kind([value for value in values if value != ABSENT])
        piece = Strings.of(self.cleaned(values))
        self._digest.update(b"\n".join([*values, b""]))
        if self.is_words:
            blanks = np.flatnonzero(np.frombuffer(piece.blob, np.uint8) == ord(" ")).searchsorted(piece.ends)
            counts = np.diff(blanks, prepend=0) + (np.diff(piece.ends, prepend=0) > 0)
            self._word_counts += counts.astype(np.int32).tobytes()
        self._size += len(piece.blob)
        if self._growing is None or self._size > HELD_BYTES:
            self._growing = None
        else:
            self._growing.extend(piece)

    def _widen_kind(self, values: list[bytes]) -> None:
        if not all(value.startswith(NUMBER_MARK) for value in values):
            self.kind = "token"
        elif not all(map(_is_int32, self.cleaned(values))):
            self.kind = "double"

    def finish(self) -> None:
        self.values = None if self._growing is None else self._growing.finish()
        self.content = self._digest.digest()
        del self._growing, self._digest
        self.present = np.frombuffer(self._present, np.bool_)
        self.has_any = bool(self.present.any())

    def cleaned(self, values: list[bytes]) -> list[bytes]:
        """Words stand between single blanks, and numbers lose their mark."""
        joined = b"\n".join(values)
        if self.is_words and b"  " in joined:
            return [b" ".join(value.split()) for value in values]
        return joined.replace(NUMBER_MARK, b"").split(b"\n") if NUMBER_MARK in joined else values

    def lengths(self, rows: Indices) -> Indices:
        if self.is_words:
            return np.frombuffer(self._word_counts, np.int32)[rows]
        return np.ones(len(rows), np.int32)

    def table(self, name: str, keys: Strings, wanted: NDArray[np.bool_], fetch: FetchListing) -> FieldTable:
        """The table of the `wanted` ones among all the listed `keys`."""
        return _TextTable(name, self, keys, None if wanted.all() else np.flatnonzero(wanted), fetch)


def _is_int32(number: bytes) -> bool:
    return number.lstrip(b"-").isdigit() and abs(int(number)) < 2**31


class _TextTable(FieldTable):
    def __init__(
        self, name: str, column: TextColumn, keys: Strings, rows: Indices | None, fetch: FetchListing
    ) -> None:
        self.name, self.kind = name, column.kind
        self.keys, self.content = keys if rows is None else selected(keys, rows), column.content
        self._column, self._rows, self._fetch_listing = column, rows, fetch

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        column, keys, rows = self._column, self.keys.take(positions), self._listed(positions)
        if column.values is None:
            lines = self._fetch_listing(keys).data
            values = column.cleaned([bytes(line).split(b"\t")[column.number] for line in lines])
        else:
            values = column.values.take(rows)
        if parse := _NUMBERS.get(self.kind):
            batch, pack = Batch(self.kind), packer(KINDS[self.kind], None)
            for key, value in zip(keys, values, strict=True):
                batch.append(key, pack(parse(value)))
            return batch
        data: list[Buffer] = [*values]
        count = len(keys)
        return Batch(
            self.kind, keys, [Encoding.BYTES] * count, column.lengths(rows).tolist(), [1] * count, data
        )

    def lengths(self) -> Indices:
        return self._column.lengths(self._listed(np.arange(len(self.keys))))

    def _listed(self, positions: Indices) -> Indices:
        return positions if self._rows is None else self._rows[positions]
