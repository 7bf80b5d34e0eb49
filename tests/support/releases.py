"""Runs the code of a released commit, or today's code, in subprocesses."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RELEASES = ["6f4bb4c"]

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = CHECKOUT / "tests/releases/programs"

# An editable install supplies any module that the release lacks, such as today's compiled kernels.
SITECUSTOMIZE = """
import os
import sys
from importlib.machinery import PathFinder


class ReleaseFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] not in ("kio_client", "kio_server"):
            return None
        if spec := PathFinder.find_spec(name, path or [os.path.dirname(__file__)]):
            return spec
        raise ModuleNotFoundError(f"the release has no module {name}", name=name)


sys.meta_path.insert(0, ReleaseFinder)
"""


class Installation:
    """One version of kio: the release that is unpacked in `tree`, or by default today's code."""

    def __init__(self, tree=None):
        self.tree = tree
        self._env = dict(os.environ)
        if tree:
            self._env |= {"PYTHONPATH": str(tree), "KIO_KERNELS": "numpy"}
            self._env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, program, *arguments, cwd=PROGRAMS, env=None):
        """Runs a file of tests/releases/programs, and returns the JSON that it prints."""
        command, env = _command(program, *arguments), self._env | (env or {})
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    @contextmanager
    def serve(self, *flags, env=None):
        """Gives the URL of a `kio serve` process on loopback."""
        command = _command("command", "serve", *flags, "--host", "127.0.0.1", "--port", 0)
        env = self._env | (env or {})
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(command, cwd=PROGRAMS, env=env, stdout=subprocess.PIPE, stderr=log) as server,
        ):
            try:
                line = server.stdout.readline().decode()
                assert line, f"the server did not start: {os.pread(log.fileno(), 1 << 16, 0).decode()}"
                yield line.split()[-1]
            finally:
                server.kill()


def unpack_release(commit, tree):
    """Returns an Installation of the commit in the folder `tree`. Skips the test if git lacks the commit."""
    command = ["git", "archive", commit, "kio_client", "kio_server", "pyproject.toml"]
    try:
        archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"this is not a git checkout with the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(tree)
    (tree / "sitecustomize.py").write_text(SITECUSTOMIZE)
    _write_entry_points(tree)
    return Installation(tree)


def _write_entry_points(tree):
    """Today's entry points may name modules that the release does not have, so its own must hide them."""
    project = tomllib.loads((tree / "pyproject.toml").read_text())["project"]
    lines = []
    for group, entries in {"console_scripts": project["scripts"], **project["entry-points"]}.items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    metadata = tree / f"{project['name'].replace('-', '_')}-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))


def _command(program, *arguments):
    return [sys.executable, str(PROGRAMS / f"{program}.py"), *map(str, arguments)]
