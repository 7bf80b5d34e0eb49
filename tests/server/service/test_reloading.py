"""Tokens and certificates that change while a server runs."""

import re

import grpc
import psutil
import pytest

import kio_client as kio
from kio_client.wire import tables_pb2 as pb
from kio_server.service.credentials.reloading import Reloading
from tests.support.archives import assert_same, matrices, write_table
from tests.support.certificates import Authority
from tests.support.children import eventually, has_ended
from tests.support.operation import CHANNEL_OPTIONS, call

READ = pb.ReadRequest(table=pb.Table(path=b"x.ark"))


def stage(volume, version, files):
    """Writes a new version of a secret as Kubernetes does, and returns its folder."""
    (folder := volume / f"..2030_01_0{version}_00_00_00.123").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
        if not (volume / name).is_symlink():
            (volume / name).symlink_to(f"..data/{name}")
    return folder


def point(link, target):
    link.with_name("..tmp").symlink_to(target.name)
    link.with_name("..tmp").replace(link)


def answer(server, token, authority):
    """The status that a new connection gets. The authority both vouches for the server and for the client."""
    cert, key = authority.issue("trainer")
    credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in (authority.path, key, cert)))
    with grpc.secure_channel(server.address, credentials, CHANNEL_OPTIONS) as channel:
        try:
            list(call(channel, "Read", READ, metadata=[("authorization", f"Bearer {token}")]))
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def test_every_worker_follows_a_rotated_secret_and_keeps_it_when_the_next_is_malformed(serve, tmp_path):
    def secret(token, authority):
        cert, key = authority.issue("data1")
        paths = {"cert": cert, "key": key, "ca": authority.path}
        return {"tokens": token, **{name: path.read_bytes() for name, path in paths.items()}}

    def await_in_every_process(*events):
        for event in events:
            eventually(lambda event=event: len({*re.findall(rf"\[(\d+)\] {event}", server.log())}) == 3)

    def check_new_connections():
        for _ in range(6):
            assert (answer(server, "new", new), answer(server, "old", new)) == ("OK", "UNAUTHENTICATED")
        assert answer(server, "new", old) == "UNAVAILABLE"

    write_table(tmp_path / "x.ark", matrices(3))
    volume, old, new = tmp_path / "secret", Authority(tmp_path, "old"), Authority(tmp_path, "new")
    point(volume / "..data", stage(volume, 1, secret(b"old", old)))
    flags = {"--token-file": "tokens", "--tls-cert": "cert", "--tls-key": "key", "--tls-client-ca": "ca"}
    server = serve(tmp_path, "--workers", 2, *(f"{flag}={volume / name}" for flag, name in flags.items()))
    assert (answer(server, "old", old), answer(server, "new", new)) == ("OK", "UNAVAILABLE")

    point(volume / "..data", stage(volume, 2, secret(b"new", new)))
    await_in_every_process("the tokens were reloaded", "the certificates were reloaded")
    check_new_connections()

    point(volume / "..data", stage(volume, 3, secret(b"old sesame", old) | {"key": b"damaged"}))
    await_in_every_process("the old tokens stay in use: .*line 1", "the old certificates stay in use")
    check_new_connections()
    assert "sesame" not in server.log()

    for worker in (workers := psutil.Process(server.process.pid).children()):
        worker.kill()
    eventually(lambda: all(has_ended(worker.pid) for worker in workers))
    eventually(lambda: answer(server, "new", new) == "OK")
    check_new_connections()


def test_no_version_of_a_secret_is_served(serve, tmp_path):
    def assert_unserved(*paths):
        for path in paths:
            with pytest.raises(kio.AccessError, match="server's own files"):
                dict(kio.read(f"ark:{server.url}/{path.relative_to(tmp_path)}", "token", options=options))

    write_table(tmp_path / "x.ark", matrices(3))
    options, volume, link = kio.Options(token="sesame"), tmp_path / "secret", tmp_path / "tokens"
    point(volume / "..data", first := stage(volume, 1, {"tokens": b"sesame rw\n"}))
    link.symlink_to(volume / "tokens")
    server = serve(tmp_path, "--token-file", link)
    second = stage(volume, 2, {"tokens": b"sesame rw\n"})
    assert_unserved(link, first / "tokens", second / "tokens")
    point(volume / "..data", second)
    assert_unserved(link, first / "tokens", second / "tokens")
    for name in ("monday", "tuesday"):
        (tmp_path / name).write_text("sesame rw\n")
        point(link, tmp_path / name)
        assert_unserved(link, tmp_path / name, tmp_path / "monday", second / "tokens")

    link.write_text("another\n")  # in place
    eventually(lambda: answers_to(server, "another"))
    assert not answers_to(server, "sesame")


def answers_to(server, token):
    try:
        assert_same(kio.read(f"{server.url}/x.ark", options=kio.Options(token=token)), matrices(3))
    except kio.AccessError:
        return False
    return True


def test_a_file_is_not_read_while_it_grows(tmp_path):
    (path := tmp_path / "tokens").write_text("old")
    tokens = Reloading("tokens", [str(path)], path.read_text)
    for text in ("new!", "new! prefix=team"):
        path.write_text(text)
        tokens.refresh()
        assert tokens.current == "old"
    tokens.refresh()
    assert tokens.current == "new! prefix=team"
    path.unlink()
    for _ in range(2):
        tokens.refresh()
    assert tokens.current == "new! prefix=team"
