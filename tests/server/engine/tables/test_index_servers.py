"""Stored indexes with replicas, tokens and --index-dir, and large scripts that have no index."""

import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import CONTENT, Detail, content_hash, covers_all
from kio_client.tables.routing import open_table
from kio_client.wire.balancing import Balancer
from tests.support.archives import assert_same, matrices, until_error, write_table
from tests.support.indexes import flip_bit, index, offset_in, write_wave
from tests.support.operation import scrape
from tests.support.servers import Server

TABLE = matrices(40, rows=100, cols=50)
TOKEN, NARROW_TOKEN = "w" * 32, "n" * 32


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    servers = [Server(tmp_path_factory.mktemp(name), "--metrics-port", 0) for name in "ab"]
    yield servers
    for server in servers:
        server.stop()


def copied(replicas, name, table, monkeypatch):
    """Indexes a table on the first replica, and copies all to the second. Returns the URL and the lines."""
    first, second = (server.root / name for server in replicas)
    first.mkdir()
    monkeypatch.chdir(first)
    lines = write_table("a.ark", table, "a.scp")
    index("a.scp")
    shutil.copytree(first, second)
    return f"scp:{replicas[0].url}+{replicas[1].address}/{name}/a.scp", lines


def test_a_bad_block_is_read_from_another_replica_and_logged_and_counted(replicas, monkeypatch):
    url, lines = copied(replicas, "rot", TABLE, monkeypatch)
    # The balancer chooses at random, and might never ask the damaged replica for the bad block.
    monkeypatch.setattr(Balancer, "ordered", lambda self, addresses, in_order: addresses)
    flip_bit("a.ark", offset_in(lines[20]) + 5000)
    with kio.open(url) as table:
        for _ in range(3):
            assert_same(kio.read(url), TABLE)
            assert_same(((key, table[key]) for key in TABLE), TABLE)
            assert np.array_equal(table["utt00020"], table["utt00020"])
        assert "a.ark: bytes 393216 to 409599" in replicas[0].log()
        deadline = time.monotonic() + 20
        while not scrape(replicas[0])["kio_index_mismatches_total block"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert scrape(replicas[1])["kio_index_mismatches_total block"] == 0

        flip_bit(replicas[1].root / "rot/a.ark", offset_in(lines[20]) + 5000)
        with pytest.raises(kio.StorageError, match=r"a\.ark: bytes 393216 to 409599 .*`kio index` again"):
            table["utt00020"]


def test_a_read_waits_for_the_good_copy_while_its_server_restarts(replicas, monkeypatch):
    url, lines = copied(replicas, "restart", TABLE, monkeypatch)
    flip_bit("a.ark", offset_in(lines[20]) + 5000)
    with kio.open(url) as table, ThreadPoolExecutor(1) as thread:
        replicas[1].stop()
        thread.submit(replicas[1].start)
        assert np.array_equal(table["utt00020"], TABLE["utt00020"])


@pytest.mark.parametrize("second", ["indexed again", "without an index"])
def test_a_copy_that_differs_outside_the_sample_is_not_read(replicas, monkeypatch, second):
    large = matrices(200, rows=500, cols=50)
    name = second.split()[0]
    url, lines = copied(replicas, name, large, monkeypatch)
    monkeypatch.chdir(replicas[1].root / name)
    flip_bit("a.ark", 560_000)
    shutil.rmtree(".kio")
    if second == "indexed again":
        index("a.scp")
    one, other = (open_table(f"scp:{each.url}/{name}/a.scp", "", None).version for each in replicas)
    assert one[CONTENT] == other[CONTENT]
    with kio.open(url) as table:
        for _ in range(4):
            assert np.array_equal(table["utt00005"], large["utt00005"])
    assert offset_in(lines[5]) < 560_000 < offset_in(lines[6])


def test_an_index_dir_serves_a_read_only_corpus_within_each_token(tmp_path, monkeypatch, serve):
    root, indexes = tmp_path / "root", tmp_path / "indexes"
    for folder in "open", "secret":
        (root / folder).mkdir(parents=True)
    monkeypatch.chdir(root)
    lines = write_table("secret/a.ark", TABLE)
    Path("open/a.scp").write_text("".join(lines).replace("a.ark", "secret/a.ark"))
    index("--output", indexes, "open/a.scp", root / "secret/a.ark")
    assert not list(root.rglob(".kio"))
    (tmp_path / "tokens").write_text(f"{TOKEN} read-write\n{NARROW_TOKEN} prefix=open\n")
    server = serve(root, "--index-dir", indexes, "--token-file", tmp_path / "tokens", "--writable", "secret")

    narrow = open_table(f"scp:{server.url}/open/a.scp", "", kio.Options(token=NARROW_TOKEN))
    assert covers_all(narrow.version)
    for detail in Detail.VALUES, Detail.SHAPES:
        with pytest.raises(kio.AccessError, match="outside the paths that the token allows"):
            list(narrow.scan(detail))
    with pytest.raises(kio.AccessError):
        open_table(f"ark:{server.url}/secret/a.ark", "", kio.Options(token=NARROW_TOKEN))

    monkeypatch.setenv("KIO_TOKEN", TOKEN)
    flip_bit("secret/a.ark", 100_000)
    for name in f"scp:{server.url}/open/a.scp", f"ark:{server.url}/secret/a.ark":
        with pytest.raises(kio.StorageError, match="do not match"):
            list(kio.read(name))
    with kio.create(f"ark:{server.url}/secret/a.ark") as writer:
        writer["new"] = TABLE["utt00000"]
    assert [file.name for file in indexes.rglob("*.index")] == ["a.scp.index"]


def test_the_inputs_of_a_command_are_checked_and_an_index_allows_no_command(replicas, monkeypatch):
    monkeypatch.chdir(replicas[0].root)
    samples = write_wave("in put.wav", 20_000)
    Path("wav.scp").write_text("w head -c 99999 'in put.wav' | cat |\n")
    index("wav.scp")
    version = open_table("wav.scp", "", None).version
    assert (bool(content_hash(version)), covers_all(version)) == (True, False)
    assert np.array_equal(dict(kio.read("wav.scp"))["w"].data[0], samples)
    with pytest.raises(kio.AccessError, match="--allow-command"):
        list(kio.read(f"scp:{replicas[0].url}/wav.scp"))
    flip_bit("in put.wav", 30_000)
    with pytest.raises(kio.StorageError, match=r"in put\.wav: bytes 16384"):
        list(kio.read("scp,p:wav.scp"))


@pytest.mark.parametrize("served", [False, True])
def test_the_file_of_a_decoding_pipe_is_checked_and_the_fingerprint_stays(replicas, monkeypatch, served):
    folder = replicas[0].root / f"pipes-{served}"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for key in "ab":
        write_wave(f"{key}.wav", 30_000)
    Path("wav.scp").write_text("a cat a.wav |\nb cat b.wav |\n")
    name = f"scp:{replicas[0].url}/{folder.name}/wav.scp" if served else "scp:wav.scp"
    before = open_table(name, "", None).version
    index("wav.scp")
    after = open_table(name, "", None).version
    assert (after[CONTENT], covers_all(after)) == (before[CONTENT], True)
    flip_bit("b.wav", 40_000)
    good, error = until_error(kio.read(name), kio.StorageError)
    assert [key for key, _ in good] == ["a"]
    assert "b.wav: bytes 32768" in error


@pytest.mark.parametrize("served", [False, True])
def test_a_file_beyond_those_that_are_pinned_cannot_be_replaced_unnoticed(replicas, monkeypatch, served):
    folder = replicas[0].root / f"many-{served}"
    folder.mkdir()
    monkeypatch.chdir(folder)
    write_wave("last.wav", 100)
    new = write_wave("new.wav", 200, seed=1)
    os.utime("new.wav", (1, 1))
    Path("wav.scp").write_text("".join(f"u{i} {folder}/{i}.wav\n" for i in range(10_000)) + "last last.wav\n")
    name = f"scp:{replicas[0].url}/{folder.name}/wav.scp" if served else "scp:wav.scp"
    table = kio.open(name, "wave")
    assert table["last"].data.shape == (1, 100)
    time.sleep(0.02)  # the kernel's times for files advance in steps
    Path("new.wav").replace("last.wav")

    later = kio.open(name, "wave")
    assert np.array_equal(later["last"].data[0], new)
    for earlier in table, pickle.loads(pickle.dumps(table)):
        with pytest.raises(kio.ChangedError, match=r"last\.wav changed"):
            earlier["last"]


def test_a_stream_that_reconnects_sees_that_an_unpinned_file_was_replaced(tmp_path, serve, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wave("long.wav", 500_000)  # so that the server cannot read ahead to the last file
    write_wave("last.wav", 100)
    lines = [f"long{i} long.wav" for i in range(60)] + [f"u{i} {i}.wav" for i in range(10_000)]
    Path("wav.scp").write_text("\n".join([*lines, "last last.wav"]))
    server = serve(tmp_path)
    reader = kio.read(f"scp,p:{server.url}/wav.scp", "wave")
    next(reader)
    server.stop()
    time.sleep(0.02)  # the kernel's times for files advance in steps
    write_wave("last.wav", 100, seed=1)
    server.start()
    with pytest.raises(kio.ChangedError, match=r"last\.wav changed"):
        list(reader)
