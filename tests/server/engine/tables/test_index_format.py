import random

import pytest

from kio_client import DataError
from kio_client.core.backend import TableRef
from kio_server.engine.tables import index_format
from kio_server.engine.tables.index_builder import build_index
from kio_server.engine.tables.stored_index import index_path
from tests.support.archives import matrices, write_table
from tests.support.stores import MemoryStore


@pytest.fixture(params=["ark", "scp"])
def content(request, tmp_path):
    """An index that was built on a store that has no files."""
    write_table(tmp_path / "a.ark", matrices(3), tmp_path / "a.scp")
    store = MemoryStore()
    for file in tmp_path.iterdir():
        store.put(file.name, file.read_bytes())
    return build_index(store, TableRef(request.param, f"a.{request.param}"))


def test_an_index_reads_back(content):
    index = index_format.parse(content)
    assert (index.shapes.kind, index.shapes.rows.tolist()) == ("float_matrix", [3, 4, 5])
    assert index_format.encode(index) == content


def test_any_cut_or_flipped_bit_is_refused(content):
    for place, byte in enumerate(content):
        for damaged in content[:place], content[:place] + bytes([byte ^ 4]) + content[place + 1 :]:
            with pytest.raises(DataError):
                index_format.parse(damaged)


def test_a_later_version_is_named(content):
    with pytest.raises(DataError, match="version 2 of the format"):
        index_format.parse(index_format.sealed(content[:8] + b"\2" + content[9:-16]))


def test_a_forged_index_is_refused_or_consistent(content):
    draw, refused = random.Random(0), 0
    for _ in range(500):
        body = bytearray(content[:-16])
        body[draw.randrange(len(body))] = draw.choice([0, 1, 127, 128, 255])
        try:
            index = index_format.parse(index_format.sealed(bytes(body)))
        except DataError:
            refused += 1
        else:
            assert len(index.shapes.rows) == index.counts.sum() == 3
    assert 100 < refused < 500


@pytest.mark.parametrize(
    ("table", "path"),
    [
        ("feats.scp", ".kio/feats.scp.index"),
        ("/data/train/text", "/data/train/.kio/text.index"),
        ("exp/ali.*.gz", "exp/.kio/ali.*.gz.index"),
        ("data/split*/1/feats.scp", "data/.kio/split*%2F1%2Ffeats.scp.index"),
    ],
)
def test_where_an_index_lies(table, path):
    assert index_path(table) == path
