import pytest

from kio_server.engine.storage.sites.served import ServedSite
from tests.support.small_tables import local_site


@pytest.fixture
def root(tmp_path, monkeypatch):
    (root := tmp_path / "root").mkdir()
    monkeypatch.chdir(root)
    return root


@pytest.fixture(params=["local", "served"])
def site(request, root):
    return local_site() if request.param == "local" else ServedSite(str(root), writable=["."])
