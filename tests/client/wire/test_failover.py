"""Servers that die, fall silent, restart or differ."""

import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import uuid
from itertools import islice

import numpy as np
import psutil
import pytest

import kio_client as kio
from tests.support.archives import assert_same, matrices, until_error, write_table
from tests.support.children import eventually

QUICK = kio.Options(silence_timeout=2, retry_timeout=30)


@pytest.fixture(scope="module")
def table():
    """Far more than a server sends ahead of its client."""
    return matrices(400, 400, 80)


@pytest.fixture(scope="module")
def copies(table, tmp_path_factory):
    first, second = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")
    write_table(first / "x.ark", table, first / "x.scp")
    shutil.copytree(first, second, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return first, second


def url(*servers, name="x.scp"):
    return f"kio://{'+'.join(server.address for server in servers)}/{name}"


def bytes_read(server):
    return psutil.Process(server.process.pid).io_counters().read_chars


def indexed(servers):
    """How much each server has read, once it has the table ready."""
    for server in servers:
        kio.open(url(server))
    return {server: bytes_read(server) for server in servers}


@pytest.mark.parametrize("name", ["x.ark", "x.scp"])
def test_a_stream_survives_a_restart_of_its_only_server(serve, copies, table, name):
    server = serve(copies[0])
    reader = kio.read(url(server, name=name), options=QUICK)
    entries = list(islice(reader, 20))
    server.stop()
    (restart := threading.Thread(target=server.start)).start()
    entries += reader
    restart.join()
    assert_same(entries, table)
    assert bytes_read(server) > 20e6


async def test_an_async_stream_survives_a_killed_replica(serve, copies, table):
    servers = [serve(copy) for copy in copies]
    before = indexed(servers)
    entries = []
    async for entry in kio.aio.read(url(*servers), options=QUICK):
        entries.append(entry)
        if len(entries) == 20:
            idle, busy = sorted(servers, key=lambda server: bytes_read(server) - before[server])
            busy.stop()
    assert_same(entries, table)
    assert bytes_read(idle) - before[idle] > 20e6


def test_a_stream_leaves_a_stopped_replica(serve, copies, table):
    servers = [serve(copy) for copy in copies]
    before = indexed(servers)
    reader = kio.read(url(*servers), options=QUICK)
    entries = list(islice(reader, 20))
    idle, busy = sorted(servers, key=lambda server: bytes_read(server) - before[server])
    busy.process.send_signal(signal.SIGSTOP)
    assert_same([*entries, *reader], table)
    assert bytes_read(idle) - before[idle] > 20e6


def test_replicas_share_lookups_and_cover_for_each_other(serve, copies, table):
    servers = [serve(copy) for copy in copies]
    before, opened = indexed(servers), kio.open(url(*servers), options=QUICK)

    def look_up():
        assert all(np.array_equal(opened[key], table[key]) for key in islice(table, 50))

    def both_have_served():
        look_up()
        return all(bytes_read(server) - before[server] > 1e6 for server in servers)

    # Two slow calls can leave a replica out of any fixed number of lookups, but it is always tried again.
    eventually(both_have_served)
    servers[0].stop()
    look_up()


def test_the_addresses_of_one_name_are_replicas(serve, copies, table, monkeypatch):
    first = serve(copies[0])
    serve(copies[1], "--host", "127.0.0.2", port=first.port)
    resolve = socket.getaddrinfo
    both = [
        each for ip in ("127.0.0.1", "127.0.0.2") for each in resolve(ip, first.port, type=socket.SOCK_STREAM)
    ]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: both)
    opened = kio.open(f"kio://data.test:{first.port}/x.scp", options=QUICK)
    first.stop()
    assert_same(opened.items(), table)


def test_a_replica_with_other_data_is_refused(serve, tmp_path):
    table, servers = matrices(50), []
    for name in ("right", "wrong"):
        (folder := tmp_path / name).mkdir()
        one_number_off = (
            {"utt00025": np.nextafter(table["utt00025"], np.float32(9))} if name == "wrong" else {}
        )
        write_table(folder / "x.ark", table | one_number_off, folder / "x.scp")
        servers.append(serve(folder))
    opened = kio.open(url(*servers), options=kio.Options(retry_timeout=0.3))
    for _ in range(4):
        assert np.array_equal(opened["utt00025"], table["utt00025"])
        assert_same(kio.read(url(*servers)), table)
    servers[0].stop()
    with pytest.raises(kio.ChangedError) as caught:
        opened["utt00025"]
    assert all(server.address in str(caught.value) for server in servers)


def test_after_the_wait_the_error_names_every_address(serve, copies):
    servers = [serve(copy) for copy in copies]
    reader = kio.read(url(*servers), options=kio.Options(retry_timeout=0.3))
    next(reader)
    for server in servers:
        server.stop()
    _, error = until_error(reader, kio.UnavailableError)
    assert all(server.address in error for server in servers)


def test_a_server_that_is_down():
    with socket.socket() as reserved:  # bound, so the port stays ours, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"{address}: .*[Cc]onnection refused"):
            kio.open(f"kio://{address}/x.scp", options=kio.Options(connect_timeout=0.1))


def test_a_slow_server_is_not_a_silent_one(serve, tmp_path):
    write_table(tmp_path / "x.ark", table := matrices(1))
    (tmp_path / "slow").write_text(f"#!/bin/sh\nsleep 2.5; tail -c +10 {tmp_path}/x.ark\n")
    (tmp_path / "slow").chmod(0o755)
    (tmp_path / "x.scp").write_text(f"utt00000 {tmp_path}/slow |\n")
    server = serve(tmp_path, "--allow-command", tmp_path / "slow")
    assert_same(kio.read(url(server), options=kio.Options(silence_timeout=1.5, retry_timeout=0)), table)


def test_a_proxy_setting_does_not_divert_calls(serve, copies):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        proxy = dict.fromkeys(
            ("http_proxy", "https_proxy", "grpc_proxy"), f"http://127.0.0.1:{reserved.getsockname()[1]}"
        )
        code = f"import kio_client as kio; assert len(kio.open('{url(serve(copies[0]))}')) == 400"
        subprocess.run([sys.executable, "-c", code], env=os.environ | proxy | {"no_proxy": ""}, check=True)


ACROSS_THE_LINK = """
import hashlib, subprocess, sys, threading
import kio_client as kio

def link(state):
    subprocess.run(["ip", "link", "set", "near", state], check=True)

options = kio.Options(token="secret", silence_timeout=1)
for number, (key, matrix) in enumerate(kio.read(sys.argv[1], options=options)):
    print(key, hashlib.sha256(matrix).hexdigest())
    if number == 20:
        link("down")
        (restore := threading.Timer(4, link, ["up"])).start()
assert restore.finished.wait(1), "the stream ended while the link was down"
"""


@pytest.mark.heavy
def test_a_stream_survives_a_cut_link(serve, copies, table, tmp_path):
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    trainer, node = (f"kio-{role}-{uuid.uuid4().hex[:8]}" for role in ("trainer", "node"))
    (tmp_path / "tokens").write_text("secret\n")
    try:
        for command in (
            f"netns add {trainer}",
            f"netns add {node}",
            f"-n {trainer} link add near type veth peer name far netns {node}",
            f"-n {trainer} address add 192.0.2.1/24 dev near",
            f"-n {node} address add 192.0.2.2/24 dev far",
            f"-n {trainer} link set near up",
            f"-n {node} link set far up",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        flags = ["--host", "192.0.2.2", "--token-file", tmp_path / "tokens"]
        server = serve(copies[0], *flags, prefix=["ip", "netns", "exec", node])
        client = ["ip", "netns", "exec", trainer, sys.executable, "-c", ACROSS_THE_LINK, url(server)]
        lines = subprocess.run(client, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    finally:
        for namespace in (trainer, node):
            subprocess.run(["ip", "netns", "delete", namespace])
    assert lines == [f"{key} {hashlib.sha256(matrix).hexdigest()}" for key, matrix in table.items()]
