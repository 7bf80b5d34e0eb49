"""`kio serve` and `kio index` on a real MinIO."""

import numpy as np
import pytest
from click.testing import CliRunner

import kio_client as kio
from benchmarks.peers.minio import KEY, SECRET
from kio_client.core.backend import content_hash
from kio_client.tables.routing import open_table
from kio_server.cli import settings
from kio_server.cli.index import index
from tests.support.archives import assert_same, matrices, write_table
from tests.support.checkout import SAMPLE
from tests.support.operation import scrape
from tests.support.servers import run_kio


def run_index(*arguments):
    CliRunner().invoke(index, arguments, catch_exceptions=False)


def test_workers_serve_a_data_dir_with_its_indexes(s3, serve, monkeypatch):
    s3.put_all({f"data/train/{path.name}": path.read_bytes() for path in SAMPLE.iterdir()})
    run_index("--root", f"{s3.url}/data", f"{s3.url}/data/train", "--output", f"{s3.url}/indexes")
    flags = "--workers", 2, "--index-dir", f"{s3.url}/indexes", "--log-level", "debug"
    server = serve(f"{s3.url}/data", *flags)
    monkeypatch.chdir(SAMPLE)
    assert content_hash(open_table(f"{server.url}/train/wav.scp", "", None).version)
    for field in ("feats", "wav"):
        batches = [
            list(kio.Dataset(folder, fields=[field, "text"]).batches(batch_size=2, rank=0, world_size=1))
            for folder in (f"{server.url}/train", ".")
        ]
        np.testing.assert_equal(*([(each.keys, each[field]) for each in some] for some in batches))
    assert KEY not in server.log() and SECRET not in server.log()


def test_an_index_beside_an_archive_spares_the_scan(s3, serve, tmp_path):
    table = matrices(20, rows=1000, cols=20)
    write_table(tmp_path / "x.ark", table)
    s3.upload(tmp_path)
    run_index(f"{s3.url}/x.ark")
    server = serve(s3.url)
    s3.proxy.reset()
    opened = kio.open(f"{server.url}/x.ark")
    assert len(opened) == 20 and s3.proxy.count("GET", "x.ark") == 0
    assert_same(opened.items(), table)


def test_another_server_sees_a_replaced_object_that_the_sample_misses(s3, serve, tmp_path):
    """The servers have different roots, as on two machines, and share only the bucket."""
    servers = []
    table = matrices(3, rows=30_000, cols=50)
    lines = write_table(tmp_path / "x.ark", table)
    data = bytearray((tmp_path / "x.ark").read_bytes())
    s3.put("x.ark", data)
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.scp").write_text("".join(lines).replace(" ", " /old/"))
        servers.append(
            serve(tmp_path / name, "--map", f"/old={s3.url}", env={"KIO_ALSO": f"{s3.url}:{tmp_path}"})
        )
    first, second = (f"{server.url}/x.scp" for server in servers)
    opened = open_table(first, "", None)
    assert len(open_table(second, "", None, opened.version)) == 3
    data[(16 << 20) // 32 + 100] ^= 1
    s3.put("x.ark", data)
    assert open_table(second, "", None).version[:17] == opened.version[:17]
    with pytest.raises(kio.ChangedError):
        open_table(second, "", None, opened.version)
    with pytest.raises(kio.ChangedError, match=r"x\.ark"):
        list(opened.fetch([b"utt00000"]))


@pytest.mark.parametrize(
    ("root", "flags", "secret", "cause"),
    [
        ("{url}/absent", [], SECRET, "no object lies under it"),
        ("{url}", [], f"{SECRET}-wrong", "denies access"),
        ("{url}", ["--writable", "out"], SECRET, "read-only"),
        (f"s3://{KEY}:{SECRET}@corpus", [], SECRET, "AWS_"),
    ],
)
def test_a_mistake_stops_the_server_before_it_listens(s3, monkeypatch, root, flags, secret, cause):
    s3.put("x", b"x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    done = run_kio("serve", root.format(url=s3.url), "--port", 0, *flags, text=True)
    assert done.returncode and not done.stdout and cause in done.stderr
    assert KEY not in done.stderr and SECRET not in done.stderr


def test_a_refusal_by_the_store_reaches_the_client_and_is_not_remembered(s3, serve, tmp_path):
    table = matrices(3)
    write_table(tmp_path / "x.ark", table, tmp_path / "x.scp")
    s3.upload(tmp_path)
    server = serve(s3.url, "--metrics-port", 0)
    s3.proxy.reset(throttled=1000, only="x.ark", status=403)
    with pytest.raises(kio.StorageError, match="denies access") as caught:
        list(kio.read(f"scp,p:{server.url}/x.scp"))
    assert KEY not in str(caught.value) + server.log()
    failures = {name: count for name, count in scrape(server).items() if "kio_errors" in name and count}
    assert failures == {"kio_errors_total StorageError": 1}
    s3.proxy.reset()
    assert_same(kio.read(f"scp,p:{server.url}/x.scp"), table)


def test_a_config_file_leaves_prefixes_as_they_are(tmp_path):
    (tmp_path / "kio.toml").write_text(
        'root = "s3://a/b"\nalso = ["s3://c", "d"]\nmap = {"/e" = "s3://c/e"}\n'
    )
    found = settings.gather({"config": str(tmp_path / "kio.toml")}, {})
    assert (found.root, found.also, found.map) == (
        "s3://a/b",
        ("s3://c", f"{tmp_path}/d"),
        (("/e", "s3://c/e"),),
    )
