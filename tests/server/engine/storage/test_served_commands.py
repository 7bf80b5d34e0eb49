"""Allowed commands, against a real server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import kio_client as kio
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.served import ServedSite
from tests.support.children import eventually
from tests.support.servers import Server

PROGRAMS = ("cat", "echo", "seq", "sh", "sleep", "tr")
ALLOWED = [f"--allow-command={program}" for program in PROGRAMS]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    (root := folder / "root").mkdir()
    (folder / "outside").write_text("7\n")
    (root / "link").symlink_to("../outside")
    (root / "data").mkdir()
    (root / "data/numbers").write_text("1 2\n")
    return root


@pytest.fixture(scope="module")
def server(root):
    server = Server(root, *ALLOWED, "--map", f"/export/a01={root}", "--writable", "out")
    yield server
    server.stop()


def script(server, command, name="x"):
    (server.root / f"{name}.scp").write_text(f"u {command} |\n")
    return f"scp:{server.url}/{name}.scp"


def numbers(server, command, name="x"):
    return dict(kio.read(script(server, command, name), "int32_vector"))["u"].tolist()


def children(server):
    return psutil.Process(server.process.pid).children()


@pytest.mark.parametrize("path", ["data/numbers", "/export/a01/data/numbers"])
def test_a_pipeline_with_its_paths_mapped(server, path):
    assert numbers(server, f"cat {path} /dev/null | tr 1 3") == [3, 2]


@pytest.mark.parametrize("path", ["../outside", "data/../../outside", "data/../../missing", "link", "{}"])
def test_arguments_are_confined(server, path):
    with pytest.raises(kio.AccessError, match="--also"):
        numbers(server, f"cat {path.format(server.root.parent / 'outside')} | tr 1 3")


def test_arguments_are_confined_to_a_tokens_prefix(root):
    (root / "mine").mkdir()
    (root / "mine/x.scp").touch()
    site = ServedSite(str(root), programs=PROGRAMS).narrowed(["mine"], may_write=False)
    listed = site.open(Filename("mine/x.scp"))
    assert site.open(Filename(command="echo data a/b"), listed).read(99) == b"data a/b\n"
    with pytest.raises(kio.AccessError, match="token"):
        site.open(Filename(command="cat data/numbers | cat"), listed)


def test_refusals(server):
    with pytest.raises(kio.AccessError, match="--allow-command gunzip"):
        numbers(server, "gunzip -c data/numbers | cat")
    with pytest.raises(kio.AccessError, match="no shell"):
        numbers(server, "echo 1; echo 2")
    with pytest.raises(kio.AccessError, match="writable"):
        numbers(server, "echo 1", "out/x")
    with pytest.raises(kio.AccessError, match="request"):
        kio.load(f"{server.url}/echo 1 |", "int32_vector")


def test_a_failure_after_a_whole_value(server):
    with pytest.raises(kio.CommandError, match=r"'u'.*status 1.*missing"):
        numbers(server, "cat data/numbers missing | cat")


@pytest.mark.parametrize(
    ("flag", "limit", "command"),
    [("--max-command-bytes", 1000, "seq -s ' ' 1000000"), ("--max-command-seconds", 0.2, "sleep 300")],
)
def test_the_limits_on_a_command(serve, root, flag, limit, command):
    server = serve(root, *ALLOWED, flag, limit)
    with pytest.raises(kio.LimitError, match=flag):
        numbers(server, command)
    assert children(server) == []


def test_commands_take_turns(serve, root):
    server = serve(root, *ALLOWED, "--max-commands", 1)

    def read(n):
        return numbers(server, f"sh -c 'mkdir turn && sleep 0.05 && rmdir turn && echo {n}'", f"turn{n}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [[0], [1], [2], [3]]


async def test_a_cancelled_call_leaves_no_child(server):
    async def read():
        async with kio.aio.read(script(server, "sleep 300"), "int32_vector") as entries:
            await anext(entries)

    reading = asyncio.create_task(read())
    await asyncio.to_thread(eventually, lambda: children(server))
    reading.cancel()
    await asyncio.to_thread(eventually, lambda: not children(server))
    assert numbers(server, "echo 5") == [5]
