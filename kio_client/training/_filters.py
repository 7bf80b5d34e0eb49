"""Chooses utterances by their lengths and their stored text, without reading a signal."""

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
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_texts
from kio_client.core.kinds import KINDS
from kio_client.corpora.column import values_of
from kio_client.corpora.corpus import Corpus
from kio_client.corpora.field_tables import ENTRY_FAULTS
from kio_client.corpora.key_lists import chunks
from kio_client.training._chain import StageChain
from kio_client.training._length_checks import probed_rates
from kio_client.training._stages.base import Lengths
from kio_client.training._stages.crop import warn_of_mixed_rates
from kio_client.training._stages.frames import SelectVoiced
from kio_client.training._stages.maps import Map

Bounds = tuple[Any, Any]
Predicate = Callable[[dict[str, Any]], Any]

_TOLERANCE = 1e-9
"""In seconds, so that floating point keeps an utterance that lies exactly on a bound."""


def filtered_rows(
    chain: StageChain, lengths: Lengths, frames: Bounds, seconds: Bounds, where: Predicate | None
) -> Indices:
    by_frames, by_seconds = (least or most not in (None, np.inf) for least, most in (frames, seconds))
    if (by_frames or by_seconds) and any(isinstance(stage, SelectVoiced) for stage in chain.stages):
        warnings.warn(
            "filter counts the frames before select_voiced, the unvoiced ones too. To count only the voiced "
            "ones, save() the dataset and filter what was saved. If all are meant, filter first",
            stacklevel=3,
        )
    if by_frames and _counts_mapped_audio(chain):
        warnings.warn(
            "min_frames and max_frames count the samples of the audio before map(). If the function makes "
            "frames, declare that with map(..., frame_shift=SECONDS). If not, filter before it",
            stacklevel=3,
        )
    if by_frames and _counts_mixed_rates(chain, lengths):
        warn_of_mixed_rates("filter by frames", "filter(min_seconds=..., max_seconds=...)", stacklevel=4)
    rows = lengths.rows[_within(lengths, chain.schema.main, frames, seconds)]
    return rows if where is None else _accepted(chain.corpus, rows, where)


def _within(lengths: Lengths, main: str, frames: Bounds, seconds: Bounds) -> NDArray[np.bool_]:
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


def _accepted(corpus: Corpus, rows: Indices, where: Predicate) -> Indices:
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


def _counts_mixed_rates(chain: StageChain, lengths: Lengths) -> bool:
    """A filter never reads what it drops, so a rate that the probes miss would stay unnoticed.

    This reads every header that gave a length. Listed times were all counted at their table's one rate.
    """
    if len(rates := probed_rates(chain, lengths.rows)) == 1:
        with suppress(*ENTRY_FAULTS):
            return bool(np.ptp(lengths.rates(chain.schema.main)))
    return len(rates) > 1


def _counts_mapped_audio(chain: StageChain) -> bool:
    """A filter reads no audio, so it cannot see what a function makes of it."""
    schemas = [
        stage.schema
        for stage in chain.stages
        if isinstance(stage, Map) and stage.schema.main and stage.field in (None, stage.schema.main)
    ]
    return not chain.schema.computed and any(each.fields[each.main].kind == "wave" for each in schemas)
