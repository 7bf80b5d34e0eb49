"""Numbers that all workers share: one row for each, in memory that is mapped before they are forked.

A row has one writer, its worker's event loop, so counting takes no lock. It outlives the worker, and the
replacement counts on, so no counter ever falls. A label has fixed values, and none is a client's.
"""

from __future__ import annotations

import mmap
from bisect import bisect_left
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from kio_client.core.errors import KioError
from kio_client.wire import tables_pb2 as pb
from kio_server.engine import cache

REFLECTION = "Reflection"
METHODS = (*pb.DESCRIPTOR.services_by_name["Tables"].methods_by_name, REFLECTION)
BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0)
_CAUSES = ("Unauthenticated", "KioError", *(cls.__name__ for cls in KioError.__subclasses__()))
_CACHES = ("tables", "indexes", "recordings")


class Family(NamedTuple):
    name: str
    type: str
    help: str
    label: str
    columns: dict[str, int]
    """For each value of the label. A histogram has its sum there, and then a count for each bucket."""


FAMILIES: list[Family] = []
_columns = count()


def _family(
    name: str, type: str, help: str, label: str = "", values: Iterable[str] = ("",)
) -> dict[str, int]:
    width = len(BUCKETS) + 2 if type == "histogram" else 1
    columns = {value: min(next(_columns) for _ in range(width)) for value in values}
    FAMILIES.append(Family(f"kio_{name}", type, help, label, columns))
    return columns


_CALLS = _family("calls", "counter", "Calls that have ended, in any way.", "method", METHODS)
_CANCELLED = _family("cancelled_calls", "counter", "Calls that the client left.", "method", METHODS)
_ERRORS = _family("errors", "counter", "Calls that failed. UnavailableError is overload.", "cause", _CAUSES)
_SECONDS = _family("call_seconds", "histogram", "From a call's start to its end.", "method", METHODS)
_ENTRIES = _family("entries", "counter", "Entries sent, or for Write received.", "method", METHODS)
_BYTES = _family("bytes", "counter", "Bytes of messages sent, or for Write received.", "method", METHODS)
_LOOKUPS = {
    "hit": _family("cache_hits", "counter", "Lookups that a cache answered.", "cache", _CACHES),
    "miss": _family("cache_misses", "counter", "Lookups that had to make the item.", "cache", _CACHES),
}
_DEATHS = _family("worker_deaths", "counter", "Workers that ended and were replaced.")[""]
_WORKERS = _family("workers", "gauge", "Workers that are running.")[""]
_STREAMS = _family("active_streams", "gauge", "Calls under way.")[""]
_INFLIGHT = _family("inflight_bytes", "gauge", "What counts against --max-inflight-bytes.")[""]
_WIDTH = next(_columns)


class Metrics:
    def __init__(self, workers: int) -> None:
        cells = memoryview(mmap.mmap(-1, 8 * _WIDTH * workers)).cast("d")
        self.rows = [cells[start : start + _WIDTH] for start in range(0, len(cells), _WIDTH)]

    def totals(self) -> list[float]:
        return list(map(sum, zip(*self.rows, strict=True)))

    def note_death(self, worker: int) -> None:
        row = self.rows[worker]
        row[_WORKERS] = row[_STREAMS] = row[_INFLIGHT] = 0
        row[_DEATHS] += 1


class Meter:
    """A worker's way to its row."""

    def __init__(self, metrics: Metrics, worker: int) -> None:
        self._row = row = metrics.rows[worker]
        row[_WORKERS] = 1
        self._lookups = {
            (name, outcome): (column, row[column])
            for outcome, columns in _LOOKUPS.items()
            for name, column in columns.items()
        }

    def note_start(self) -> None:
        self._row[_STREAMS] += 1

    def note_traffic(self, method: str, size: int, entries: int) -> None:
        self._row[_BYTES[method]] += size
        self._row[_ENTRIES[method]] += entries

    def note_end(self, method: str, seconds: float, error: KioError | None, cancelled: bool) -> None:
        row, histogram = self._row, _SECONDS[method]
        row[_STREAMS] -= 1
        row[_CALLS[method]] += 1
        row[histogram] += seconds
        row[histogram + 1 + bisect_left(BUCKETS, seconds)] += 1
        if error:
            row[_ERRORS.get(type(error).__name__, _ERRORS["KioError"])] += 1
        elif cancelled:
            row[_CANCELLED[method]] += 1

    def note_state(self, inflight: int) -> None:
        """Copies in what other threads keep."""
        row, lookups = self._row, cache.lookups
        row[_INFLIGHT] = inflight
        for key, (column, before) in self._lookups.items():
            row[column] = before + lookups.get(key, 0)
