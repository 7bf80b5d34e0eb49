"""PyTorch: batches as tensors, made in DataLoader workers.

The position in the epoch stays in the main process. Workers are told which utterances to read and keep no
state, so the batches do not depend on how many there are or on how they were started.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from kio_client.core.errors import UsageError
from kio_client.core.rng import draw
from kio_client.training import Loader, Minibatch
from kio_client.training._loader import BatchMaker, delivery_of
from kio_client.training._minibatch import by_field, padded
from kio_client.training._schedule import Pass, Schedule, Step

__all__ = ["TensorBatch", "TorchLoader", "collate", "dataloader_arguments"]


class TensorBatch(Minibatch):
    """A batch whose arrays, and their lengths, are tensors."""

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> TensorBatch:
        """A batch with every tensor on `device`."""
        return _converted(self, torch.Tensor, lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> TensorBatch:
        return _converted(self, torch.Tensor, torch.Tensor.pin_memory)


class TorchLoader(Loader):
    """A loader that gives TensorBatches. It shares its position, and so its state, with `loader`.

    With `num_workers`, a torch DataLoader makes the batches; without, the threads of `loader` do. The other
    arguments are DataLoader's, such as `pin_memory`, `persistent_workers` and `multiprocessing_context`.
    """

    def __init__(self, loader: Loader, num_workers: int = 0, **arguments: Any) -> None:
        given = delivery_of(loader)
        super().__init__(given.schedule, given.maker, given.prefetch, given.dropped)
        ours = {**dataloader_arguments(loader), "sampler": _Steps()}
        if taken := arguments.keys() & {*ours, "shuffle", "batch_sampler", "drop_last", "in_order"}:
            raise UsageError(f"{min(taken)} cannot be set here, since Dataset.batches() plans the batches")
        # Left alone, each loop would draw from torch's global generator, and a resumed run would differ.
        seed = draw("workers", given.maker.seed, given.schedule.rank)
        arguments.setdefault("generator", torch.Generator().manual_seed(seed))
        self._steps = ours["sampler"]
        self._workers: DataLoader[TensorBatch] = DataLoader(**ours, num_workers=num_workers, **arguments)

    def __iter__(self) -> Iterator[TensorBatch]:
        return delivery_of(self).loop(self._tensors)

    def _tensors(self, steps: Pass) -> Generator[TensorBatch, None, None]:
        if self._workers.num_workers:
            self._steps.current = steps
            yield from self._workers
        else:
            pin = self._workers.pin_memory and torch.cuda.is_available()
            for batch in delivery_of(self).prefetched(steps):
                yield _as_tensors(batch).pin_memory() if pin else _as_tensors(batch)


def dataloader_arguments(loader: Loader) -> dict[str, Any]:
    """What makes torchdata's StatefulDataLoader, or any DataLoader, give the batches of `loader` as tensors.

    Choose the epoch with `loader.set_epoch`. Take the state from the StatefulDataLoader: `loader` itself sees
    batches go to the workers, but not to the trainer.
    """
    delivery = delivery_of(loader)
    return {
        "dataset": _Batches(delivery.maker),
        "sampler": _StatefulSteps(delivery.schedule),
        "batch_size": None,
        "collate_fn": _as_tensors,
    }


def collate(examples: Sequence[Mapping[str, Any]]) -> TensorBatch:
    """A `collate_fn` that pads, for a DataLoader over a Dataset itself. The keys are the positions 0, 1..."""
    keys = [str(position) for position in range(len(examples))]
    return _as_tensors(padded(keys, by_field(list(map(dict, examples))), {}))


@dataclass
class _Batches:
    maker: BatchMaker

    def __getitem__(self, step: Step) -> Minibatch:
        return self.maker(step)


class _Steps:
    """A DataLoader keeps one sampler for life, and each loop brings new steps."""

    current: Iterable[Step] = ()

    def __iter__(self) -> Iterator[Step]:
        return iter(self.current)


@dataclass
class _StatefulSteps:
    """A sampler that counts a step once it is handed out. StatefulDataLoader notes the state at each."""

    schedule: Schedule

    def __len__(self) -> int:
        return len(self.schedule)

    def __iter__(self) -> Iterator[Step]:
        steps = self.schedule.begin()
        for step in steps:
            steps.consume(step)
            yield step
        steps.end()

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # StatefulDataLoader passes a state on only when the loop begins, which is after set_epoch.
        chosen = self.schedule.epoch
        self.schedule.load_state_dict(state)
        self.schedule.set_epoch(max(chosen, self.schedule.epoch))


def _as_tensors(batch: Minibatch) -> TensorBatch:
    return _converted(batch, np.ndarray, torch.from_numpy)


def _converted(batch: Minibatch, kind: type, convert: Callable[[Any], torch.Tensor]) -> TensorBatch:
    fields, lengths = (
        {name: convert(value) if isinstance(value, kind) else value for name, value in each.items()}
        for each in (batch.fields, batch.lengths)
    )
    return TensorBatch(batch.keys, fields, lengths, batch.sample_rates)
