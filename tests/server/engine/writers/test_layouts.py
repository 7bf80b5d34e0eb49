import gzip
import subprocess

import psutil
import pytest

from kio_client.core.backend import Target
from kio_client.core.batch import Encoding, Packed
from kio_client.core.errors import (
    BadValueError,
    BusyError,
    CommandError,
    DataError,
    MissingKeyError,
    UsageError,
)
from kio_server.engine import writers
from tests.server.engine.writers.steps import PAIR, create, pair, shown, write
from tests.support.small_tables import ark, batch, contents, local_site, vector

pytestmark = pytest.mark.usefixtures("root")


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
