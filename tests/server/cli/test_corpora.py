"""The commands on manifests and tars."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kio_client as kio
from kio_server.cli import kio as command
from kio_server.engine.readers.manifests.tars import Tar
from tests.support import corpora
from tests.support.corpora import SAMPLES, cut
from tests.support.indexes import flip_bit, index
from tests.support.verifying import both


def run(*arguments, status=0):
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


@pytest.mark.parametrize("layout", corpora.LAYOUTS)
@both
def test_info_ls_verify_and_index(place, layout, monkeypatch):
    path, pattern = layout()
    target, keys = place.path(path), [pattern.format(key) for key in SAMPLES]
    state = kio.Dataset(target).batches(max_seconds=2).state_dict()
    for _ in "without an index", "with one":
        summary = json.loads(run("info", target, "--json"))
        assert (summary["count"], summary["total_frames"]) == (12, sum(map(len, SAMPLES.values())))
        assert run("ls", "--keys", target).split() == keys
        assert run("verify", target).startswith("no problems in 12 entries")
        index(path)

    monkeypatch.delattr(Tar, "_read")
    data = kio.Dataset(target)
    data.batches(max_seconds=2).load_state_dict(state)
    assert [item["text"][-1] for item in data] == list(SAMPLES)
    flip_bit(max([*Path().rglob("*.tar"), *Path().rglob("*.wav")]), 2000)
    with pytest.raises(kio.StorageError):
        list(kio.Dataset(target))


@both
def test_verify_lists_every_problem_of_a_manifest(place):
    corpora.write_waves()
    lines = [
        cut("u0"),
        "{",
        cut("u1", "gone.wav"),
        cut("u2", "audio/u9.wav"),
        cut("u3", supervisions=[]),
        cut("u0"),
    ]
    corpora.write_lines("cuts.jsonl", lines)
    with pytest.raises(kio.DataError, match=r"line 2, .*not JSON"):
        run("ls", "--keys", place.path("cuts.jsonl"))
    problems = json.loads(run("verify", place.path("cuts.jsonl"), "--json", status=1))["problems"]
    found = [(each["type"], each["message"].partition("cuts.jsonl, line ")[2][0]) for each in problems]
    assert found == [
        ("unreadable", "2"),
        ("unreadable", "3"),
        ("duplicate", "6"),
        ("mismatch", "4"),
        ("missing", "5"),
    ]


def test_corpora_in_an_object_store(s3, serve):
    corpora_here = [corpora.shar(), corpora.nemo_tarred(), corpora.wenet_shards()]
    s3.upload(".")
    url = serve(s3.url).url
    for path, pattern in corpora_here:
        index(f"{s3.url}/{path}")
        s3.proxy.reset()
        data = kio.Dataset(f"{url}/{path}")
        # NeMo lists no sample rate, so the header of one member is read.
        assert s3.proxy.count("GET", ".tar") <= 2 * ("manifest" in path)
        [batch] = data.batches(batch_size=12)
        for key, samples in SAMPLES.items():
            row = list(batch.keys).index(pattern.format(key))
            assert np.array_equal(batch["wav"][row].reshape(-1)[: batch.lengths["wav"][row]], samples)


def test_sums_cover_the_members_of_tars():
    path, _ = corpora.nemo_tarred()
    run("verify", path, "--write-sums", "sums")
    run("verify", path, "--sums", "sums")
    members = [(f"{key}.flac", corpora.encoded(-SAMPLES[key], "FLAC")) for key in corpora.SHARDS[0]]
    corpora.write_tar("tarred/audio_0.tar", members)
    assert run("verify", path, "--sums", "sums", status=1).count("checksum: ") == 5
