"""An epoch from the disk cache, against one from local files."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import kio_client as kio
from benchmarks.contenders.base import Job
from benchmarks.contenders.batches import MAX_FRAMES, Batches
from benchmarks.servers import Server, kio_server
from benchmarks.tables import Table
from benchmarks.workload import Figure, Workload


def cached_epoch(table: Table) -> Workload:
    return Workload(
        "cached-epoch",
        f"Batches of {table.count:,} compressed utterances from the disk cache",
        [Figure("seconds", "s", "cost", 1.2)],
        CachedBatches(table),
        [Batches(table, remote=False, name="kio on local files")],
    )


@dataclass(frozen=True, kw_only=True)
class CachedBatches(Batches):
    @contextmanager
    def serve(self) -> Iterator[Server]:
        """Serves an indexed copy of the script, so that the other workloads go on without an index."""
        script = self.table.folder / "indexed" / self.table.path("scp").name
        script.parent.mkdir(exist_ok=True)
        try:
            shutil.copy(self.table.path("scp"), script)
            subprocess.run(
                [sys.executable, "-m", "kio_server.cli", "index", script], check=True, capture_output=True
            )
            with kio_server(self.table.folder, None) as server:
                yield server
        finally:
            shutil.rmtree(script.parent)

    def prepare(self, server: Server) -> Job:
        spec = f"scp:kio://{server.address}/indexed/{self.table.path('scp').name}"
        data = kio.Dataset({"feats": spec}, cache=self._cache, cache_size="1TB")
        # On one thread, since two writers may take the same slot, and one entry is then fetched again.
        for _ in data.batches(max_frames=MAX_FRAMES, rank=0, world_size=1, prefetch=0):
            pass
        loader = data.batches(max_frames=MAX_FRAMES, rank=0, world_size=1)

        def epoch() -> Iterator[tuple[str, object]]:
            yield from ((" ".join(batch.keys), batch["feats"]) for batch in loader)
            if fetched := loader.stats()["fetched_bytes"]:
                raise RuntimeError(f"a cached epoch fetched {fetched:,} bytes")

        return epoch

    @property
    def _cache(self) -> Path:
        return self.table.folder / "indexed" / "cache"
