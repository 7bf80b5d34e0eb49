"""Filters, and the checks that a count of samples means what its user takes it to mean."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import real, whole
from kio_client.core.batch import Indices
from kio_client.core.errors import CommandError, DataError, MissingFileError, UsageError
from kio_client.core.keys import quoted, to_texts
from kio_client.core.kinds import KINDS
from kio_client.corpora.column import values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.frames import LABELS
from kio_client.corpora.key_lists import chunks
from kio_client.corpora.lengths import DURATION_SLACK
from kio_client.corpora.schema import Schema
from kio_client.training._chain import StageChain
from kio_client.training._stages.audio import PadTo
from kio_client.training._stages.base import Lengths
from kio_client.training._stages.features import mixed_rates
from kio_client.training._stages.maps import Map

Bounds = tuple[Any, Any]
Predicate = Callable[[dict[str, Any]], Any]

_PROBES = 16
"""How many headers show whether rates are mixed. Reading all of them would run every pipe."""
_UNREADABLE = DataError, MissingFileError, CommandError
"""An entry whose rate cannot be read is reported later, when its samples are."""
_USUAL_RATE = 16000.0
_TOLERANCE = 1e-9
"""In seconds, so that floating point keeps an utterance that lies exactly on a bound."""


def within(lengths: Lengths, main: str, frames: Bounds, seconds: Bounds) -> NDArray[np.bool_]:
    """For each utterance, whether it lies within the bounds at every speed that it may draw."""
    shortest, longest = replace(lengths, extreme="shortest"), replace(lengths, extreme="longest")
    kept = np.ones(len(lengths.rows), np.bool_)
    if whole("min_frames", frames[0], 0):
        kept &= shortest.of(main) >= frames[0]
    if frames[1] is not None:
        kept &= longest.of(main) <= whole("max_frames", frames[1], 0)
    if real("min_seconds", seconds[0], 0):
        kept &= shortest.seconds(main) >= seconds[0] - _TOLERANCE
    if seconds[1] not in (None, np.inf):
        kept &= longest.seconds(main) <= real("max_seconds", seconds[1], seconds[0]) + _TOLERANCE
    return kept


def accepted(corpus: Corpus, rows: Indices, where: Predicate) -> Indices:
    """The rows that `where` accepts, given their keys and their stored text and scalars."""
    if not callable(where):
        raise UsageError(f"where takes a function of a dict, not {where!r}")
    columns = {
        name: column
        for name, column in corpus.columns.items()
        if column.kind and (column.kind == "token_vector" or not KINDS[column.kind].rank)
    }
    names, kept = [*columns, "key"], []
    for chunk in chunks(rows):
        values = [values_of(column.fetch(chunk)) for column in columns.values()]
        entries = zip(*values, to_texts(corpus.keys.take(chunk)), strict=True)
        kept.append(chunk[[bool(where(dict(zip(names, entry, strict=True)))) for entry in entries]])
    return np.concatenate([rows[:0], *kept])


def spread(rows: Indices) -> Indices:
    """A few of `rows`, from all over them."""
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(_PROBES, len(rows)), dtype=np.int64))]


def probed_rates(chain: StageChain, rows: Indices) -> list[float]:
    """The sample rates of some utterances from all over the dataset. Empty if it is not of audio."""
    schema = chain.schema
    main = schema.fields.get(schema.main)
    if not main or main.kind != "wave":
        return []
    if main.rate:
        return [main.rate]
    rates: set[float] = set()
    for row in spread(rows):
        with suppress(*_UNREADABLE):
            rates.update(chain.corpus.columns[schema.main].sample_rates(np.array([row])).tolist())
    return sorted(map(float, rates))


def counts_mixed_rates(chain: StageChain, lengths: Lengths) -> bool:
    """A filter never reads what it drops, so a rate that the probes miss would stay unnoticed.

    This reads every header that gave a length. Listed times were all counted at their table's one rate.
    """
    if len(rates := probed_rates(chain, lengths.rows)) == 1:
        with suppress(*_UNREADABLE):
            return bool(np.ptp(lengths.rates(chain.schema.main)))
    return len(rates) > 1


def single_rate(chain: StageChain, rows: Indices, method: str) -> float:
    chain.schema.audio_field(method)
    if len(rates := probed_rates(chain, rows)) > 1:
        raise UsageError(mixed_rates(method, rates))
    return rates[0] if rates else _USUAL_RATE


def warn_if_audio_was_mapped(chain: StageChain) -> None:
    """A filter reads no audio, so it cannot see what a function makes of it."""
    schemas = [
        stage.schema
        for stage in chain.stages
        if isinstance(stage, Map) and stage.schema.main and stage.field in (None, stage.schema.main)
    ]
    if not chain.schema.computed and any(each.fields[each.main].kind == "wave" for each in schemas):
        warnings.warn(
            "min_frames and max_frames count the samples of the audio before map(). If the function makes "
            "frames, declare that with map(..., frame_shift=SECONDS). If not, filter before it",
            stacklevel=3,
        )


def with_doubtful_labels_left_whole(chain: StageChain, method: str) -> Schema:
    """The schema for a stage that cuts audio by a count. It warns of each field that it will leave whole.

    Text, and labels that all have one length, can grow with the audio by chance. Such a stage has always
    accepted them, and saved states depend on that. A chain with any newer stage refuses them.
    """
    schema, corpus = chain.schema, chain.corpus
    if not (corpus.main and corpus.columns[corpus.main].kind == "wave"):
        return schema
    if not all(stage.plans_as_listed for stage in chain.stages):
        return schema
    for name, column in corpus.columns.items():
        if schema.fields[name].per_frame is None:
            lengths = corpus.lengths_of(name)[column.owners >= 0]
            if column.kind == "token_vector" or (column.kind in LABELS and not np.ptp(lengths)):
                warnings.warn(
                    f"{method} leaves {name!r} whole, though its lengths suggest that it runs in time with "
                    "the audio. If it does, compute the features first, with fbank() or map(..., "
                    "frame_shift=SECONDS). If not, open it as Field(..., per_frame=False)",
                    stacklevel=3,
                )
                schema = schema.updated({name: replace(schema.fields[name], per_frame=False)})
    return schema


def check_fit(stage: PadTo, before: Lengths) -> None:
    """Refuses now what would fail in the middle of an epoch."""
    seconds = replace(before, extreme="longest").seconds(stage.schema.main)
    if len(seconds) and seconds.max() > stage.seconds + DURATION_SLACK:
        key = before.corpus.keys[before.rows[seconds.argmax()]]
        raise DataError(f"{stage.name}, key {quoted(key)}: {stage.too_long(seconds.max())}")
