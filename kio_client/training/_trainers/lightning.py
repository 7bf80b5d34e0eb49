"""Keeps a loader and the Lightning trainer that it was given to in step.

Lightning measures a loader once, before it loads a state, and counts a resumed epoch from its first step.
With a budget of frames each epoch has its own number of steps, and a resume on another number of ranks
changes it too. So the length that Lightning sees includes the steps that it has already counted, and its
copies of that length are corrected in each epoch. They have no public setter.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from kio_client.core.errors import UsageError
from kio_client.training._schedule import Schedule
from kio_client.training._trainers.callers import calling, take_rank

_T = TypeVar("_T")
_PACKAGES = "lightning", "pytorch_lightning"
_DATA_MODULE = "kio_client.adapters.lightning.DataModule"
_WRAPPED = (
    "Lightning cannot share out kio's batches through a DataLoader or another wrapper. "
    f"Give it the loader itself, or {_DATA_MODULE}"
)


class LightningLink:
    """A loader's `sampler`, since Lightning announces each epoch with `loader.sampler.set_epoch`.

    Outside Lightning every method does what the schedule's does.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._counted = 0
        """The steps of this epoch that Lightning had counted when the schedule's pass began."""
        self._before_step: dict[str, Any] | None = None
        """The state before the batch that was handed out last."""

    def __len__(self) -> int:
        counted = self._counted if self._fitting() else 0
        return counted + len(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        schedule = self._schedule
        if not (trainer := self._fitting()):
            if not self._trainer():  # Validation sees the same batches in every epoch.
                schedule.set_epoch(epoch)
            return
        # If `estimated_stepping_batches` made Lightning set up the data early, it never passes the state on.
        trainer.fit_loop._load_combined_loader_states()
        if not (schedule.cursor and _restarts_within_epoch(trainer)):
            if schedule._resuming and schedule.epoch > trainer.current_epoch:
                raise UsageError(
                    f"the loader has a state of epoch {schedule.epoch}, but Lightning begins epoch "
                    f"{trainer.current_epoch}. Resume with fit(ckpt_path=...), as for {_DATA_MODULE}"
                )
            # `epoch` runs one ahead after some resumes, and `current_epoch` does not.
            schedule.set_epoch(trainer.current_epoch)
        self._before_epoch(trainer)

    def loop(self, begin: Callable[[], Iterator[_T]]) -> Iterator[_T]:
        """Lightning makes an iterator before it names the epoch, so there a pass begins lazily."""
        if self._fitting():
            return self._training_loop(begin)
        refuse_unsharded(self._schedule)
        return begin()

    def state_dict(self) -> dict[str, Any]:
        if self._before_step and (trainer := self._fitting()):
            steps = _progress(trainer).current
            if steps.processed < steps.ready:  # Lightning repeats a step that the checkpoint interrupts.
                return self._before_step
        return self._schedule.state_dict()

    def state_was_loaded(self) -> None:
        if trainer := self._fitting():
            if len(trainer.fit_loop._combined_loader.flattened) > 1 and _restarts_within_epoch(trainer):
                raise UsageError(
                    "Lightning cannot resume several training loaders within an epoch. Join their datasets "
                    f"with kio.mix, and give the mixture to {_DATA_MODULE}"
                )
            self._before_epoch(trainer)

    def _training_loop(self, begin: Callable[[], Iterator[_T]]) -> Iterator[_T]:
        batches = begin()
        if trainer := self._fitting():
            # Of several loaders, Lightning begins the shorter ones again within an epoch.
            is_alone = len(trainer.fit_loop._combined_loader.flattened) == 1
            self._counted = _progress(trainer).current.ready if is_alone else 0
            self._correct_length(trainer)
        self._before_step = self._schedule.state_dict()
        for batch in batches:
            yield batch
            self._before_step = self._schedule.state_dict()

    def _before_epoch(self, trainer: Any) -> None:
        restarts, progress = trainer.fit_loop.epoch_loop.restarting, _progress(trainer)
        self._counted = progress.current.processed if restarts else 0
        # Lightning goes on to the next epoch only if the saved one seems to have no step left.
        self._correct_length(trainer, is_over=restarts and progress.is_last_batch)

    def _correct_length(self, trainer: Any, is_over: bool = False) -> None:
        loop, length, limit = trainer.fit_loop, len(self), trainer.limit_train_batches
        loaders = loop._combined_loader
        allowed = min(length, limit) if isinstance(limit, int) else max(int(length * limit), 1)
        loaders.limits[self._place_in(loop)] = self._counted if is_over else allowed
        if math.inf in loaders.limits or not loop._data_fetcher:
            return
        loop.max_batches = loop._data_fetcher.length = len(loaders)
        if isinstance(trainer.val_check_interval, float):
            trainer.val_check_batch = max(int(loop.max_batches * trainer.val_check_interval), 1)

    def _place_in(self, loop: Any) -> int | None:
        loaders = getattr(loop._combined_loader, "flattened", [])
        return next((n for n, each in enumerate(loaders) if getattr(each, "sampler", None) is self), None)

    def _trainer(self) -> Any:
        """The calling trainer, if it was given this loader. The schedule then has that trainer's rank."""
        if not (trainer := calling("Trainer", *_PACKAGES)):
            return None
        validation = trainer.fit_loop.epoch_loop.val_loop
        loops = trainer.fit_loop, validation, trainer.validate_loop, trainer.test_loop, trainer.predict_loop
        if all(self._place_in(loop) is None for loop in loops):
            return None
        if self._schedule.given_ranks[1] != 1:
            take_rank(self._schedule, *_rank_of(trainer), f"Leave both out, or use {_DATA_MODULE}")
        return trainer

    def _fitting(self) -> Any:
        """The calling trainer, if it trains on this loader."""
        trainer = self._trainer()
        if trainer and trainer.state.fn == "fit" and self._place_in(trainer.fit_loop) is not None:
            return trainer
        return None


def refuse_unsharded(schedule: Schedule) -> None:
    """Raises UsageError if Lightning reads the batches through a wrapper, which hides the rank."""
    if schedule.given_ranks[1] or not calling("_DataFetcher", *_PACKAGES):
        return
    if schedule.world_size != _rank_of(calling("Trainer", *_PACKAGES))[1]:
        raise UsageError(_WRAPPED)


def refuse_distributed_sampler() -> None:
    """Raises UsageError if Lightning is putting its own sampler in the place of kio's."""
    if calling("DistributedSampler", "torch") is not None and calling("Trainer", *_PACKAGES):
        raise UsageError(_WRAPPED)


def _rank_of(trainer: Any) -> tuple[int, int]:
    """Among the replicas of the model, which are fewer than the processes if a model is split."""
    replicas = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
    return replicas["rank"], replicas["num_replicas"]


def _progress(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.batch_progress


def _restarts_within_epoch(trainer: Any) -> bool:
    return trainer.fit_loop.epoch_loop.restarting and not _progress(trainer).is_last_batch
