import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kio_client.core.errors import (
    AccessError,
    CommandError,
    LimitError,
    StorageError,
)
from kio_server.engine.limits import Limits
from kio_server.engine.storage.sites.served import ServedSite
from tests.server.engine.writers.steps import create, write
from tests.support.children import eventually, exit_status, fork
from tests.support.small_tables import ark, batch, contents, local_site, scp

pytestmark = pytest.mark.usefixtures("root")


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
from kio_client.core.backend import Target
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
