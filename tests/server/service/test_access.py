"""Tokens, TLS, client certificates, and the guard on listening beyond loopback."""

import subprocess
import sys
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import kio_client as kio
from kio_client.wire import tables_pb2 as pb
from tests.support.archives import assert_same, matrices, write_table
from tests.support.certificates import Authority
from tests.support.operation import health
from tests.support.servers import KIO, run_kio

METHODS = [f"/kio.v1.Tables/{name}" for name in pb.DESCRIPTOR.services_by_name["Tables"].methods_by_name]
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


def test_a_bare_token_reads_everything_and_writes_nothing(guarded):
    assert guarded.url.startswith("kios://")
    for path in ("x.scp", "private/x.ark"):
        assert_same(kio.read(f"{guarded.url}/{path}", options=guarded.reader), matrices(3))
    with pytest.raises(kio.AccessError, match="read-only"):
        kio.save(f"{guarded.url}/out/bare.mat", np.eye(2), options=guarded.reader)
    assert not list(guarded.root.glob("out/*bare*"))


def test_a_writer_writes_only_in_writable_folders(guarded):
    kio.save(f"{guarded.url}/out/eye.mat", np.eye(2), options=guarded.writer)
    assert np.array_equal(kio.load(guarded.root / "out/eye.mat"), np.eye(2))
    with pytest.raises(kio.AccessError, match="--writable private"):
        kio.save(f"{guarded.url}/private/eye.mat", np.eye(2), options=guarded.writer)


def test_a_prefix_is_a_folder_and_holds_for_cached_tables(guarded):
    assert_same(kio.read(f"{guarded.url}/team/x.scp", options=guarded.team), matrices(3))
    for path in ("private/x.ark", "team2/x.ark", "team/../x.ark", "*/x.ark"):
        len(kio.open(f"{guarded.url}/{path}", options=guarded.reader))
        with pytest.raises(kio.AccessError, match="outside the paths that the token allows"):
            kio.open(f"{guarded.url}/{path}", options=guarded.team)
    kio.save(f"{guarded.url}/team/out/eye.mat", np.eye(2), options=guarded.team_writer)
    with pytest.raises(kio.AccessError, match="token allows"):
        kio.save(f"{guarded.url}/out/team.mat", np.eye(2), options=guarded.team_writer)


@pytest.mark.parametrize("method", [*METHODS, REFLECTION])
def test_every_call_is_checked(channel, method):
    for header in (None, "", "Bearer", "Bearer ", "Bearer sesame", "Bearer sesame-readers", "sesame-reader"):
        metadata = [] if header is None else [("authorization", header)]
        with pytest.raises(grpc.RpcError) as caught:
            list(channel.stream_stream(method)(iter([b""]), metadata=metadata))
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_reflection_with_a_token(channel):
    (answer,) = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
        iter([reflection_pb2.ServerReflectionRequest(list_services="")]),
        metadata=[("authorization", "bearer sesame-team")],
    )
    assert "kio.v1.Tables" in [each.name for each in answer.list_services_response.service]


def test_a_refusal_names_the_variable_and_no_token_is_logged(guarded):
    for token in (None, "sesame-wrong"):
        with pytest.raises(kio.AccessError, match="KIO_TOKEN"):
            kio.open(f"{guarded.url}/x.ark", options=replace(guarded.reader, token=token))
    kio.open(f"{guarded.url}/x.ark", options=guarded.writer)
    log = guarded.server.log()
    assert 'cause="Unauthenticated"' in log and "token_line=2" in log and "sesame" not in log


def test_health_needs_no_token_but_checks_the_certificate(guarded):
    assert health(guarded.url, KIO_TLS_CA=guarded.ca) == f"{guarded.server.address}: SERVING\n"
    by_name = guarded.url.replace("127.0.0.1", "localhost")
    assert "SERVING" in health(by_name, "--server-name", "data1", KIO_TLS_CA=guarded.ca)
    for url, authority in ((by_name, guarded.ca), (guarded.url, "")):
        with pytest.raises(kio.KioError):
            health(url, KIO_TLS_CA=authority)


def test_plain_text_to_a_server_with_tls_gets_a_hint(guarded):
    with pytest.raises(kio.KioError, match="kios://"):
        health(f"kio://{guarded.server.address}")


def test_mutual_tls(serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(3))
    servers, clients = Authority(tmp_path, "servers"), Authority(tmp_path, "clients")
    cert, key = servers.issue("data1")
    url = serve(tmp_path, "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", clients.path).url

    def read(cert=None, key=None):
        options = kio.Options(tls_ca=servers.path, tls_cert=cert, tls_key=key, connect_timeout=0)
        return list(kio.read(f"{url}/x.ark", options=options))

    cert, key = clients.issue("trainer")
    assert_same(read(cert, key), matrices(3))
    assert "SERVING" in health(url, KIO_TLS_CA=servers.path, KIO_TLS_CERT=cert, KIO_TLS_KEY=key)
    for refused in ((), servers.issue("stranger"), clients.issue("expired", days=-1)):
        with pytest.raises(kio.UnavailableError, match="client certificate"):
            read(*refused)


def test_a_prefix_outside_the_served_folders_is_a_mistake(tmp_path):
    (tmp_path / "tokens").write_text("sesame prefix=/team")
    done = run_kio("serve", tmp_path, "--port", 0, "--token-file", tmp_path / "tokens")
    assert done.returncode == 2 and b"line 1: a prefix leads outside" in done.stderr


@pytest.fixture(scope="module")
def isolated():
    """Runs a command in a network namespace of its own, where 192.0.2.1 is this machine too."""
    setup = 'ip link set lo up && ip address add 192.0.2.1/32 dev lo && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", setup, "sh"]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made")
    return prefix


def from_beside(server, *command, token=""):
    enter = ["nsenter", "--target", str(server.process.pid), "--user", "--net", "--preserve-credentials"]
    return subprocess.run([*enter, "env", f"KIO_TOKEN={token}", *command], capture_output=True, text=True)


@pytest.mark.heavy
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "0"])
def test_beyond_loopback_needs_a_guard(isolated, tmp_path, host):
    cert, key = Authority(tmp_path, "ca").issue("data1")
    for flags in ([], ["--tls-cert", cert, "--tls-key", key]):
        command = [*isolated, *KIO, "serve", tmp_path, "--host", host, *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout) == (2, "") and "--insecure" in done.stderr


@pytest.mark.heavy
def test_insecure_or_client_certificates_satisfy_the_guard(isolated, serve, tmp_path):
    server = serve(tmp_path, "--host", "0.0.0.0", "--insecure", "--workers", 2, prefix=isolated)
    assert from_beside(server, *KIO, "health", f"kio://192.0.2.1:{server.port}").returncode == 0
    assert "anyone who can reach" in server.log()
    authority = Authority(tmp_path, "ca")
    cert, key = authority.issue("data1")
    tls = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority.path]
    assert serve(tmp_path, "--host", "0.0.0.0", *tls, prefix=isolated).log() == ""


@pytest.mark.heavy
def test_both_ends_warn_of_a_token_in_plain_text(isolated, serve, tmp_path):
    write_table(tmp_path / "x.ark", matrices(3))
    (tmp_path / "tokens").write_text("sesame")
    server = serve(tmp_path, "--host", "0.0.0.0", "--token-file", tmp_path / "tokens", prefix=isolated)
    assert "plain text" in server.log()
    code = "import sys, kio_client as kio; [kio.open(sys.argv[1]) for _ in range(2)]"
    for ip, warnings in (("192.0.2.1", 1), ("127.0.0.1", 0)):
        done = from_beside(
            server, sys.executable, "-c", code, f"kio://{ip}:{server.port}/x.ark", token="sesame"
        )
        assert done.returncode == 0 and done.stderr.count("plain text") == warnings
