"""What the soak serves. kaldi_native_io writes it, and says what the right values are."""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import values
from benchmarks.tables import Table

UPLOADS = "out"
CUT_ARCHIVE = "cut.ark"

Entry = tuple[str, NDArray[Any]]


class Served(NamedTuple):
    forms: list[str]
    """Its files under the root. Each holds the whole table."""
    kind: str
    entries: list[Entry]


def make(root: Path) -> None:
    for table in _tables(root):
        table.make()
        (table.folder / "table.ark.gz").write_bytes(gzip.compress(table.path("ark").read_bytes(), 0))
    (root / CUT_ARCHIVE).write_bytes((root / "plain/table.ark").read_bytes()[:1000])


def load(root: Path) -> dict[str, Served]:
    return {
        table.folder.name: Served(
            [f"{table.folder.name}/table.{form}" for form in ("ark", "scp", "ark.gz")],
            table.read_kind,
            [(key, np.array(value, getattr(value, "dtype", np.int32))) for key, value in table.read()],
        )
        for table in _tables(root)
    }


def _tables(root: Path) -> list[Table]:
    return [
        Table(root / "plain", "float_matrix", 60, values.filterbanks),
        Table(root / "compressed", "compressed_matrix", 100, values.filterbanks),
        Table(root / "vectors", "float_vector", 5000, values.embeddings),
        Table(root / "alignments", "int32_vector", 1000, values.alignments),
        Table(root / "large", "float_matrix", 3, _long_recordings),
    ]


def _long_recordings(rng: np.random.Generator) -> values.Values:
    """Each spans several messages, and counts against --max-inflight-bytes."""
    while True:
        yield rng.standard_normal((16_000, values.BINS), np.float32)
