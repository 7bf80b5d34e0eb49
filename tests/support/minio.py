"""The session's MinIO, behind an HTTP proxy that counts, delays and throttles requests."""

import http.client
import itertools
import os
import shutil
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from benchmarks.peers.minio import BUCKET, KEY, Minio, variables
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.sites import buckets

_SLOW_DOWN = f"<Error><Code>SlowDown</Code><AWSAccessKeyId>{KEY}</AWSAccessKeyId></Error>".encode()
_prefixes = itertools.count()


class HttpProxy(ThreadingHTTPServer):
    """`requests` has each (method, path). The next `throttled` requests that hold `only` are refused."""

    request_queue_size = 256

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.lock, self.open = target, threading.Lock(), 0
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, delay=0.0, throttled=0, only="", status=503, body=_SLOW_DOWN):
        self.status, self.body = status, body
        self.delay, self.throttled, self.only = delay, throttled, only
        self.requests, self.most_open, self.sent = [], 0, 0

    def count(self, method, ending=""):
        return sum(each == method and path.endswith(ending) for each, path in self.requests)


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy = self.server
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            proxy.requests.append((self.command, self.path))
            proxy.open += 1
            proxy.most_open = max(proxy.most_open, proxy.open)
            refused = proxy.throttled > 0 and proxy.only in self.path
            proxy.throttled -= refused
        time.sleep(proxy.delay)
        status, headers, body = proxy.status, [("Content-Length", len(proxy.body))], proxy.body
        if not refused:
            with closing(http.client.HTTPConnection("127.0.0.1", proxy.target)) as connection:
                connection.request(self.command, self.path, content, dict(self.headers))
                reply = connection.getresponse()
                status, headers, body = reply.status, reply.getheaders(), reply.read()
        with proxy.lock:
            proxy.open -= 1
            proxy.sent += len(body)
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = forward


class Prefix:
    """A prefix for one test. kio reaches it through `proxy`, in this process and in those that it starts."""

    def __init__(self, minio, proxy):
        self.proxy, self.key = proxy, f"test{next(_prefixes)}"
        self.url = f"s3://{BUCKET}/{self.key}"
        self._client = minio.client()

    def put(self, name, data):
        self._client.put(f"{self.key}/{name}", data)

    def put_all(self, objects):
        list(overlapped(lambda each: self.put(*each), objects.items()))

    def upload(self, folder):
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        self.put_all({path.relative_to(folder): path.read_bytes() for path in files})

    def delete(self, name):
        self._client.delete(f"{self.key}/{name}")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The one MinIO of a session, and its proxy."""
    if not shutil.which("minio"):
        pytest.skip("minio is not on PATH")
    server = Minio(tmp_path_factory.mktemp("minio"))
    with HttpProxy(server.port) as proxy:
        yield server, proxy
        proxy.shutdown()
    server.close()


@pytest.fixture
def s3(minio, monkeypatch):
    server, proxy = minio
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables(proxy.server_port).items():
        monkeypatch.setenv(name, value)
    buckets._client.cache_clear()
    proxy.reset()
    return Prefix(server, proxy)
