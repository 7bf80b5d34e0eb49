"""One rank's position in the plan of an epoch, and the state that resumes it."""

from __future__ import annotations

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kio_client.core.arguments import whole
from kio_client.core.batch import Indices
from kio_client.core.errors import UsageError
from kio_client.training._chain import StageChain
from kio_client.training._plan import Plan, plan_epoch
from kio_client.training._rank_check import END_KEYS, RankCheck

STATE_VERSION = 1
TOKENS = "tokens"
"""The field that `max_tokens` counts."""

_OTHER_DATA = {
    "utterances": "the number of utterances",
    "keys": "the keys or their order",
    "lengths": "the lengths of the utterances",
    "content": "the content of its tables, statistics or matrices. If that is meant, pass strict=False",
}


class Step(NamedTuple):
    rows: Indices
    """This rank's utterances, as rows of the corpus."""
    epoch: int
    cursor: int
    """Where the epoch stands once the step is consumed."""


class PlanSettings(NamedTuple):
    max_frames: int | None
    batch_size: int | None
    shuffle: bool
    seed: int
    max_seconds: float | None = None
    max_tokens: int | None = None


class PlanInputs(NamedTuple):
    """The lengths of an epoch, and the budgets in the planner's terms."""

    lengths: Indices
    max_frames: int | None
    size_limits: Indices | None


class Schedule:
    def __init__(
        self,
        chain: StageChain,
        rows: Indices,
        settings: PlanSettings,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self.rows, self.settings = rows, settings
        self.given_ranks = rank, world_size
        """The arguments of `batches`. Where they are None, a framework may call `assign` later."""
        self.epoch = self.cursor = 0
        self._chain = chain
        self._identity = {**chain.identity(rows), "lengths": self._lengths_digest()}
        if hashes := chain.content_hashes:
            self._identity["indexes"] = " ".join(map(bytes.hex, hashes))
        self._planned: tuple[int, Plan] | None = None
        self._start = 0
        """Where the pass under way began, or where the next one will."""
        self._pass: object = None
        """The pass under way. An older pass that is still being iterated may not move the cursor."""
        self._end_keys = chain.corpus.keys.take(np.concatenate([rows[:END_KEYS], rows[-END_KEYS:]]))
        self.assign(*_rank_and_world_size(rank, world_size))

    def assign(self, rank: int, world_size: int) -> None:
        """Chooses whose share the next pass is. The position is kept, since it depends on no world size."""
        self.rank, self.world_size = rank, world_size
        self._rank_check = RankCheck(self.state_dict(), world_size, self._end_keys)

    def __len__(self) -> int:
        return self._plan().steps_left(self._start, self.world_size)

    def set_epoch(self, epoch: int) -> None:
        epoch = whole("epoch", epoch, 0)
        if epoch != self.epoch or not self._resuming:
            self._seek(epoch, 0)

    def begin(self) -> Pass:
        """A pass from the start of the epoch, or from a loaded state that no pass has moved on from."""
        self._rank_check.at_start()
        self._seek(self.epoch, self._start if self._resuming else 0)
        self._pass = current = Pass(self, self._plan())
        return current

    def state_dict(self) -> dict[str, Any]:
        transforms = [stage.name for stage in self._chain.stages]
        # A setting that has a default is left out while it is unset, so states without it stay valid.
        unset = PlanSettings._field_defaults.items()
        settings = dict(item for item in self.settings._asdict().items() if item not in unset)
        return {
            "version": STATE_VERSION,
            "epoch": self.epoch,
            "cursor": self.cursor,
            "settings": {**settings, "transforms": transforms},
            "data": dict(self._identity),
        }

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        ours = self.state_dict()
        if not isinstance(state, Mapping) or "version" not in state:
            raise UsageError("this is not a state from a kio loader's state_dict()")
        if state["version"] != STATE_VERSION:
            raise UsageError(f"the state has version {state['version']!r}; this kio reads {STATE_VERSION}")
        for part, value in ours.items():
            if not isinstance(state.get(part), Mapping if isinstance(value, dict) else int):
                raise UsageError(f"the state is damaged: its {part!r} is {state.get(part)!r}")
        for name, value in {**self.settings._asdict(), **ours["settings"]}.items():
            if (saved := state["settings"].get(name)) != value:
                raise UsageError(f"the state was saved with {name}={saved!r}, but this loader has {value!r}")
        for name in _OTHER_DATA:
            value = ours["data"][name]
            if (saved := state["data"].get(name)) != value and (strict or name != "content"):
                counts = f": {saved} then, {value} here" if name == "utterances" else ""
                raise UsageError(
                    f"the state was saved on other data, which differs in {_OTHER_DATA[name]}{counts}"
                )
        # A table may have got an index since, so only the indexes that the state knows must agree.
        then, now = (Counter(str(each["data"].get("indexes", "")).split()) for each in (state, ours))
        if strict and then - now:
            raise UsageError(
                "the state was saved on other data: a table's stored index is gone, or shows other content. "
                "Restore the data and run `kio index`, or pass strict=False if the change is meant"
            )
        if not 0 <= state["cursor"] <= len(self.rows):
            raise UsageError(f"the state is damaged: its cursor is {state['cursor']} of {len(self.rows)}")
        self._seek(whole("epoch", state["epoch"], 0), state["cursor"])

    @property
    def _resuming(self) -> bool:
        # Trainers make iterators that they never advance, and those must not use up a loaded state.
        return 0 < self._start == self.cursor

    def _seek(self, epoch: int, cursor: int) -> None:
        self.epoch, self.cursor, self._start, self._pass = epoch, cursor, cursor, None

    def _plan(self) -> Plan:
        if self._planned is None or self._planned[0] != self.epoch:
            _, batch_size, shuffle, seed, *_ = self.settings
            inputs = self._inputs(self.epoch)._asdict()
            plan = plan_epoch(**inputs, batch_size=batch_size, shuffle=shuffle, seed=seed, epoch=self.epoch)
            self._planned = self.epoch, plan
        return self._planned[1]

    def _inputs(self, epoch: int) -> PlanInputs:
        chain, settings, main = self._chain, self.settings, self._chain.schema.main
        as_listed = all(stage.plans_as_listed for stage in chain.stages) and not settings.max_seconds
        lengths = replace(chain.lengths(self.rows, settings.seed, epoch), margins=not as_listed)
        max_frames, size_limits = settings.max_frames, None
        if settings.max_seconds:
            # A batch has one rate. Where they differ, the lowest keeps every batch within the budget.
            rate = np.min(lengths.rates(main)) if len(self.rows) else 1
            in_time = max(int(settings.max_seconds * rate + 1e-6), 1)
            max_frames = min(max_frames or in_time, in_time)
        if settings.max_tokens:
            size_limits = np.maximum(settings.max_tokens // np.maximum(lengths.of(TOKENS), 1), 1)
        return PlanInputs(lengths.of(main), max_frames, size_limits)

    def _lengths_digest(self) -> str:
        lengths, max_frames, size_limits = self._inputs(0)
        digest = hashlib.sha256(lengths.astype("<i8").data)
        if self.settings.max_seconds:
            digest.update(str(max_frames).encode())
        if size_limits is not None:
            digest.update(size_limits.astype("<i8").data)
        return digest.hexdigest()[:16]


class Pass:
    """The steps from a cursor to the end of an epoch. Handing one out does not consume it."""

    def __init__(self, schedule: Schedule, plan: Plan) -> None:
        self._schedule, self._plan = schedule, plan
        self._epoch, self._start = schedule.epoch, schedule.cursor

    def __iter__(self) -> Generator[Step, None, None]:
        schedule, plan, cursor = self._schedule, self._plan, self._start
        while cursor < len(plan.order):
            bounds = plan.step(cursor, schedule.world_size)
            start, stop, cursor = bounds[schedule.rank], bounds[schedule.rank + 1], bounds[-1]
            yield Step(schedule.rows[plan.order[start:stop]], self._epoch, cursor)

    def consume(self, step: Step) -> None:
        self._schedule._rank_check.at_step()
        if self._schedule._pass is self:
            self._schedule.cursor = step.cursor

    def end(self) -> None:
        schedule = self._schedule
        # A resumed pass whose first batch failed leaves the state as it was loaded.
        if schedule._pass is self and not self._start == schedule.cursor < len(self._plan.order):
            schedule._start = 0


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """As given, or else as torchrun or an initialized torch.distributed has them."""
    launched_rank, launched_size = 0, 1
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        launched_rank, launched_size = distributed.get_rank(), distributed.get_world_size()
    elif None in (rank, world_size) and "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        try:
            launched_rank, launched_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        except ValueError as error:
            raise UsageError(f"the variables RANK and WORLD_SIZE must be whole numbers: {error}") from None
    world_size = whole("world_size", launched_size if world_size is None else world_size, 1)
    if rank is None and world_size not in (1, launched_size):
        raise UsageError(f"world_size={world_size} needs a rank")
    rank = whole("rank", (launched_rank if world_size > 1 else 0) if rank is None else rank, 0)
    if rank >= world_size:
        raise UsageError(f"rank must be below world_size, but they are {rank} and {world_size}")
    return rank, world_size
