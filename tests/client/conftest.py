import tempfile
from pathlib import Path

import pytest

import kio_client as kio
from kio_client.corpora.field_tables import StoredTable
from tests.support.data_dirs import make_data_dir


@pytest.fixture(params=["local", "remote"])
def reach(request):
    """`reach(path)` is how kio gets at a path under `root`: as it is, or through a server."""
    if request.param == "local":
        return str
    server = request.getfixturevalue("shared_server")
    return lambda path: f"{server.url}/{path.relative_to(server.root)}"


@pytest.fixture
def root(shared_server):
    """A folder of the test's own, inside the shared server's."""
    return Path(tempfile.mkdtemp(dir=shared_server.root))


@pytest.fixture
def train(root):
    return make_data_dir(root / "train")


@pytest.fixture
def with_ali(train, reach):
    """Opens the data dir together with its alignments."""
    ali = kio.Field(f"ark:{reach(train.path / 'ali.ark')}", kind="int32_vector")
    return lambda **options: kio.Dataset(reach(train.path), tables={"ali": ali}, **options)


@pytest.fixture
def fetches(monkeypatch):
    """The (table, entries) of every call that a dataset makes to its files."""
    calls, fetch = [], StoredTable.fetch

    def watched(table, *arguments, **options):
        calls.append((table.name, entries := fetch(table, *arguments, **options)))
        return entries

    monkeypatch.setattr(StoredTable, "fetch", watched)
    return calls
