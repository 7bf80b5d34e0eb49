"""Finds what a stage needs besides the example: statistics, a matrix or VAD decisions."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import check_choice
from kio_client.core.batch import Batch, Indices
from kio_client.core.errors import DataError, KioError, UsageError
from kio_client.core.keys import checked
from kio_client.core.kinds import KINDS
from kio_client.core.specifiers import is_specifier, names_table
from kio_client.corpora.column import Column, values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.field_tables import MemoryTable
from kio_client.corpora.fields import Specs, names
from kio_client.corpora.key_lists import locate, selected
from kio_client.kernels import KeyIndex, Strings
from kio_client.tables.routing import load_batch, read_batches
from kio_client.training._subset import Subset
from kio_client.values.numbers import floats
from kio_client.values.packing import pack

Scope = Literal["speaker", "utterance", "global"]

_SPEAKERS_IN_MEMORY = 4096
"""The matrices of up to this many speakers are kept in memory, which saves a call for each batch."""
_LARGEST_JSON = 1 << 20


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
        keys = (
            corpus.speakers(rows, self.utt2spk, required=False) if by_speaker else selected(corpus.keys, rows)
        )
        if isinstance(self.spec, Mapping):
            column = self._column_of_dict(corpus, rows, keys)
        else:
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

    def _column_of_dict(self, corpus: Corpus, rows: Indices, keys: Strings) -> Column:
        entries = Batch(self.kind)
        for key, value in self.spec.items():
            entries.append(checked(key), pack(KINDS[self.kind], value))
        table = MemoryTable(f"the dict given to {self.field}", self.kind, [entries])
        table.content = hashlib.sha256(table.data.blob).digest()
        positions = locate(keys, table.keys, KeyIndex(table.keys))
        column = Column([table], len(corpus.keys))
        column.place(rows[positions >= 0], 0, positions[positions >= 0])
        return column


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
        try:
            return load_matrix(stats, corpus)
        except DataError:
            if not (text := _json_text(os.fspath(stats), corpus)):
                raise
        return _wenet_stats(os.fspath(stats), text)
    if isinstance(stats, Mapping):
        return _total("the dict", (floats(matrix, 2, np.float64) for matrix in stats.values()))
    specs = names(stats, "an rspecifier")
    batches = read_batches(specs, "double_matrix", corpus.options)
    return _total(", ".join(specs), (matrix for batch in batches for matrix in values_of(batch)))


def _total(source: str, matrices: Iterable[NDArray[Any]]) -> NDArray[Any]:
    total = None
    for matrix in matrices:
        if total is not None and total.shape != matrix.shape:
            raise DataError(f"{source}: statistics of shapes {total.shape} and {matrix.shape}")
        total = matrix if total is None else total + matrix
    if total is None:
        raise DataError(f"{source}: there are no statistics")
    return np.array(total)


def _json_text(path: str, corpus: Corpus) -> bytes:
    """Empty if the file holds no JSON object. It is read as a table of words, which works on a URL too."""
    text = b""
    with suppress(KioError), closing(read_batches([f"ark:{path}"], "token_vector", corpus.options)) as lines:
        for batch in lines:
            text += b"".join(b"%s %s\n" % line for line in zip(batch.keys, batch.data, strict=True))
            if len(text) > _LARGEST_JSON:
                break
    return text if text.startswith(b"{") else b""


def _wenet_stats(path: str, text: bytes) -> NDArray[Any]:
    """WeNet's `mean_stat` and `var_stat` are the sums and the sums of squares, as in Kaldi's matrix."""
    with suppress(ValueError, KeyError, TypeError, RecursionError, OverflowError):
        fields = json.loads(text)
        stats = np.array([[*fields["mean_stat"], fields["frame_num"]], [*fields["var_stat"], 0]], np.float64)
        if np.isfinite(stats).all():
            return stats
    raise DataError(
        f"{path}: statistics in JSON need WeNet's mean_stat and var_stat, two lists of as many finite "
        "numbers, and frame_num"
    )


def _is_table(source: Any) -> bool:
    if isinstance(source, Mapping):
        return True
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
