from types import SimpleNamespace

import grpc
import pytest

import kio_client as kio
from tests.support.archives import matrices, write_table
from tests.support.certificates import Authority
from tests.support.operation import CHANNEL_OPTIONS
from tests.support.servers import Server

TOKENS = {
    "reader": "",
    "writer": "read-write",
    "team": "prefix=team",
    "guest": "prefix=team prefix={top}/also",
    "team_writer": "read-write prefix=team",
}


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with TLS and tokens, and a folder `outside` its root. Each token's options bear its name."""
    top = tmp_path_factory.mktemp("guarded")
    root, outside = top / "root", top / "outside"
    for folder in (root, root / "team", root / "team2", root / "private", outside, top / "also"):
        folder.mkdir()
        write_table(folder / "x.ark", matrices(3), folder / "x.scp")
    lines = (f"sesame-{name} {marks.format(top=top)}\n" for name, marks in TOKENS.items())
    (root / "tokens").write_text("".join(lines))
    authority = Authority(top, "ca")
    cert, key = authority.issue("data1")
    server = Server(
        root,
        *("--token-file", root / "tokens", "--tls-cert", cert, "--tls-key", key.rename(root / "server.key")),
        *("--also", top / "also", "--writable", "out", "--writable", "team/out", "--allow-command", "touch"),
        *("--log-level", "debug"),
    )
    options = {name: kio.Options(token=f"sesame-{name}", tls_ca=authority.path) for name in TOKENS}
    yield SimpleNamespace(
        server=server, url=server.url, root=root, outside=outside, ca=authority.path, **options
    )
    server.stop()


@pytest.fixture
def channel(guarded):
    credentials = grpc.ssl_channel_credentials(guarded.ca.read_bytes())
    with grpc.secure_channel(guarded.server.address, credentials, CHANNEL_OPTIONS) as channel:
        yield channel
