"""flight SCRIPT BATCH_BYTES: an Arrow Flight server of a table of plain float matrices, and its client.

The server indexes the archive when it starts. For each request it reads the file again, a batch in one
read, and hands those bytes to Flight with no copy.
"""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from benchmarks.servers import NO_PROXY
from benchmarks.tables import Entries, spans

_HEADER = struct.Struct("<6xixi")
_SCHEMA = pa.schema({"key": pa.string(), "rows": pa.int32(), "cols": pa.int32(), "floats": pa.binary()})


class Matrices(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, script: Path, batch_bytes: int) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self._archive = pa.OSFile(str(script.with_suffix(".ark")))
        groups: list[list[tuple[str, int, int]]] = []
        for key, start, end in spans(script):
            if not groups or end - groups[-1][0][1] > batch_bytes:
                groups.append([])
            groups[-1].append((key, start, end))
        self._index = list(map(self._indexed, groups))

    def do_get(self, context: object, ticket: object) -> Any:
        return flight.GeneratorStream(_SCHEMA, self._batches())

    def _indexed(self, group: list[tuple[str, int, int]]) -> tuple[list[Any], Any, int, int]:
        keys, starts, ends = zip(*group, strict=True)
        shapes = np.array(
            [_HEADER.unpack(os.pread(self._archive.fileno(), _HEADER.size, at)) for at in starts]
        )
        # A cell runs on to the next matrix's floats, so it ends in that one's key and header.
        bounds = np.append(np.add(starts, _HEADER.size), ends[-1])
        offsets = pa.py_buffer((bounds - bounds[0]).astype(np.int32))
        columns = [pa.array(keys), *(pa.array(sizes, pa.int32()) for sizes in shapes.T)]
        return columns, offsets, int(bounds[0]), ends[-1]

    def _batches(self) -> Iterator[Any]:
        for columns, offsets, start, end in self._index:
            self._archive.seek(start)
            buffers = [None, offsets, self._archive.read_buffer(end - start)]
            floats = pa.Array.from_buffers(pa.binary(), len(columns[0]), buffers)
            yield pa.record_batch([*columns, floats], schema=_SCHEMA)


class Client:
    def __init__(self, address: str) -> None:
        self._client = flight.connect(f"grpc://{address}", generic_options=NO_PROXY)

    def read(self) -> Entries:
        for chunk in self._client.do_get(flight.Ticket(b"")):
            *columns, floats = chunk.data.columns
            _, offsets, payload = floats.buffers()
            starts = np.frombuffer(offsets, np.int32, len(floats)).tolist()
            for start, key, rows, cols in zip(starts, *(each.to_pylist() for each in columns), strict=True):
                yield key, np.frombuffer(payload, np.float32, rows * cols, start).reshape(rows, cols).copy()


if __name__ == "__main__":
    server = Matrices(Path(sys.argv[1]), int(sys.argv[2]))
    print(f"127.0.0.1:{server.port}", flush=True)
    server.serve()
