"""Streams that their clients do not read are counted, and give way to calls that wait."""

from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import kio_client as kio
from kio_client.wire import tables_pb2 as pb
from tests.support.archives import assert_same, matrices, write_table
from tests.support.children import eventually
from tests.support.operation import call, connect, scrape

MIB = 1 << 20
READ = pb.ReadRequest(table=pb.Table(container="CONTAINER_SCP", path=b"long.scp"))
(MATRIX,) = matrices(1, 2000, 80).values()
KEYS = [f"utt{i}" for i in range(200)]


@pytest.fixture
def start(serve, tmp_path):
    write_table(tmp_path / "small.ark", matrices(3))
    write_table(tmp_path / "one.ark", {"one": MATRIX})
    (tmp_path / "long.scp").write_text("".join(f"{key} one.ark:4\n" for key in KEYS))
    return lambda *flags: serve(tmp_path, "--metrics-port", 0, "--max-stall-seconds", 0, *flags)


def test_unread_streams_are_counted_and_give_their_memory_to_others(start):
    server = start("--max-inflight-bytes", "16MiB")
    with ExitStack() as stack:

        def unread_stream():
            return call(stack.enter_context(connect(server)), "Read", READ)

        streams = [unread_stream() for _ in range(2)]
        eventually(lambda: scrape(server)["kio_active_streams"] == 2)
        eventually(lambda: scrape(server)["kio_inflight_bytes"] >= 2 * 4 * MATRIX.nbytes)
        assert scrape(server)["kio_errors_total UnavailableError"] == 0  # since nobody waits yet
        write_table(server.root / "large.ark", {"large": (large := np.ones((MIB, 3), np.float32))})
        assert np.array_equal(kio.load(f"{server.url}/large.ark:6"), large)
        with pytest.raises(grpc.RpcError, match="--max-stall-seconds") as caught:
            for stream in streams:
                list(stream)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    eventually(lambda: scrape(server)["kio_inflight_bytes"] == 0)
    assert "Traceback" not in (log := server.log()), log


@pytest.mark.parametrize("limit", [("--max-streams", 2), ("--max-inflight-bytes", "1MiB")])
def test_a_paused_reader_gives_way_and_loses_nothing_and_a_writer_stays(start, limit):
    server = start("--writable", "out", *limit)
    with kio.create(f"{server.url}/out/x.ark", "int32") as out, kio.read(f"{server.url}/long.scp") as paused:
        first = next(paused)

        def is_shed():
            assert_same(kio.read(f"{server.url}/small.ark"), matrices(3))
            return scrape(server)["kio_active_streams"] == 1

        eventually(is_shed)
        assert_same([first, *paused], dict.fromkeys(KEYS, MATRIX))
        out["late"] = 7
    assert dict(kio.read(server.root / "out/x.ark", "int32")) == {"late": 7}
