"""Fixtures that compare today's code with each release. These tests use only public names of kio."""

from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.support.releases import RELEASES, Installation, unpack_release

TOKEN = "w" * 32
TOKENS = f"""version = 1
{TOKEN} read-write    # a comment
{"r" * 32} ro prefix=tables prefix="with a blank"
"""
CONFIG = """version = 1
root = "."
token-file = "tokens"
writable = ["out"]
max-index-bytes = "64MiB"
drain_seconds = 1

[map]
"/export/old" = "."
"""


@pytest.fixture(scope="session")
def today():
    return Installation()


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    return unpack_release(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def stored(release, tmp_path_factory):
    """The `folder` that the release filled, and the `contents` that the release reads from it."""
    folder = tmp_path_factory.mktemp("stored")
    (folder / "tokens").write_text(TOKENS)
    (folder / "kio.toml").write_text(CONFIG)
    return SimpleNamespace(folder=folder, contents=release.run("user", "store", cwd=folder))


@pytest.fixture(scope="session")
def servers(release, today, stored):
    """A server of each version, both started from one config file and one token file.

    Each has a `url`, a `token`, a `channel`, and the `proto` file that it gives through reflection.
    """
    with ExitStack() as stack:

        def start(installation):
            url = stack.enter_context(installation.serve(env={"KIO_CONFIG": str(stored.folder / "kio.toml")}))
            direct = grpc.insecure_channel(url.partition("://")[2], [("grpc.enable_http_proxy", 0)])
            channel = grpc.intercept_channel(stack.enter_context(direct), BearerToken())
            pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
            proto = pool.FindFileContainingSymbol("kio.v1.Tables")
            return SimpleNamespace(url=url, token=TOKEN, channel=channel, pool=pool, proto=proto)

        yield SimpleNamespace(release=start(release), today=start(today))


class BearerToken(grpc.UnaryStreamClientInterceptor, grpc.StreamStreamClientInterceptor):
    def intercept_unary_stream(self, continuation, details, request):
        return continuation(details._replace(metadata=[("authorization", f"Bearer {TOKEN}")]), request)

    intercept_stream_stream = intercept_unary_stream
