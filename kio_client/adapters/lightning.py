"""Lightning: a data module that shards, reshuffles and resumes.

It is made for `pytorch_lightning` if only that package has been imported, and otherwise for `lightning`.
"""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Any

from kio_client.adapters.torch import TorchLoader
from kio_client.core.errors import UsageError
from kio_client.training._batchable import Batchable

if "lightning" not in sys.modules and ("pytorch_lightning" in sys.modules or not find_spec("lightning")):
    from pytorch_lightning import LightningDataModule
else:
    from lightning.pytorch import LightningDataModule

__all__ = ["DataModule"]


class DataModule(LightningDataModule):
    """The batches of a dataset or a mixture, for `trainer.fit`. The checkpoint holds the position.

    The other arguments are those of `Dataset.batches`. `valid` gets them too, but is not shuffled, and each
    of its utterances comes once. `num_workers` and `pin_memory` are TorchLoader's.
    """

    def __init__(
        self,
        train: Batchable,
        valid: Batchable | None = None,
        *,
        num_workers: int = 0,
        pin_memory: bool = False,
        **arguments: Any,
    ) -> None:
        super().__init__()
        if taken := arguments.keys() & {"rank", "world_size"}:
            raise UsageError(f"{min(taken)} cannot be set here, since the trainer has it")

        def loader(data: Batchable, settings: dict[str, Any]) -> TorchLoader:
            return TorchLoader(data.batches(**settings), num_workers, pin_memory=pin_memory)

        self._train = loader(train, arguments)
        # Lightning validates if the module has a `val_dataloader` of its own.
        if valid is not None:
            self._valid = loader(valid, _for_validation(**arguments))
            self.val_dataloader = self._val_dataloader

    def train_dataloader(self) -> TorchLoader:
        return self._train

    def _val_dataloader(self) -> TorchLoader:
        return self._valid


def _for_validation(
    *, speakers: int | None = None, per_speaker: int | None = None, drop_last: bool = False, **settings: Any
) -> dict[str, Any]:
    if speakers:
        settings["batch_size"] = speakers * (per_speaker or 1)
    return settings | {"shuffle": False}
