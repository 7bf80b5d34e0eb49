"""The lengths that batches are planned on. A data dir's own lists spare a look at every header."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kio_client.core.batch import Indices
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted
from kio_client.core.options import Options
from kio_client.corpora.field_tables import SegmentTable, Table, read_numbers
from kio_client.corpora.fields import DataDir

DURATION_SLACK = 0.05
"""In seconds. Lists of durations are rounded."""


class Claim(NamedTuple):
    """A list that a table's lengths were taken from on trust. Each read is checked against it."""

    source: str
    unit: str
    slack: int = 0

    def check(self, key: bytes, claimed: int, actual: int) -> None:
        if abs(actual - claimed) > self.slack:
            raise DataError(
                f"{self.source}, key {quoted(key)}: this gives {claimed:,} {self.unit}, but the entry has "
                f"{actual:,}. Is the file stale? Make it anew, or pass exact_lengths=True to ignore it."
            )


def find_lengths(
    field: str, table: Table, folder: DataDir | None, options: Options | None, exact: bool
) -> tuple[Indices, Claim | None]:
    """The length of each entry of `table`, which is `field` of `folder`; -1 for one that cannot be used."""
    if isinstance(table, SegmentTable):
        return table.measure(np.arange(len(table.keys))) if exact else table.lengths(), None
    file = {"feats": "utt2num_frames", "wav": "utt2dur"}.get(field)
    if exact or folder is None or file is None or file not in folder or not len(table.keys):
        return table.lengths(), None

    source = f"{folder.path}/{file}"
    if field == "feats":
        listed = read_numbers(folder.spec(file), options, table.keys)
        claim = Claim(source, "frames")
    else:
        rate = table.sample_rate()
        listed = read_numbers(folder.spec(file), options, table.keys) * rate
        claim = Claim(source, f"samples at {rate} Hz", int(DURATION_SLACK * rate))
    lengths = np.rint(listed).astype(np.int64)
    unlisted = np.flatnonzero(lengths < 0)
    lengths[unlisted] = table.measure(unlisted)
    return lengths, claim
