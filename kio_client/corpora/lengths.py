"""The lengths that batches are planned on. A data dir's lists of lengths save reading every header."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Indices
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted
from kio_client.core.options import Options
from kio_client.corpora.field_tables import FieldTable
from kio_client.corpora.fields import DataDir
from kio_client.corpora.key_lists import aligned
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


def find_lengths(
    field: str, table: FieldTable, folder: DataDir | None, options: Options | None, exact: bool
) -> tuple[Indices, LengthFile | None]:
    """The length of each entry of `table`, which is `field` of `folder`; -1 for one that cannot be used."""
    if isinstance(table, SegmentTable):
        return table.measure(np.arange(len(table.keys))) if exact else table.lengths(), None
    file = {"feats": "utt2num_frames", "wav": "utt2dur"}.get(field)
    if exact or folder is None or file is None or file not in folder or not len(table.keys):
        return table.lengths(), None

    source = f"{folder.path}/{file}"
    if field == "feats":
        listed = _read_numbers(folder.spec(file), options, table.keys)
        length_file = LengthFile(source, "frames")
    else:
        rate = table.sample_rate()
        listed = _read_numbers(folder.spec(file), options, table.keys) * rate
        length_file = LengthFile(source, f"samples at {rate} Hz", int(DURATION_SLACK * rate))
    lengths = np.rint(listed).astype(np.int64)
    unlisted = np.flatnonzero(lengths < 0)
    lengths[unlisted] = table.measure(unlisted)
    return lengths, length_file


def _read_numbers(spec: str, options: Options | None, wanted: Strings) -> NDArray[np.float64]:
    """What a text file of lengths says of each of `wanted`, or -1."""
    keys, numbers = [], [np.empty(0)]
    # The values are read as tokens, so that an error can quote a bad one as it was written.
    for batch in read_batches([spec], "token", options):
        keys.append(Strings.of(batch.keys))
        numbers.append(np.fromiter(map(_number, batch.data), np.float64, len(batch)))
        if not (sound := (numbers[-1] >= 0) & (numbers[-1] < 2**32)).all():
            line = int(sound.argmin())
            raise DataError(
                f"{spec}, key {quoted(batch.keys[line])}: {quoted(bytes(batch.data[line]))} is not a length"
            )
    return aligned(np.concatenate(numbers), Strings.join(keys), wanted)


def _number(token: Buffer) -> float:
    try:
        return float(token)
    except ValueError:
        return np.nan
