"""Real clients and servers, killed in mid-write. test_faults.py tries each point of the engine."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import kio_client as kio
from tests.support.children import eventually
from tests.support.small_tables import contents

BIG = np.ones((1000, 300), np.float32)
"""Larger than a batch, so that it is sent at once."""

CLIENT = """
import sys, numpy, kio_client as kio
with kio.create(sys.argv[1], "float_matrix") as out:
    out["flushed"] = numpy.ones((2, 2))
    if sys.argv[2] == "True":
        out.flush()
    out["lost"] = numpy.ones((1000, 300))
    print(flush=True)
    sys.stdin.read()
"""


def pair(prefix):
    return f"ark,scp:{prefix}x.ark,{prefix}x.scp"


def write_old(prefix):
    with kio.create(pair(prefix), "float_matrix") as out:
        out["old"] = np.ones((2, 2))


def check_survivors(folder, prefix, key):
    def claimed():
        with suppress(kio.BusyError):
            return kio.create(pair(prefix), "float_matrix")

    for name in "x.ark", "x.scp":
        assert [(key, value.sum()) for key, value in kio.read(prefix + name)] == [(key, 4)]
    eventually(claimed).abort()
    assert contents(folder).keys() == {"x.ark", "x.scp"}


def has_staged(folder):
    return any(path.stat().st_size > BIG.nbytes for path in folder.glob(".x.ark.*"))


@pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
@pytest.mark.parametrize("flush", [False, True])
def test_a_killed_client(place, flush):
    prefix = place.path("")
    write_old(prefix)
    command = [sys.executable, "-c", CLIENT, pair(prefix), str(flush)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline()
        eventually(lambda: has_staged(place.folder))
        with pytest.raises(kio.BusyError):
            kio.create(pair(prefix), "float_matrix")
        client.kill()
    check_survivors(place.folder, prefix, "flushed" if flush else "old")


def test_a_killed_server(serve, tmp_path):
    server = serve(tmp_path, "--writable", ".")
    prefix = f"{server.url}/"
    write_old(prefix)
    out = kio.create(pair(prefix), "float_matrix")
    out["lost"] = BIG
    eventually(lambda: has_staged(tmp_path))
    server.stop()
    with pytest.raises(kio.UnavailableError, match=r"x\.ark"):
        out.close()
    server.start()
    check_survivors(tmp_path, prefix, "old")


def test_a_server_that_runs_out_of_room(serve, tmp_path):
    server = serve(tmp_path, "--writable", ".", prefix=["prlimit", "--fsize=1000000"])
    prefix = f"{server.url}/"
    write_old(prefix)
    with pytest.raises(kio.StorageError, match="too large"), kio.create(pair(prefix), "float_matrix") as out:
        out["lost"] = BIG
    check_survivors(tmp_path, prefix, "old")
