"""Slow and frozen replicas, dropped connections, proxies, and servers that are still starting."""

import asyncio
import multiprocessing
import pickle
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kio_client as kio
from kio_client.core import threads
from kio_client.wire.remote import RemoteTable
from tests.support.archives import assert_same, matrices, write_table
from tests.support.proxies import Proxy
from tests.support.servers import free_port

TABLE = matrices(200)
KEY = "utt00007"
SETTINGS, PING, GOAWAY, ACK = 4, 6, 7, 1


@pytest.fixture
def name(root):
    write_table(root / "x.ark", TABLE)
    return f"{root.name}/x.ark"


@pytest.fixture
def called(monkeypatch):
    """The address of each lookup. A Fetch that follows a Get is part of the same lookup."""
    addresses, get = [], RemoteTable._get

    def noted(table, request, channel):
        addresses.append(str(channel.address))
        return get(table, request, channel)

    monkeypatch.setattr(RemoteTable, "_get", noted)
    return addresses


@pytest.mark.parametrize("prefetch", [0, 8])
def test_a_slow_replica_gets_few_calls(shared_server, name, called, prefetch):
    with Proxy(shared_server) as slow:
        data = kio.Dataset({"feats": f"kio://{slow.address}+{shared_server.address}/{name}"})
        slow.delay = 0.4
        assert sum(map(len, data.batches(batch_size=1, prefetch=prefetch))) == len(TABLE)
    assert 1 <= called.count(slow.address) < len(TABLE) / 10


def test_a_replica_that_has_recovered_gets_calls_again(shared_server, name, called):
    with Proxy(shared_server, delay=0.02) as slow:
        table = kio.open(f"kio://{slow.address}+{shared_server.address}/{name}")
        while called.count(slow.address) < 3:
            table[KEY]
        slow.delay = 0
        for _ in range(6000):
            table[KEY]
            time.sleep(0.005)
            if called[-20:].count(slow.address) >= 8:
                return
    pytest.fail("the replica is still avoided")


def look_up(table):
    if isinstance(table, bytes):
        table = pickle.loads(table)
    assert all(np.array_equal(table[key], TABLE[key]) for key in list(TABLE)[:30])


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.heavy)])
def test_a_new_worker_does_not_wait_out_a_frozen_replica(shared_server, serve, name, start):
    frozen = serve(shared_server.root)
    url = f"kio://{frozen.address}+{shared_server.address}/{name}"
    table = kio.open(url, options=kio.Options(silence_timeout=3600))
    frozen.process.send_signal(signal.SIGSTOP)
    given = table if start == "fork" else pickle.dumps(table)
    worker = multiprocessing.get_context(start).Process(target=look_up, args=[given], daemon=True)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_calls_outlive_a_connection_that_was_silently_dropped(shared_server, name):
    options = kio.Options(silence_timeout=0.5, connect_timeout=0.1)
    with Proxy(shared_server) as proxy:
        url = f"{proxy.url}/{name}"
        assert_same(kio.read(url, options=options), TABLE)
        proxy.drop_connections()
        assert_same(kio.read(url, options=options), TABLE)
        proxy.drop_connections()
        kio.save(f"{url}.mat", TABLE[KEY], options=options)
    assert np.array_equal(kio.load(shared_server.root / f"{name}.mat"), TABLE[KEY])


def frame(kind, payload=b"", flags=0):
    return len(payload).to_bytes(3, "big") + bytes([kind, flags, 0, 0, 0, 0]) + payload


def frames(server, timeout):
    """Speaks HTTP/2 with no call. Yields the socket, and then each frame's type, flags and payload."""
    with (
        socket.create_connection(("127.0.0.1", server.port), timeout) as link,
        link.makefile("rb") as incoming,
    ):
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS) + frame(SETTINGS, flags=ACK))
        yield link
        while header := incoming.read(9):
            yield header[3], header[4], incoming.read(int.from_bytes(header[:3], "big"))


def test_another_clients_keepalives_are_answered(shared_server):
    """By gRPC's defaults the fourth ping of an idle client gets `too_many_pings`."""
    link = next(incoming := frames(shared_server, 30))
    for number in range(5):
        link.sendall(frame(PING, payload := bytes([number + 1] * 8)))
        assert next(each for each in incoming if each[0] == GOAWAY or each[2] == payload) == (
            PING,
            ACK,
            payload,
        )
        time.sleep(0.7)


@pytest.mark.heavy
def test_the_server_keeps_an_idle_connection_alive(shared_server):
    next(incoming := frames(shared_server, 60))
    assert next(kind for kind, flags, _ in incoming if kind in (PING, GOAWAY) and not flags) == PING


NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port} http2 default_server; return 404; }}
    server {{
        listen 127.0.0.1:{port} http2;
        server_name localhost;
        client_max_body_size 0;
        grpc_read_timeout 1d;
        grpc_send_timeout 1d;
        location / {{ grpc_pass grpc://{upstream}; }}
    }}
}}
"""


def test_through_an_nginx_that_routes_by_name(shared_server, root, name, tmp_path):
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed")
    port, large = free_port(), matrices(3, 10_000, 80)
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=shared_server.address))
    url, options = f"kio://localhost:{port}", kio.Options(connect_timeout=30)
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            assert_same(kio.read(f"{url}/{name}", options=options), TABLE)
            table = kio.open(f"{url}/{name}")
            look_up(table)
            assert "absent" not in table
            with pytest.raises(kio.MissingKeyError):
                table["absent"]
            with kio.create(f"ark:{url}/{root.name}/large.ark") as writer:
                for key, value in large.items():
                    writer.write(key, value)
            with pytest.raises(kio.UsageError, match="404"):
                kio.open(f"kio://127.0.0.1:{port}/{name}")
        finally:
            nginx.terminate()
    assert_same(kio.read(root / "large.ark"), large)


def test_a_token_that_one_replica_refuses_is_tried_on_the_others(shared_server, serve, name, tmp_path):
    (tmp_path / "tokens").write_text("another\n")
    strict = serve(shared_server.root, "--token-file", tmp_path / "tokens")
    options = kio.Options(token="mine")
    look_up(kio.open(f"kio://{strict.address}+{shared_server.address}/{name}", options=options))
    with pytest.raises(kio.AccessError, match="does not know this token"):
        kio.open(f"{strict.url}/{name}", options=options)


def test_a_dataset_waits_for_a_server_that_is_starting(shared_server, serve, name, caplog):
    port = free_port()
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(kio.Dataset, {"feats": f"kio://127.0.0.1:{port}/{name}"})
        while "waiting for a server" not in caplog.text and not opening.done():
            time.sleep(0.05)
        serve(shared_server.root, port=port)
        assert len(opening.result()) == len(TABLE)
    assert caplog.text.count("waiting for a server") == 1


async def test_pending_lookups_share_a_bounded_number_of_threads(shared_server, name):
    with Proxy(shared_server) as proxy:
        table, keys = await kio.aio.open(f"{proxy.url}/{name}"), list(TABLE) * 3
        proxy.delay, before = 0.3, threading.active_count()
        lookups = [asyncio.ensure_future(table[key]) for key in keys]
        await asyncio.sleep(0.1)
        assert threading.active_count() - before <= threads.MOST_RUNNING + 2
        for cancelled in lookups[len(TABLE) :]:
            cancelled.cancel()
        proxy.delay = 0
        assert_same(zip(TABLE, await asyncio.gather(*lookups[: len(TABLE)]), strict=True), TABLE)
        assert np.array_equal(await table[KEY], TABLE[KEY])
