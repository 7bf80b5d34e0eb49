"""Serves the data dir FOLDER, reads it on a Ray cluster of 2 CPUs, and pickles what came of it to OUTCOME.

tests/client/adapters/test_ray.py runs this with the switches and namespaces that keep Ray off the network.
"""

import os
import pickle
import signal
import sys
from pathlib import Path

import ray

import kio_client as kio
from kio_client.adapters.ray import RayLoader, read_table
from tests.support.children import eventually
from tests.support.servers import Server


def read_in_parallel(url, meeting_place):
    text = kio.open(f"ark:{url}/text", "token_vector")

    def annotate(row):
        # Ray runs this in the read task, and no task gets past it until a second one is running too.
        (meeting_place / str(os.getpid())).touch()
        eventually(lambda: len(os.listdir(meeting_place)) > 1)
        return {**row, "text": " ".join(text[row["key"]]), "pid": os.getpid()}

    meeting_place.mkdir()
    return read_table(f"{url}/feats.scp", override_num_blocks=2).map(annotate).take_all()


def read_after_change(feats, script):
    script.write_bytes(b"".join(script.read_bytes().splitlines(keepends=True)[::-1]))
    try:
        return repr(feats.take_all())
    except Exception as error:
        return str(error)


def contents(batches):
    return [(batch.keys, batch["feats"].tolist(), batch["feats"].flags.writeable) for batch in batches]


def load_in_actors(url):
    """Pairs of what a RayLoader gave and what it should have, by the name of the check."""
    data = kio.Dataset(url).crop(10).map(lambda example: {**example, "pid": os.getpid()})
    plain = data.batches(batch_size=1, rank=1, world_size=2, prefetch=0)
    loader = RayLoader(data.batches(batch_size=1, rank=1, world_size=2, prefetch=0), actors=2)
    for each in plain, loader:
        each.set_epoch(3)
    whole = list(loader)
    pids = {int(batch["pid"][0]) for batch in whole if len(batch)}
    yield "actors", (len(pids - {os.getpid()}), 2)
    yield "batches", (contents(whole), contents(plain))

    batches = iter(loader)
    begun = [next(batches)]
    os.kill(int(begun[0]["pid"][0]), signal.SIGKILL)
    next(iter(plain))
    state = loader.state_dict()
    yield "state", (state, plain.state_dict())
    begun += batches
    yield "after a kill", (contents(begun), contents(whole))
    loader.load_state_dict(state)
    resumed = list(loader)
    yield "resumed", (contents(resumed), contents(whole[1:]))
    yield "replaced", (len({int(batch["pid"][0]) for batch in resumed if len(batch)} - pids), 1)
    loader.close()

    def damaged(_):
        raise kio.DataError("damaged")

    for name, function, error in [
        ("error", damaged, kio.DataError),
        ("fatal batch", lambda _: os._exit(1), kio.UnavailableError),
    ]:
        loader = RayLoader(data.subset([0]).map(function).batches(batch_size=1), actors=1)
        try:
            yield name, (list(loader), error)
        except kio.KioError as raised:
            yield name, (type(raised), error)
        loader.close()


def main(folder, outcome):
    (folder / "empty.ark").touch()
    server = Server(folder)
    try:
        ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=100 << 20, include_dashboard=False)
        feats = read_table(f"{server.url}/feats.scp", override_num_blocks=2)
        found = {
            "loader": dict(load_in_actors(server.url)),
            "rows": read_in_parallel(server.url, outcome.with_name("workers")),
            "count": feats.count(),
            "limited": len(feats.limit(2).take_all()),
            "empty": read_table(f"{server.url}/empty.ark").take_all(),
            "after_change": read_after_change(feats, folder / "feats.scp"),
        }
        outcome.write_bytes(pickle.dumps(found))
    finally:
        ray.shutdown()
        server.stop()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
