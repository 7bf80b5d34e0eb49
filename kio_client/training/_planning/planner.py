"""From datasets and the settings of `batches()` to the plan of any epoch."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kio_client.core.batch import Indices
from kio_client.core.rng import draw
from kio_client.training._chain import StageChain
from kio_client.training._planning.plan import Plan, plan_epoch, shuffled
from kio_client.training._planning.shares import sections, walk
from kio_client.training._planning.speakers import in_groups, plan_speakers

TOKENS = "tokens"
"""The field that `max_tokens` counts."""
_LEAST_KEPT = 0.8
"""A dataset that gets less than this part of its count into batches by speaker gets a warning."""


class PlanSettings(NamedTuple):
    max_frames: int | None
    batch_size: int | None
    shuffle: bool
    seed: int
    max_seconds: float | None = None
    max_tokens: int | None = None
    drop_last: bool | None = None
    """True or None. Like the other settings that have a default, it is in a saved state only if it is set."""
    speakers: int | None = None
    per_speaker: int | None = None


class Member(NamedTuple):
    """A dataset that is batched alone or in a mixture."""

    chain: StageChain
    rows: Indices


class Picks(NamedTuple):
    """Some utterances of an epoch."""

    sources: Indices
    """For each, the position of its member."""
    rows: Indices
    """For each, its row in that member's corpus."""
    repeats: Indices
    """For each, how many times it has come before in the epoch."""

    def at(self, places: Any) -> Picks:
        return Picks(self.sources[places], self.rows[places], self.repeats[places])


class EpochPlan(NamedTuple):
    plan: Plan
    picks: Picks
    """What the order of the plan points into."""


class PlanInputs(NamedTuple):
    """The lengths of an epoch, and the budgets in the terms of `plan_epoch`."""

    lengths: Indices
    max_frames: int | None
    size_limits: Indices | None

    def at(self, places: Indices) -> PlanInputs:
        limits = None if self.size_limits is None else self.size_limits[places]
        return PlanInputs(self.lengths[places], self.max_frames, limits)


@dataclass(frozen=True, slots=True)
class Planner:
    members: Sequence[Member]
    settings: PlanSettings
    counts: Sequence[int] = ()
    """For a mixture, how many utterances of each member an epoch has."""
    speaker_labels: Sequence[Indices] = ()
    """For batches by speaker, the number of each row's speaker, in each member's corpus."""

    @property
    def size(self) -> int:
        """The utterances of an epoch, before any are dropped."""
        return sum(self.counts) or len(self.members[0].rows)

    def plan(self, epoch: int) -> EpochPlan:
        settings = self.settings
        order_epoch = epoch if settings.shuffle else 0
        stretches = self._stretches(order_epoch)
        picks = Picks(*map(_joined, zip(*stretches, strict=True)))
        if settings.speakers and settings.per_speaker:
            labels = _joined([self.speaker_labels[each.sources[0]][each.rows] for each in stretches])
            shape = settings.speakers, settings.per_speaker
            plan = plan_speakers(labels, picks.repeats, *shape, settings.seed, order_epoch)
            self._warn_of_lost_shares(picks.sources[plan.order], epoch)
            return EpochPlan(plan, picks)
        inputs = self._inputs(stretches, epoch)
        if self.counts and settings.shuffle:
            plan = self._in_sections(inputs, epoch)
        else:
            plan = self._bucketed(inputs, settings.seed, order_epoch)
        return EpochPlan(replace(plan, drop_last=bool(settings.drop_last)), picks)

    def saved_settings(self) -> dict[str, Any]:
        """What a saved state must agree on, apart from the data. A mixture has digests, to keep it small."""
        unset = PlanSettings._field_defaults.items()
        settings = dict(item for item in self.settings._asdict().items() if item not in unset)
        transforms = [[stage.name for stage in member.chain.stages] for member in self.members]
        if not self.counts:
            return {**settings, "transforms": transforms[0]}
        mixture = {"size": self.size, "shares": _digest(self.counts), "transforms": _digest(transforms)}
        return {**settings, "datasets": len(self.members), **mixture}

    def identity(self) -> dict[str, Any]:
        """What a saved state must agree on to be about this data."""
        each = [
            {**chain.identity(rows), "lengths": self._lengths_digest(source)}
            for source, (chain, rows) in enumerate(self.members)
        ]
        identity = each[0]
        if self.counts:
            identity = {part: _digest([member[part] for member in each]) for part in identity}
            identity["utterances"] = sum(len(member.rows) for member in self.members)
        if self.speaker_labels:
            pairs = zip(self.speaker_labels, self.members, strict=True)
            labels = _joined([labels[member.rows] for labels, member in pairs])
            identity["speakers"] = hashlib.sha256(labels.astype("<i8").data).hexdigest()[:16]
        if hashes := [hashed for member in self.members for hashed in member.chain.content_hashes]:
            identity["indexes"] = " ".join(map(bytes.hex, hashes))
        return identity

    def _stretches(self, epoch: int) -> list[Picks]:
        """What the epoch takes from each member that has a share."""
        if not self.counts:
            return [picks_of(0, self.members[0].rows)]
        stretches, seed, group = [], self.settings.seed, self.settings.per_speaker
        for source, ((_, rows), count) in enumerate(zip(self.members, self.counts, strict=True)):
            if count:
                positions, repeats = walk(len(rows), count, source, seed, epoch, adjacent=bool(group))
                if group:
                    positions = in_groups(self.speaker_labels[source][rows], group, source, seed)[positions]
                stretches.append(picks_of(source, rows[positions], repeats.astype(np.int32)))
        return stretches

    def _warn_of_lost_shares(self, sources: Indices, epoch: int) -> None:
        kept = np.bincount(sources, minlength=len(self.counts))
        for source, count in enumerate(self.counts):
            if kept[source] < _LEAST_KEPT * count:
                logging.getLogger("kio").warning(
                    "mix: only %d of the %d utterances of dataset %d fit into the batches of epoch %d, since "
                    "it has too few speakers, or they have too few utterances, for speakers and per_speaker",
                    *(kept[source], count, source, epoch),
                )

    def _inputs(self, stretches: list[Picks], epoch: int) -> PlanInputs:
        settings, lengths, size_limits = self.settings, [], []
        budgets = [settings.max_frames] if settings.max_frames else []
        for sources, rows, repeats in stretches:
            chain = self.members[sources[0] if len(rows) else 0].chain
            as_listed = all(stage.plans_as_listed for stage in chain.stages) and not settings.max_seconds
            known = replace(chain.lengths(rows, settings.seed, epoch), repeats=repeats, margins=not as_listed)
            lengths.append(known.of(chain.schema.main))
            if settings.max_seconds:
                # A batch has one rate. Where they differ, the lowest keeps every batch within the budget.
                rate = np.min(known.rates(chain.schema.main)) if len(rows) else 1
                budgets.append(max(int(settings.max_seconds * rate + 1e-6), 1))
            if settings.max_tokens:
                size_limits.append(np.maximum(settings.max_tokens // np.maximum(known.of(TOKENS), 1), 1))
        limits = _joined(size_limits) if size_limits else None
        return PlanInputs(_joined(lengths), min(budgets, default=None), limits)

    def _in_sections(self, inputs: PlanInputs, epoch: int) -> Plan:
        size, seed, batch_size = self.size, self.settings.seed, self.settings.batch_size
        batches = max(
            size // batch_size if batch_size else 0,
            int(inputs.lengths.sum()) // inputs.max_frames if inputs.max_frames else 0,
            0 if inputs.size_limits is None else size * size // int(inputs.size_limits.sum()),
        )
        unit = batch_size if batch_size and self._is_fixed_size(inputs) else 1
        order, ends, done = np.empty(size, np.int64), [], 0
        for places in sections(self.counts, min(batches, size), unit, seed, epoch):
            plan = self._bucketed(inputs.at(places), draw("section", done, seed), epoch)
            order[done : done + len(plan.order)] = places[plan.order]
            ends.append(plan.ends + done)
            done += len(plan.order)
        return Plan(order[:done], np.concatenate(ends))

    def _bucketed(self, inputs: PlanInputs, seed: int, epoch: int) -> Plan:
        batch_size, shuffle, count = self.settings.batch_size, self.settings.shuffle, len(inputs.lengths)
        if self.settings.drop_last and batch_size and self._is_fixed_size(inputs) and count % batch_size:
            # The short batch would hold the shortest utterances, so dropping it would always drop those.
            kept = np.sort(shuffled(count, "drop", seed, epoch)[count % batch_size :])
            plan = self._bucketed(inputs.at(kept), seed, epoch)
            return Plan(kept[plan.order], plan.ends)
        return plan_epoch(**inputs._asdict(), batch_size=batch_size, shuffle=shuffle, seed=seed, epoch=epoch)

    @staticmethod
    def _is_fixed_size(inputs: PlanInputs) -> bool:
        return inputs.max_frames is None and inputs.size_limits is None

    def _lengths_digest(self, source: int) -> str:
        lengths, max_frames, size_limits = self._inputs([picks_of(source, self.members[source].rows)], 0)
        digest = hashlib.sha256(lengths.astype("<i8").data)
        if self.settings.max_seconds:
            digest.update(str(max_frames).encode())
        if size_limits is not None:
            digest.update(size_limits.astype("<i8").data)
        return digest.hexdigest()[:16]


def picks_of(source: int, rows: Indices, repeats: Any = 0) -> Picks:
    """Rows of one member. What is the same for all of them takes no memory."""
    sources: Any = np.broadcast_to(np.int32(source), len(rows))
    return Picks(sources, rows, np.broadcast_to(repeats, len(rows)))


def _joined(arrays: Sequence[Indices]) -> Indices:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
