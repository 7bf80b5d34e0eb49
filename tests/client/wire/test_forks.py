"""Forked children, as a DataLoader makes them, of a parent that uses the client."""

import asyncio
import signal
import socket
import subprocess
import sys

import pytest

import kio_client as kio
from kio_client import aio
from kio_client.wire import channels
from tests.support.archives import matrices, write_table
from tests.support.children import eventually, exit_status, fork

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


def assert_nobody_connects(port):
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(1)
        with pytest.raises(TimeoutError):
            listener.accept()


def test_a_lost_replica_leaves_no_connection_and_spoils_no_fork(serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(3))
    lost, kept = serve(tmp_path), serve(tmp_path)
    table = kio.open(f"kio://{lost.address}+{kept.address}/x.ark")
    lost.stop()
    with pytest.raises(kio.UnavailableError):
        kio.open(f"{lost.url}/x.ark", options=kio.Options(connect_timeout=0.3))
    assert exit_status(fork(lambda: table["utt00001"])) == 0
    assert_nobody_connects(lost.port)


def test_a_replica_that_accepts_and_never_answers_spoils_no_fork(serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(3))
    frozen, kept = serve(tmp_path), serve(tmp_path)
    frozen.process.send_signal(signal.SIGSTOP)
    table = kio.open(f"kio://{frozen.address}+{kept.address}/x.ark", options=kio.Options(silence_timeout=1))
    assert exit_status(fork(lambda: table["utt00001"])) == 0


def test_a_call_cancelled_while_it_connects_leaves_no_connection_and_spoils_no_fork():
    async def cancel_once_accepted():
        loading = asyncio.ensure_future(aio.load(f"kio://127.0.0.1:{port}/x.mat"))
        connection, _ = await asyncio.to_thread(listener.accept)
        loading.cancel()
        return connection

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with asyncio.run(cancel_once_accepted()):
            eventually(lambda: all(address.host.port != port for address, _ in list(channels._channels)))
    assert exit_status(fork(lambda: None)) == 0
    assert_nobody_connects(port)
