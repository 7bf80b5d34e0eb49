"""`stateful.py FOLDER DATA_DIR` prints how StatefulDataLoaders resume from FOLDER, filling it if empty."""

import json
import pickle
import sys
from pathlib import Path

from torchdata.stateful_dataloader import StatefulDataLoader

import kio_client as kio
from kio_client.adapters.torch import dataloader_arguments


def opened(workers):
    loader = kio.Dataset(sys.argv[2]).batches(batch_size=1)
    return StatefulDataLoader(**dataloader_arguments(loader), num_workers=workers)


def resumed(workers):
    if not (file := Path(sys.argv[1], f"{workers}.pickle")).exists():
        next(iter(begun := opened(workers)))
        file.write_bytes(pickle.dumps(begun.state_dict()))
    loader = opened(workers)
    loader.load_state_dict(pickle.loads(file.read_bytes()))
    return [batch.keys for batch in loader]


if __name__ == "__main__":
    print(json.dumps([resumed(0), resumed(1)]))
