"""The lengths that batches are planned on. A data dir's lists of lengths save reading every header."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Indices
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted
from kio_client.core.options import Options
from kio_client.corpora.field_tables import FieldTable
from kio_client.corpora.fields import DataDir
from kio_client.corpora.key_lists import aligned, joined_or_known
from kio_client.corpora.manifests import ManifestAudio
from kio_client.corpora.segments import SegmentTable
from kio_client.kernels import Strings
from kio_client.tables.routing import read_batches

DURATION_SLACK = 0.05
"""In seconds. Lists of durations are rounded."""


class LengthFile(NamedTuple):
    """A file such as utt2num_frames. It may be stale, so every entry that is read is checked against it."""

    source: str
    unit: str
    slack: int = 0

    def check(self, key: bytes, listed: int, actual: int) -> None:
        if abs(actual - listed) > self.slack:
            raise DataError(
                f"{self.source}, key {quoted(key)}: this gives {listed:,} {self.unit}, but the entry has "
                f"{actual:,}. Is the file stale? Make it anew, or pass exact_lengths=True to ignore it."
            )


class FoundLengths(NamedTuple):
    lengths: Indices
    """For each entry of a table; -1 for one that cannot be used."""
    margins: NDArray[np.uint8]
    """For a length that comes from a listed time, the milliseconds by which it may fall short. Else 0."""
    rate: int = 0
    """Listed times are turned into samples at this rate, whatever the entry's own rate is."""
    file: LengthFile | None = None


def find_lengths(
    field: str, table: FieldTable, folder: DataDir | None, options: Options | None, exact: bool
) -> FoundLengths:
    """The lengths of the entries of `table`, which is `field` of `folder`."""
    margins = np.zeros(len(table.keys), np.uint8)
    if isinstance(table, SegmentTable):
        if exact:
            return FoundLengths(table.measure(np.arange(len(table.keys))), margins)
        margins[~table.open_ended] = 1
        return FoundLengths(table.lengths(), margins, table.rate)
    if isinstance(table, ManifestAudio) and not exact and table.seconds.any():
        return _from_seconds(table, np.where(table.seconds, table.seconds, -1), table.path, table.listed_rate)
    file = {"feats": "utt2num_frames", "wav": "utt2dur"}.get(field)
    if exact or folder is None or file is None or file not in folder or not len(table.keys):
        return FoundLengths(table.lengths(), margins)
    listed, source = _read_numbers(folder.spec(file), options, table.keys), f"{folder.path}/{file}"
    if field == "wav":
        return _from_seconds(table, listed, source)
    return FoundLengths(_completed(table, listed), margins, 0, LengthFile(source, "frames"))


def _from_seconds(
    table: FieldTable, seconds: NDArray[np.float64], source: str, listed_rate: int = 0
) -> FoundLengths:
    """`seconds` is -1 where `source` gives none. Its memory is used for the work."""
    rate = listed_rate or table.first_rate(np.arange(len(table.keys)))
    # A list that gives sample rates has its durations from counts of samples.
    margins = np.ones(len(seconds), np.uint8) if listed_rate else _rounding(seconds)
    margins[seconds < 0] = 0
    seconds *= rate
    length_file = LengthFile(source, f"samples at {rate} Hz", int(DURATION_SLACK * rate))
    return FoundLengths(_completed(table, seconds), margins, rate, length_file)


def _completed(table: FieldTable, listed: NDArray[np.float64]) -> Indices:
    """The listed lengths as whole numbers. Where one is negative, it is read from the entry's header."""
    lengths = np.rint(listed, out=listed).astype(np.int64)
    unlisted = np.flatnonzero(lengths < 0)
    lengths[unlisted] = table.measure(unlisted)
    return lengths


def _rounding(seconds: NDArray[np.float64]) -> NDArray[np.uint8]:
    """The milliseconds that each duration may have lost, judging by its decimals."""
    margins = np.ones(len(seconds), np.uint8)
    for steps, margin in ((100, 10), (10, round(1000 * DURATION_SLACK))):
        margins[abs(seconds * steps - np.rint(seconds * steps)) < 1e-6] = margin
    return margins


def _read_numbers(spec: str, options: Options | None, wanted: Strings) -> NDArray[np.float64]:
    """What a text file of lengths says of each of `wanted`, or -1."""
    numbers = bytearray()

    def keys_of_batches() -> Iterator[Strings]:
        # The values are read as tokens, so that an error can quote a bad one as it was written.
        for batch in read_batches([spec], "token", options):
            found = np.fromiter(map(_number, batch.data), np.float64, len(batch))
            if not (sound := (found >= 0) & (found < 2**32)).all():
                key, token = batch.keys[line := int(sound.argmin())], bytes(batch.data[line])
                raise DataError(f"{spec}, key {quoted(key)}: {quoted(token)} is not a length")
            numbers.extend(found.data)
            yield Strings.of(batch.keys)

    keys = joined_or_known(keys_of_batches(), wanted)
    return aligned(np.frombuffer(numbers, np.float64), keys, wanted)


def _number(token: Buffer) -> float:
    try:
        return float(token)
    except ValueError:
        return np.nan
