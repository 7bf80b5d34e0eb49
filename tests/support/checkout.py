"""The repository's own files, and the programs that are run on them."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "kio_server/cli/sample"


def program(name):
    """Its path, in this Python's environment or on PATH. Skips the test if it is in neither."""
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    return found or pytest.skip(f"{name} is not installed")


def run(*command, **options):
    """Its stdout, as text. If it fails so does the test, with all that it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
