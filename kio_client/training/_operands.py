"""Finds what a stage needs besides the example: statistics, a matrix or VAD decisions."""

from __future__ import annotations

import hashlib
import os
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import check_choice
from kio_client.core.errors import DataError, UsageError
from kio_client.core.specifiers import is_specifier, names_table
from kio_client.corpora.column import Column, values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.fields import Specs, names
from kio_client.corpora.key_lists import selected
from kio_client.tables.routing import load_batch, read_batches
from kio_client.training._subset import Subset
from kio_client.values.numbers import floats

Scope = Literal["speaker", "utterance", "global"]

_SPEAKERS_IN_MEMORY = 4096
"""The matrices of up to this many speakers are kept in memory, which saves a call for each batch."""


class OperandTable(NamedTuple):
    field: str
    """Without a `spec`, the table is this field of each data dir."""
    spec: Any
    kind: str
    by: Scope
    utt2spk: Specs | None = None

    def join(self, subset: Subset) -> tuple[Subset, Column, bytes]:
        """The utterances that have an entry, their entries, and a digest of those."""
        corpus, rows, by_speaker = subset.corpus, subset.rows, self.by == "speaker"
        keys = corpus.speakers(rows, self.utt2spk) if by_speaker else selected(corpus.keys, rows)
        column = corpus.lookup(self.field, self.spec, self.kind, rows, keys)
        who = "whose speaker is not" if by_speaker else "not"
        kept = subset.without(
            {f"{who} in {', '.join(each.name for each in column.tables)}": column.owners < 0}
        )
        content = b"".join(each.content for each in column.tables)
        content += digest(column.owners[kept.rows]) + digest(column.positions[kept.rows])
        few = by_speaker and sum(len(each.keys) for each in column.tables) <= _SPEAKERS_IN_MEMORY
        if subset.preload or few:
            column = column.in_memory(kept.rows)
        return kept if len(kept) < len(subset) else subset, column, content


def digest(array: NDArray[Any]) -> bytes:
    return hashlib.sha256(array.astype("<f8").tobytes()).digest()


def load_matrix(source: Any, corpus: Corpus) -> NDArray[Any]:
    if not isinstance(source, str | os.PathLike):
        return floats(source, 2, np.float64).copy()
    batch = load_batch(os.fspath(source), "double_matrix", corpus.options)
    return np.asarray(next(values_of(batch)))


def global_stats(stats: Any, corpus: Corpus) -> NDArray[Any]:
    if stats is None:
        stats = [folder.spec("cmvn.scp") for folder in corpus.folders]
        if not stats:
            raise UsageError("this dataset is not a data dir, so pass the statistics to cmvn()")
    # A bare cmvn.ark is a single matrix in many recipes.
    bare = not is_specifier(str(stats)) and str(stats).endswith((".ark", ".ark.gz"))
    if bare or not _is_table(stats):
        return load_matrix(stats, corpus)
    specs, total = names(stats, "an rspecifier"), None
    for batch in read_batches(specs, "double_matrix", corpus.options):
        for matrix in values_of(batch):
            if total is not None and total.shape != matrix.shape:
                raise DataError(f"{', '.join(specs)}: statistics of shapes {total.shape} and {matrix.shape}")
            total = matrix if total is None else total + matrix
    if total is None:
        raise DataError(f"{', '.join(specs)}: there are no statistics")
    return np.asarray(total)


def _is_table(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(isinstance(item, str | os.PathLike) for item in source)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return names_table(name)


def scope_of(source: Any, by: Scope | None) -> Scope:
    table = source is None or _is_table(source)
    if by is None:
        return "speaker" if table else "global"
    check_choice("by", by, "speaker", "utterance", "global")
    if by != "global" and not table:
        raise UsageError(f"by={by!r} needs the rspecifier of a table, and not a single matrix")
    return by
