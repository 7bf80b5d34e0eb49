"""Some utterances of a corpus: how they are looked up, narrowed and dealt into batches."""

from __future__ import annotations

import copy
import hashlib
import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import whole
from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, MissingKeyError, UsageError
from kio_client.core.keys import quoted, to_bytes, to_texts
from kio_client.core.rng import draws
from kio_client.corpora.field_tables import chunks, locate
from kio_client.corpora.fields import Specs
from kio_client.corpora.report import Report
from kio_client.kernels import KeyIndex
from kio_client.training._loader import BatchMaker, Loader
from kio_client.training._pipeline import Pipeline
from kio_client.training._schedule import Schedule, Settings
from kio_client.training._stages import Example

_U = TypeVar("_U", bound="Utterances")
Item = str | bytes | int
"""A key, or a position."""

_ITERATION_KEYS = 64


class Utterances:
    """The half of Dataset that knows no particular transform."""

    def __init__(self, pipeline: Pipeline, rows: Indices, report: Report) -> None:
        self._pipeline, self._rows, self._epoch = pipeline, rows, 0
        self._content = pipeline.corpus.content
        """Stands for all that examples are made from: the fields' tables, and the transforms' operands."""
        self.report = report
        """What was kept and dropped when the tables were joined."""

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        stages = "".join(f".{stage.name}" for stage in self._pipeline.stages)
        return f"<Dataset({', '.join(self.fields)}){stages} of {len(self):,} utterances>"

    @property
    def fields(self) -> list[str]:
        """The names of the joined tables."""
        return list(self._pipeline.corpus.columns)

    @property
    def lengths(self) -> Indices:
        """The frames, or for audio the samples, that batches allow for each utterance."""
        return self._pipeline.lengths(self._rows)

    def keys(self) -> list[str]:
        """In the order of positions, which is that of the first field's tables."""
        return to_texts(self._pipeline.corpus.keys.take(self._rows))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str | bytes) and self._row_of(key) >= 0

    def __getitem__(self, item: Item) -> Example:
        """`{field: value}` for a key or a position. Raises MissingKeyError or IndexError."""
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Iterable[Item]) -> list[Example]:
        """Several examples, with one call to each table."""
        return self._pipeline.examples(self._rows_of(items), 0, self._epoch)

    def __iter__(self) -> Iterator[Example]:
        for rows in chunks(self._rows, _ITERATION_KEYS):
            yield from self._pipeline.examples(rows, 0, self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that random transforms see under `data[item]`. A loader has its own."""
        self._epoch = whole("epoch", epoch, 0)

    def subset(self: _U, items: Iterable[Item]) -> _U:
        """The utterances of these keys or positions, in that order. Raises UsageError for a repeat."""
        if isinstance(items, str | bytes) or not isinstance(items, Iterable):
            raise UsageError(f"subset takes a list of keys or positions, such as range(100), not {items!r}")
        rows = self._rows_of(items)
        if len(repeated := np.flatnonzero(np.bincount(rows) > 1)):
            raise UsageError(f"the subset names {quoted(self._pipeline.corpus.keys[repeated[0]])} twice")
        return self._derive(rows)

    def filter(self: _U, *, min_frames: int = 0, max_frames: int | None = None) -> _U:
        """The utterances whose `lengths` lie within these bounds, both included."""
        lengths = self.lengths
        within = lengths >= whole("min_frames", min_frames, 0)
        if max_frames is not None:
            within &= lengths <= whole("max_frames", max_frames, 0)
        return self._derive(self._rows[within])

    def split(
        self: _U,
        validation: float,
        *,
        seed: int = 0,
        by_speaker: bool = False,
        utt2spk: Specs | None = None,
    ) -> tuple[_U, _U]:
        """A training set and a validation set, the same on every rank.

        `validation` is a share below 1, or a number of utterances. With `by_speaker` no speaker is in both,
        and the size is met as nearly as that allows. Raises UsageError if either set would be empty.
        """
        share = isinstance(validation, Real) and 0 < validation < 1
        wanted = max(round(validation * len(self)), 1) if share else whole("validation", validation, 1)
        groups = self._speaker_groups(utt2spk) if by_speaker else np.arange(len(self))
        sizes = np.bincount(groups)
        if len(sizes) < 2 or wanted >= len(self):
            speakers = f" of {len(sizes):,} speakers" * by_speaker
            raise UsageError(f"setting {wanted:,} of {len(self):,} utterances{speakers} aside leaves none")
        order = draws(len(sizes), "split", whole("seed", seed)).argsort()
        taken = int(abs(sizes[order[:-1]].cumsum() - wanted).argmin()) + 1
        aside = np.isin(groups, order[:taken])
        return self._derive(self._rows[~aside]), self._derive(self._rows[aside])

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
        settings = Settings(
            None if max_frames is None else whole("max_frames", max_frames, 1),
            None if batch_size is None else whole("batch_size", batch_size, 1),
            bool(shuffle),
            whole("seed", seed),
        )
        names = [stage.name for stage in self._pipeline.stages]
        lengths = self.lengths
        schedule = Schedule(self._rows, lengths, settings, rank, world_size, names, self._identity(lengths))
        maker = BatchMaker(self._pipeline, settings.seed, self._padding(pad), self._rows[:1])
        return Loader(schedule, maker, whole("prefetch", prefetch, 0), self.report.dropped)

    def _padding(self, pad: Mapping[str, float] | None) -> dict[str, float]:
        pad = {} if pad is None else pad
        if not isinstance(pad, Mapping) or not all(isinstance(value, Real) for value in pad.values()):
            raise UsageError(f"pad gives a number for each field, such as {{'ali': -100}}, not {pad!r}")
        for name, column in self._pipeline.corpus.columns.items():
            if column.kind.startswith("int") and pad.get(name, 0) % 1 and not self._pipeline.is_mapped:
                raise UsageError(f"{name!r} holds whole numbers, so it cannot be padded with {pad[name]}")
        return dict(pad)

    def _derive(self: _U, rows: Indices) -> _U:
        derived = copy.copy(self)
        derived._rows = rows
        vars(derived).pop("_selected", None)
        return derived

    @cached_property
    def _selected(self) -> NDArray[np.bool_]:
        selected = np.zeros(len(self._pipeline.corpus.keys), np.bool_)
        selected[self._rows] = True
        return selected

    def _identity(self, lengths: Indices) -> dict[str, Any]:
        """What a saved state must agree on to be about this data."""
        corpus = self._pipeline.corpus
        keys = hashlib.sha256()
        for rows in chunks(self._rows):
            keys.update(b"\n".join(corpus.keys.take(rows)) + b"\n")
        return {
            "utterances": len(self),
            "keys": keys.hexdigest()[:16],
            "lengths": hashlib.sha256(lengths.astype("<i8").data).hexdigest()[:16],
            "content": hashlib.sha256(self._content).hexdigest()[:16],
        }

    def _row_of(self, key: str | bytes) -> int:
        [row] = self._pipeline.corpus.index.find([to_bytes(key)])
        return row if row >= 0 and self._selected[row] else -1

    def _rows_of(self, items: Iterable[Item]) -> Indices:
        rows = []
        for item in items:
            if isinstance(item, str | bytes):
                if (row := self._row_of(item)) < 0:
                    raise MissingKeyError(f"the dataset has no key {quoted(item)}")
            elif isinstance(item, bool | np.bool_):
                raise UsageError("expected keys or positions, not a mask. Pass np.flatnonzero(mask)")
            elif not hasattr(item, "__index__"):
                raise UsageError(f"expected a key or a position, not {item!r}. For several, use subset()")
            elif -len(self) <= (position := operator.index(item)) < len(self):
                row = self._rows[position]
            else:
                raise IndexError(f"position {position} is outside a dataset of {len(self):,} utterances")
            rows.append(row)
        return np.array(rows, np.int64)

    def _speaker_groups(self, utt2spk: Specs | None) -> Indices:
        """For each utterance, the number of its speaker."""
        corpus = self._pipeline.corpus
        speakers = corpus.speakers(self._rows, utt2spk)
        index = KeyIndex(speakers)
        if (unknown := index.find([b""])[0]) >= 0:
            raise DataError(f"utt2spk has no speaker for {quoted(corpus.keys[self._rows[unknown]])}")
        return np.unique(locate(speakers, speakers, index), return_inverse=True)[1]
