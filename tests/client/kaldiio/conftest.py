import tempfile
from pathlib import Path

import pytest


@pytest.fixture(params=["local", "served"])
def at(request, tmp_path, monkeypatch):
    """What stands before the name of a file in the working directory, for kio to reach it."""
    if request.param == "local":
        monkeypatch.chdir(tmp_path)
        return ""
    server = request.getfixturevalue("shared_server")
    folder = Path(tempfile.mkdtemp(dir=server.root))
    monkeypatch.chdir(folder)
    return f"{server.url}/{folder.name}/"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
