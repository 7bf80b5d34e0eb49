import errno
import fcntl
import gzip
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kio_client._backend import Target
from kio_client._batch import Encoding, Packed
from kio_client._errors import (
    AccessError,
    BadValueError,
    BusyError,
    ChangedError,
    CommandError,
    DataError,
    LimitError,
    MissingFileError,
    MissingKeyError,
    StorageError,
    UsageError,
)
from kio_server.engine import writers
from kio_server.engine.limits import Limits
from kio_server.engine.sites.served import ServedSite
from tests.support.children import drop_privileges, eventually, exit_status, fork
from tests.support.small_tables import KIND, ark, batch, contents, local_site, scp, vector

PAIR = {"ark": "x.ark", "scp": "x.scp"}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    (root := tmp_path / "root").mkdir()
    monkeypatch.chdir(root)
    return root


@pytest.fixture(params=["local", "served"])
def site(request, root):
    return local_site() if request.param == "local" else ServedSite(str(root), writable=["."])


def create(site, **target):
    return writers.create(site, Target(KIND, **target))


def write(site, entries, **target):
    sink = create(site, **target)
    sink.write(entries)
    sink.commit()


def pair(*keys):
    return {"x.ark": ark(*keys), "x.scp": scp("x.ark", *keys)}


def shown(root):
    return {name: data for name, data in contents(root).items() if not name.startswith(".")}


class TestLayouts:
    def test_an_archive_and_its_script(self, site, root):
        sink = create(site, **PAIR)
        for entries in batch("a", "bb"), batch(), batch("ccc"):
            sink.write(entries)
        assert shown(root) == {}
        sink.commit()
        sink.abort()
        assert contents(root) == pair("a", "bb", "ccc")

    @pytest.mark.parametrize("length", [1, 1000])
    def test_more_pieces_than_one_system_call_takes(self, site, root, length):
        keys = [f"k{i}" for i in range(700)]
        write(site, batch(*keys, length=length), ark="x.ark")
        assert contents(root) == {"x.ark": ark(*keys, length=length)}

    def test_an_empty_table(self, site, root):
        write(site, batch(), **PAIR)
        write(site, batch(), ark="x.gz")
        assert shown(root).items() > pair().items()
        assert subprocess.check_output(["gzip", "-dc", "x.gz"]) == b""

    def test_a_single_object(self, site, root):
        write(site, batch(""), object="x.vec")
        for entries in batch(), batch("", ""), batch("a"):
            with pytest.raises(UsageError, match="single object"):
                write(site, entries, object="x.vec")
        assert contents(root) == {"x.vec": vector("")}

    def test_gzip_is_whole_after_every_flush(self, site, root):
        sink = create(site, ark="x.gz")
        for count in range(1, 5):
            sink.write(batch("abcd"[count - 1]))
            sink.flush()
            assert gzip.decompress(shown(root)["x.gz"]) == ark(*"abcd"[:count])

    @pytest.mark.parametrize(
        ("target", "cause"),
        [
            ({}, "a target is"),
            ({"ark": "x", "object": "y"}, "a target is"),
            ({"ark": "x.gz", "scp": "x.scp"}, "gzipped"),
            ({"ark": "-", "scp": "x.scp"}, "only into a file"),
            ({"ark": "| cat", "scp": "x.scp"}, "only into a file"),
            ({"ark": "x", "scp": "./x"}, "same file"),
            ({"ark": "x\ny", "scp": "x.scp"}, "line end"),
            ({"ark": "x.ark", "scp": "kio://localhost/x.scp"}, "one place"),
            ({"ark": "x.ark:12"}, "offset"),
            ({"ark": "new/"}, "folder"),
            ({"ark": ".x.scp.kio-old"}, "their own files"),
        ],
    )
    def test_targets_that_cannot_work(self, site, root, target, cause):
        with pytest.raises(UsageError, match=cause):
            create(site, **target)
        assert contents(root) == {}

    @pytest.mark.parametrize("target", [Target("wave", "x", text=True), Target("matrix_shape", "x")])
    def test_modes_that_a_kind_lacks(self, site, target):
        with pytest.raises(UsageError, match=target.kind):
            writers.create(site, target)

    @pytest.mark.parametrize(
        ("key", "data", "cause"),
        [
            (b"", bytes(4), "'' cannot"),
            (b"b c", bytes(4), "'b c' cannot"),
            (b"b", bytes(3), "key 'b'.*4 bytes"),
        ],
    )
    def test_a_bad_entry_ends_the_writer(self, site, root, key, data, cause):
        entries = batch("a")
        entries.append(key, Packed(Encoding.FLOAT32, 1, 1, data))
        sink = create(site, **PAIR)
        with pytest.raises(BadValueError, match=cause):
            sink.write(entries)
        with pytest.raises(UsageError, match="closed"):
            sink.commit()
        assert contents(root) == {}


class TestDestinations:
    def test_files_are_published_together_with_few_descriptors(self, site, root):
        keys = [f"k{i}" for i in range(50)]
        (root / "list").write_text("".join(f"{key} {key}.vec\n" for key in keys))
        before, descriptors = contents(root), psutil.Process().num_fds()
        sink = create(site, scp="list")
        sink.write(batch(*keys))
        assert shown(root) == before
        assert psutil.Process().num_fds() < descriptors + 50
        sink.abort()
        assert contents(root) == before
        write(site, batch(*keys, "k0", "k49"), scp="list")
        assert contents(root) == before | {f"{key}.vec": vector(key) for key in keys}

    def test_a_file_that_waits_unlocked_is_not_published_once_another_writer_had_it(self, site, root):
        keys = [f"k{i}" for i in range(20)]
        (root / "list").write_text("".join(f"{key} {key}.vec\n" for key in keys))
        sink = create(site, scp="list")
        sink.write(batch(*keys))
        with pytest.raises(BusyError):
            create(site, object="k19.vec")
        write(site, batch(""), object="k0.vec")
        with pytest.raises(BusyError):
            sink.commit()
        assert contents(root).keys() == {"list", "k0.vec"}
        assert contents(root)["k0.vec"] == vector("")

    def test_keys_that_are_unlisted_or_listed_twice(self, site, root):
        (root / "list").write_text("a a.vec\n")
        with pytest.raises(MissingKeyError, match="'b'"):
            write(site, batch("a", "b"), scp="list")
        assert contents(root).keys() == {"list"}
        write(site, batch("a", "b"), scp="list", permissive=True)
        assert contents(root).keys() == {"list", "a.vec"}
        (root / "list").write_text("a a.vec\na b.vec\n")
        with pytest.raises(DataError, match="two destinations"):
            create(site, scp="list")

    def test_pipes(self, root):
        (root / "list").write_text("a | cat > a.vec\nb | cat > /dev/null; exit 3\n")
        with pytest.raises(CommandError, match=r"key 'b'.*status 3"):
            write(local_site(), batch("a", "b"), scp="list")
        assert contents(root)["a.vec"] == vector("a")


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


class TestInPlace:
    def test_a_pipe_that_logs_much_and_takes_more_than_its_buffer(self, root, capfd):
        write(local_site(), batch("a", "b", length=100_000), ark="| seq 50000 >&2; cat > out")
        assert contents(root) == {"out": ark("a", "b", length=100_000)}
        assert capfd.readouterr().err.count("\n") == 50000

    @pytest.mark.parametrize(
        ("command", "cause"),
        [
            ("| cat > /dev/null; printf 'no %s' room >&2; exit 3", "status 3.*no room"),
            ("| exit 4", "status 4"),
            ("| true", "before it had read all"),
        ],
    )
    def test_a_failing_pipe(self, command, cause):
        with pytest.raises(CommandError, match=cause):
            write(local_site(), batch("a", length=100_000), ark=command)

    def test_an_aborted_pipe_does_not_see_a_clean_end(self, root):
        sink = create(local_site(), ark="| cat > /dev/null && touch finished")
        sink.write(batch("a", length=100_000))
        sink.abort()
        assert contents(root) == {}

    def test_a_forked_child_does_not_hold_a_pipe_open(self, root):
        sink = create(local_site(), ark="| cat > out")
        child = fork(lambda: eventually((root / "committed").exists))
        sink.write(batch("a"))
        sink.commit()
        (root / "committed").touch()
        assert exit_status(child) == 0
        assert contents(root)["out"] == ark("a")

    def test_a_script_reaches_its_pipe_only_once_the_archive_is_there(self, root):
        keys = [f"k{i}" for i in range(10_000)]
        write(local_site(), batch(*keys), ark="x.ark", scp="| read line; cp x.ark seen; cat > /dev/null")
        assert contents(root)["seen"] == ark(*keys)

    def test_a_fifo(self, root):
        os.mkfifo("fifo")
        with ThreadPoolExecutor(1) as pool:
            written = pool.submit(write, local_site(), batch("a", length=100_000), ark="fifo")
            assert (root / "fifo").read_bytes() == ark("a", length=100_000)
            written.result()
        assert os.listdir() == ["fifo"]

    def test_devices(self, root):
        write(local_site(), batch("a"), ark="/dev/null", scp="x.scp")
        assert contents(root) == {"x.scp": scp("/dev/null", "a")}
        with pytest.raises(StorageError, match="/dev/full: no space"):
            write(local_site(), batch("a"), ark="/dev/full")

    def test_stdout_that_is_redirected_to_a_file(self, root, pytestconfig):
        code = """
from kio_client._backend import Target
from kio_server.engine import writers
from tests.support.small_tables import KIND, batch, local_site
for name in "-", "/dev/stdout", "/dev/fd/1":
    print(name)
    sink = writers.create(local_site(), Target(KIND, name))
    sink.write(batch("a"))
    sink.commit()
"""
        with open("out", "wb") as out:
            subprocess.run([sys.executable, "-c", code], stdout=out, check=True, cwd=pytestconfig.rootpath)
        assert contents(root) == {"out": ark("a").join([b"-\n", b"/dev/stdout\n", b"/dev/fd/1\n", b""])}


class TestServed:
    @pytest.fixture
    def site(self, root):
        return ServedSite(str(root), writable=["out"], limits=Limits(max_key_bytes=4, max_entry_bytes=22))

    def test_folders_are_made_and_the_script_is_relative_to_the_root(self, site, root):
        write(site, batch("a"), ark="out/new/x.ark", scp="out/x.scp")
        assert contents(root) == {"out/new/x.ark": ark("a"), "out/x.scp": scp("out/new/x.ark", "a")}

    @pytest.mark.parametrize("name", ["x", "out/../x", "../x", "out/link", "out/fifo", "-", "| touch ran"])
    def test_refusals_also_through_a_list(self, site, root, name):
        (root / "out/link").symlink_to("../x")
        os.mkfifo("out/fifo")
        (root / "out/list").write_text(f"a {name}\n")
        for target in {"ark": name}, {"scp": "out/list"}:
            with pytest.raises(AccessError):
                write(site, batch("a"), **target)
        assert contents(root.parent).keys() == {"root/out/list"}

    def test_a_folder_that_becomes_a_symlink_leads_nowhere(self, site, root):
        sink = create(site, ark="out/sub/x.ark")
        os.mkdir("elsewhere")
        os.rename("out/sub", "out/moved")
        os.symlink("../elsewhere", "out/sub")
        sink.write(batch("a"))
        sink.commit()
        assert os.listdir("elsewhere") == []
        assert os.listdir("out/moved") == ["x.ark"]

    def test_limits(self, site):
        write(site, batch("four"), ark="out/x.ark")
        with pytest.raises(LimitError, match=r"'seven'.*--max-key-bytes"):
            write(site, batch("a", "seven"), ark="out/x.ark")
        with pytest.raises(LimitError, match=r"'a'.*--max-entry-bytes"):
            write(site, batch("a", length=4), ark="out/x.ark")
