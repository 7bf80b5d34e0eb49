"""The metrics over HTTP. Any worker may get the connection, and each answers for all of them."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from kio_server.service.metrics import BUCKETS, FAMILIES, Metrics

_PATIENCE_SECONDS = 10.0
# Shutdown cancels an idle connection's task, and asyncio would log that as a fault.
_HANG_UPS = (OSError, EOFError, asyncio.TimeoutError, asyncio.LimitOverrunError, asyncio.CancelledError)
_BOUNDS = [*map(str, BUCKETS), "+Inf"]
_HEAD = (
    b"HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
    b"Content-Length: %d\r\nConnection: close\r\n\r\n"
)


class _Totals(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        totals = self._metrics.totals()
        for name, type, help, label, columns in FAMILIES:
            if type == "histogram":
                histogram = HistogramMetricFamily(name, help, labels=[label])
                for value, column in columns.items():
                    counts = accumulate(totals[column + 1 :])
                    histogram.add_metric([value], list(zip(_BOUNDS, counts, strict=False)), totals[column])
                yield histogram
            else:
                shape = CounterMetricFamily if type == "counter" else GaugeMetricFamily
                family = shape(name, help, labels=[label] if label else [])
                for value, column in columns.items():
                    family.add_metric([value], totals[column])
                yield family


async def start(listener: socket.socket, metrics: Metrics) -> asyncio.Server:
    registry = CollectorRegistry()
    registry.register(_Totals(metrics))

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(*_HANG_UPS):
            request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE_SECONDS)
            if request.startswith((b"GET /metrics ", b"GET /metrics?", b"GET / ")):
                status, body = b"200 OK", generate_latest(registry)
            else:
                status, body = b"404 Not Found", b"GET /metrics is all there is\n"
            writer.write(_HEAD % (status, len(body)) + body)

    return await asyncio.start_server(answer, sock=listener)
