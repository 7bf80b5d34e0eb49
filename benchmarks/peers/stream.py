"""stream FILE: the least that grpc.aio can do for a table. It sends the file, a megabyte at a time."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path

import grpc

from benchmarks.peers.unary import serve
from kio_client.core.batch import BATCH_BYTES
from kio_server.service.server import _tune_process

METHOD = "/Bare/Read"


def messages(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from iter(partial(file.read, BATCH_BYTES), b"")


async def read(request: bytes, context: object) -> AsyncIterator[bytes]:
    for message in messages(Path(sys.argv[1])):
        yield message


if __name__ == "__main__":
    _tune_process()  # so that it has the allocator's settings that `kio serve` has
    asyncio.run(serve(METHOD, grpc.unary_stream_rpc_method_handler(read)))
