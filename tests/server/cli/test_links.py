"""The commands on a data dir that holds a dangling link."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from kio_client import MissingFileError
from kio_server.cli import kio as command
from kio_server.cli import terminal
from tests.support.audio_dirs import make_audio_dir, noise

COMMANDS = ["pack train out", "features train out", "verify train", "index train", "ls --files train"]


@pytest.fixture(autouse=True)
def train(in_own_folder, monkeypatch):
    monkeypatch.setattr(terminal, "exit_on_sigterm", lambda: None)
    make_audio_dir(Path("train"), {"a": noise(16000, 0.25), "b": noise(16000, 0.5)})


def run(line):
    return CliRunner().invoke(command, line, catch_exceptions=False)


def dangle(name):
    Path("train", name).unlink(missing_ok=True)
    Path("train", name).symlink_to("moved")


@pytest.mark.parametrize("line", COMMANDS)
def test_a_link_that_no_trainer_reads_changes_nothing(line):
    line = line.replace(" out", " out --overwrite")
    before = run(line)
    dangle("old.scp")
    dangle("split4")
    after = run(line)
    assert (after.exit_code, after.stdout) == (0, before.stdout)


def test_a_script_that_is_left_out_is_named(serve, tmp_path, caplog):
    dangle("old.scp")
    assert run(f"verify {serve(tmp_path).url}/train").exit_code == 0
    assert "train/old.scp is a link that cannot be followed" in caplog.text


def test_ls_shows_the_link():
    dangle("split4")
    assert "split4" in run("ls train").stdout.split()


@pytest.mark.parametrize("name", ["segments", "text"])
@pytest.mark.parametrize("line", COMMANDS)
def test_a_table_that_dangles_is_an_error(line, name):
    dangle(name)
    if line.startswith(("verify", "index")):
        result = run(line)
        assert result.exit_code == 1 and f"train/{name}: " in result.output
    else:
        with pytest.raises(MissingFileError, match=f"train/{name}: "):
            run(line)
