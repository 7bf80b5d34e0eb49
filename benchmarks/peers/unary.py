"""unary SCRIPT: the least that grpc.aio can do for a lookup. It answers a key with its bytes, from memory."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import Any

import grpc

from benchmarks.tables import spans

METHOD = "/Bare/Get"


async def main(script: Path) -> None:
    with script.with_suffix(".ark").open("rb") as archive:
        stored = {}
        for key, start, end in spans(script):
            archive.seek(start)
            stored[key.encode()] = archive.read(end - start)

    async def get(key: bytes, context: object) -> bytes:
        return stored[key]

    await serve(METHOD, grpc.unary_unary_rpc_method_handler(get))


async def serve(path: str, handler: Any) -> None:
    _, service, method = path.split("/")
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, {method: handler})])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
