import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kio_client.core.errors import (
    AccessError,
    BusyError,
    ChangedError,
    MissingFileError,
    UsageError,
)
from tests.server.engine.writers.steps import PAIR, create, pair, shown, write
from tests.support.children import drop_privileges, eventually, exit_status, fork
from tests.support.small_tables import ark, batch, contents, local_site, scp

pytestmark = pytest.mark.usefixtures("root")


class TestPublishing:
    def test_symlinks_and_permissions_stay(self, site, root):
        (real := root / "real.ark").write_bytes(b"old")
        real.chmod(0o664)
        (root / "x.ark").symlink_to("real.ark")
        (root / "x.scp").symlink_to("dangling.scp")
        sink = create(site, **PAIR)
        for key in "abc":
            sink.write(batch(key))
            sink.flush()
            assert real.stat().st_mode & 0o777 == 0o664
        sink.commit()
        assert (root / "x.ark").is_symlink()
        assert real.read_bytes() == ark(*"abc")
        assert (root / "dangling.scp").read_bytes() == scp("x.ark", *"abc")

    def test_the_longest_name(self, site, root):
        write(site, batch("a"), ark="x" * 255)
        assert contents(root) == {"x" * 255: ark("a")}

    def test_a_folder_or_a_missing_one(self, root):
        (root / "folder").mkdir()
        with pytest.raises(UsageError, match="is a folder"):
            create(local_site(), ark="folder")
        with pytest.raises(MissingFileError, match=r"missing/x\.scp"):
            create(local_site(), ark="x.ark", scp="missing/x.scp")
        assert contents(root) == {}

    def test_a_write_protected_file(self, site, root):
        def write():
            drop_privileges()
            with pytest.raises(AccessError, match="write-protected"):
                create(site, ark="x.ark")

        (root / "x.ark").touch(0o444)
        assert exit_status(fork(write)) == 0

    @pytest.mark.parametrize("links", [True, False])
    def test_abort_goes_back_to_the_last_flush(self, site, root, monkeypatch, links):
        def refuse(*_, **__):
            raise OSError(errno.EPERM, "no hard links here")

        if not links:
            monkeypatch.setattr(os, "link", refuse)
        write(site, batch("old"), **PAIR)
        sink = create(site, **PAIR)
        for count in range(1, 6):
            sink.write(batch("abcde"[count - 1]))
            sink.flush()
            sink.flush()
            assert shown(root) == pair(*"abcde"[:count])
        sink.write(batch("f"))
        assert shown(root) == pair(*"abcde")
        sink.abort()
        assert contents(root) == pair(*"abcde")

    def test_flushing_every_entry_writes_each_byte_twice_at_most(self, site, root):
        keys = [f"k{i}" for i in range(30)]
        before = psutil.Process().io_counters().write_chars
        sink = create(site, ark="x.ark")
        for key in keys:
            sink.write(batch(key, length=10_000))
            sink.flush()
        sink.commit()
        written = psutil.Process().io_counters().write_chars - before
        assert contents(root) == {"x.ark": ark(*keys, length=10_000)}
        assert written <= 2 * (root / "x.ark").stat().st_size

    @pytest.mark.parametrize("keep", [os.link, os.rename])
    def test_a_flushed_file_that_somebody_kept_does_not_grow(self, site, root, keep):
        sink = create(site, ark="x.ark")
        for key in "abcd":
            sink.write(batch(key))
            sink.flush()
            if key == "a":
                keep("x.ark", "kept")
        sink.commit()
        assert contents(root) == {"kept": ark("a"), "x.ark": ark(*"abcd")}

    def test_a_flushed_file_that_somebody_cut_is_not_built_on(self, site):
        sink = create(site, ark="x.ark")
        sink.write(batch("a"))
        sink.flush()
        os.truncate("x.ark", 3)
        with pytest.raises(ChangedError):
            sink.write(batch("b"))

    def test_data_is_synced_before_its_rename_and_the_folder_after(self, site, monkeypatch):
        calls, fsync, rename = [], os.fsync, os.rename
        name = lambda number: os.path.basename(os.readlink(f"/proc/self/fd/{number}"))  # noqa: E731
        monkeypatch.setattr(os, "fsync", lambda number: (calls.append(name(number)), fsync(number)))
        monkeypatch.setattr(os, "rename", lambda *names, **at: (calls.append(names[1]), rename(*names, **at)))
        write(site, batch("a"), **PAIR)
        assert calls[:2] == [".x.ark.kio-new", ".x.scp.kio-new"]
        assert calls[-4:] == [b"x.ark", "root", b"x.scp", "root"]


class TestLocks:
    @pytest.mark.parametrize(
        "second", [PAIR, {"ark": "link"}, {"object": "x.scp"}, {"ark": "y.ark", "scp": "x.scp"}]
    )
    def test_a_second_writer_is_refused_and_does_no_harm(self, site, root, second):
        (root / "link").symlink_to("x.ark")
        sink = create(site, **PAIR)
        sink.write(batch("a"))

        def refused():
            with pytest.raises(BusyError, match="another writer"):
                create(site, **second)

        refused()
        assert exit_status(fork(refused)) == 0
        sink.commit()
        assert contents(root) == pair("a") | {"link": ark("a")}
        create(site, **second).abort()

    def test_letting_go_of_a_writer_frees_its_target(self, site, root):
        create(site, **PAIR).write(batch("a"))
        assert contents(root) == {}

    def test_of_racing_writers_one_at_a_time_gets_in(self, site, root):
        inside = []

        def race(key):
            for _ in range(100):
                try:
                    sink = create(site, ark="x.ark")
                except BusyError:
                    continue
                inside.append(key)
                sink.write(batch(key))
                assert inside == [key]
                inside.clear()
                sink.abort()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(race, "abcd"))
        assert contents(root) == {}

    def test_a_forked_child_does_not_disturb_its_parent(self, site, root):
        sink = create(site, **PAIR)
        sink.write(batch("a"))

        def child():
            with pytest.raises(UsageError, match="process that opened it"):
                sink.commit()
            sink.abort()

        assert exit_status(fork(child)) == 0
        sink.commit()
        assert contents(root) == pair("a")

    def test_a_forked_child_does_not_keep_a_dead_writers_lock(self, site, root):
        hold, release = os.pipe()

        def orphan():
            os.close(release)
            (root / "forked").touch()
            os.read(hold, 1)

        def writer():
            sink = create(site, **PAIR)
            sink.write(batch("a"))
            fork(orphan)
            os._exit(0)

        try:
            assert exit_status(fork(writer)) == 0
            eventually((root / "forked").exists)
            write(site, batch("b"), **PAIR)
        finally:
            os.close(hold)
            os.close(release)
        assert contents(root) == pair("b") | {"forked": b""}

    def test_with_no_locks_the_earlier_writer_fails(self, site, root, monkeypatch):
        def unsupported(*_):
            raise OSError(errno.ENOSYS, "no locks here")

        monkeypatch.setattr(fcntl, "flock", unsupported)
        first, second = create(site, **PAIR), create(site, **PAIR)
        first.write(batch("a"))
        second.write(batch("b"))
        with pytest.raises(BusyError):
            first.commit()
        second.commit()
        assert contents(root) == pair("b")
