"""The checks of a manifest against its audio."""

from __future__ import annotations

import numpy as np

from kio_client.core.backend import Detail
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted, to_text
from kio_client.corpora.lengths import DURATION_SLACK
from kio_client.tables.routing import open_table
from kio_client.training import Dataset
from kio_server.cli.verify.problems import Defect, Defects
from kio_server.cli.verify.table_checks import TableCheck


def disagreements(table: TableCheck) -> Defects:
    """Wrong durations, and utterances without a text or a speaker that the others have."""
    if not table.whole or not len(table.keys):
        return
    first = 0
    for batch in open_table(table.spec, "wave", None).scan(Detail.LISTING):
        entries = table.entries[first : first + len(batch)]
        listed, found = np.divide(batch.rows, batch.cols), entries["rows"] / entries["sample_rate"].clip(1)
        for row in np.flatnonzero(
            (listed > 0) & (found >= 0) & (abs(listed - found) > DURATION_SLACK)
        ).tolist():
            cause = f"its duration is listed as {listed[row]:g} s, but its audio has {found[row]:g} s"
            yield table.problem("mismatch", first + row, cause)
        for key, cells, rows in zip(batch.keys, batch.data, entries["rows"], strict=True):
            if rows >= 0 and (place := bytes(cells).rpartition(b"\t")[2]):
                message = (
                    f"{to_text(place)}, key {quoted(key)}: it lacks the text or the speaker that others have"
                )
                yield Defect("missing", table.name, to_text(key), message)
        first += len(batch)


def dataset_problems(path: str, format: str | None) -> Defects:
    """Opens the corpus as a trainer would."""
    try:
        Dataset(path, format=format)
    except DataError as error:
        yield Defect("dataset", path, None, f"Dataset refuses {path}: {error}")
