"""Server processes on loopback."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

NO_PROXY = [("grpc.enable_http_proxy", 0)]
"""The options of a channel to one of them."""


class Server(NamedTuple):
    address: str = ""
    """HOST:PORT, or "" for work on local files."""
    pid: int = 0


@contextmanager
def running(module: str, *arguments: object) -> Iterator[Server]:
    """Runs `python -m MODULE`, whose first line of output ends in its address."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]
    ) as process:
        try:
            if not (process.stdout and (line := process.stdout.readline())):
                raise RuntimeError(f"{module} did not start")
            yield Server(line.split()[-1].removeprefix("kio://"), process.pid)
        finally:
            process.kill()


@contextmanager
def kio_server(root: Path, round_trip: float | None, *flags: object) -> Iterator[Server]:
    """`kio serve`. With `round_trip` it is behind a proxy that adds as many seconds."""
    with running("kio_server.cli", "serve", root, "--port", 0, "--log-level", "warning", *flags) as server:
        if round_trip is None:
            yield server
        else:
            with running("benchmarks.peers.proxy", server.address, round_trip) as proxy:
                yield server._replace(address=proxy.address)
