"""A link that cannot be followed must not pass for a file that was never there."""

import shutil
from pathlib import Path

import pytest

import kio_client as kio
from tests.support import corpora
from tests.support.indexes import write_wave
from tests.support.verifying import both, write


@both
def test_a_data_dir_whose_segments_dangle_does_not_give_whole_recordings(place):
    write_wave("r.wav", 8000)
    write("wav.scp", "r r.wav")
    Path("segments").symlink_to("moved/segments")
    with pytest.raises(kio.MissingFileError, match="segments"):
        kio.Dataset(place.path("."))


@both
def test_a_shar_folder_does_not_lose_a_shard_that_dangles(place):
    corpora.shar()
    Path("shar/cuts.000002.jsonl.gz").symlink_to("moved.jsonl.gz")
    with pytest.raises(kio.MissingFileError, match=r"cuts\.000002"):
        kio.Dataset(place.path("shar"))


def test_a_shar_folder_does_not_lose_a_shard_that_is_not_served(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpora.shar()
    shard = Path("shar/cuts.000001.jsonl.gz")
    shard.symlink_to(shutil.move(shard, tmp_path / "outside"))
    with pytest.raises(kio.AccessError, match=r"cuts\.000001.* --also"):
        kio.Dataset(f"{serve(tmp_path / 'shar').url}/.")


def test_a_data_dir_whose_segments_are_not_served_does_not_give_whole_recordings(
    serve, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    write_wave("data/r.wav", 8000)
    write("data/wav.scp", "r r.wav")
    write("segments", "u r 0 0.25")
    Path("data/segments").symlink_to("../segments")
    with pytest.raises(kio.AccessError, match=r"segments.* --also"):
        kio.Dataset(f"{serve(tmp_path / 'data').url}/.")
