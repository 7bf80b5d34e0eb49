"""A folder appears whole or not at all, and replaces only what its writer could replace anyway."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import kio_client as kio
from kio_client.core.backend import FolderTable, Target
from kio_client.core.batch import Batch, Encoding
from kio_server.engine import writers
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.writers import claims
from tests.support.children import drop_privileges, eventually, exit_status, fork
from tests.support.data_dirs import make_data_dir

SAVE = """
import sys, kio_client as kio
def wait(count):
    print(flush=True)
    sys.stdin.read()
kio.Dataset(sys.argv[1]).subset([0, 1]).save(sys.argv[2], shards=2, overwrite=True, progress=wait)
"""


def start(site, name, word=b"word", overwrite=True):
    sink = writers.create(site, Target("", folder=name, overwrite=overwrite))
    for table in ("text", "words.scp"):
        sink.select(FolderTable(table, "token"))
        sink.write(Batch("token", [b"key"], [Encoding.BYTES], [1], [1], [word]))
    return sink


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def served(tmp_path):
    return ServedSite(str(tmp_path), writable=["out"], secrets=[str(tmp_path / "out/keys/tokens")])


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_kill_at_any_step_loses_nothing(served, tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(claims, "_renameat2", lambda *arguments: -1)
    out, states = tmp_path / "out", {}
    for word in (b"new", b"old"):
        start(served, "out/x", word).commit()
        states[word] = files(out / "x")

    def save_until(last):
        steps = itertools.count()

        def counted(call):
            def step(*arguments, **options):
                if next(steps) == last:
                    os.kill(os.getpid(), signal.SIGKILL)
                return call(*arguments, **options)

            return step

        os.rename, os.unlink, os.rmdir = map(counted, (os.rename, os.unlink, os.rmdir))
        start(served, "out/x", b"new").commit()

    outcomes = []
    while status := exit_status(fork(lambda: save_until(len(outcomes)))):
        assert status == -signal.SIGKILL
        outcomes.append(found := files(out / "x"))
        with pytest.raises(kio.UsageError, match="exists"):
            start(served, "out/x", overwrite=False)
        assert files(out / "x") == (found or states[b"old"]) and os.listdir(out) == ["x"]
        start(served, "out/x", b"old").commit()
    gap = [] if can_swap else [{}]
    assert [state for state, _ in itertools.groupby(outcomes)] == [states[b"old"], *gap, states[b"new"]]
    assert os.listdir(out) == ["x"]


@pytest.mark.parametrize("place", ["local", "remote"], indirect=True)
def test_a_killed_save_leaves_the_old_dir(place):
    old = make_data_dir(place.folder / "train")
    before, data = files(old.path), kio.Dataset(old.path).subset([2])
    command = [sys.executable, "-c", SAVE, old.path, place.path("train")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline()
        eventually(lambda: list(place.folder.glob(".train.kio-new/*.ark")))
        with pytest.raises(kio.BusyError):
            data.save(place.path("train"), overwrite=True)
        client.kill()
    assert files(old.path) == before

    def saved():
        with suppress(kio.BusyError):
            return data.save(place.path("train"), overwrite=True) is None

    eventually(saved)
    assert kio.Dataset(old.path).keys() == old.keys[2:3] and os.listdir(place.folder) == ["train"]


def test_a_full_disk_leaves_the_old_dir(serve, tmp_path):
    old = make_data_dir(tmp_path / "train", [4000] * 3, dim=40)
    before, server = files(tmp_path), serve(tmp_path, "--writable", ".", prefix=["prlimit", "--fsize=100000"])
    with pytest.raises(kio.StorageError, match="too large"):
        kio.Dataset(old.path).save(f"{server.url}/train", overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("prefixes", "may_write", "name", "message"),
    [
        (None, True, "x", "no writable folder"),
        (None, True, "out", "no writable folder"),
        (None, True, "out/../../x", "outside the served root"),
        (None, True, "out/link", "no writable folder"),
        (None, False, "out/x", "read-only"),
        (["out/team"], True, "out/x", "outside the paths that the token allows"),
        (["out/team"], True, "out/team", "Name a folder inside it"),
        (None, True, "out/keys", "the server's own files"),
    ],
)
def test_a_folder_stays_within_what_the_caller_may_write(
    served, tmp_path, prefixes, may_write, name, message
):
    for folder in ("private", "out/team", "out/keys"):
        (tmp_path / folder).mkdir()
        for file in ("text", "tokens"):
            (tmp_path / folder / file).write_text("kept")
    (tmp_path / "out/link").symlink_to("../private")
    before = files(tmp_path)
    with pytest.raises(kio.AccessError, match=message):
        start(served.narrowed(prefixes, may_write), name)
    assert files(tmp_path) == before
    start(served.narrowed(["out/team"], True), "out/team/new/x").commit()
    assert dict(kio.read(tmp_path / "out/team/new/x/words.scp", "token")) == {"key": "word"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "split4").mkdir(), "never deletes"),
        (lambda folder: (folder / ".kio/link").symlink_to("../text"), "never deletes"),
        (lambda folder: (folder / "text").chmod(0o444), "write-protected"),
        (lambda folder: (folder / "text").unlink(), "no data dir"),
        (lambda folder: (folder / "a.flac").write_text("kept"), "holds recordings, such as a.flac"),
        (lambda folder: (shutil.rmtree(folder), folder.write_text("kept")), "is a file"),
    ],
)
def test_only_a_data_dir_of_plain_files_is_replaced(served, tmp_path, change, message):
    def refused():
        drop_privileges()
        start(served, "out/x").commit()
        sink = start(served, "out/x", b"new")
        change(tmp_path / "out/x")
        before = {name: data for name, data in files(tmp_path).items() if "/.x." not in name}
        for attempt in (sink.commit, lambda: start(served, "out/x")):
            with pytest.raises(kio.KioError, match=message):
                attempt()
        assert files(tmp_path) == before

    assert exit_status(fork(refused)) == 0


def test_a_replaced_dir_stays_private(served, tmp_path):
    (tmp_path / "out/x").mkdir(0o700)
    start(served, "out/x", overwrite=False).commit()
    assert (tmp_path / "out/x").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "step",
    [
        lambda sink: sink.flush(),
        lambda sink: sink.select(FolderTable("text", "int32")),
        *(
            lambda sink, name=name: sink.select(FolderTable(name, "token"))
            for name in ("", "../y", "a/b", ".kio", "a b.scp", "a|", "text\n", "a.ark", "a.gz")
        ),
        lambda sink: [sink.select(FolderTable(f"t{number}", "token")) for number in range(100)],
    ],
)
def test_a_wrong_step_ends_the_write(served, tmp_path, step):
    with pytest.raises((kio.UsageError, kio.LimitError)):
        step(start(served, "out/x"))
    assert os.listdir(tmp_path / "out") == []
