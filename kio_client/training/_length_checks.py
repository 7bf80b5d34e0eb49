"""Checks, made before any audio is read, that a count of samples means what its user takes it to mean."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kio_client.core.batch import Indices
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import quoted
from kio_client.corpora.field_tables import ENTRY_FAULTS
from kio_client.corpora.frames import LABELS
from kio_client.corpora.lengths import DURATION_SLACK
from kio_client.corpora.schema import Schema
from kio_client.training._chain import StageChain
from kio_client.training._stages.audio import PadTo
from kio_client.training._stages.base import Lengths
from kio_client.training._stages.features import mixed_rates

_PROBES = 16
"""How many headers show whether rates are mixed. Reading all of them would run every pipe."""
_USUAL_RATE = 16000.0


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
        with suppress(*ENTRY_FAULTS):
            rates.update(chain.corpus.columns[schema.main].sample_rates(np.array([row])).tolist())
    return sorted(map(float, rates))


def single_rate(chain: StageChain, rows: Indices, method: str) -> float:
    chain.schema.audio_field(method)
    if len(rates := probed_rates(chain, rows)) > 1:
        raise UsageError(mixed_rates(method, rates))
    return rates[0] if rates else _USUAL_RATE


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
