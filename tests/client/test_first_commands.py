"""The shell lines with which the README and the quick start look at a served recipe."""

import os
import re
from pathlib import Path

import pytest

from tests.support.checkout import ROOT, program, run
from tests.support.data_dirs import make_data_dir

PAGES = "".join((ROOT / page).read_text() for page in ("README.md", "docs/quickstart.md"))
SHELL = "".join(re.findall(r"^```sh\n(.*?)^```", PAGES, re.DOTALL | re.MULTILINE))
LINES = sorted({line for line in SHELL.splitlines() if "kio://127.0.0.1/" in line})
assert LINES


@pytest.mark.parametrize("line", LINES)
def test_a_line_runs(line, serve, tmp_path):
    program(line.split()[0])
    make_data_dir(tmp_path / "data/train")
    path = f"{Path(program('kio')).parent}{os.pathsep}{os.environ['PATH']}"
    line = line.replace("kio://127.0.0.1", serve(tmp_path).url)
    assert run("bash", "-c", line, env={**os.environ, "PATH": path})
