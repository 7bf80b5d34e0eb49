"""examples/train_speakers.py, under torchrun."""

import time

import numpy as np
import pytest

import kio_client as kio
from tests.support.audio_dirs import make_audio_dir, tone
from tests.support.data_dirs import make_data_dir, write_lines
from tests.support.examples import torchrun

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(480)]


def embeddings_in(exp):
    return sorted(kio.read(f"scp:{exp}/embeddings.*.scp"), key=lambda entry: entry[0])


def test_a_job_outlives_a_server_and_finishes_on_more_processes(tmp_path, serve):
    folder = make_data_dir(tmp_path / "train", np.random.default_rng(0).integers(9, 90, 3000))
    one, two = serve(folder.path), serve(folder.path)

    def train(processes, exp, *flags, **options):
        fixed = f"{one.url}+{two.address}", tmp_path / exp, "--feats", "--epochs=1", "--speakers=2"
        return torchrun("train_speakers.py", processes, *fixed, *flags, **options)

    def kill_a_server(job):
        log = tmp_path / "exp" / "rank0.jsonl"
        while not (log.exists() and log.read_text().count("\n") >= 10):
            assert job.poll() is None
            time.sleep(0.005)
        one.stop()
        assert log.read_text().count("\n") < 280

    undisturbed = train(2, "calm", "--stop-after=300")
    begun = train(2, "exp", "--stop-after=300", meanwhile=kill_a_server)
    # Equal losses show that the numbers were the same too, and not only the keys.
    assert begun == undisturbed
    finished = train(3, "exp", "--workers=1")
    assert list(map(len, finished)) == [50] * 3
    assert sorted(key for rank in begun + finished for step in rank for key in step["keys"]) == folder.keys
    assert [key for key, _ in embeddings_in(tmp_path / "exp")] == folder.keys


def test_it_learns_from_audio_and_each_rank_writes_embeddings(tmp_path):
    waves = {f"s{n // 4}-{n:02}": tone(8000, 1 + n / 8, 300 * (1 + n // 4)) for n in range(16)}
    folder = make_audio_dir(tmp_path / "train", waves)
    write_lines(folder / "utt2spk", (f"{key} {key[:2]}" for key in waves))
    (exp := tmp_path / "exp").mkdir()
    (exp / "embeddings.2.scp").write_text("stale embeddings.2.ark:6\n")
    steps, _ = torchrun("train_speakers.py", 2, folder, exp, "--epochs=40")
    losses = [step["loss"] for step in steps]
    assert len(losses) == 40 and np.mean(losses[-5:]) < np.mean(losses[:5])
    assert [(key, vector.shape) for key, vector in embeddings_in(exp)] == [(key, (64,)) for key in waves]
    assert all((exp / f"embeddings.{rank}.scp").stat().st_size for rank in (0, 1))
