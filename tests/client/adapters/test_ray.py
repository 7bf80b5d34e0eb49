"""One test starts a cluster. The others run the read tasks as a worker would, from their pickles."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kio_client as kio
from tests.support.checkout import ROOT
from tests.support.ray_switches import ray_on_loopback
from tests.support.values import WRITABLE, exact, tables

pytestmark = pytest.mark.heavy


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_AUTO_CONNECT", "0")  # or a slip here would start a cluster unasked
    return pytest.importorskip("kio_client.adapters.ray").TableDatasource


def blocks_of(source, tasks=3):
    from ray import cloudpickle

    return [
        block for task in source.get_read_tasks(tasks) for block in pickle.loads(cloudpickle.dumps(task))()
    ]


def rows_of(source, tasks=3):
    from ray.data.block import BlockAccessor

    accessors = map(BlockAccessor.for_block, blocks_of(source, tasks))
    return [row for accessor in accessors for row in accessor.iter_rows(public_row_format=True)]


def assert_features(rows, feats):
    assert [row["key"] for row in rows] == list(feats)
    for row in rows:
        np.testing.assert_array_equal(row["value"], feats[row["key"]], strict=True)


@pytest.mark.timeout(360)
def test_a_cluster_reads_a_served_table_and_makes_batches(source, corpus, tmp_path):
    # In namespaces of its own, the cluster has only loopback, and none of its processes outlives the job.
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c"]
    alone += ['ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("needs unshare, iproute2 and the right to make namespaces")
    with ray_on_loopback() as environment:
        job = [sys.executable, "-m", "tests.support.ray_job", corpus.path, tmp_path / "outcome"]
        subprocess.run([*alone, *job], env=environment, cwd=ROOT, check=True)
    outcome = pickle.loads((tmp_path / "outcome").read_bytes())

    rows = sorted(outcome["rows"], key=lambda row: row["key"])
    assert_features(rows, corpus.feats)
    assert [row["text"] for row in rows] == [" ".join(tokens) for tokens in corpus.text.values()]
    assert len({row["pid"] for row in rows}) == 2
    assert (outcome["count"], outcome["limited"], outcome["empty"]) == (len(rows), 2, [])
    assert "ChangedError" in outcome["after_change"]
    assert len(outcome["loader"]) == 8
    for check, (found, expected) in outcome["loader"].items():
        assert found == expected, check


@pytest.mark.parametrize("tasks", [1, 5, 100])
def test_tasks_share_out_the_features_of_copy_feats(source, corpus, corpus_url, calls, tasks):
    table = source(f"{corpus_url}/feats.scp")
    counts = [task.metadata.num_rows for task in table.get_read_tasks(tasks)]
    assert (len(counts), sum(counts)) == (min(tasks, len(corpus.keys)), len(corpus.keys))
    assert max(counts) - min(counts) <= 1
    assert table.estimate_inmemory_data_size() >= sum(feats.nbytes for feats in corpus.feats.values())
    calls.clear()
    assert_features(rows_of(table, tasks), corpus.feats)
    assert [call.method for call in calls].count("Fetch") == len(counts)


def test_several_tables_are_one_unless_they_share_a_key(source, corpus, corpus_url, tmp_path):
    more = {"extra": np.ones((2, 3), np.float32)}
    with kio.create(tmp_path / "more.ark", kind="float_matrix") as table:
        table["extra"] = more["extra"]
    specs = [f"{corpus_url}/feats.scp", tmp_path / "more.ark"]
    assert_features(rows_of(source(specs)), corpus.feats | more)
    with pytest.raises(kio.DataError, match="twice"):
        rows_of(source([*specs, f"{corpus_url}/feats.ark"]))


def test_tasks_refuse_another_version(source, corpus, corpus_url):
    table = source(f"{corpus_url}/feats.scp")
    corpus.rewrite("feats.scp", lambda lines: lines[::-1])
    with pytest.raises(kio.ChangedError):
        rows_of(table)


def test_damage_raises_unless_the_table_is_permissive(source, corpus, corpus_url):
    ark = corpus.path / "feats.ark"
    ark.write_bytes(ark.read_bytes()[:-9])
    with pytest.raises(kio.DataError, match=corpus.keys[-1]):
        rows_of(source(f"{corpus_url}/feats.scp"))
    table = source(f"scp,p:{corpus_url}/feats.scp")
    assert_features(rows_of(table), {key: corpus.feats[key] for key in corpus.keys[:-1]})
    assert table.get_read_tasks(1)[0].metadata.num_rows is None


def test_bytes_that_are_not_utf8(source, tmp_path):
    (tmp_path / "keys.ark").write_bytes(b"a yes\ncaf\xe9 no\n")
    assert [row["key"] for row in rows_of(source(tmp_path / "keys.ark", "token"))] == [b"a", b"caf\xe9"]
    (tmp_path / "text.ark").write_bytes(b"a yes\nb caf\xe9\n")
    with pytest.raises(kio.DataError, match=r"key 'b'.*UTF-8"):
        rows_of(source(tmp_path / "text.ark", "token_vector"))


def test_kinds_with_no_values_are_refused(source, corpus):
    with pytest.raises(kio.UsageError, match=r"shapes\(\)"):
        source(corpus.path / "feats.scp", "matrix_shape")


def as_row(kind, value):
    if kind == "wave":
        return [value.data.numpy(), value.sample_freq]
    if kind in ("posterior", "gauss_post"):
        name = "weight" if kind == "posterior" else "weights"
        return [[[{"id": id, name: np.asarray(item).tolist()} for id, item in frame] for frame in value]]
    if kind == "int32_vector_vector":
        return [[vector.tolist() for vector in value]]
    return [value[0] if kind == "htk_matrix" else value]


@pytest.mark.parametrize("kind", WRITABLE)
@settings(derandomize=True, max_examples=10, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_every_kind_keeps_its_values_and_one_schema(source, tmp_path, kind, data):
    with kio.create(path := tmp_path / "table.ark", kind=kind) as table:
        for key, value in data.draw(tables(kind)).items():
            table[key] = value
    expected = [[key, *as_row(kind, value)] for key, value in kio.read(path, kind)]
    table = source(path, kind)
    assert exact([list(row.values()) for row in rows_of(table)]) == exact(expected)
    assert all(block.schema == table.get_read_tasks(1)[0].schema for block in blocks_of(table))
