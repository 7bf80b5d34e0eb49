import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import kio_client as kio
from kio_client.core.backend import CONTENT, covers_all
from kio_client.tables.routing import open_table
from kio_server.cli import kio as command
from tests.support.archives import assert_same, matrices, write_table
from tests.support.indexes import index

TABLE = matrices(3)


@pytest.fixture(autouse=True)
def lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_table("a.ark", TABLE, "feats.scp")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["scp:kio://127.0.0.1:1/feats.scp"], "is a URL"),
        (["ark:cat a.ark |"], "only whole files"),
        (["ark:a.ark:0"], "only whole files"),
        ([".", "--kind", "wave"], "--kind is for one table"),
        (["../a.ark", "--output", "out"], "outside the working directory"),
    ],
)
def test_what_cannot_be_indexed_is_refused(arguments, cause):
    with pytest.raises(kio.UsageError, match=cause):
        index(*arguments)
    assert not list(Path().rglob("*.index"))


def test_a_damaged_table_gets_no_index_but_the_rest_of_its_data_dir_does():
    Path("text").write_text("a b\n")
    Path("utt2spk").touch()
    Path("a.ark").write_bytes(Path("a.ark").read_bytes()[:-1])
    result = CliRunner().invoke(command, ["index", "."])
    assert (result.exit_code, "feats.scp is not indexed" in result.output) == (1, True)
    assert sorted(file.name for file in Path(".kio").iterdir()) == ["text.index", "utt2spk.index"]
    assert len(kio.open("ark:utt2spk", "token_vector")) == 0


def test_a_script_of_no_known_kind_is_left_out_with_the_command_that_indexes_it():
    with kio.create("ark,scp:ali.ark,ali.scp", "int32_vector") as table:
        table["a"] = [1, 2, 3]
    result = CliRunner().invoke(command, ["index", "."])
    assert result.exit_code == 0
    assert [file.name for file in Path(".kio").iterdir()] == ["feats.scp.index"]
    advice = re.search("run: kio index (.*) KIND", result.output)[1]
    index(*advice.split(), "int32_vector")
    assert covers_all(open_table("scp:ali.scp", "int32_vector", None).version)


def test_data_that_has_moved_is_found_as_the_server_finds_it(lines, tmp_path, serve):
    Path("feats.scp").write_text("".join(lines).replace("a.ark", "/old/place/a.ark"))
    name = f"scp:{serve(tmp_path, '--map', '/old/place=.').url}/feats.scp"
    before = open_table(name, "", None).version
    index(".", "--map", "/old/place=.")
    after = open_table(name, "", None).version
    assert (after[CONTENT], covers_all(after)) == (before[CONTENT], True)
    assert_same(kio.read(name), TABLE)


def test_scripts_in_which_one_name_means_two_files_get_no_common_index():
    for seed, folder in enumerate(("dev", "test")):
        Path(folder).mkdir()
        write_table(f"{folder}/raw.ark", matrices(3, seed=seed, prefix=folder), f"{folder}/feats.scp")
    with pytest.raises(kio.UsageError, match=r"raw\.ark stands for both .*dev/raw\.ark and .*test/raw\.ark"):
        index("scp:*/feats.scp")
    Path("test/raw.ark").rename("raw.ark")
    Path("dev/feats.scp").write_text(Path("test/feats.scp").read_text().replace("test", "copy"))
    index("scp:*/feats.scp")
    assert len(list(kio.read("scp:*/feats.scp"))) == 6
