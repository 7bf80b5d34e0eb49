"""An epoch through a server whose table lies in MinIO."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil

from benchmarks.contenders.base import Job, Sample
from benchmarks.contenders.batches import Batches
from benchmarks.peers.minio import BUCKET, Minio, variables
from benchmarks.servers import kio_server, running


class ServerOnMinio(NamedTuple):
    address: str
    pid: int
    minio_pid: int


@dataclass(frozen=True, kw_only=True)
class BatchesFromMinio(Batches):
    """`round_trip` is between the server and MinIO."""

    def absence(self) -> str:
        return "" if shutil.which("minio") else "minio is not on PATH."

    @contextmanager
    def serve(self) -> Iterator[ServerOnMinio]:
        ark, scp = self.table.path("ark"), self.table.path("scp")
        with tempfile.TemporaryDirectory() as folder, closing(Minio(Path(folder))) as minio:
            minio.client().put(ark.name, ark)
            minio.client().put(scp.name, scp.read_text().replace(str(ark), ark.name).encode())
            with (
                running("benchmarks.peers.proxy", f"127.0.0.1:{minio.port}", self.round_trip) as proxy,
                mock.patch.dict(os.environ, variables(proxy.address.rpartition(":")[2])),
                kio_server(f"s3://{BUCKET}", None) as server,
            ):
                yield ServerOnMinio(server.address, server.pid, minio.process.pid)

    def sample(self, job: Job, server: ServerOnMinio) -> Sample:
        """All that MinIO writes counts as fetched, its HTTP headers too."""
        minio = psutil.Process(server.minio_pid)
        before = minio.io_counters().write_chars
        sample = super().sample(job, server)
        fetched = minio.io_counters().write_chars - before
        return {**sample, "fetched_for_each_byte": fetched / self.table.path("ark").stat().st_size}
