"""Opening a long script for lookups."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import islice

import kaldi_native_io as library

import kio_client as kio
from benchmarks import values
from benchmarks.contenders.base import LIBRARY, Job, Sample, TableContender
from benchmarks.gauges import memory
from benchmarks.servers import Server
from benchmarks.tables import Entries


class Opening(TableContender):
    """Timed up to the first value, so that nothing can be put off until then. Closing is not timed."""

    def prepare(self, server: Server) -> Job:
        opener = library.RandomAccessFloatVectorReader if self.name == LIBRARY else kio.open
        # kio imports its engine on first use, which is no part of a table's memory.
        opener("scp:/dev/null")

        def look_up() -> Entries:
            table = opener(self.table.rspecifier("scp"))
            for key in self._keys():
                yield key, table[key]

        return look_up

    def sample(self, job: Job, server: Server) -> Sample:
        before, started = memory("VmRSS"), time.perf_counter()
        lookups = iter(job())
        next(lookups)
        return {
            "seconds": time.perf_counter() - started,
            "held_bytes_each": (memory("VmRSS") - before) / self.table.count,
            "peak_bytes_each": (memory("VmHWM") - before) / self.table.count,
        }

    def expected(self) -> Entries | None:
        return None if self.name == LIBRARY else self.table.look_up(self._keys())

    def _keys(self) -> Iterator[str]:
        return islice(values.keys(), 0, self.table.count, 97)
