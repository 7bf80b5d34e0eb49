"""Two ranks under a real torch.distributed, whose datasets agree or do not."""

import json
import subprocess
import sys

import pytest

from tests.support.archives import matrices, write_table
from tests.support.indexes import flip_bit, index
from tests.support.servers import free_port

pytestmark = pytest.mark.heavy

JOB = """
import itertools, json, sys
import torch.distributed as dist
import kio_client as kio

folder = sys.argv[1]
dist.init_process_group("gloo")
rank, seeds, outcomes = dist.get_rank(), itertools.count(), {}

def data(name):
    return kio.Dataset({"feats": f"ark:{folder}/{name}*.ark"})

def batches(dataset, **arguments):
    return dataset.batches(batch_size=2, seed=seed, **arguments)

def in_step(loader):
    steps = iter(loader)
    try:
        next(steps)
    finally:
        dist.barrier()
    list(steps)

def either(*names):
    loader = batches(data(names[rank]))
    try:
        steps = iter(loader)
    finally:
        dist.barrier()
    list(steps)

def made_in_different_order():
    whole = data("train")
    datasets = [whole, whole.subset(range(20)), data("valid")][:: 1 - 2 * rank]
    for loader in [batches(each) for each in datasets]:
        in_step(loader)

def used_in_different_order():
    for name in ["train", "valid"][:: 1 - 2 * rank]:
        in_step(batches(data(name)))

def on_one_rank_only():
    loader = batches(data("train"))
    in_step(batches(data("train").subset(range(20))) if rank == 0 else loader)
    in_step(loader)

CASES = {
    "copy": lambda: either("train", "copy"),
    "fewer": lambda: either("train", "fewer"),
    "other values": lambda: either("train", "other"),
    "one has an index": lambda: either("indexed", "unindexed"),
    "other indexes": lambda: either("indexed", "rotten"),
    "world_size=1": lambda: in_step(batches(data(["train", "fewer"][rank]), world_size=1)),
    "made in different order": made_in_different_order,
    "used in different order": used_in_different_order,
    "on one rank only": on_one_rank_only,
}
for (name, case), seed in zip(CASES.items(), seeds):
    try:
        outcomes[name] = case()
    except kio.DataError as error:
        outcomes[name] = str(error)
    dist.barrier()
with open(f"{sys.argv[2]}/{rank}.json", "w") as file:
    json.dump(outcomes, file)
"""


def test_ranks_with_different_data_get_an_error_and_no_others_do(shared_server, root):
    pytest.importorskip("torch")
    tables = {
        "train": matrices(50),
        "copy": matrices(50),
        "fewer": matrices(45),
        "other": matrices(50, seed=1),
        "valid": matrices(12, prefix="dev"),
    }
    for name, table in tables.items():
        write_table(root / f"{name}.ark", table)
    for name in ("indexed", "unindexed", "rotten"):
        for number in range(257):  # of so many archives, a version samples only every second
            write_table(root / f"{name}{number:03}.ark", matrices(1, prefix=f"{number}-"))
    flip_bit(root / "rotten001.ark", 40)
    index(f"ark:{root}/indexed*.ark", f"ark:{root}/rotten*.ark")
    (root / "job.py").write_text(JOB)
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [root / "job.py", f"{shared_server.url}/{root.name}", root]
    subprocess.run([sys.executable, "-m", "torch.distributed.run", *launch, *job], check=True, timeout=170)
    for rank in range(2):
        outcomes = json.loads((root / f"{rank}.json").read_text())
        errors = {name: error for name, error in outcomes.items() if error}
        assert len(outcomes) == 9 and list(errors) == ["fewer", "other values", "other indexes"], errors
        assert "stored indexes record" in errors["other indexes"]
        assert "number of utterances" in errors["fewer"] and f"rank {1 - rank} share" in errors["fewer"]
        assert "differ in the content" in errors["other values"]
