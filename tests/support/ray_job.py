"""Serves the data dir FOLDER, reads it on a Ray cluster of 2 CPUs, and pickles what came of it to OUTCOME.

tests/client/adapters/test_ray.py runs this with the switches and namespaces that keep Ray off the network.
"""

import os
import pickle
import sys
from pathlib import Path

import ray

import kio_client as kio
from kio_client.adapters.ray import read_table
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


def main(folder, outcome):
    (folder / "empty.ark").touch()
    server = Server(folder)
    try:
        ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=100 << 20, include_dashboard=False)
        feats = read_table(f"{server.url}/feats.scp", override_num_blocks=2)
        found = {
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
