"""`kio pack`, `kio features` and `kio ls --files`."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kio_client as kio
from kio_client.core.backend import covers_all
from kio_client.tables.routing import open_table
from kio_server.cli import kio as command
from kio_server.cli import terminal
from tests.support.audio_dirs import make_audio_dir
from tests.support.data_dirs import make_data_dir, write_lines
from tests.support.indexes import index
from tests.support.speech import assert_same_features, speech

WAVES = {f"s{n % 2}-{n}": (16000, speech(16000, n)[:16000]) for n in range(4)}


@pytest.fixture(autouse=True)
def sigterm_stays(monkeypatch):
    monkeypatch.setattr(terminal, "exit_on_sigterm", lambda: None)


@pytest.fixture
def train():
    folder = make_audio_dir(Path("train"), WAVES)
    write_lines(folder / "utt2spk", (f"{key} {key[:2]}" for key in WAVES))
    return folder


def run(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def assert_has_the_waves(folder, keys=WAVES):
    waves = dict(kio.read(f"{folder}/wav.scp"))
    assert list(waves) == sorted(keys)
    for key, wave in waves.items():
        np.testing.assert_array_equal(wave.data.numpy()[0], WAVES[key][1])


@pytest.mark.parametrize(("flags", "program"), [([], "fbank"), (["--mfcc"], "mfcc")])
def test_kaldi_reads_saved_features_and_agrees_with_their_statistics(train, kaldi, flags, program):
    Path("conf").write_text("--num-mel-bins=30  # a comment\n--dither=0\n--frame-shift=12.5\n")
    (train / "feats.scp").write_text("s0-0 stale.ark:7\n")
    run("features", train, "plain", "--config", "conf", "--no-compress", *flags)
    kaldi(f"compute-{program}-feats --config=conf scp:train/wav.scp ark:expected.ark")
    plain = dict(kio.read("plain/feats.scp"))
    for key, feats in kio.read("expected.ark"):
        assert_same_features(plain[key], feats)

    assert run("features", train, "out", "--config", "conf", "--shards", 2, *flags) == "4 utterances in out\n"
    kaldi("cd out && compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark:../stats.ark")
    stats = dict(kio.read("out/cmvn.scp"))
    assert list(stats) == ["s0", "s1"] and b"\0BCM " in next(Path().glob("out/feats.*.ark")).read_bytes()
    for speaker, expected in kio.read("stats.ark"):
        np.testing.assert_allclose(stats[speaker], expected, rtol=1e-5, atol=1e-3)
    kaldi("cd out && apply-cmvn --utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:../normalized.ark")
    for ours, (_, feats) in zip(kio.Dataset("out").cmvn(), kio.read("normalized.ark"), strict=True):
        np.testing.assert_allclose(ours["feats"], feats, atol=1e-4)
    lengths = kaldi("cd out && feat-to-len scp:feats.scp ark,t:-").split()
    assert Path("out/utt2num_frames").read_bytes().split() == lengths
    assert Path("out/frame_shift").read_text() == "0.0125\n"
    run("verify", "out")


def test_features_of_a_bare_script(train):
    run("features", "train/wav.scp", "out", "--resample", 8000)
    assert kio.Dataset("out").cmvn()["s0-0"]["feats"].shape == (98, 80)
    assert Path("out/spk2utt").read_text().startswith("s0-0 s0-0\ns0-2 s0-2\n")


def test_pack_takes_data_dirs_and_scripts_of_pipes(train, kaldi):
    write_lines(Path("pipes.scp"), (f"{key} cat train/{key}.wav |" for key in WAVES))
    run("pack", train, "from-dir")
    run("pack", "pipes.scp", "from-pipes", "--jobs", 2)
    shutil.rmtree(train)
    for folder in ("from-dir", "from-pipes"):
        assert_has_the_waves(folder)
        run("verify", folder)
    assert kaldi("cd from-pipes && wav-to-duration scp:wav.scp ark,t:-").split()[1::2] == [b"1"] * 4


def test_manifests_and_tars_are_packed_and_listed(train):
    lines = (json.dumps({"key": key, "wav": f"train/{key}.wav", "txt": "one two"}) for key in WAVES)
    write_lines(Path("data.list"), lines)
    with tarfile.open("a.tar", "w") as tar:
        for key in WAVES:
            tar.add(train / f"{key}.wav", f"{key}.wav")
    write_lines(Path("shards.list"), ["a.tar"])
    for source, needed in {
        "data.list": [f"train/{key}.wav" for key in WAVES],
        "shards.list": ["a.tar"],
    }.items():
        run("pack", source, f"{source}.packed")
        assert_has_the_waves(f"{source}.packed")
        index(source)
        assert run("ls", "--files", source).split() == [source, *needed, f".kio/{source}.index"]
    run("features", "data.list", "out")
    assert kio.Dataset("out")["s0-0"]["text"] == ["one", "two"]


def test_pack_drops_faults_and_overwrites_only_when_asked(train):
    run("pack", train, "out")
    (train / "s0-0.wav").write_bytes(b"")
    with pytest.raises(kio.DataError, match="s0-0"):
        run("pack", train, "out", "--overwrite")
    with pytest.raises(kio.UsageError, match="--overwrite"):
        run("pack", train, "out", "--drop")
    assert_has_the_waves("out")
    run("pack", train, "out", "--drop", "--overwrite", "--field", "wav")
    assert_has_the_waves("out", list(WAVES)[1:])
    assert not Path("out/text").exists()


def test_pack_joins_dirs_and_takes_a_table_of_matrices():
    first, second = make_data_dir(Path("a"), prefix="z"), make_data_dir(Path("b"))
    run("pack", "a", "b", "both")
    assert kio.Dataset("both").keys() == second.keys + first.keys
    run("pack", "ark:a/feats.ark", "one")
    np.testing.assert_array_equal(kio.Dataset("one")[0]["feats"], first.feats[first.keys[0]])


def test_a_replica_made_from_the_list_serves_the_same_version(train, serve, tmp_path):
    if not shutil.which("rsync"):
        pytest.skip("rsync is not on PATH")
    Path("node/data/list").mkdir(parents=True)
    run("features", train, "node/data/feats", "--shards", 2)
    train.rename("node/audio files")
    Path("node/unlisted.ark").touch()
    write_lines(Path("node/data/list/wav.scp"), (f"{key} audio files/{key}.wav" for key in sorted(WAVES)))
    index("node/data/list")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("node")
        listed = run("ls", "--files", "data/feats") + run("ls", "--files", "scp:data/list/wav.scp")
    assert "unlisted" not in listed and "audio files/text" not in listed
    subprocess.run(["rsync", "-L", "--files-from=-", "node", "replica"], input=listed.encode(), check=True)
    urls = [serve(tmp_path / name).url for name in ("node", "replica")]
    for table in ("scp:{}/data/feats/feats.scp", "scp:{}/data/list/wav.scp", "ark:{}/data/feats/text"):
        first, second = (
            open_table(table.format(url), "token_vector" * ("text" in table), None) for url in urls
        )
        assert first.version == second.version and covers_all(second.version)
    assert_has_the_waves(f"{urls[1]}/data/list")
    run("verify", f"{urls[1]}/data/feats")
    assert Path("replica/data/feats/frame_shift").exists()


def test_the_list_has_the_inputs_of_pipes_and_no_gaps(train, tmp_path):
    write_lines(Path("x.scp"), ["a sox train/s0-0.wav -t wav - |", f"b {tmp_path}/train/s1-1.wav"])
    names = ["x.scp", "train/s0-0.wav", "train/s1-1.wav"]
    assert run("ls", "--files", "x.scp").split() == names
    assert run("ls", "--files", tmp_path / "x.scp").split() == [f"{tmp_path}/{name}" for name in names]
    (train / "s1-1.wav").unlink()
    with pytest.raises(kio.MissingFileError, match=r"s1-1\.wav"):
        run("ls", "--files", "x.scp")
    with pytest.raises(kio.UsageError, match="on the data node"):
        run("ls", "--files", "kio://127.0.0.1:1/x.scp")


def test_features_never_replace_the_audio_that_they_are_made_from(train):
    run("pack", train, "packed", "--field", "wav")
    before = sorted(os.listdir("packed"))
    with pytest.raises(kio.UsageError, match="would have no audio"):
        run("features", "packed", "packed", "--overwrite")
    assert sorted(os.listdir("packed")) == before
