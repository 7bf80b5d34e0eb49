"""The text fields of a corpus's utterances. They are most of a manifest, so a long one's go to a file."""

from __future__ import annotations

from array import array
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from kio_server.engine.storage.spools import Spool

HELD_BYTES = 16 << 20


class Records:
    """Byte strings by number, shared by the catalogs of one corpus."""

    def __init__(self) -> None:
        self._starts = array("q", [0])
        self._held = bytearray()
        self._spool = Spool()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def extend(self, records: list[bytes]) -> None:
        self._starts.extend(accumulate(map(len, records), initial=self._starts.pop()))
        self._held += b"".join(records)
        if self._spool.size or len(self._held) > HELD_BYTES:
            self._spool.append(bytes(self._held))
            self._held = bytearray()

    def take(self, numbers: NDArray[np.int64]) -> list[bytes]:
        offsets = np.frombuffer(self._starts, np.int64)
        starts, stops = offsets[numbers], offsets[numbers + 1]
        if len(numbers) > 1 and (starts[1:] != stops[:-1]).any():
            return list(map(self._read, starts.tolist(), stops.tolist()))
        first = starts.min(initial=offsets[-1])
        run = self._read(int(first), int(stops.max(initial=first)))
        return list(map(run.__getitem__, map(slice, (starts - first).tolist(), (stops - first).tolist())))

    def _read(self, start: int, stop: int) -> bytes:
        return bytes(self._spool.read(start, stop - start) if self._spool.size else self._held[start:stop])
