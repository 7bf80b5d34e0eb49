"""`lightning_job.py URL FOLDER` fits on two CPU ranks, and pickles what each rank saw.

FOLDER holds one.ckpt, a checkpoint of one rank.
"""

import pickle
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import kio_client as kio
from kio_client.adapters.lightning import DataModule
from kio_client.adapters.torch import TorchLoader, dataloader_arguments

BATCHES = {"max_frames": 150, "seed": 3}
EPOCHS = 4


def recorder(package=lightning):
    class Recorder(package.LightningModule):
        """Notes (epoch, keys, sum of the features) for each step."""

        def __init__(self, estimate=False, fail_at=None):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))
            self.estimate, self.fail_at, self.trained, self.validated = estimate, fail_at, [], []

        def training_step(self, batch, _):
            if self.global_step == self.fail_at:
                raise ZeroDivisionError
            feats = torch.as_tensor(batch["feats"])
            self.trained.append((self.current_epoch, batch.keys, feats.numpy().sum().item()))
            self.log("size", float(len(batch)), on_epoch=True, batch_size=len(batch))
            return (self.weight * feats).sum()

        def validation_step(self, batch, _):
            self.validated.append((self.current_epoch, batch.keys))

        def configure_optimizers(self):
            if self.estimate:
                assert self.trainer.estimated_stepping_batches > 0
            return torch.optim.SGD(self.parameters(), 0)

    return Recorder


def trainer(package=lightning, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"max_epochs": EPOCHS, "enable_checkpointing": "callbacks" in settings, "num_sanity_val_steps": 0}
    return package.Trainer(accelerator="cpu", **quiet, **usual | settings)


class Wrapper:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        yield from self.loader


def main(url, folder):
    data = kio.Dataset(url).crop(50)
    # These are made before Lightning has launched the other rank, as in a user's script.
    plain, again = (TorchLoader(data.batches(**BATCHES)) for _ in range(2))
    bare = data.batches(**BATCHES)
    module = DataModule(data, data, **BATCHES)
    refused = {
        "DataLoader": torch.utils.data.DataLoader(**dataloader_arguments(data.batches(**BATCHES))),
        "wrapper": Wrapper(TorchLoader(data.batches(**BATCHES))),
        "rank": TorchLoader(data.batches(**BATCHES, rank=0, world_size=3)),
    }
    seen = {}

    def fit(name, source, checkpoint=None, **settings):
        model, job = recorder()(), trainer(devices=2, strategy="ddp", **settings)
        try:
            job.fit(model, source, ckpt_path=checkpoint)
            seen[name] = model.trained, model.validated
        except kio.UsageError as error:
            seen[name] = str(error)
        return job.global_rank

    saving = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    rank = fit("plain", plain, callbacks=[saving])
    fit("resumed", again, folder / "step=2.ckpt")
    fit("numpy", bare, folder / "step=2.ckpt")
    fit("module", module, folder / "step=2.ckpt")
    fit("from one rank", again, folder / "one.ckpt")
    for name, source in refused.items():
        fit(name, source)
    (folder / f"rank{rank}").write_bytes(pickle.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
