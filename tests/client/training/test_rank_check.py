"""Two ranks under a real torch.distributed, whose datasets agree or do not."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.archives import matrices, write_table
from tests.support.indexes import flip_bit, index
from tests.support.servers import free_port

pytestmark = pytest.mark.heavy

JOB = """
import itertools, json, logging, os, sys
import torch.distributed as dist
import kio_client as kio

replicas, folder = sys.argv[1:3], sys.argv[3]
world_size = os.environ.pop("WORLD_SIZE")  # as in a job that torchrun did not start
whole = kio.Dataset({"feats": f"{folder}/first/train.ark"})
early, early_and_alone = whole.batches(batch_size=2), whole.batches(batch_size=2, world_size=1)
dist.init_process_group("gloo", rank=int(os.environ["RANK"]), world_size=int(world_size))
rank, seeds, outcomes, warnings = dist.get_rank(), itertools.count(), {}, []
logging.getLogger("kio").addFilter(lambda record: warnings.append(record.getMessage()))

def data(name, hosts=replicas[:1]):
    return kio.Dataset({"feats": f"ark:kio://{'+'.join(hosts)}/{name}*.ark"})

def batches(dataset, **arguments):
    return dataset.batches(batch_size=2, seed=seed, **arguments)

def in_step(loader):
    steps = iter(loader)
    try:
        next(steps)
    finally:
        dist.barrier()
    list(steps)

def together(dataset):
    loader = batches(dataset)
    try:
        steps = iter(loader)
    finally:
        dist.barrier()
    list(steps)

def from_own_replica(name):
    together(data(name, replicas[:: 1 - 2 * rank]))

def overlapping_in_different_order(first, second):
    for dataset in [first, second][:: 1 - 2 * rank]:
        in_step(batches(dataset))

def with_different_indexes():
    names = ["left", "right"]
    fields = {name: f"ark:kio://{'+'.join(replicas[:: 1 - 2 * rank])}/{name}.ark" for name in names}
    together(kio.Dataset(fields))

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
    "copy": lambda: from_own_replica("train"),
    "preloaded": lambda: together(kio.Dataset({"feats": f"{folder}/first/train.ark"}, preload=True)),
    "stale": lambda: from_own_replica("stale"),
    "other keys": lambda: from_own_replica("renamed"),
    "other values": lambda: from_own_replica("other"),
    "other indexes": lambda: from_own_replica("rotten"),
    "each has an index of its own": with_different_indexes,
    "other paths": lambda: together(data(["train", "fewer"][rank])),
    "a subset first": lambda: overlapping_in_different_order(data("train"), data("train").subset(range(20))),
    "another table first": lambda: overlapping_in_different_order(data("train"), data("fewer")),
    "world_size=1": lambda: in_step(batches(data(["train", "fewer"][rank]), world_size=1)),
    "made in different order": made_in_different_order,
    "used in different order": used_in_different_order,
    "on one rank only": on_one_rank_only,
    "made too early": lambda: in_step(early),
    "made early for one rank": lambda: in_step(early_and_alone),
}
for (name, case), seed in zip(CASES.items(), seeds):
    warnings.clear()
    try:
        error = case()
    except kio.DataError as raised:
        error = str(raised)
    outcomes[name] = error, [each for each in warnings if each.startswith(("rank", "this loader"))]
    dist.barrier()
with open(f"{folder}/{rank}.json", "w") as file:
    json.dump(outcomes, file)
"""


def test_ranks_with_a_stale_copy_get_an_error_and_no_others_do(serve, tmp_path):
    pytest.importorskip("torch")
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    for name in ("train", "stale", "renamed", "other", "left", "right"):
        write_table(first / f"{name}.ark", matrices(50))
    write_table(first / "fewer.ark", matrices(45))
    write_table(first / "valid.ark", matrices(12, prefix="dev"))
    for number in range(257):  # of so many archives, a version samples only every second
        write_table(first / f"rotten{number:03}.ark", matrices(1, prefix=f"{number}-"))
    shutil.copytree(first, second)
    write_table(second / "stale.ark", matrices(45))
    write_table(second / "renamed.ark", matrices(50, prefix="old"))
    write_table(second / "other.ark", matrices(50, seed=1))
    flip_bit(second / "rotten001.ark", 40)
    index(f"ark:{first}/rotten*.ark", f"{first}/left.ark")
    index(f"ark:{second}/rotten*.ark", f"{second}/right.ark")
    (tmp_path / "job.py").write_text(JOB)
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [tmp_path / "job.py", serve(first).address, serve(second).address, tmp_path]
    subprocess.run([sys.executable, "-m", "torch.distributed.run", *launch, *job], check=True, timeout=170)
    for rank in range(2):
        outcomes = json.loads((tmp_path / f"{rank}.json").read_text())
        errors = {name: error for name, (error, _) in outcomes.items() if error}
        assert len(outcomes) == 16, outcomes
        assert list(errors) == ["stale", "other keys", "other values", "other indexes"], errors
        assert "stale*.ark" in errors["stale"] and f"rank {1 - rank} share" in errors["stale"]
        [warning] = outcomes["other paths"][1]
        assert "number of utterances" in warning
        [warning] = outcomes["made too early"][1]
        assert "each rank reads all the data" in warning
        for name in ("copy", "each has an index of its own", "made early for one rank"):
            assert not outcomes[name][1]
