"""Checks that the datasets of a mixture can share a batch, and that their numbers mean the same there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kio_client.core.errors import UsageError, located
from kio_client.corpora.column import MATRICES
from kio_client.corpora.field_tables import ENTRY_FAULTS
from kio_client.training._length_checks import probed_rates, spread
from kio_client.training._minibatch import Minibatch
from kio_client.training._planning.planner import TOKENS, Member
from kio_client.training._stages.audio import SPEED
from kio_client.training._stages.features import FEATS, Features
from kio_client.training._stages.labels import Encode, Tokenize

Traits = dict[str, Any]
"""What is known of a dataset, by the words that a message uses for it."""

_REMEDIES = {
    "the fields": "Open them with the same fields=[...]",
    "the sample rate": "Put resample(rate) on each before mixing",
    "the channels": "Put mono() on each before mixing",
    "the full scale": "Put unit_scale() on all of them or on none",
    "the table": "Give them the same table, or call encode() or tokenize() on the mixture",
    "the settings": "Use the same settings, or compute the features on the mixture",
}
_FREE_SETTINGS: dict[str, Any] = {
    "dither": 0.0,
    "vtln_warp": 1.0,
    "channel": -1,
    "sample_frequency": 0.0,
    "allow_downsample": False,
    "allow_upsample": False,
}
"""Settings of features that augment or choose the audio, and so may differ, with their defaults."""


def check_members_fit(members: Sequence[Member]) -> None:
    """Raises UsageError for the first thing in which two members differ. It reads an utterance of each."""
    known: dict[str, tuple[int, Any]] = {}
    for source, member in enumerate(members):
        for name, value in {**_observed(member, source), **_declared(member)}.items():
            if value is None:
                continue
            first, expected = known.setdefault(name, (source, value))
            if value != expected:
                remedy = _REMEDIES.get(name.partition(" of ")[0], "Transform them to agree before mixing")
                raise UsageError(
                    f"datasets {first} and {source} of the mixture differ in {name}: "
                    f"{expected} and {value}. {remedy}"
                )


def _declared(member: Member) -> Traits:
    """What the values themselves do not show."""
    chain, schema = member.chain, member.chain.schema
    traits: Traits = {"the field that gives the length": repr(schema.main)}
    traits |= {f"the full scale of {name!r}": each.scale for name, each in schema.fields.items()}
    if rates := probed_rates(*member):
        traits[f"the sample rate of {schema.main!r}"] = " or ".join(f"{rate:g} Hz" for rate in rates)
    elif schema.computed or (schema.main and chain.corpus.columns[schema.main].kind in MATRICES):
        frame_rates = np.unique(chain.lengths(spread(member.rows), 0, 0).rates(schema.main))
        traits[f"the frames a second of {schema.main!r}"] = " or ".join(f"{rate:g}" for rate in frame_rates)
    for stage in chain.stages:
        if isinstance(stage, Features):
            settings = replace(stage.extractor.settings, **_FREE_SETTINGS)
            traits[f"the style of {FEATS!r}"] = settings.style
            traits[f"the settings of {FEATS!r}"] = repr(settings.text)
        elif isinstance(stage, Encode | Tokenize) and stage.content:
            field = stage.field if isinstance(stage, Encode) else TOKENS
            traits[f"the table of {field!r}"] = f"digest {stage.content.hex()[:12]}"
    return traits


def _observed(member: Member, source: int) -> Traits:
    batch = _first_readable(member, source)
    # A dataset with no speed() plays at speed 1, and its batches in a mixture say so.
    traits: Traits = {"the fields": sorted(batch.fields.keys() - {SPEED})}
    for name, values in batch.fields.items():
        if name in batch.sample_rates:
            traits[f"the kind of {name!r}"] = "audio"
            traits[f"the sample rate of {name!r}"] = f"{batch.sample_rates[name]:g} Hz"
            traits[f"the channels of {name!r}"] = values.shape[1] if values.ndim == 3 else 1
        elif isinstance(values, np.ndarray):
            traits[f"the kind of {name!r}"] = f"{values.dtype} of rank {values.ndim - 1}"
            if values.size and values.ndim > 2:
                traits[f"the dimension of {name!r}"] = " x ".join(map(str, values.shape[2:]))
        else:
            traits[f"the kind of {name!r}"] = type(values[0]).__name__
    return traits


def _first_readable(member: Member, source: int) -> Minibatch:
    """A batch of one utterance. A single bad one is reported, or skipped, when an epoch reaches it."""
    for row in spread(member.rows):
        try:
            return member.chain.batch(np.array([row]), 0, 0, {})
        except ENTRY_FAULTS as error:
            fault = error
    raise located(fault, f"dataset {source} of the mixture")
