"""`transformers_job.py URL FOLDER`, under torchrun, trains and pickles what each rank saw."""

import pickle
import sys
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import kio_client as kio
from kio_client.adapters.torch import TorchLoader, dataloader_arguments
from kio_client.adapters.transformers import KioTrainer, collate

BATCHES = {"max_frames": 150, "seed": 3}


def numbered(url):
    """The field `labels` is the number in the key, since a model is not given the keys."""
    data = kio.Dataset(url, fields=["feats"]).crop(50)
    return data.map(lambda example, key: {**example, "labels": int(key[-4:])}, key=True)


def contents(batches):
    return [(batch["labels"].tolist(), float(torch.as_tensor(batch["feats"]).sum())) for batch in batches]


class NotingModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, feats, feats_lengths, labels):
        assert feats.shape[:2] == (len(labels), feats_lengths.max())
        self.seen += contents([{"feats": feats, "labels": labels}])
        return {"loss": (self.weight * feats).mean()}


def train(kind, folder, checkpoint=None, steps=12, accumulation=1, **arguments):
    quiet = {"disable_tqdm": True, "logging_strategy": "no", "use_cpu": True, "dataloader_pin_memory": False}
    settings = TrainingArguments(
        folder,
        max_steps=steps,
        save_steps=2,
        per_device_train_batch_size=5,
        gradient_accumulation_steps=accumulation,
        **quiet,
    )
    trainer = kind(NotingModel(), settings, **arguments)
    trainer.train(checkpoint and str(folder / checkpoint))
    return trainer


def with_accelerate(data, early, folder):
    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(DataLoader(**dataloader_arguments(early)))
    yield "length", len(prepared)
    yield "prepared", contents(prepared) + contents(prepared)

    def opened():
        loader = data.batches(**BATCHES)
        loader.set_epoch(1)
        return accelerator.prepare(DataLoader(**dataloader_arguments(loader), num_workers=1))

    yield "skipped", contents(accelerator.skip_first_batches(opened(), 2))
    try:
        list(accelerator.prepare(DataLoader(**dataloader_arguments(data.batches(**BATCHES, world_size=1)))))
    except kio.UsageError as error:
        yield "refused", str(error)

    for name in "registered", "stateful":
        configuration = DataLoaderConfiguration(use_stateful_dataloader=True)
        seen = []
        for resume in False, True:
            accelerator, loader = (
                Accelerator(cpu=True, dataloader_config=configuration),
                data.batches(**BATCHES),
            )
            loader.set_epoch(1)
            if name == "registered":
                accelerator.register_for_checkpointing(
                    batches := TorchLoader(loader, device=accelerator.device)
                )
            else:
                batches = accelerator.prepare(DataLoader(**dataloader_arguments(loader)))
            if resume:
                accelerator.load_state(folder / name)
                seen += contents(batches)
            else:
                seen += contents(islice(batches, 2))
                accelerator.save_state(folder / name)
                accelerator.wait_for_everyone()
        yield name, seen


def with_trainer(data, folder):
    for name, checkpoint in {"KioTrainer": None, "resumed": "checkpoint-2"}.items():
        trainer = train(KioTrainer, folder / "kio", checkpoint, 6, 2, train_dataset=data.batches(**BATCHES))
        yield name, trainer.model.seen
    for name, checkpoint in {"collate": None, "collate resumed": "checkpoint-2"}.items():
        collating = {"train_dataset": data, "data_collator": collate}
        yield name, train(Trainer, folder / "collate", checkpoint, 4, **collating).model.seen


def main(url, folder):
    data = numbered(url)
    early = data.batches(**BATCHES)
    seen = dict(with_accelerate(data, early, folder)) | dict(with_trainer(data, folder))
    (folder / f"rank{torch.distributed.get_rank()}").write_bytes(pickle.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
