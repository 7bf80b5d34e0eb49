"""Tables joined by key, with Kaldi's feature pipeline on top."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kio_client import transforms
from kio_client.core.arguments import check_choice, whole
from kio_client.core.errors import DataError, UsageError
from kio_client.core.options import Options
from kio_client.core.specifiers import is_specifier, names_table
from kio_client.corpora.column import MATRICES, Column, values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.field_tables import selected
from kio_client.corpora.fields import DataDir, Field, Specs, names
from kio_client.corpora.report import Report, settle
from kio_client.tables.routing import load_batch, read_batches
from kio_client.training._pipeline import Pipeline
from kio_client.training._stages import Arithmetic, Crop, Map, SelectVoiced, Stage, Subsample
from kio_client.training._utterances import Utterances
from kio_client.values.numbers import floats

Tables = Mapping[str, Specs | Field]
Scope = Literal["speaker", "utterance", "global"]

_HELD_SPEAKERS = 4096
"""The matrices of up to so many speakers are kept in memory, which saves a call for each batch."""


class Dataset(Utterances):
    """Utterances with named fields: a picklable map-style dataset, and the source of training batches.

    `source` is a Kaldi data dir, a list of them on any nodes, or `{name: rspecifier or Field}`. `fields`
    picks files of a data dir: by default `feats` (or else `wav`), and `text` and `utt2spk` if it has them.
    `tables` adds fields from elsewhere, such as alignments.

    Raises DataError, with counts and examples, for keys that lack a field or come twice, for empty
    transcripts (unless `allow_empty_text`), and for per-frame labels of the wrong length. `missing="drop"`
    leaves those keys out and counts them in `report`. `exact_lengths` takes lengths from the entries' headers
    and not from utt2num_frames, utt2dur or segments. `preload` holds the data in memory, as it is stored.

    A method that transforms or narrows returns a new dataset. The transforms are those of
    `kio_client.transforms`; they act on the features unless `field` names another matrix.
    """

    def __init__(
        self,
        source: Specs | Tables,
        fields: Sequence[str] | None = None,
        *,
        tables: Tables | None = None,
        missing: Literal["error", "drop"] = "error",
        allow_empty_text: bool = False,
        exact_lengths: bool = False,
        preload: bool = False,
        options: Options | None = None,
    ) -> None:
        check_choice("missing", missing, "error", "drop")
        self._drop, self._preload = missing == "drop", preload
        if isinstance(source, Mapping):
            if fields is not None or tables is not None:
                raise UsageError(
                    "fields and tables go with a data dir; named tables are the fields themselves"
                )
            folders, fields, tables = [], [], source
        else:
            folders = [DataDir(path, options) for path in names(source, "a data dir")]
            fields = folders[0].usual_fields() if fields is None else names(fields, "a field name")
        named = {
            name: each if isinstance(each, Field) else Field(each) for name, each in (tables or {}).items()
        }
        if not fields and not named:
            raise UsageError("a dataset needs at least one table")
        if twice := named.keys() & set(fields):
            raise UsageError(f"{min(twice)!r} is in both fields and tables")

        corpus = Corpus(folders, fields, named, options, exact_lengths)
        if "text" in corpus.columns and not allow_empty_text:
            corpus.faults["with an empty transcript"] = corpus.lengths_of("text") == 0
        rows, report = settle(corpus.keys, corpus.rows, corpus.faults, self._drop, Report())
        del corpus.rows, corpus.faults
        if preload:
            corpus.preload(rows)
        super().__init__(Pipeline(corpus), rows, report)

    def cmvn(
        self,
        stats: Specs | NDArray[Any] | None = None,
        *,
        by: Scope | None = None,
        norm_vars: bool = False,
        utt2spk: Specs | None = None,
        field: str | None = None,
    ) -> Dataset:
        """`apply-cmvn`; by default by speaker, with the data dir's utt2spk and cmvn.scp.

        `stats` is a table, or for global statistics an array or a matrix file. `by="global"` sums a table.
        `by="utterance"` looks statistics up by key, or without `stats` computes them from each utterance.
        """
        by = _scope(stats, by)
        name = f"cmvn(by={by!r}, norm_vars={bool(norm_vars)})"
        function = partial(transforms.cmvn, norm_vars=norm_vars)
        if by == "global":
            total = self._global_stats(stats)
            return self._using(total)._compute(name, field, partial(function, stats=total))
        if by == "utterance" and stats is None:
            return self._compute(name, field, function)
        data, operands = self._with_operands("cmvn", stats, "double_matrix", by, utt2spk)
        return data._compute(name, field, function, operands)

    def sliding_cmvn(
        self,
        *,
        window: int = 600,
        min_window: int = 100,
        center: bool = False,
        norm_vars: bool = False,
        field: str | None = None,
    ) -> Dataset:
        """`apply-cmvn-sliding`."""
        sizes = {"window": window, "min_window": min_window}
        return self._plain(transforms.sliding_cmvn, field, **sizes, center=center, norm_vars=norm_vars)

    def deltas(self, order: int = 2, window: int = 2, *, field: str | None = None) -> Dataset:
        """`add-deltas`."""
        return self._plain(transforms.deltas, field, order=order, window=window)

    def splice(self, left: int = 4, right: int = 4, *, field: str | None = None) -> Dataset:
        """`splice-feats`."""
        return self._plain(transforms.splice, field, left=left, right=right)

    def transform(
        self,
        matrix: Specs | NDArray[Any],
        *,
        by: Scope | None = None,
        utt2spk: Specs | None = None,
        field: str | None = None,
    ) -> Dataset:
        """`transform-feats`, with an array or a matrix file (LDA), or a table by speaker (fMLLR) or key."""
        by = _scope(matrix, by)
        name = f"transform(by={by!r})"
        if by == "global":
            shared = self._matrix(matrix)
            return self._using(shared)._compute(name, field, partial(transforms.transform, matrix=shared))
        data, operands = self._with_operands("transform", matrix, "float_matrix", by, utt2spk)
        return data._compute(name, field, transforms.transform, operands)

    def select_voiced(self, vad: Specs | None = None) -> Dataset:
        """`select-voiced-frames`, in the features and the per-frame labels.

        `vad` is a table; by default the field `vad`, or the data dir's vad.scp.
        """
        fields = self._frame_fields("select_voiced")
        if vad is None and "vad" in self.fields:
            return self._then(SelectVoiced("select_voiced()", fields, None))
        data, operands = self._with_operands("vad", vad, "float_vector", "utterance", None)
        return data._then(SelectVoiced("select_voiced()", fields, operands))

    def subsample(self, n: int = 1, offset: int = 0) -> Dataset:
        """`subsample-feats`, in the features and the per-frame labels."""
        transforms.subsample([], n, offset)
        return self._then(Subsample(f"subsample({n}, {offset})", self._frame_fields("subsample"), n, offset))

    def crop(self, length: int, *, seed: int | None = None) -> Dataset:
        """A random stretch of `length` frames or samples, the same in the per-frame labels.

        Shorter utterances stay whole. The place depends on the epoch, the key and `seed`, which is by default
        the loader's. As the first transform, it fetches only its own rows.
        """
        length, seed = whole("length", length, 1), None if seed is None else whole("seed", seed)
        return self._then(Crop(f"crop({length}, seed={seed})", self._frame_fields("crop"), length, seed))

    def map(self, function: Callable[..., Any], field: str | None = None, *, random: bool = False) -> Dataset:
        """Replaces each example, a dict, with `function(example)`; or with `field`, that one value.

        With `random`, a second argument is a numpy Generator that depends only on the loader's seed, the
        epoch and the key. Batches are planned on the lengths before `function`. Several threads may call it.
        """
        if not callable(function):
            raise UsageError(f"map takes a function, not {function!r}")
        stream = len(self._pipeline.stages) if random else None
        return self._then(Map(f"map({field or ''})", function, field, stream))

    def _then(self, stage: Stage) -> Dataset:
        data = self._derive(self._rows)
        data._pipeline = Pipeline(self._pipeline.corpus, (*self._pipeline.stages, stage))
        return data

    def _plain(self, function: Callable[..., Any], field: str | None, **settings: Any) -> Dataset:
        function(np.empty((0, 0)), **settings)  # Bad settings raise here, and not in the first batch.
        name = f"{function.__name__}({', '.join(f'{key}={value}' for key, value in settings.items())})"
        return self._compute(name, field, partial(function, **settings))

    def _compute(
        self, name: str, field: str | None, function: Callable[..., Any], operands: Column | None = None
    ) -> Dataset:
        field = self._matrix_field(name, field)
        if field != self._pipeline.corpus.signal:
            name = f"{name[:-1]}, field={field!r})"
        return self._then(Arithmetic(name, field, function, operands))

    def _using(self, *operands: NDArray[Any] | bytes) -> Dataset:
        """This dataset, but refusing a state that was saved with other operands."""
        data = self._derive(self._rows)
        for each in operands:
            data._content += (
                each if isinstance(each, bytes) else sha256(each.astype("<f8").tobytes()).digest()
            )
        return data

    def _matrix_field(self, name: str, field: str | None) -> str:
        corpus = self._pipeline.corpus
        field = field or corpus.signal
        is_matrix = field in corpus.columns and corpus.columns[field].kind in MATRICES
        if not (is_matrix or self._pipeline.is_mapped):
            kinds = ", ".join(f"{each} ({column.kind})" for each, column in corpus.columns.items())
            raise UsageError(f"{name} needs a field of matrices, which {field!r} is not. The fields: {kinds}")
        return field

    def _frame_fields(self, name: str) -> dict[str, bool]:
        corpus = self._pipeline.corpus
        if name != "crop" or not corpus.signal:
            self._matrix_field(name, None)
        # Labels at a lower rate are the very reason to subsample.
        if corpus.undecided and name != "subsample":
            raise UsageError(
                f"{name} cannot keep {corpus.undecided[0]!r} aligned, as its lengths do not show an item for "
                f"each frame of {corpus.signal!r}. Open it as Field(..., per_frame=False) to leave it whole, "
                "or with per_frame=True to cut it."
            )
        return dict.fromkeys(corpus.per_frame, True) | {
            each: each in corpus.per_frame for each in self.fields
        }

    def _with_operands(
        self, table: str, spec: Any, kind: str, by: Scope, utt2spk: Specs | None
    ) -> tuple[Dataset, Column]:
        """The utterances that have an entry in a table, and those entries."""
        corpus, rows = self._pipeline.corpus, self._rows
        keys = corpus.speakers(rows, utt2spk) if by == "speaker" else selected(corpus.keys, rows)
        column = corpus.lookup(table, spec, kind, rows, keys)
        who = "whose speaker is not" if by == "speaker" else "not"
        fault = {f"{who} in {', '.join(each.name for each in column.tables)}": column.owners < 0}
        rows, report = settle(corpus.keys, rows, fault, self._drop, self.report)
        tables = (each.content for each in column.tables)
        data = self._using(*tables, column.owners[rows], column.positions[rows])._derive(rows)
        if report.dropped > self.report.dropped:
            data.report = report
        few = by == "speaker" and sum(len(each.keys) for each in column.tables) <= _HELD_SPEAKERS
        return data, column.held(rows) if self._preload or few else column

    def _matrix(self, source: Any) -> NDArray[Any]:
        if not isinstance(source, str | os.PathLike):
            return floats(source, 2, np.float64).copy()
        batch = load_batch(os.fspath(source), "double_matrix", self._pipeline.corpus.options)
        return np.asarray(next(values_of(batch)))

    def _global_stats(self, stats: Any) -> NDArray[Any]:
        corpus = self._pipeline.corpus
        if stats is None:
            stats = [folder.spec("cmvn.scp") for folder in corpus.folders]
            if not stats:
                raise UsageError("this dataset is not a data dir, so pass the statistics to cmvn()")
        # A bare cmvn.ark is a single matrix in many recipes.
        bare = not is_specifier(str(stats)) and str(stats).endswith((".ark", ".ark.gz"))
        if bare or not _is_table(stats):
            return self._matrix(stats)
        specs, total = names(stats, "an rspecifier"), None
        for batch in read_batches(specs, "double_matrix", corpus.options):
            for matrix in values_of(batch):
                if total is not None and total.shape != matrix.shape:
                    raise DataError(
                        f"{', '.join(specs)}: statistics of shapes {total.shape} and {matrix.shape}"
                    )
                total = matrix if total is None else total + matrix
        if total is None:
            raise DataError(f"{', '.join(specs)}: there are no statistics")
        return np.asarray(total)


def _is_table(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(isinstance(item, str | os.PathLike) for item in source)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return names_table(name)


def _scope(source: Any, by: Scope | None) -> Scope:
    table = source is None or _is_table(source)
    if by is None:
        return "speaker" if table else "global"
    check_choice("by", by, "speaker", "utterance", "global")
    if by != "global" and not table:
        raise UsageError(f"by={by!r} needs the rspecifier of a table, and not a single matrix")
    return by
