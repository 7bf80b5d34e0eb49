"""`tensors.py FOLDER DATA_DIR` prints what a torch program finds. The first run stores a batch in FOLDER."""

import copy
import dataclasses
import json
import pickle
import sys
from pathlib import Path

from torch.utils.data import DataLoader

import kio_client as kio
from kio_client.adapters.torch import TensorBatch, dataloader_arguments
from kio_client.training import Minibatch


def described(batch):
    kinds = [isinstance(batch, kind) for kind in (TensorBatch, Minibatch, dict, list)]
    members = [name in batch for name in ("feats", "keys", batch.keys[0])]
    return [kinds, members, len(batch), batch.keys, batch["feats"].tolist(), batch.lengths["feats"].tolist()]


def uses(stored):
    arguments = dataloader_arguments(kio.Dataset(sys.argv[2]).batches(batch_size=2))
    steps = list(arguments["sampler"])
    yield "arguments", [sorted(arguments), arguments["batch_size"], len(arguments["sampler"])]
    yield "indexed", [arguments["dataset"][step].keys for step in steps]
    replaced = arguments | {"sampler": steps[::-1], "batch_size": None}
    yield "replaced", [described(batch) for batch in DataLoader(**replaced)]

    batch = next(iter(DataLoader(**arguments)))
    if not stored.exists():
        stored.write_bytes(pickle.dumps(batch))
    copies = [
        copy.copy(batch),
        pickle.loads(pickle.dumps(batch)),
        pickle.loads(stored.read_bytes()).to("cpu"),
        dataclasses.replace(batch, keys=["other"]),
        TensorBatch(batch.keys, batch.fields, lengths=batch.lengths),
    ]
    yield "copies", [described(each) for each in copies]
    yield "compared", [[each == batch, each != batch] for each in (batch, *copies)]
    yield "hashed", len({batch, batch, *copies})


if __name__ == "__main__":
    print(json.dumps(dict(uses(Path(sys.argv[1], "batch.pickle")))))
