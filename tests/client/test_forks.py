"""Forked children, as a DataLoader makes them, of a parent that uses the client."""

import subprocess
import sys

from tests.support.archives import matrices, write_table

# In a process of its own, since a fault here can crash the parent.
FORKING = """
import os, signal, sys, threading
import numpy as np
import kio_client as kio

url, path = sys.argv[1:]
stored = dict(kio.read(path))
keys = list(stored)
table, inherited = kio.open(url), kio.read(url)
next(inherited)
done, faults = threading.Event(), []

def stream():
    try:
        while not done.is_set():
            entries = list(kio.read(url))
            assert [key for key, _ in entries] == keys
            assert all(np.array_equal(value, stored[key]) for key, value in entries)
    except BaseException as error:
        faults.append(error)

def child(number):
    signal.alarm(60)
    key = keys[number % len(keys)]
    assert np.array_equal(table[key], stored[key])
    if number % 20 == 0:
        rest = list(inherited)
        assert [key for key, _ in rest] == keys[1:] and all(np.array_equal(v, stored[k]) for k, v in rest)

streamer = threading.Thread(target=stream)
for number in range(200):
    if number == 100:
        streamer.start()
    if (pid := os.fork()) == 0:
        try:
            child(number)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    if status := os.waitpid(pid, 0)[1]:
        faults.append((number, status))
        break
done.set()
assert not faults, faults
streamer.join()
assert not faults and [key for key, _ in inherited] == keys[1:], faults
"""


def test_200_forks_also_while_the_parent_streams(serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(40, 300, 80))
    arguments = [f"{serve(tmp_path).url}/x.ark", tmp_path / "x.ark"]
    subprocess.run([sys.executable, "-c", FORKING, *arguments], check=True, timeout=170)
