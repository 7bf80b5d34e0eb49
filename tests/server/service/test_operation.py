"""Workers, shutdown, metrics and logs."""

import json
import re
import select
import signal
import socket

import grpc
import psutil
import pytest

import kio_client as kio
from kio_client.core.specifiers import Host
from kio_client.wire import tables_pb2 as pb
from kio_server.service import ports
from tests.support.archives import assert_same, matrices, write_table
from tests.support.children import eventually, has_ended
from tests.support.operation import call, connect, health, metrics_port, scrape
from tests.support.servers import run_kio

READ = pb.ReadRequest(table=pb.Table(path=b"x.ark"))


@pytest.fixture
def root(tmp_path):
    write_table(tmp_path / "x.ark", matrices(3))
    write_table(tmp_path / "one.ark", matrices(1, 2000, 80))
    (tmp_path / "long.scp").write_text("".join(f"utt{i} one.ark:9\n" for i in range(200)))
    return tmp_path


def workers(server):
    return {child.pid for child in psutil.Process(server.process.pid).children() if not has_ended(child.pid)}


def read_on_new_connections(server, count):
    size = 0
    for _ in range(count):
        with connect(server) as channel:
            size += sum(map(len, call(channel, "Read", READ)))
    return size


def test_workers_share_a_port_are_replaced_and_die_with_their_parent(serve, root, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(root))
    server = serve(root, "--workers", 2, "--metrics-port", 0, "--log-level", "debug")
    first = workers(server)
    size = read_on_new_connections(server, 40)
    assert len(first) == 2 and {*map(int, re.findall(r"\[(\d+)\] a call ended", server.log()))} == first
    totals = {
        "kio_calls_total Read": 40,
        "kio_call_seconds_count Read": 40,
        "kio_entries_total Read": 120,
        "kio_bytes_total Read": size,
        "kio_cache_misses_total tables": 2,
        "kio_cache_hits_total tables": 38,
        "kio_workers": 2,
    }
    eventually(lambda: scrape(server).items() >= totals.items())

    with connect(server) as channel:
        stalled = call(
            channel, "Read", pb.ReadRequest(table=pb.Table(container="CONTAINER_SCP", path=b"long.scp"))
        )
        next(stalled)
        before = scrape(server)
        assert before["kio_active_streams"] == 1
        for pid in first:
            psutil.Process(pid).kill()
        eventually(lambda: all(map(has_ended, first)))
    eventually(lambda: (now := scrape(server))["kio_worker_deaths_total"] == now["kio_workers"] == 2)
    assert_same(kio.read(f"{server.url}/x.ark"), matrices(3))
    after = scrape(server)
    assert after["kio_active_streams"] == 0 and after["kio_calls_total Read"] == 41
    assert after["kio_cache_hits_total tables"] == 38 and all(after[name] >= before[name] for name in totals)

    rival = run_kio("serve", root, "--port", server.port, "--workers", 2)
    assert rival.returncode == 1 and b"address already in use" in rival.stderr

    second = workers(server)
    assert len(second - first) == 2
    assert list(root.glob("kio-metrics-*"))
    server.stop(signal.SIGKILL)
    eventually(lambda: all(map(has_ended, second)))
    assert not list(root.glob("kio-metrics-*"))


@pytest.mark.parametrize("shared", [False, True])
def test_a_port_is_kept_even_while_no_worker_listens(shared):
    port = ports.Port(ports.resolve(Host("localhost", 0)), shared)
    with pytest.raises(kio.KioError, match="already in use"):
        ports.Port(port.address, shared)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(port.address)
    port.release()
    ports.Port(port.address, shared).release()


def is_draining(server):
    try:
        return not health(server.url)
    except kio.KioError as error:
        return "NOT_SERVING" in str(error)


def test_a_drain_lets_calls_finish_and_sends_new_ones_to_a_replica(serve, root, shared_server):
    server = serve(root, "--writable", ".", "--drain-seconds", 600)
    name = f"{root.name}.ark"
    for folder in (root, shared_server.root):
        write_table(folder / name, matrices(3))
    with kio.create(f"{server.url}/out.ark", "int32") as out:
        server.process.terminate()
        eventually(lambda: is_draining(server))
        for method in ("Fetch", "Get"):
            with connect(server) as channel, pytest.raises(grpc.RpcError, match="shutting down"):
                list(call(channel, method, pb.FetchRequest()))
        assert_same(kio.read(f"{server.url}+{shared_server.address}/{name}"), matrices(3))
        out["late"] = 7
    assert server.process.wait(60) == 0
    assert dict(kio.read(root / "out.ark", "int32")) == {"late": 7}
    done = run_kio("health", server.url)
    assert (done.returncode, done.stdout) == (1, b"") and server.address in done.stderr.decode()


def test_calls_that_outlast_the_drain_are_cut_off(serve, root):
    server = serve(root, "--writable", ".", "--drain-seconds", 0.1, "--workers", 2)
    replica, pids = serve(root), workers(server)
    assert run_kio("health", f"{server.url}+{replica.address}").returncode == 0
    out = kio.create(f"{server.url}/out.ark", "int32")
    readers = [kio.read(f"{server.url}+{replica.address}/long.scp") for _ in range(2)]
    firsts = [next(reader) for reader in readers]
    assert server.stop(signal.SIGTERM) == 0 and all(map(has_ended, pids))
    assert "cut off" in server.log() and "Traceback" not in server.log()
    (matrix,) = matrices(1, 2000, 80).values()
    for first, reader in zip(firsts, readers, strict=True):
        assert_same([first, *reader], {f"utt{i}": matrix for i in range(200)})
    with pytest.raises(kio.UnavailableError):
        out.close()
    assert not list(root.glob("*out.ark*"))


def test_an_idle_connection_to_the_metrics_is_no_fault_at_shutdown(serve, root):
    server = serve(root, "--metrics-port", 0)
    with socket.create_connection(("127.0.0.1", metrics_port(server))):
        scrape(server)  # by now the first connection is accepted too
        assert server.stop(signal.SIGTERM) == 0
    assert "Traceback" not in server.log()


FORGERY = 'x\n2030-01-01 error [1] forged\r\x1b[2J\u2028\x85" cause="forged\udcff'


@pytest.mark.parametrize("form", ["text", "json"])
def test_failures_are_counted_and_logged_and_no_line_is_forged(serve, root, form):
    server = serve(root, "--metrics-port", 0, "--log-format", form, "--writable", ".")
    with pytest.raises(kio.AccessError):
        kio.load(f"{server.url}/../{FORGERY}")
    lines = server.log().splitlines()
    assert len(lines) == 2 and all(line.isascii() and line.isprintable() for line in lines)
    if form == "json":
        event = json.loads(lines[1])
    else:
        event = {
            name: json.loads(value) for name, value in re.findall(r' (\w+)=("(?:\\.|[^"\\])*")', lines[1])
        }
    assert (event["method"], event["cause"]) == ("Load", "AccessError") and FORGERY in event["error"]

    with pytest.raises(KeyError):
        kio.open(f"{server.url}/x.ark")["gone"]
    with kio.read(f"{server.url}/long.scp") as reader:
        next(reader)
    with kio.create(f"{server.url}/out.ark", "int32") as out:
        out["a"] = out["b"] = 1
    counts = {
        "kio_errors_total AccessError": 1,
        "kio_errors_total MissingKeyError": 1,
        "kio_errors_total KioError": 0,
        "kio_cancelled_calls_total Read": 1,
        "kio_entries_total Write": 2,
        "kio_active_streams": 0,
    }
    eventually(lambda: scrape(server).items() >= counts.items())
    assert server.log().splitlines() == lines


def test_a_line_is_short_enough_that_no_other_worker_can_split_it(serve, root):
    server = serve(root)
    with pytest.raises(kio.AccessError):
        kio.load(f"{server.url}/../{'😀' * 1000}")
    [line] = server.log().splitlines(keepends=True)
    assert len(line) <= select.PIPE_BUF and 'error="../' in line and "outside the served root" in line
