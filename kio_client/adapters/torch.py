"""PyTorch: batches as tensors, made in DataLoader workers.

The position in the epoch stays in the main process. Workers are told which utterances to read and keep no
state, so the batches do not depend on how many there are or on how they were started.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader

from kio_client.adapters._device import with_copies
from kio_client.core.errors import UsageError
from kio_client.core.rng import draw
from kio_client.training import Loader, Minibatch
from kio_client.training._batch_maker import BatchMaker, SkipCounter
from kio_client.training._loader import delivery_of
from kio_client.training._minibatch import by_field, padded
from kio_client.training._schedule import Pass, Schedule, Step
from kio_client.training._trainers.callers import calling, take_rank
from kio_client.training._trainers.lightning import refuse_distributed_sampler, refuse_unsharded

__all__ = ["TensorBatch", "TorchLoader", "collate", "dataloader_arguments"]


class TensorBatch(Minibatch, tuple[Any, ...]):  # type: ignore[misc]
    """A batch whose arrays, and their lengths, are tensors."""

    # DistributedDataParallel moves only the tensors in dicts, lists and tuples, and a dict needs `keys` for a
    # method. So this is a named tuple whose one item is the dict of its attributes. DDP builds it again from
    # that item, and transformers' Trainer from a generator of it.
    _fields = ("attributes",)
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __new__(cls, *arguments: Any, **named: Any) -> TensorBatch:
        return super().__new__(cls)

    def __init__(self, keys: Any, *arguments: Any, **named: Any) -> None:
        if isinstance(keys, Generator):
            [keys] = keys
        if isinstance(keys, dict):
            vars(self).update(keys)
        else:
            super().__init__(keys, *arguments, **named)

    def __iter__(self) -> Iterator[Any]:
        yield vars(self)

    def _asdict(self) -> dict[str, Any]:
        return {"attributes": vars(self)}

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> TensorBatch:
        """A batch with every tensor on `device`."""
        return _converted(self, torch.Tensor, lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> TensorBatch:
        return _converted(self, torch.Tensor, torch.Tensor.pin_memory)


class TorchLoader(Loader):
    """A loader that gives TensorBatches. It shares its position, and so its state, with `loader`.

    With `num_workers`, a torch DataLoader makes the batches; without, `loader` does. With `device`, the
    batches come on that device, and the next two are copied ahead. The other arguments are DataLoader's,
    such as `pin_memory`, `persistent_workers` and `multiprocessing_context`.
    """

    def __init__(
        self,
        loader: Loader,
        num_workers: int = 0,
        *,
        device: torch.device | str | int | None = None,
        **arguments: Any,
    ) -> None:
        given = self._given = delivery_of(loader)
        super().__init__(given.schedule, given.maker, given.prefetch, given.dropped)
        self._steps = _Steps()
        ours = {
            "dataset": _Batches(given.maker),
            "sampler": self._steps,
            "batch_size": None,
            "collate_fn": _as_tensors,
        }
        if taken := arguments.keys() & {*ours, "shuffle", "batch_sampler", "drop_last", "in_order"}:
            raise UsageError(f"{min(taken)} cannot be set here, since Dataset.batches() plans the batches")
        # Left alone, each loop would draw from torch's global generator, and a resumed run would differ.
        self._generator = torch.Generator()
        self._seeded_rank: int | None = None
        arguments.setdefault("generator", self._generator)
        self._device = None if device is None else torch.device(device)
        arguments.setdefault("pin_memory", self._device is not None and self._device.type == "cuda")
        self._workers: DataLoader[TensorBatch] = DataLoader(**ours, num_workers=num_workers, **arguments)

    def __iter__(self) -> Iterator[TensorBatch]:
        return self.sampler.loop(self._loop)

    def _loop(self) -> Iterator[TensorBatch]:
        if (device := self._device) is None:
            return delivery_of(self).loop(self._tensors)
        copies: deque[TensorBatch] = deque()

        # The loop counts the frames of the originals, since reading a GPU's tensor waits for its kernels.
        def originals(steps: Pass) -> Generator[TensorBatch, None, None]:
            with closing(self._tensors(steps)) as batches:
                for batch, copy in with_copies(batches, device):
                    copies.append(copy)
                    yield batch

        return (copies.popleft() for _ in delivery_of(self).loop(originals))

    def _tensors(self, steps: Pass) -> Generator[TensorBatch, None, None]:
        if self._workers.num_workers:
            if self._seeded_rank != (rank := self._given.schedule.rank):
                self._seeded_rank = rank
                self._generator.manual_seed(draw("workers", self._given.maker.seed, rank))
            self._steps.current = steps
            yield from self._workers
        else:
            pin = self._workers.pin_memory and torch.cuda.is_available()
            for batch in self._given.prefetched(steps):
                yield _as_tensors(batch).pin_memory() if pin else _as_tensors(batch)


def dataloader_arguments(loader: Loader) -> dict[str, Any]:
    """What makes torchdata's StatefulDataLoader, or any DataLoader, give the batches of `loader` as tensors.

    Choose the epoch with `loader.set_epoch`. Take the state from the StatefulDataLoader: `loader` itself sees
    batches go to the workers, but not to the trainer. accelerate's `prepare` may be given the DataLoader.
    """
    delivery = delivery_of(loader)
    batches = _Batches(delivery.maker, SkipCounter(delivery.maker), delivery.schedule)
    steps = _StatefulSteps(delivery.schedule, batches)
    sampling = {"batch_sampler": steps} if _has_lone_accelerator() else {"sampler": steps, "batch_size": None}
    return {"dataset": batches, **sampling, "collate_fn": _as_tensors}


def collate(examples: Sequence[Mapping[str, Any]], pad: Mapping[str, float] | None = None) -> TensorBatch:
    """A `collate_fn` that pads, for a DataLoader over a Dataset itself. The keys are the positions 0, 1...

    `pad` gives fields a padding value other than 0.
    """
    keys = [str(position) for position in range(len(examples))]
    return _as_tensors(padded(keys, by_field(list(map(dict, examples))), pad or {}))


@dataclass
class _Batches:
    maker: BatchMaker
    skips: SkipCounter | None = None
    """None under a TorchLoader, which counts them itself."""
    schedule: Schedule | None = None
    """None in a worker that was spawned, which has no use for the plan."""

    def __getitem__(self, step: Step) -> Minibatch:
        batch = self.maker(step)
        if self.skips:
            self.skips.count(step, batch)
        return batch

    __getitems__ = __getitem__
    """What a DataLoader with a `batch_sampler` calls."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Batches, (self.maker, self.skips)

    def set_epoch(self, epoch: int) -> None:
        """Never goes back, since accelerate calls this before each loop and counts from 0 after a resume."""
        if (schedule := self.schedule) is None:
            return
        steps = len(schedule) if calling("Trainer", "transformers") else None
        schedule.set_epoch(max(epoch, schedule.epoch))
        if steps not in (None, len(schedule)):
            raise UsageError(
                f"epoch {epoch} has {len(schedule)} steps, but transformers' Trainer takes {steps} in every "
                "epoch. Use kio_client.adapters.transformers.KioTrainer"
            )


class _Steps:
    """A DataLoader keeps one sampler for life, and each loop brings new steps."""

    current: Iterable[Step] = ()

    def __iter__(self) -> Iterator[Step]:
        return iter(self.current)


class _StatefulSteps(BatchSampler):
    """A sampler that counts a step once it is handed out. StatefulDataLoader notes the state at each.

    accelerate shards only a BatchSampler, and gives each of N ranks every Nth item. These steps are one
    rank's already, so there each comes N times.
    """

    def __init__(self, schedule: Schedule, batches: _Batches) -> None:
        self.schedule = schedule
        # Trainers look for `set_epoch` on a sampler, or on the `sampler` of a batch sampler.
        self.set_epoch, self.sampler = batches.set_epoch, batches

    def __len__(self) -> int:
        refuse_distributed_sampler()
        return self._copies() * len(self.schedule)

    def __iter__(self) -> Iterator[Any]:
        copies, steps = self._copies(), self.schedule.begin()
        for step in steps:
            steps.consume(step)
            yield from repeat(step, copies)
        steps.end()

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # StatefulDataLoader passes a state on only when the loop begins, which is after set_epoch.
        chosen = self.schedule.epoch
        self.schedule.load_state_dict(state)
        self.schedule.set_epoch(max(chosen, self.schedule.epoch))

    def _copies(self) -> int:
        refuse_unsharded(self.schedule)
        if (shard := calling("BatchSamplerShard", "accelerate")) is None:
            return 1
        take_rank(self.schedule, shard.process_index, shard.num_processes)
        return self.schedule.world_size


def _has_lone_accelerator() -> bool:
    """On a single process, accelerate's `prepare` fails for any DataLoader with `batch_size=None`."""
    state = sys.modules.get("accelerate.state")
    return bool(state and state.is_initialized() and state.AcceleratorState().num_processes == 1)


def _as_tensors(batch: Minibatch) -> TensorBatch:
    return _converted(batch, np.ndarray, torch.from_numpy)


def _converted(batch: Minibatch, kind: type, convert: Callable[[Any], Any]) -> TensorBatch:
    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: converted(each) for name, each in value.items()}
        return convert(value) if isinstance(value, kind) else value

    return TensorBatch(converted(vars(batch)))
