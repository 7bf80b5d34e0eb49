"""`batches()`, which datasets and mixtures share."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from kio_client.core.arguments import check_choice, real, whole
from kio_client.core.batch import Indices
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_text
from kio_client.training._batch_maker import BatchMaker
from kio_client.training._length_checks import probed_rates, spread
from kio_client.training._loader import Loader
from kio_client.training._minibatch import padding_values
from kio_client.training._planning.planner import TOKENS, Member, Planner, PlanSettings, picks_of
from kio_client.training._schedule import Schedule
from kio_client.training._stages.crop import warn_of_mixed_rates
from kio_client.training._stages.labels import stages_up_to_last_map, values_in_advance


class Batchable(ABC):
    @property
    @abstractmethod
    def _members(self) -> Sequence[Member]:
        """The datasets that its batches come from."""

    @property
    @abstractmethod
    def _dropped(self) -> int:
        """How many keys were left out when they were opened."""

    _counts: Sequence[int] = ()
    """For a mixture, how many utterances of each member an epoch has."""

    def batches(
        self,
        *,
        max_frames: int | None = None,
        max_seconds: float | None = None,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        speakers: int | None = None,
        per_speaker: int | None = None,
        drop_last: bool = False,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        pad: Mapping[str, float] | None = None,
        prefetch: int = 8,
        on_error: Literal["raise", "skip"] = "raise",
        max_skipped: float = 0.05,
    ) -> Loader:
        """This rank's share of padded batches of similar lengths. A dataset gives each key once in an epoch.

        After the transforms, and padding included, a batch has at most `max_frames` frames, `max_seconds`
        seconds and `max_tokens` items of the field `tokens`, unless one utterance alone has more. It has at
        most `batch_size` utterances. In place of these limits, a batch may have `speakers` different
        speakers, with `per_speaker` utterances of each in a row.

        Every rank takes the same number of steps. The last batches are split for that, and only if they
        cannot be split far enough do some ranks get an empty one. With `drop_last` or `speakers`, an
        incomplete last step is dropped instead.

        `rank` and `world_size` default to torchrun's. `pad` gives fields a padding value other than 0.
        `prefetch` batches are made ahead, in as many threads. With `on_error="skip"`, an utterance that is
        damaged or absent is logged and left out of its batch, until a loop has skipped more than the share
        `max_skipped`. Then the loop raises DataError. Its group of `per_speaker` is left out with it.
        """
        check_choice("on_error", on_error, "raise", "skip")
        settings = PlanSettings(
            _positive("max_frames", max_frames),
            _positive("batch_size", batch_size),
            bool(shuffle),
            whole("seed", seed),
            None if max_seconds is None else real("max_seconds", max_seconds, 0.001, 1e9),
            _positive("max_tokens", max_tokens),
            True if drop_last or speakers else None,
            _positive("speakers", speakers),
            _positive("per_speaker", per_speaker),
        )
        members = self._members
        _check_limits(settings, members)
        if max_frames is not None and any(len(probed_rates(*member)) > 1 for member in members):
            warn_of_mixed_rates("max_frames", "max_seconds=")
        planner = Planner(members, settings, self._counts, _speaker_labels(members, settings))
        maker = BatchMaker(
            [member.chain for member in members],
            bool(self._counts),
            settings.seed,
            padding_values(pad, members[0].chain.schema),
            picks_of(0, spread(members[0].rows)),
            real("max_skipped", max_skipped, 0, 1) if on_error == "skip" else None,
            planner.size,
            settings.per_speaker or 1,
        )
        return Loader(
            Schedule(planner, rank, world_size), maker, whole("prefetch", prefetch, 0), self._dropped
        )


def _positive(name: str, value: int | None) -> int | None:
    return None if value is None else whole(name, value, 1)


def _check_limits(settings: PlanSettings, members: Sequence[Member]) -> None:
    limited = any((settings.max_frames, settings.max_seconds, settings.max_tokens, settings.batch_size))
    if bool(settings.speakers) != bool(settings.per_speaker):
        raise UsageError("speakers and per_speaker go together, as in batches(speakers=32, per_speaker=2)")
    if settings.speakers and limited:
        raise UsageError(
            "speakers and per_speaker fix the size of a batch, so it takes no other limit. "
            "To bound the lengths, use crop(seconds=...)"
        )
    if not settings.speakers and not limited:
        raise UsageError("batches() needs max_frames, batch_size, max_seconds or max_tokens, or speakers")
    if settings.max_tokens and any(TOKENS not in member.chain.schema.fields for member in members):
        raise UsageError(f"max_tokens counts the field {TOKENS!r}, which tokenize() adds")


def _speaker_labels(members: Sequence[Member], settings: PlanSettings) -> list[Indices]:
    """For each member, a number for the speaker of each row. One name is one speaker in all members."""
    if not settings.speakers or not settings.per_speaker:
        return []
    numbers: dict[Any, int] = {}
    tables = []
    for member in members:
        table = np.full(len(member.chain.corpus.keys), -1)
        table[member.rows] = [numbers.setdefault(name, len(numbers)) for name in _speaker_names(member)]
        tables.append(table)
    sizes = np.bincount(np.concatenate([table[table >= 0] for table in tables]))
    if (usable := np.count_nonzero(sizes >= settings.per_speaker)) < settings.speakers:
        raise UsageError(
            f"a batch needs {settings.speakers:,} speakers with {settings.per_speaker:,} utterances each, "
            f"but only {usable:,} of the {len(sizes):,} speakers have so many"
        )
    if few := len(sizes) - usable:
        message = "%d of %d speakers have fewer than per_speaker=%d utterances, too few to be in a batch"
        logging.getLogger("kio").warning(message, few, len(sizes), settings.per_speaker)
    return tables


def _speaker_names(member: Member) -> Iterator[Any]:
    """The names in utt2spk, as any `map` of that field has changed them."""
    chain, rows = member
    if stages := stages_up_to_last_map(chain.stages, "utt2spk"):
        return values_in_advance(replace(chain.lengths(rows, 0, 0), stages=stages), "utt2spk", "speakers")
    return map(to_text, chain.corpus.speakers(rows, None))
