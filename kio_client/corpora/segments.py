"""The `segments` file of a data dir, as a table of audio."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Detail, Part, Rows, Segment
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import CommandError, DataError
from kio_client.core.keys import quoted
from kio_client.core.options import Options
from kio_client.corpora.field_tables import FieldTable, StoredTable
from kio_client.corpora.key_lists import chunks, concatenated, locate, selected
from kio_client.kernels import KeyIndex, Strings
from kio_client.tables.routing import read_batches

NO_RECORDING = -2
"""Stands for the length of a segment whose recording cannot be read."""


class SegmentTable(FieldTable):
    """The utterances that a `segments` file cuts from the recordings of a wav.scp."""

    kind = "wave"
    cuts_rows = True
    _LINE = np.dtype([("recording", "<i4"), ("channel", "<i4"), ("start", "<f8"), ("end", "<f8")])

    def __init__(self, spec: str, recordings: StoredTable, options: Options | None, drop: bool) -> None:
        """It leaves out the segments that have no usable recording, and with `drop` the malformed lines."""
        self.name, self._recordings, self.is_served = spec, recordings, recordings.is_served
        index = KeyIndex(recordings.keys)
        keys, malformed, lines = [], [], [np.empty(0, self._LINE)]
        for batch in read_batches([spec], "token_vector", options):
            kept, names, times = [], [], []
            for key, line in zip(batch.keys, batch.data, strict=True):
                name, *numbers = bytes(line).split(b" ")
                if parsed := self.parse(numbers):
                    kept.append(key)
                    names.append(name)
                    times.append(parsed)
                elif drop:
                    malformed.append(key)
                else:
                    raise self._malformed(key, numbers)
            keys.append(Strings.of(kept))
            found = zip(index.find(names), times, strict=True)
            lines.append(np.array([(recording, *time) for recording, time in found], self._LINE))
        self.keys, self._lines = Strings.join(keys), np.concatenate(lines)
        self._lines["recording"][np.isin(self._lines["recording"], list(index.duplicates))] = -1
        self.content = hashlib.sha256(recordings.content + self._lines.tobytes()).digest()
        self.content_hashes = recordings.content_hashes
        self.left_out = {"whose line of segments is malformed": Strings.of(malformed)}
        unusable = {"whose recording is not in wav.scp exactly once": np.array([-1])}
        unusable |= {why: locate(lost, recordings.keys, index) for why, lost in recordings.left_out.items()}
        for reason, positions in unusable.items():
            is_lost = np.isin(self._lines["recording"], positions)
            self.left_out[reason] = selected(self.keys, np.flatnonzero(is_lost))
            self.keys, self._lines = selected(self.keys, np.flatnonzero(~is_lost)), self._lines[~is_lost]

    @staticmethod
    def parse(numbers: list[bytes]) -> tuple[int, float, float] | None:
        """The channel, start and end in what follows a line's recording. None if that is malformed."""
        try:
            start, end = map(float, numbers[:2])
            [channel] = map(int, numbers[2:]) if numbers[2:] else [-1]
            if 0 <= start < (np.inf if end == -1 else end) and end < np.inf and -1 <= channel < 2**16:
                return channel, start, end
        except ValueError:
            pass
        return None

    def _malformed(self, key: bytes, numbers: list[bytes]) -> DataError:
        return DataError(
            f"{self.name}, key {quoted(key)}: expected RECORDING START END [CHANNEL], in seconds, with END "
            f"after START or -1, but the recording is followed by {quoted(b' '.join(numbers))}"
        )

    def fetch(self, positions: Indices, parts: Sequence[Part] = (), detail: Detail = Detail.VALUES) -> Batch:
        lines = self._lines[positions]
        segments = [
            Segment(start, None if end < 0 else end, None if channel < 0 else channel)
            for _, channel, start, end in lines.tolist()
        ]
        for place, part in enumerate(parts):
            if isinstance(part, Rows):
                segments[place] = segments[place]._replace(rows=part)
        batch = self._recordings.fetch(lines["recording"], segments, detail)
        batch.keys = self.keys.take(positions)
        return batch

    def sample_rates(self, positions: Indices) -> Indices:
        return self._recordings.sample_rates(self._lines["recording"][positions])

    @cached_property
    def rate(self) -> int:
        """The rate at which the listed times are turned into samples."""
        return self._recordings.first_rate(self._lines["recording"])

    @property
    def open_ended(self) -> NDArray[np.bool_]:
        return self._lines["end"] < 0

    def lengths(self) -> Indices:
        """Uses the times and one recording's rate, since reading a pipe's header decodes all its audio."""
        start, end = ((self._lines[time] * self.rate + 0.5).astype(np.int64) for time in ("start", "end"))
        lengths: Indices = np.maximum(end - start, 0)
        open_ended = np.flatnonzero(self.open_ended)
        lengths[open_ended] = self.measure(open_ended)
        return lengths

    def measure(self, positions: Indices) -> Indices:
        """-1 for a segment that lies outside its recording, or NO_RECORDING."""
        return concatenated(map(self._bisect, chunks(positions)))

    def _bisect(self, positions: Indices) -> Indices:
        """One segment outside its recording fails a whole call, so the halves are tried in turn."""
        try:
            return super().measure(positions)
        except (DataError, CommandError):
            if len(positions) > 1:
                return concatenated(map(self._bisect, np.array_split(positions, 2)))
        # This raises for a damaged recording, unless such recordings are dropped.
        return np.where(self._recordings.measure(self._lines["recording"][positions]) < 0, NO_RECORDING, -1)

    @property
    def retries(self) -> int:
        return self._recordings.retries
