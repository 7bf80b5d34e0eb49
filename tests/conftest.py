import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from kio_server.engine.storage.files import Descriptor
from tests.support.kernels import compiled, implementation, twin, uncompiled  # noqa: F401
from tests.support.minio import minio, s3  # noqa: F401
from tests.support.places import AsyncPlace, Place
from tests.support.servers import Server


def pytest_sessionfinish(session):
    """With NO_SKIPS set, as in CI, a missing program or framework fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nNO_SKIPS is set, and tests were skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def kaldi():
    """Runs a shell line of Kaldi's programs, and returns its stdout as bytes."""
    if not shutil.which("copy-feats"):
        pytest.skip("Kaldi's programs are not on PATH")

    def run(line, stdin=None):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", line], input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout

    return run


@pytest.fixture
def page_cache(tmp_path):
    with (tmp_path / "probe").open("w+b", buffering=0) as file:
        file.write(b"x")
        try:
            Descriptor(os.dup(file.fileno())).read_cached(0, 1)
        except OSError:
            pytest.xfail("this file system cannot tell what is cached, so cached reads take nothing")


@pytest.fixture
def serve():
    """`serve(root, *flags)` starts a Server that ends with the test."""
    servers = []

    def start(root, *flags, **options):
        servers.append(Server(root, *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One writable server for all the tests that need no flags of their own."""
    server = Server(tmp_path_factory.mktemp("served"), "--writable", ".")
    yield server
    server.stop()


@pytest.fixture(params=["local", "remote", "async"])
def place(request, tmp_path, monkeypatch):
    if request.param == "local":
        folder, prefix = tmp_path, ""
    else:
        server = request.getfixturevalue("shared_server")
        folder = Path(tempfile.mkdtemp(dir=server.root))
        prefix = f"{server.url}/{folder.name}/"
    monkeypatch.chdir(folder)
    place = (AsyncPlace if request.param == "async" else Place)(request.param, folder, prefix)
    yield place
    if request.param == "async":
        place.loop.close()
