"""Large inputs and badly behaved clients, against a server's memory and descriptors."""

import hashlib
import subprocess
import sys

import grpc
import numpy as np
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

import kio_client as kio
from kio_client.wire import tables_pb2 as pb
from tests.support.archives import assert_same, matrices, matrix_header, write_table
from tests.support.children import eventually

FEW_DESCRIPTORS = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]


def test_a_300_mb_entry_also_with_grpcs_default_limits(serve, tmp_path):
    matrix = np.arange(75_000_000, dtype=np.int32).view(np.float32).reshape(-1, 100)
    with (tmp_path / "x.ark").open("wb") as file:
        file.writelines([b"large ", matrix_header(*matrix.shape), matrix.data, b"after  [\n 1 ]\n"])
    server = serve(tmp_path)
    (_, value), (after, _) = kio.read(f"{server.url}/x.ark")
    assert after == "after" and np.array_equal(value.view(np.int32), matrix.view(np.int32))

    received = hashlib.sha256()
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        load = channel.unary_stream(
            "/kio.v1.Tables/Load", pb.LoadRequest.SerializeToString, pb.Batch.FromString
        )
        for message in load(pb.LoadRequest(path=b"x.ark:6")):
            received.update(message.payload)
    assert received.digest() == hashlib.sha256(matrix).digest()
    (tmp_path / "x.ark").unlink()


def test_5000_archives_with_256_descriptors(serve, tmp_path):
    table, lines = matrices(5000), []
    for number, (key, matrix) in enumerate(table.items()):
        lines += write_table(tmp_path / f"x.{number}.ark", {key: matrix})
    (tmp_path / "x.scp").write_text("".join(lines))
    url = serve(tmp_path, prefix=FEW_DESCRIPTORS).url
    assert_same(kio.read(f"{url}/x.scp"), table)
    keys = list(table)[::-1]
    assert all(map(np.array_equal, kio.open(f"{url}/x.*.ark").get_many(keys), map(table.get, keys)))

    local = "import kio_client as kio; table = kio.open('x.scp'); assert len(table.get_many(table)) == 5000"
    subprocess.run([*FEW_DESCRIPTORS, sys.executable, "-c", local], cwd=tmp_path, check=True)


STALLING = """
import sys
import kio_client as kio
readers = [kio.read(sys.argv[1]) for _ in range(3)]
print(*(next(reader)[0] for reader in readers), flush=True)
sys.stdin.read()
"""


def test_stalled_and_vanished_clients_cost_little_and_leave_nothing(serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(1, 2000, 80))
    (tmp_path / "x.scp").write_text("".join(f"utt{i} x.ark:9\n" for i in range(20_000)))  # 13 GB to stream
    server = serve(tmp_path)
    process, url = psutil.Process(server.process.pid), f"{server.url}/x.scp"
    table = kio.open(url)
    table["utt0"]
    descriptors, memory = process.num_fds(), []
    for _ in range(4):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", STALLING, url], **pipes) as client:
            assert client.stdout.readline() == b"utt0 utt0 utt0\n"
            eventually(lambda: process.cpu_percent(0.1) < 5)
            memory.append(process.memory_info().rss)
            client.kill()
        eventually(lambda: process.num_fds() <= descriptors + 1)  # grpcio 1.62 keeps the latest socket
    assert max(memory) < 300e6 and memory[-1] < memory[1] + 40e6
    assert table["utt1"].shape == (2000, 80)


def test_health_is_the_standard_service(shared_server):
    with grpc.insecure_channel(shared_server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for service in ("", "kio.v1.Tables"):
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert answer.status == health_pb2.HealthCheckResponse.SERVING
