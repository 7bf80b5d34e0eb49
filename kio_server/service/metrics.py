"""The Prometheus metrics. Each label has a fixed set of values, so no client can add a series.

This module is imported only with --metrics-port, and after workers.py has chosen prometheus_client's mode.
"""

from __future__ import annotations

import logging
import socket
import threading
from http.server import ThreadingHTTPServer
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, MetricsHandler, multiprocess
from prometheus_client.metrics import MetricWrapperBase

from kio_client.core.errors import PUBLIC_ERRORS, KioError, class_name
from kio_client.wire import tables_pb2 as pb
from kio_server.engine import cache
from kio_server.engine.storage import checked_source
from kio_server.service.calls import REFLECTION

_Metric = TypeVar("_Metric", bound=MetricWrapperBase)

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0)
_LABEL_VALUES = {
    "method": (*pb.DESCRIPTOR.services_by_name["Tables"].methods_by_name, REFLECTION),
    "cause": ("Unauthenticated", *PUBLIC_ERRORS),
    "cache": ("tables", "indexes", "pages", "recordings"),
    "part": ("block", "file"),
}
REGISTRY = CollectorRegistry()


def _by(label: str, cls: type[_Metric], name: str, help: str, **options: Any) -> dict[str, _Metric]:
    """Makes the series of every value at once, so that each is served from the start, as 0."""
    metric = cls(name, help, [label], registry=REGISTRY, **options)
    return {value: metric.labels(value) for value in _LABEL_VALUES[label]}


def _gauge(name: str, help: str) -> Gauge:
    return Gauge(name, help, registry=REGISTRY, multiprocess_mode="livesum")


_CALLS = _by("method", Counter, "kio_calls", "Calls that have ended, in any way.")
_CANCELLED = _by("method", Counter, "kio_cancelled_calls", "Calls that the client left.")
_ERRORS = _by("cause", Counter, "kio_errors", "Calls that failed. UnavailableError is overload.")
_SECONDS = _by("method", Histogram, "kio_call_seconds", "From a call's start to its end.", buckets=_BUCKETS)
_ENTRIES = _by("method", Counter, "kio_entries", "Entries sent, or for Write received.")
_BYTES = _by("method", Counter, "kio_bytes", "Bytes of messages sent, or for Write received.")
_LOOKUPS = {
    "hit": _by("cache", Counter, "kio_cache_hits", "Lookups that a cache answered."),
    "miss": _by("cache", Counter, "kio_cache_misses", "Lookups that had to make the item."),
}
_MISMATCHES = _by("part", Counter, "kio_index_mismatches", "Reads that met data unlike its stored index.")
_DEATHS = Counter("kio_worker_deaths", "Workers that ended and were replaced.", registry=REGISTRY)
_WORKERS = _gauge("kio_workers", "Workers that are running.")
_STREAMS = _gauge("kio_active_streams", "Calls under way.")
_INFLIGHT = _gauge("kio_inflight_bytes", "Memory of large entries and of unread streams.")


class Metrics:
    """`folder` is where several workers keep their numbers. A single worker keeps them in memory."""

    def __init__(self, listener: socket.socket, folder: str | None) -> None:
        self._listener = listener
        self._folder = folder
        self._copied: dict[Counter, int] = {}

    def start_worker(self) -> None:
        """Serves the metrics from a thread. Any worker may get a scrape, and each answers for all of them."""
        _WORKERS.set(1)
        registry = REGISTRY
        if self._folder:
            multiprocess.MultiProcessCollector(registry := CollectorRegistry(), self._folder)  # type: ignore[no-untyped-call]
        # start_http_server binds a socket of its own, which the workers could not share.
        server = _ScrapeServer(("", 0), _ScrapeHandler.factory(registry), bind_and_activate=False)
        server.socket.close()
        server.socket = self._listener
        threading.Thread(target=server.serve_forever, name="kio-metrics", daemon=True).start()

    def note_death(self, pid: int) -> None:
        """The dead worker's gauges are dropped. Its counters stay, so that no total falls."""
        multiprocess.mark_process_dead(pid, self._folder)  # type: ignore[no-untyped-call]
        _DEATHS.inc()

    def note_start(self) -> None:
        _STREAMS.inc()

    def note_traffic(self, method: str, size: int, entries: int) -> None:
        _BYTES[method].inc(size)
        _ENTRIES[method].inc(entries)

    def note_end(self, method: str, seconds: float, error: KioError | None, cancelled: bool) -> None:
        _STREAMS.dec()
        _CALLS[method].inc()
        _SECONDS[method].observe(seconds)
        if error:
            _ERRORS[class_name(error, _ERRORS)].inc()
        elif cancelled:
            _CANCELLED[method].inc()

    def note_state(self, inflight: int) -> None:
        """Copies in the numbers that the budget and the engine keep."""
        _INFLIGHT.set(inflight)
        for outcome, counters in _LOOKUPS.items():
            for name, counter in counters.items():
                self._copy(cache.lookups[name, outcome], counter)
        for part, counter in _MISMATCHES.items():
            self._copy(checked_source.faults[part], counter)

    def _copy(self, total: int, counter: Counter) -> None:
        if new := total - self._copied.get(counter, 0):
            counter.inc(new)
            self._copied[counter] = total


class _ScrapeHandler(MetricsHandler):
    timeout = 10.0


class _ScrapeServer(ThreadingHTTPServer):
    def handle_error(self, *_: object) -> None:
        """The default prints a traceback to stderr, outside the log's format, whenever a peer hangs up."""
        logging.getLogger("kio").debug("a scrape failed", exc_info=True)
