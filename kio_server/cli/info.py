"""`kio info`."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

import click

from kio_client.core.backend import Detail
from kio_client.core.batch import Batch
from kio_client.core.kinds import kind_named
from kio_client.tables.reading import log_skipped
from kio_client.tables.routing import open_table
from kio_server.cli import corpora, terminal


@dataclass
class Summary:
    """A frame is a row of a matrix, an item of an alignment or a sample of a wave."""

    kind: str | None
    size_bytes: int
    count: int = 0
    skipped: int = 0
    dimensions: list[int] = field(default_factory=list)
    total_frames: int = 0
    min_frames: int | None = None
    max_frames: int | None = None

    def add(self, batch: Batch) -> None:
        self.skipped += len(batch.skipped)
        if not batch.keys:
            return
        # An embedding is one frame of many dimensions.
        embeddings = batch.kind in ("float_vector", "double_vector")
        frames, widths = ([1] * len(batch), batch.rows) if embeddings else (batch.rows, batch.cols)
        self.kind = self.kind or batch.kind
        self.count += len(batch)
        self.dimensions = sorted({*self.dimensions, *filter(None, widths)})
        self.total_frames += sum(frames)
        self.min_frames = min(frames if self.min_frames is None else [self.min_frames, *frames])
        self.max_frames = max([self.max_frames or 0, *frames])

    def lines(self) -> dict[str, str]:
        lines = {"kind": self.kind or "unknown", "entries": f"{self.count:,}"}
        if self.skipped:
            lines["skipped"] = f"{self.skipped:,}"
        if self.kind and self.count and kind_named(self.kind).rank:
            few = len(self.dimensions) <= 5
            dimensions = self.dimensions if few else [self.dimensions[0], self.dimensions[-1]]
            lines["dimensions"] = (", " if few else " to ").join(map(str, dimensions))
            lines["frames"] = f"{self.total_frames:,} ({self.min_frames:,} to {self.max_frames:,} an entry)"
        if self.size_bytes or not self.count:  # a pipe has no size
            lines["size"] = f"{terminal.size(self.size_bytes)} on disk"
        return lines


@click.command()
@click.argument("rspecifier", metavar="RSPEC|CORPUS")
@terminal.kind_option
@corpora.format_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def info(rspecifier: str, kind: str | None, format: str | None, as_json: bool) -> None:
    """Give a table's kind, count, dimensions, total frames and size. Only headers are read.

    Of a manifest, a Shar folder or tars, it describes the audio, and skips what cannot be used.
    """
    if spec := corpora.corpus_spec(rspecifier, format, permissive=True):
        rspecifier, kind = spec, kind or "wave"
    table = open_table(rspecifier, kind or "", None)
    summary = Summary(kind, table.stored_bytes)
    with terminal.progress("reading headers", len(table)) as bar:
        for batch in table.scan(Detail.SHAPES):
            log_skipped(batch)
            summary.add(batch)
            bar.update(len(batch))
    if as_json:
        terminal.show(json.dumps(asdict(summary)))
    else:
        for name, value in summary.lines().items():
            terminal.show(f"{name:<12}{value}")
