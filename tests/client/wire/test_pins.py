"""Replicas whose files change, or differ from the start."""

import os
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import kio_client as kio
from kio_client.tables.lookup import opened
from tests.support.archives import matrices, write_table
from tests.support.proxies import Proxy
from tests.support.servers import Server

FILES = 300
"""A version samples only every other one of so many archives."""
KEY = "utt00001"
TABLE = matrices(FILES, rows=1)
REWRITTEN = {KEY: TABLE[KEY] + 1}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    servers = [Server(tmp_path_factory.mktemp(name)) for name in "ab"]
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def shared(servers):
    """One table on two nodes that share their storage, which hard links stand in for."""
    name = f"t{len(os.listdir(servers[0].root))}"
    first, second = (server.root / name for server in servers)
    first.mkdir()
    lines = [write_table(first / f"{key}.ark", {key: value})[0] for key, value in TABLE.items()]
    (first / "x.scp").write_text("".join(lines))
    shutil.copytree(first, second, copy_function=os.link)

    def rewrite():
        """Afterwards the second node has forgotten the old files, as after a restart."""
        write_table(first / f"{KEY}.ark", REWRITTEN)
        assert np.array_equal(kio.open(f"{servers[1].url}/{name}/x.scp")[KEY], REWRITTEN[KEY])

    def url(*nodes):
        return f"kio://{'+'.join(node.address for node in nodes)}/{name}/x.scp"

    return SimpleNamespace(url=url, rewrite=rewrite, folders=(first, second))


def assert_ended(table):
    for _ in range(10):
        with pytest.raises(kio.ChangedError):
            table[KEY]


def test_a_rewrite_ends_the_read_whichever_replica_is_asked(servers, shared):
    tables = [kio.open(shared.url(*servers)) for _ in range(4)]
    pickled = pickle.dumps(tables[0])
    shared.rewrite()
    for table in tables:
        assert_ended(table)
    with pytest.raises(kio.ChangedError):
        pickle.loads(pickled)


def test_the_second_replica_sees_a_rewrite_while_the_first_is_down(servers, shared):
    with Proxy(servers[0]) as first:
        table = kio.open(shared.url(first, servers[1]), options=kio.Options(retry_timeout=0))
    pickled = pickle.dumps(table)
    shared.rewrite()
    assert_ended(table)
    with pytest.raises(kio.ChangedError):
        pickle.loads(pickled)


def test_a_version_alone_shows_which_replica_gave_it_out(servers, shared):
    """That is all that a table of several specifiers passes to a spawned worker."""
    version = bytes(opened(kio.open(shared.url(servers[0]))).version)
    for nodes in (servers, servers[::-1]):
        assert np.array_equal(kio.Table([shared.url(*nodes)], "", None, version)[KEY], TABLE[KEY])
    shared.rewrite()
    for nodes in (servers, servers[::-1]) * 3:
        with pytest.raises(kio.ChangedError, match=servers[0].address):
            kio.Table([shared.url(*nodes)], "", None, version)


def test_a_stream_ends_at_a_rewrite(servers, shared):
    big = matrices(40, 3000, 80, prefix="big")  # so that the server has not read ahead to the small files
    lines = write_table(shared.folders[0] / "big.ark", big) + write_table(
        shared.folders[0] / "pad.ark", matrices(1, prefix="pad")
    )
    script = shared.folders[0] / "x.scp"
    script.write_text("".join(lines) + script.read_text())
    for name in ("big.ark", "pad.ark"):
        os.link(shared.folders[0] / name, shared.folders[1] / name)
    reader = kio.read(shared.url(*servers))
    next(reader)
    shared.rewrite()
    with pytest.raises(kio.ChangedError):
        dict(reader)


@pytest.mark.parametrize("stale_first", [False, True])
def test_opening_warns_of_a_stale_copy_and_the_first_listed_wins(servers, shared, caplog, stale_first):
    script = shared.folders[1] / "x.scp"
    lines = script.read_text().splitlines(keepends=True)
    script.unlink()
    script.write_text("".join(lines[:10]))
    winner, loser = servers[::-1] if stale_first else servers
    table = kio.open(shared.url(winner, loser))
    assert len(table) == len(list(table)) == (10 if stale_first else FILES)
    assert all(np.array_equal(table[KEY], TABLE[KEY]) for _ in range(10))
    [warning] = caplog.messages
    assert "disagree" in warning and loser.address in warning


def test_opening_warns_if_the_first_listed_is_down_and_not_if_all_agree(servers, shared, caplog):
    with Proxy(servers[0]) as first:
        kio.open(shared.url(first, servers[1]))
    assert not caplog.messages
    kio.open(shared.url(first, servers[1]))
    [warning] = caplog.messages
    assert f"{first.address} did not open" in warning
