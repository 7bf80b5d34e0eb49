"""Tables joined by key, with Kaldi's feature pipeline on top."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from kio_client import transforms
from kio_client.core.arguments import check_choice, whole
from kio_client.core.batch import Indices
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_texts
from kio_client.core.options import Options
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.fields import DataDir, Field, Specs, names
from kio_client.corpora.key_lists import chunks
from kio_client.corpora.report import Report
from kio_client.corpora.schema import Schema
from kio_client.training._chain import StageChain
from kio_client.training._loader import BatchMaker, Loader
from kio_client.training._minibatch import padding_values
from kio_client.training._operands import OperandTable, Scope, scope_of
from kio_client.training._schedule import PlanSettings, Schedule
from kio_client.training._stages.arithmetic import cmvn, transform, with_settings
from kio_client.training._stages.base import Example, Stage
from kio_client.training._stages.frames import Crop, SelectVoiced, Subsample
from kio_client.training._stages.maps import Map
from kio_client.training._subset import Item, Subset

Tables = Mapping[str, Specs | Field]

_ITERATION_KEYS = 64


class Dataset:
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
        listed = Subset(corpus, corpus.rows, missing == "drop", preload, Report())
        self._subset = listed.without(corpus.faults)
        del corpus.rows, corpus.faults
        if preload:
            corpus.preload(self._subset.rows)
        self._chain, self._epoch = StageChain(corpus), 0
        self.report = self._subset.report
        """What was kept and dropped when the tables were joined."""

    def __len__(self) -> int:
        return len(self._subset)

    def __repr__(self) -> str:
        stages = "".join(f".{stage.name}" for stage in self._chain.stages)
        return f"<Dataset({', '.join(self.fields)}){stages} of {len(self):,} utterances>"

    @property
    def fields(self) -> list[str]:
        """The names of the fields, apart from any that `map` adds."""
        return list(self._schema.fields)

    @property
    def lengths(self) -> Indices:
        """The frames, or for audio the samples, that batches allow for each utterance."""
        return self._chain.lengths(self._subset.rows, 0, self._epoch)

    def keys(self) -> list[str]:
        """In the order of positions, which is that of the first field's tables."""
        return to_texts(self._chain.corpus.keys.take(self._subset.rows))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str | bytes) and self._subset.row_of(key) >= 0

    def __getitem__(self, item: Item) -> Example:
        """`{field: value}` for a key or a position. Raises MissingKeyError or IndexError."""
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Iterable[Item]) -> list[Example]:
        """Several examples, with one call to each table."""
        return self._chain.examples(self._subset.rows_of(items), 0, self._epoch)

    def __iter__(self) -> Iterator[Example]:
        for rows in chunks(self._subset.rows, _ITERATION_KEYS):
            yield from self._chain.examples(rows, 0, self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that random transforms see under `data[item]`. A loader has its own."""
        self._epoch = whole("epoch", epoch, 0)

    def subset(self, items: Iterable[Item]) -> Dataset:
        """The utterances of these keys or positions, in that order. Raises UsageError for a repeat."""
        return self._derive(self._subset.pick(items))

    def filter(self, *, min_frames: int = 0, max_frames: int | None = None) -> Dataset:
        """The utterances whose `lengths` lie within these bounds, both included."""
        lengths = self.lengths
        within = lengths >= whole("min_frames", min_frames, 0)
        if max_frames is not None:
            within &= lengths <= whole("max_frames", max_frames, 0)
        return self._derive(self._subset.with_rows(self._subset.rows[within]))

    def split(
        self, validation: float, *, seed: int = 0, by_speaker: bool = False, utt2spk: Specs | None = None
    ) -> tuple[Dataset, Dataset]:
        """A training set and a validation set, the same on every rank.

        `validation` is a share below 1, or a number of utterances. With `by_speaker` no speaker is in both,
        and the size is met as nearly as that allows. Raises UsageError if either set would be empty.
        """
        training, aside = map(self._derive, self._subset.split(validation, seed, by_speaker, utt2spk))
        return training, aside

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
        table = OperandTable("cmvn", stats, "double_matrix", scope_of(stats, by), utt2spk)
        return self._then(cmvn(self._schema, self._chain.corpus, field, table, norm_vars))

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
        settings = {"window": window, "min_window": min_window, "center": center, "norm_vars": norm_vars}
        return self._then(with_settings(self._schema, transforms.sliding_cmvn, field, **settings))

    def deltas(self, order: int = 2, window: int = 2, *, field: str | None = None) -> Dataset:
        """`add-deltas`."""
        return self._then(with_settings(self._schema, transforms.deltas, field, order=order, window=window))

    def splice(self, left: int = 4, right: int = 4, *, field: str | None = None) -> Dataset:
        """`splice-feats`."""
        return self._then(with_settings(self._schema, transforms.splice, field, left=left, right=right))

    def transform(
        self,
        matrix: Specs | NDArray[Any],
        *,
        by: Scope | None = None,
        utt2spk: Specs | None = None,
        field: str | None = None,
    ) -> Dataset:
        """`transform-feats`, with an array or a matrix file (LDA), or a table by speaker (fMLLR) or key."""
        table = OperandTable("transform", matrix, "float_matrix", scope_of(matrix, by), utt2spk)
        return self._then(transform(self._schema, self._chain.corpus, field, table))

    def select_voiced(self, vad: Specs | None = None) -> Dataset:
        """`select-voiced-frames`, in the features and the per-frame labels.

        `vad` is a table; by default the field `vad`, or the data dir's vad.scp.
        """
        return self._then(SelectVoiced(self._schema, vad))

    def subsample(self, n: int = 1, offset: int = 0) -> Dataset:
        """`subsample-feats`, in the features and the per-frame labels."""
        return self._then(Subsample(self._schema, n, offset))

    def crop(self, length: int, *, seed: int | None = None) -> Dataset:
        """A random stretch of `length` frames or samples, the same in the per-frame labels.

        Shorter utterances stay whole. The place depends on the epoch, the key and `seed`, which is by default
        the loader's. As the first transform, it fetches only its own rows.
        """
        return self._then(Crop(self._schema, length, seed))

    def map(self, function: Callable[..., Any], field: str | None = None, *, random: bool = False) -> Dataset:
        """Replaces each example, a dict, with `function(example)`; or with `field`, that one value.

        With `random`, a second argument is a numpy Generator that depends only on the loader's seed, the
        epoch and the key. Batches are planned on the lengths before `function`. Several threads may call it.
        """
        return self._then(Map(self._schema, function, field, len(self._chain.stages) if random else None))

    def batches(
        self,
        *,
        max_frames: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        pad: Mapping[str, float] | None = None,
        prefetch: int = 8,
    ) -> Loader:
        """This rank's share of padded batches of similar lengths. Each key comes once in an epoch.

        A batch has at most `max_frames` frames, padding included, unless one utterance is longer, and at most
        `batch_size` utterances. Every rank takes the same number of steps. Only if the batches cannot be
        split far enough for that do some ranks get an empty one, in the last step.

        `rank` and `world_size` default to torchrun's. `pad` gives fields a padding value other than 0.
        `prefetch` batches are made ahead, in as many threads.
        """
        if max_frames is None and batch_size is None:
            raise UsageError("batches() needs max_frames, batch_size or both")
        settings = PlanSettings(
            None if max_frames is None else whole("max_frames", max_frames, 1),
            None if batch_size is None else whole("batch_size", batch_size, 1),
            bool(shuffle),
            whole("seed", seed),
        )
        chain, rows = self._chain, self._subset.rows
        schedule = Schedule(chain, rows, settings, rank, world_size)
        maker = BatchMaker(chain, settings.seed, padding_values(pad, self._schema), rows[:1])
        return Loader(schedule, maker, whole("prefetch", prefetch, 0), self.report.dropped)

    @property
    def _schema(self) -> Schema:
        return self._chain.schema

    def _derive(self, subset: Subset, *stages: Stage) -> Dataset:
        data = copy.copy(self)
        data._subset, data.report = subset, subset.report
        data._chain = StageChain(subset.corpus, (*self._chain.stages, *stages))
        return data

    def _then(self, stage: Stage) -> Dataset:
        subset = self._subset
        stage.ordinal = sum(each.method == stage.method for each in self._chain.stages)
        if stage.operand_table:
            subset, stage.operands, stage.content = stage.operand_table.join(subset)
        return self._derive(subset, stage)
