"""The kernels build under other interpreters, and a build for the stable ABI runs under older ones."""

import json
import os
import shutil
import sys

import pytest

from tests.support.checkout import ROOT, program, run

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

# It loads the extensions by their paths, since the packages import grpc, which a builder need not have.
DECLINE = """
import glob, importlib.util, json, sys

def load(folder):
    (path,) = glob.glob(f"{folder}/kernels/_native*.so")
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("_native", path))

client, server = load("kio_client"), load("kio_server/engine/codecs")
calls = {
    "compress": lambda: client.compress(0, b"", (0, 0)),
    "expand": lambda: client.expand(0, b"", bytearray(), (0, 0)),
    "pack_small_entry": lambda: client.pack_small_entry(0, 0, 0, 0),
    "split": lambda: client.split(memoryview(b""), [1]),
    "parse_numbers": lambda: server.parse_numbers(b"x", 1),
    "scan_script": lambda: server.scan_script(b""),
    "scan_shape": lambda: server.scan_shape(b"", 0),
}
# Python 3.11 aborts once None or False has lost all its references, of which each has a few thousand.
print(json.dumps({name: all(not call() for _ in range(200_000)) for name, call in calls.items()}))
"""


def build(python, folder):
    """Builds both extensions with the setuptools and numpy that `python` has. Returns their names."""
    for package in ("kio_client", "kio_server"):
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run(python, "setup.py", "build_ext", "--inplace", cwd=folder, env=os.environ | {"CFLAGS": "-g0"})
    return [path.name for path in folder.glob("kio_*/**/*.so")]


def assert_kernels_decline(python, folder):
    assert set(json.loads(run(python, "-c", DECLINE, cwd=folder)).values()) == {True}


def test_a_build_under_3_12_runs_under_3_11(tmp_path):
    older = sys.executable if sys.version_info[:2] == (3, 11) else program("python3.11")
    assert build(program("python3.12"), tmp_path) == ["_native.abi3.so"] * 2
    assert_kernels_decline(older, tmp_path)


def test_a_build_under_free_threaded_python(tmp_path):
    python = program("python3.14t")
    assert [name.startswith("_native.cpython-314t") for name in build(python, tmp_path)] == [True] * 2
    assert_kernels_decline(python, tmp_path)
