"""A write that is killed, or fails, at each of its system calls in turn."""

import errno
import itertools
import json
import os
import resource
import signal
import subprocess

import pytest

from kio_client.core.backend import Target
from kio_client.core.errors import DataError, StorageError
from kio_server.engine import writers
from tests.support.children import exit_status, fork
from tests.support.small_tables import KIND, ark, batch, contents, local_site, scp

PAIR = Target(KIND, "x.ark", "x.scp")
OLD = ("old", "older")
CALLS = ("open", "writev", "fsync", "link", "rename", "unlink")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A kill loses nothing that the kernel has, and thousands of real syncs would take a minute.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return tmp_path


def start_over(folder, keys):
    for path in folder.iterdir():
        path.unlink()
    if keys:
        (folder / "x.ark").write_bytes(ark(*keys))
        (folder / "x.scp").write_bytes(scp("x.ark", *keys))


def write(groups, published=lambda: None):
    """Flushes after each group of keys but the last."""
    sink = writers.create(local_site(), PAIR)
    for group in groups:
        sink.write(batch(*group))
        sink.commit() if group is groups[-1] else sink.flush()
        published()


def strike(patch, index, fault, calls=CALLS):
    """Puts `fault` in the place of the system call of that index. A write gets half done first."""
    counter = itertools.count()

    def faulty(name, real):
        def call(*args, **kwargs):
            if next(counter) == index:
                if name == "writev":
                    data = b"".join(args[1])
                    os.write(args[0], data[: len(data) // 2])
                fault()
            return real(*args, **kwargs)

        return call

    for name in calls:
        patch.setattr(os, name, faulty(name, getattr(os, name)))


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_at(index, groups, calls=CALLS):
    """How many publications had returned; None if the write has fewer calls."""
    told, tell = os.pipe()

    def child():
        strike(pytest.MonkeyPatch(), index, kill, calls)
        write(groups, lambda: os.write(tell, b"."))

    status = exit_status(fork(child))
    os.close(tell)
    with open(told, "rb") as pipe:
        done = len(pipe.read())
    assert status in (0, -signal.SIGKILL)
    return done if status else None


def states(folder, old, groups):
    """Which table the archive and the script show: 0 for the old one, n after n groups, None if gone."""
    tables = [old, *itertools.accumulate(groups)]
    arks = [ark(*keys) if keys else None for keys in tables]
    scps = [scp("x.ark", *keys) if keys else None for keys in tables]
    files = contents(folder)
    gone = "x.scp" not in files and (old or "x.ark" in files)
    return arks.index(files.get("x.ark")), None if gone else scps.index(files.get("x.scp"))


@pytest.mark.parametrize("old", [OLD, ()])
@pytest.mark.parametrize("groups", [["ab"], ["a", "b", "c", "d"]])
def test_a_kill_at_any_point(folder, old, groups):
    seen = set()
    for index in itertools.count():
        start_over(folder, old)
        if (done := killed_at(index, groups)) is None:
            break
        archive, script = state = states(folder, old, groups)
        seen.add(state)
        if script is None:
            assert done == 0
            whole = {
                ark(*groups[0]),
                scp("x.ark", *groups[0]),
                *([ark(*old), scp("x.ark", *old)] if old else []),
            }
            assert whole <= set(contents(folder).values())
        else:
            assert script >= done
            assert archive == script or archive - 1 == script > 0
        writers.create(local_site(), PAIR).abort()
        assert states(folder, old, groups) == (archive, archive if script is None else script)
        assert contents(folder).keys() <= {"x.ark", "x.scp"}
    assert seen >= {(0, 0), (1, None), (1, 1), (len(groups), len(groups))}


@pytest.mark.parametrize("old", [OLD, ()])
@pytest.mark.parametrize("groups", [["ab"], ["a", "b", "c"]])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()], ids=repr)
def test_an_error_at_any_point(folder, old, groups, error):
    struck, done = [], []

    def fail():
        struck.append(True)
        raise error

    for index in itertools.count():
        start_over(folder, old)
        struck.clear()
        done.clear()
        with pytest.MonkeyPatch.context() as patch:
            strike(patch, index, fail, ("open", "writev", "fsync", "rename"))
            try:
                write(groups, lambda: done.append(True))
                break
            except (StorageError, KeyboardInterrupt):
                pass
        archive, script = states(folder, old, groups)
        assert script >= len(done)
        assert archive == script or archive - 1 == script > 0
        assert contents(folder).keys() <= {"x.ark", "x.scp"}
    assert not struck, "an error went unreported"
    assert index > 10


def test_a_failed_last_rename_puts_the_old_table_back(folder, monkeypatch):
    def fail():
        raise OSError(errno.EIO, "I/O error")

    start_over(folder, OLD)
    before = contents(folder)
    strike(monkeypatch, 2, fail, ["rename"])
    with pytest.raises(StorageError, match=r"x\.scp: i/o error"):
        write(["a"])
    assert contents(folder) == before


@pytest.mark.parametrize("rename", [1, 2])
def test_no_script_is_recovered_for_an_archive_that_was_replaced_since(folder, rename):
    start_over(folder, OLD)
    killed_at(rename, ["a"], ["rename"])
    sink = writers.create(local_site(), Target(KIND, "x.ark"))
    sink.write(batch("z", "y"))
    sink.commit()
    writers.create(local_site(), PAIR).abort()
    assert contents(folder) == {"x.ark": ark("z", "y")}


def test_what_another_version_left_is_kept(folder):
    start_over(folder, OLD)
    killed_at(1, ["a"], ["rename"])
    (folder / ".x.scp.kio-note").write_text(json.dumps({"version": 2}))
    with pytest.raises(DataError, match="another version"):
        writers.create(local_site(), PAIR)
    assert scp("x.ark", *OLD) in contents(folder).values()


def overfill(folder, cause):
    start_over(folder, OLD)
    before = contents(folder)
    sink = writers.create(local_site(), PAIR._replace(ark=str(folder / "x.ark"), scp=str(folder / "x.scp")))
    with pytest.raises(StorageError, match=rf"x\.ark: {cause}"):
        sink.write(batch("a", "b", length=50_000))
    assert contents(folder) == before


def test_a_limit_on_the_size_of_files(folder):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        overfill(folder, "file too large")

    assert exit_status(fork(child)) == 0


@pytest.mark.heavy
def test_a_full_disk(folder):
    (disk := folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], check=True)
    try:
        overfill(disk, "no space left")
    finally:
        subprocess.run(["umount", disk], check=True)
