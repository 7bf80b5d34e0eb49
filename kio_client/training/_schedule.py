"""One rank's position in the plan of an epoch, and the state that resumes it."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from kio_client.core.arguments import whole
from kio_client.core.errors import UsageError
from kio_client.training._planning.planner import EpochPlan, Picks, Planner
from kio_client.training._rank_check import END_KEYS, RankCheck, process_group

STATE_VERSION = 1

_OTHER_DATA = {
    "utterances": "the number of utterances",
    "keys": "the keys or their order",
    "lengths": "the lengths of the utterances",
    "speakers": "the speakers of the utterances",
    "content": "the content of its tables, statistics or matrices. If that is meant, pass strict=False",
}


class Step(NamedTuple):
    picks: Picks
    """This rank's utterances."""
    epoch: int
    cursor: int
    """Where the epoch stands once the step is consumed."""


class Schedule:
    def __init__(self, planner: Planner, rank: int | None, world_size: int | None) -> None:
        self.given_ranks = rank, world_size
        """The arguments of `batches`. Where they are None, a framework may call `assign` later."""
        self.epoch = self.cursor = 0
        self._planner, self._identity = planner, planner.identity()
        self._planned: tuple[int, EpochPlan] | None = None
        self._start = 0
        """Where the pass under way began, or where the next one will."""
        self._pass: object = None
        """The pass under way. An older pass that is still being iterated may not move the cursor."""
        chain, rows = planner.members[0]
        self._end_keys = chain.corpus.keys.take(np.concatenate([rows[:END_KEYS], rows[-END_KEYS:]]))
        self.assign(*_rank_and_world_size(rank, world_size))
        self.assumes_one_rank = world_size is None and self.world_size == 1
        """Whether it takes all the data only because it has heard of no other ranks."""

    def assign(self, rank: int, world_size: int) -> None:
        """Chooses whose share the next pass is. The position is kept, since it depends on no world size."""
        self.rank, self.world_size = rank, world_size
        members = self._planner.members
        hashes = {name: each for chain, _ in members for name, each in chain.corpus.table_hashes.items()}
        self._rank_check = RankCheck(self.state_dict(), world_size, hashes, self._end_keys)

    def __len__(self) -> int:
        return self._plan().plan.steps_left(self._start, self.world_size)

    def set_epoch(self, epoch: int) -> None:
        epoch = whole("epoch", epoch, 0)
        if epoch != self.epoch or not self._resuming:
            self._seek(epoch, 0)

    def begin(self) -> Pass:
        """A pass from the start of the epoch, or from a loaded state that no pass has moved on from."""
        if self.assumes_one_rank and (distributed := process_group()) and distributed.get_world_size() > 1:
            logging.getLogger("kio").warning(
                "this loader was made before init_process_group, so each rank reads all the data. Call "
                "batches() after that, or give it rank and world_size, or world_size=1 if this is meant"
            )
        self._rank_check.at_start()
        self._seek(self.epoch, self._start if self._resuming else 0)
        planned = self._plan()
        if len(planned.picks.rows) and not planned.plan.steps_left(0, self.world_size):
            message = "epoch %d has %d full batches, too few for one step on %d ranks, so all are dropped"
            logging.getLogger("kio").warning(message, self.epoch, len(planned.plan.ends), self.world_size)
        self._pass = current = Pass(self, planned)
        return current

    def state_dict(self) -> dict[str, Any]:
        return {
            "version": STATE_VERSION,
            "epoch": self.epoch,
            "cursor": self.cursor,
            "settings": self._planner.saved_settings(),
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
        for name, value in {**self._planner.settings._asdict(), **ours["settings"]}.items():
            if (saved := state["settings"].get(name)) != value:
                raise UsageError(f"the state was saved with {name}={saved!r}, but this loader has {value!r}")
        for name in _OTHER_DATA:
            value = ours["data"].get(name)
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
        if not 0 <= state["cursor"] <= (size := self._planner.size):
            raise UsageError(f"the state is damaged: its cursor is {state['cursor']} of {size}")
        self._seek(whole("epoch", state["epoch"], 0), state["cursor"])

    @property
    def _resuming(self) -> bool:
        # Trainers make iterators that they never advance, and those must not use up a loaded state.
        return 0 < self._start == self.cursor

    def _seek(self, epoch: int, cursor: int) -> None:
        self.epoch, self.cursor, self._start, self._pass = epoch, cursor, cursor, None

    def _plan(self) -> EpochPlan:
        if self._planned is None or self._planned[0] != self.epoch:
            self._planned = self.epoch, self._planner.plan(self.epoch)
        return self._planned[1]


class Pass:
    """The steps from a cursor to the end of an epoch. Handing one out does not consume it."""

    def __init__(self, schedule: Schedule, planned: EpochPlan) -> None:
        self._schedule, (self._plan, self._picks) = schedule, planned
        self._epoch, self._start = schedule.epoch, schedule.cursor

    def __iter__(self) -> Generator[Step, None, None]:
        schedule, plan, cursor = self._schedule, self._plan, self._start
        while plan.steps_left(cursor, schedule.world_size):
            bounds = plan.step(cursor, schedule.world_size)
            start, stop, cursor = bounds[schedule.rank], bounds[schedule.rank + 1], bounds[-1]
            yield Step(self._picks.at(plan.order[start:stop]), self._epoch, cursor)

    def consume(self, step: Step) -> None:
        self._schedule._rank_check.at_step()
        if self._schedule._pass is self:
            self._schedule.cursor = step.cursor

    def end(self) -> None:
        schedule = self._schedule
        # A resumed pass whose first batch failed leaves the state as it was loaded.
        failed = self._start == schedule.cursor and self._plan.steps_left(self._start, schedule.world_size)
        if schedule._pass is self and not failed:
            schedule._start = 0


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """As given, or else as torchrun or an initialized torch.distributed has them."""
    launched_rank, launched_size = 0, 1
    if distributed := process_group():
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
