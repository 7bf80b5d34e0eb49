"""Each limit, on a server whose memory is capped below what the input would take without the limit."""

import gzip
import io
import re
import struct
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue

import grpc
import numpy as np
import psutil
import pytest
import soundfile

import kio_client as kio
from kio_client.core.batch import Encoding
from kio_client.wire import batches
from kio_client.wire import tables_pb2 as pb
from tests.support.archives import assert_same, matrices, matrix_header, write_table
from tests.support.children import eventually, has_ended
from tests.support.operation import call, connect, health, scrape
from tests.support.servers import Server

MIB = 1 << 20
CAP = 1024 * MIB
"""On data mappings. The stacks of threads count too, so the peak of resident memory is checked as well."""
PEAK = 400 * MIB
LIMITS = {
    "entry-bytes": "64MiB",
    "inflight-bytes": "48MiB",
    "key-bytes": 100,
    "line-bytes": 1000,
    "expanded-bytes": "96MiB",
    "index-bytes": "8MiB",
    "recording-bytes": "8MiB",
    "request-keys": 1000,
    "request-bytes": "4MiB",
    "streams": 12,
    "commands": 2,
    "command-bytes": "16MiB",
    "command-seconds": 1,
    "stall-seconds": 0.3,
}
FLOATS = np.arange(7 * MIB, dtype=np.float32).reshape(-1, 128)
"""Two of these do not fit in flight."""


def start_capped(tmp_path_factory, limits):
    root = tmp_path_factory.mktemp("capped")
    write_table(root / "small.ark", matrices(3))
    write_table(root / "large.ark", {"large": FLOATS})
    (root / "large.scp").write_text("".join(f"utt{i} large.ark:6\n" for i in range(3)))
    flags = [word for name, value in limits.items() for word in (f"--max-{name}", value)]
    return Server(
        root,
        *("--writable", "out", "--allow-command", "yes", "--allow-command", "sleep"),
        *("--metrics-port", 0, *flags),
        prefix=["sh", "-c", f'ulimit -d {CAP >> 10} && exec "$@"', "sh"],
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    server = start_capped(tmp_path_factory, LIMITS)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """For tests in which no time limit is meant to be reached, however busy the machine is."""
    server = start_capped(tmp_path_factory, LIMITS | {"stall-seconds": 600, "command-seconds": 600})
    yield server
    server.stop()


@pytest.fixture
def server(request):
    """A capped server, which must be well after the test."""
    capped = request.getfixturevalue(getattr(request, "param", "capped"))
    yield capped
    assert_same(kio.read(f"{capped.url}/small.ark"), matrices(3))
    eventually(lambda: (now := scrape(capped))["kio_active_streams"] == now["kio_inflight_bytes"] == 0)
    status = Path(f"/proc/{capped.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 < PEAK


with_no_time_limits = pytest.mark.parametrize("server", ["patient"], indirect=True)


def sparse(head, size):
    def make(path):
        with path.open("wb") as file:
            file.write(head)
            file.truncate(len(head) + size)

    return make


def gzipped(head, unit, size):
    """Gzip members may be joined, so a vast file is cheap to make."""

    def make(path):
        member = gzip.compress(unit * (MIB // len(unit)), 1)
        path.write_bytes(gzip.compress(head) + member * (size // MIB))

    return make


def compressed(rows, cols):
    return sparse(b"k \0BCM3 " + struct.pack("<ffii", 1, 1, rows, cols), rows * cols)


def silent_flac(path):
    """Its header claims 4 GiB of samples."""
    soundfile.write(buffer := io.BytesIO(), np.zeros(16, np.int16), 16000, format="FLAC")
    flac = bytearray(buffer.getvalue())
    flac[22:26] = (1 << 31).to_bytes(4, "big")
    path.with_suffix(".flac").write_bytes(flac)
    path.write_text(f"k {path.stem}.flac\n")


def many_names(path):
    """Each line names the same archive in another way, and so adds a file to the table."""
    lines = (f"{i} {i:0900}/../small.ark:9\n" for i in range(6000))
    path.write_bytes(gzip.compress("".join(lines).encode(), 1))


def stream(url):
    for _ in kio.read(url):
        pass


def look_up(url):
    table = kio.open(url)
    table[next(iter(table))]


ENTRY = b"k " + matrix_header(1, 1) + bytes(4)
PAST = {
    "entry.ark": ("entry-bytes", sparse(b"k " + matrix_header(MIB, 512), 2 * CAP), stream, look_up),
    "entry.ark.gz": (
        "entry-bytes",
        gzipped(b"k " + matrix_header(MIB, 512), b"\0", 2 * CAP),
        stream,
        look_up,
    ),
    "flac.scp": ("entry-bytes", silent_flac, stream),
    "never.ark": ("inflight-bytes", sparse(b"k " + matrix_header(MIB, 15), 60 * MIB), stream, look_up),
    "text.ark.gz": ("inflight-bytes", gzipped(b"k [\n", b"1 2 3 4\n", 2 * CAP), stream, look_up),
    "object.gz": ("inflight-bytes", gzipped(matrix_header(MIB, 512), b"\0", 2 * CAP), kio.load),
    "key.ark.gz": ("key-bytes", gzipped(b"", b"k", 2 * CAP), stream, look_up),
    "key.scp": ("key-bytes", lambda path: path.write_text("k" * 101 + " small.ark:9\n"), stream, look_up),
    "line.scp.gz": ("line-bytes", gzipped(b"k ", b"x", 2 * CAP), stream, look_up),
    "line.scp": ("line-bytes", lambda path: path.write_text(f"k {'x' * 1001}\n"), stream, look_up),
    "bomb.ark.gz": (
        "expanded-bytes",
        gzipped(b"", b"k " + matrix_header(256, 256) + bytes(MIB // 4), 2 * CAP),
        stream,
        kio.open,
    ),
    "index.ark.gz": ("index-bytes", gzipped(b"", ENTRY, 2 * CAP), kio.open),
    "index.scp.gz": ("index-bytes", gzipped(b"", b"k small.ark:9\n", 2 * CAP), kio.open),
    "names.scp.gz": ("index-bytes", many_names, stream, kio.open),
    "endless.scp": ("command-bytes", lambda path: path.write_text("k yes |\n"), stream),
    "asleep.scp": ("command-seconds", lambda path: path.write_text("k sleep 300 |\n"), stream),
    "list.gz": (
        "index-bytes",
        gzipped(b"", b"k x\n", 2 * CAP),
        lambda url: kio.create(f"scp:{url}", "int32"),
    ),
}


@pytest.mark.parametrize(
    ("server", "name"),
    [
        pytest.param(
            "capped" if limit == "command-seconds" else "patient",
            name,
            marks=[pytest.mark.heavy] * name.endswith("gz"),
        )
        for name, (limit, *_) in PAST.items()
    ],
    indirect=["server"],
)
def test_an_input_past_a_limit(server, name):
    limit, make, *attempts = PAST[name]
    make(server.root / name)
    for attempt in attempts:
        with pytest.raises(kio.LimitError, match=f"--max-{limit}"):
            attempt(f"{server.url}/{name}")


def test_requests_past_a_limit(server):
    table = kio.open(f"{server.url}/small.ark")
    assert len(table.get_many(["utt00000"] * 1000)) == 1000
    with pytest.raises(kio.LimitError, match="--max-request-keys"):
        table.get_many(["utt00000"] * 1001)
    with pytest.raises(kio.LimitError, match="--max-request-bytes"):
        table.get_many(["x" * 5 * MIB])


@pytest.mark.parametrize(("size", "limit"), [(2 * CAP, "entry-bytes"), (60 * MIB, "inflight-bytes")])
def test_an_upload_is_refused_at_its_first_message(server, size, limit):
    requests = [
        pb.WriteRequest(target=pb.Target(ark=b"out/upload.ark", kind=pb.KIND_BLOB)),
        pb.WriteRequest(
            batch=pb.Batch(keys=[b"k"], encodings=[Encoding.BYTES], rows=[size], cols=[1], sizes=[size])
        ),
    ]
    with connect(server) as channel, pytest.raises(grpc.RpcError, match=f"--max-{limit}") as caught:
        list(channel.stream_stream("/kio.v1.Tables/Write")(each.SerializeToString() for each in requests))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not list(server.root.glob("out/*upload*"))


def test_plain_expansion_counts(server):
    def read(name):
        with connect(server) as channel:
            answers = call(channel, "Read", pb.ReadRequest(table=pb.Table(path=name), plain=True))
            return sum(len(batches.parse(answer)[1]) for answer in answers)

    compressed(MIB, 12)(server.root / "expands.ark")
    compressed(MIB, 2)(server.root / "fits.ark")
    assert read(b"fits.ark") == 8 * MIB
    with pytest.raises(grpc.RpcError, match="--max-inflight-bytes"):
        read(b"expands.ark")


def test_the_index_cache_forgets_the_least_recently_used(server):
    def builds(number):
        before = scrape(server)["kio_cache_misses_total indexes"]
        assert len(kio.open(f"{server.url}/cached.{number}.scp")) == 50_000
        return scrape(server)["kio_cache_misses_total indexes"] - before

    for number in range(3):  # two fit
        (server.root / f"cached.{number}.scp").write_text(
            "".join(f"{i:012} small.ark:9\n" for i in range(50_000))
        )
    assert [builds(number) for number in (0, 1, 0, 2, 0, 1)] == [1, 1, 0, 1, 0, 1]
    with pytest.raises(kio.LimitError, match="--max-index-bytes"):
        kio.open(f"{server.url}/cached.*.scp")


@pytest.mark.heavy
def test_the_cache_of_recordings_is_bounded(server):
    member = gzip.compress(matrix_header(4096, 256) + bytes(4 * MIB), 1)
    for number in range(300):
        (server.root / f"recording.{number}.gz").write_bytes(member)
    (server.root / "recordings.scp").write_text("".join(f"{i} recording.{i}.gz[0:1]\n" for i in range(300)))
    assert [value.shape for _, value in kio.read(f"{server.url}/recordings.scp")] == [(2, 256)] * 300


def test_past_the_limit_on_streams_clients_back_off_and_finish(server):
    with connect(server) as channel, ThreadPoolExecutor(1) as pool:
        writers = [kio.create(f"{server.url}/out/open.{number}.ark", "int32") for number in range(12)]
        for method in ("Fetch", "Get"):
            with pytest.raises(grpc.RpcError, match="--max-streams") as caught:
                list(call(channel, method, pb.FetchRequest()))
            assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        assert "SERVING" in health(server.url)
        refusals = scrape(server)["kio_errors_total UnavailableError"]
        reading = pool.submit(lambda: list(kio.read(f"{server.url}/small.ark")))
        eventually(lambda: scrape(server)["kio_errors_total UnavailableError"] > refusals + 1)
        writers.pop().close()
        assert_same(reading.result(), matrices(3))
    for writer in writers:
        writer.close()


@pytest.mark.heavy
@with_no_time_limits
def test_past_the_limit_on_commands_calls_wait(server):
    (server.root / "turns.scp").write_text("k sleep 0.3 |\n")
    most = 0
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(dict, kio.read(f"{server.url}/turns.scp", "token_vector")) for _ in range(8)]
        while not all(read.done() for read in reads):
            most = max(
                most, sum(not has_ended(each.pid) for each in psutil.Process(server.process.pid).children())
            )
        assert [read.result() for read in reads] == [{"k": []}] * 8
    assert most == 2


@pytest.mark.heavy
@with_no_time_limits
def test_readers_and_writers_of_large_entries_take_turns(server):
    def read(_):
        return [np.array_equal(value, FLOATS) for _, value in kio.read(f"{server.url}/large.scp")]

    def write(number):
        kio.save(f"{server.url}/out/turn.{number}.mat", FLOATS)
        return np.array_equal(kio.load(server.root / f"out/turn.{number}.mat"), FLOATS)

    with ThreadPoolExecutor(20) as pool:
        writes = [pool.submit(write, number) for number in range(4)]
        assert list(pool.map(read, range(16))) == [[True] * 3] * 16
        assert all(write.result() for write in writes)


def test_a_stalled_reader_gives_up_its_bytes_and_is_told_to_resume(server):
    with connect(server) as channel:
        stalled = call(channel, "Read", pb.ReadRequest(table=pb.Table(path=b"large.ark")))
        next(stalled)
        eventually(lambda: scrape(server)["kio_inflight_bytes"] >= FLOATS.nbytes)
        assert np.array_equal(kio.load(f"{server.url}/large.ark:6"), FLOATS)
        with pytest.raises(grpc.RpcError) as caught:
            list(stalled)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_stalled_upload_gives_up_its_bytes(server):
    requests = SimpleQueue()
    requests.put(pb.WriteRequest(target=pb.Target(ark=b"out/stalled.ark", kind=pb.KIND_BLOB)))
    requests.put(pb.WriteRequest(batch=pb.Batch(keys=[b"k"], sizes=[40 * MIB])))
    with connect(server) as channel:
        write = channel.stream_stream("/kio.v1.Tables/Write", pb.WriteRequest.SerializeToString)
        answers = write(iter(requests.get, None))
        eventually(lambda: scrape(server)["kio_inflight_bytes"] == 40 * MIB)
        assert np.array_equal(kio.load(f"{server.url}/large.ark:6"), FLOATS)
        requests.put(None)
        with pytest.raises(grpc.RpcError, match="--max-inflight-bytes"):
            list(answers)
    assert not list(server.root.glob("out/*stalled*"))


SLOW_DISK = """
import os, sys, time
from kio_server.cli import main
from kio_server.engine.storage.files import File

def read(file, offset, size, read=File.read):
    while file.path.endswith(b"/slow.ark") and os.path.exists(os.environ["BRAKE"]):
        time.sleep(0.02)
    return read(file, offset, size)

File.read = read
del sys.argv[1:4]
main()
"""


@pytest.fixture
def slow(serve, tmp_path, request):
    """A server that cannot read slow.ark for as long as the file `brake` exists."""
    for name in ("slow.ark", "quick.ark"):
        write_table(tmp_path / name, matrices(3))
    (brake := tmp_path / "brake").touch()
    flags = ("--metrics-port", 0, "--workers", getattr(request, "param", 1))
    server = serve(tmp_path, *flags, prefix=[sys.executable, "-c", SLOW_DISK], env={"BRAKE": str(brake)})
    return server, brake


def test_clients_of_a_slow_disk_share_one_index_and_stall_nobody(slow):
    server, brake = slow
    with ThreadPoolExecutor(48) as pool:
        opening = [pool.submit(kio.open, f"{server.url}/slow.ark") for _ in range(48)]
        try:
            eventually(lambda: scrape(server)["kio_active_streams"] == 48)
            assert_same(kio.open(f"{server.url}/quick.ark").items(), matrices(3))
            assert not any(each.done() for each in opening)
        finally:
            brake.unlink()
        assert [len(each.result()) for each in opening] == [3] * 48
    assert scrape(server)["kio_cache_misses_total indexes"] == 2


@pytest.mark.heavy
@pytest.mark.parametrize("slow", [2], indirect=True)
def test_a_long_first_call_is_tried_again_when_its_server_dies(slow):
    """Workers are forked anew at once, whereas a busy machine may take 5 s to start a whole server."""
    server, brake = slow
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(kio.open, f"{server.url}/slow.ark", options=kio.Options(connect_timeout=5))
        eventually(lambda: scrape(server)["kio_active_streams"] == 1)
        assert not wait([opening], 5.5).done
        for worker in psutil.Process(server.process.pid).children():
            worker.kill()
        brake.unlink()
        assert len(opening.result()) == 3
