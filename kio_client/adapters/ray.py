"""Ray: a table as a dataset that is read in parallel, and a loader whose batches are made in actors.

The driver lists the keys once. Each read task fetches its share of them straight from the data node, and
names the version that the driver saw, so a task that Ray repeats gives the same rows or fails.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, update_wrapper
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data import Dataset, Datasource, ReadTask, read_datasource
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowVariableShapedTensorArray

from kio_client.adapters._ray_loader import RayLoader
from kio_client.core.backend import Detail, OpenTable
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import is_utf8, quoted
from kio_client.core.options import Options
from kio_client.core.specifiers import parse_read
from kio_client.corpora.column import values_of
from kio_client.kernels import Strings
from kio_client.tables.reading import log_skipped
from kio_client.tables.routing import Specifiers, listed, open_table

__all__ = ["RayLoader", "TableDatasource", "read_table"]

_SAMPLED_KEYS = 16
"""Ray chooses the number of tasks by the size in memory, which is estimated from so many entries."""


def _frames_of(name: str, item: pa.DataType) -> pa.DataType:
    return pa.list_(pa.list_(pa.struct([("id", pa.int32()), (name, item)])))


_ARROW_TYPES = {
    "int32": pa.int32(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bool": pa.bool_(),
    "token": pa.string(),
    "token_vector": pa.list_(pa.string()),
    "blob": pa.large_binary(),
    "int32_vector_vector": pa.list_(pa.list_(pa.int32())),
    "posterior": _frames_of("weight", pa.float32()),
    "gauss_post": _frames_of("weights", pa.list_(pa.float32())),
}
"""Every other kind is a tensor."""


def read_table(
    rspecifier: Specifiers, kind: str | None = None, *, options: Options | None = None, **arguments: Any
) -> Dataset:
    """A Ray dataset with a row for each key; see TableDatasource.

    The other arguments are those of `ray.data.read_datasource`, such as `override_num_blocks`.
    """
    return read_datasource(TableDatasource(rspecifier, kind, options=options), **arguments)


class TableDatasource(Datasource):
    """The columns `key` and `value`, and for audio `sample_rate`. The arguments are those of `kio.open`.

    Keys are strings, or bytes if the table has one that is not UTF-8. Raises what `kio.open` does. A read
    raises ChangedError if the files have changed since, and DataError for a key that is there twice.
    """

    def __init__(
        self, rspecifier: Specifiers, kind: str | None = None, *, options: Options | None = None
    ) -> None:
        super().__init__()
        if kind in ("matrix_shape", "wave_info"):
            raise UsageError(f"a {kind} is not read through Ray. Use kio.open(...).shapes()")
        specs = listed(rspecifier)
        table = open_table(specs, kind or "", options)
        self._open = partial(open_table, specs, kind or "", options, table.version)
        self._permissive = any(parse_read(spec).permissive for spec in specs)
        self._keys = Strings.join(Strings.of(batch.keys) for batch in table.scan(Detail.KEYS))
        self._key_type = pa.string() if all(map(is_utf8, self._keys)) else pa.binary()

        step = len(self._keys) // _SAMPLED_KEYS + 1
        sampled = self._keys.take(np.arange(0, len(self._keys), step))
        sample = list(_blocks(self._open, Strings.of(sampled), self._key_type))
        self._schema = sample[0].schema if sample else None
        self._row_bytes = sum(block.nbytes for block in sample) // max(sum(map(len, sample)), 1)

    def get_name(self) -> str:
        return "Kio"

    def estimate_inmemory_data_size(self) -> int:
        return self._row_bytes * len(self._keys)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: object = None
    ) -> list[ReadTask]:
        """Equal runs of keys in the table's order, so that each task reads neighbouring bytes."""
        tasks = min(parallelism, len(self._keys))
        bounds = np.linspace(0, len(self._keys), tasks + 1).round().astype(np.int64)
        return [self._task(start, stop, per_task_row_limit) for start, stop in pairwise(bounds.tolist())]

    def _task(self, start: int, stop: int, row_limit: int | None) -> ReadTask:
        # Ray pickles the function, so it holds its own keys and not `self`. Ray also asks for its name.
        keys = Strings.of(self._keys.take(np.arange(start, stop)))
        blocks = update_wrapper(partial(_blocks, self._open, keys, self._key_type), _blocks)
        metadata = BlockMetadata(
            num_rows=None if self._permissive else len(keys),
            size_bytes=self._row_bytes * len(keys),
            input_files=None,
            exec_stats=None,
        )
        return ReadTask(blocks, metadata, self._schema, row_limit)


def _blocks(open: Callable[[], OpenTable], keys: Strings, key_type: pa.DataType) -> Iterator[pa.Table]:
    for batch in open().fetch(list(keys)):
        log_skipped(batch)
        if batch.keys:
            yield pa.table({"key": pa.array(batch.keys, key_type), **_value_columns(batch)})


def _value_columns(batch: Batch) -> dict[str, pa.Array]:
    if batch.kind in ("token", "token_vector"):
        for key, text in zip(batch.keys, batch.data, strict=True):
            if not is_utf8(bytes(text)):
                raise DataError(f"key {quoted(key)}: Ray needs text in UTF-8. Convert the file with iconv")
    values = list(values_of(batch))
    if batch.kind in _ARROW_TYPES:
        return {"value": pa.array(values, _ARROW_TYPES[batch.kind])}
    # Left to choose, Ray would give a block of equal shapes another type than the rest.
    tensors = ArrowVariableShapedTensorArray.from_numpy
    if batch.kind == "wave":
        rates = pa.array([wave.sample_freq for wave in values])
        return {"value": tensors([wave.data.numpy() for wave in values]), "sample_rate": rates}
    return {"value": tensors(values)}
