"""transformers: a Trainer that takes kio's batches, and resumes them on any number of ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from transformers import Trainer, TrainerCallback

from kio_client.adapters.torch import TensorBatch, TorchLoader
from kio_client.adapters.torch import collate as collate_batch
from kio_client.core.errors import UsageError
from kio_client.training import Loader
from kio_client.training._loader import delivery_of
from kio_client.training._trainers.callers import take_rank

__all__ = ["KioTrainer", "collate"]

_STATE_NAME = "kio"
"""The loader's entry in `stateful_callbacks` of a checkpoint's trainer_state.json."""

_Inputs = Callable[[TensorBatch], Mapping[str, Any]]


def collate(examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A plain Trainer's `data_collator`. It pads `labels` with -100, which transformers' losses ignore."""
    return collate_batch(examples, {"labels": -100} if "labels" in examples[0] else {}).as_dict()


class KioTrainer(Trainer):
    """A Trainer whose `train_dataset` is a loader. The other arguments are Trainer's.

    `inputs` turns a batch into the model's keyword arguments. It also gets the batches of `eval_dataset`,
    which is a Dataset, unless there is a `data_collator`.
    """

    def __init__(
        self, *arguments: Any, train_dataset: Loader, inputs: _Inputs = TensorBatch.as_dict, **named: Any
    ) -> None:
        if uses_inputs := "data_collator" not in named:
            named["data_collator"] = partial(_collated, inputs, delivery_of(train_dataset).maker.pad)
        super().__init__(*arguments, train_dataset=train_dataset, **named)
        if uses_inputs:
            self.args.remove_unused_columns = False
        if not isinstance(train_dataset, TorchLoader):
            train_dataset = TorchLoader(train_dataset, self.args.dataloader_num_workers)
        self._batches = _EndlessBatches(train_dataset, inputs)
        self.add_callback(self._batches)

    def get_train_dataloader(self) -> _EndlessBatches:
        # The processes that hold the parts of one model read the same batch.
        parts = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        self._batches.start(self.args.process_index // parts, self.args.world_size // parts)
        return self._batches

    def get_resumed_dataloader(self, dataloader: _EndlessBatches, num_batches: int) -> _EndlessBatches:
        """Skips nothing, since the loader's state has been loaded."""
        return dataloader


class _EndlessBatches(TrainerCallback):
    """A loader's epochs, one after another.

    Trainer takes the same number of steps in each of its epochs, but the loader's epochs may differ by a
    few. Each of Trainer's therefore goes on where the last one stopped, and no utterance is left out.
    """

    def __init__(self, loader: TorchLoader, inputs: _Inputs) -> None:
        self._loader, self._inputs = loader, inputs
        self._first_state = loader.state_dict()

    def start(self, rank: int, world_size: int) -> None:
        take_rank(delivery_of(self._loader).schedule, rank, world_size)
        self._loader.load_state_dict(self._first_state)
        self._steps, self._stream = len(self._loader), self._epochs()
        if not self._steps:
            raise UsageError("the loader has no batches")

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return self._stream

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step and not args.ignore_data_skip:
            if _STATE_NAME not in state.stateful_callbacks:
                raise UsageError(
                    "the checkpoint holds no state of a kio loader. "
                    "Set ignore_data_skip=True to read the data from its start"
                )
            self._loader.load_state_dict(state.stateful_callbacks[_STATE_NAME])

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.stateful_callbacks[_STATE_NAME] = self._loader.state_dict()

    def _epochs(self) -> Iterator[Mapping[str, Any]]:
        while True:
            yield from map(self._inputs, self._loader)
            self._loader.set_epoch(self._loader.epoch + 1)


def _collated(
    inputs: _Inputs, pad: Mapping[str, float], examples: Sequence[Mapping[str, Any]]
) -> Mapping[str, Any]:
    return inputs(collate_batch(examples, pad))
