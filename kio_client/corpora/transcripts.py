"""Transcripts that are not UTF-8. Their encoding is never guessed."""

from __future__ import annotations

import logging

import numpy as np

from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import is_utf8, quoted
from kio_client.corpora.field_tables import FieldTable, MemoryTable
from kio_client.corpora.key_lists import chunks

_SAMPLED_LINES = 1000
"""A table that is too large to hold in memory is judged by this many lines, evenly spread."""


def in_utf8(table: FieldTable, encoding: str | None) -> FieldTable:
    """The table, with its words converted if it holds transcripts. With no `encoding` it only warns."""
    if table.kind != "token_vector":
        return table
    sample, warn = _sample(table), logging.getLogger("kio").warning
    if encoding is None:
        if not is_utf8(sample):
            warn(
                "Dataset: %s is not UTF-8, so its words are garbled. Name its encoding, as in encoding='gbk'",
                table.name,
            )
        return table
    # Other encodings are hardly ever valid UTF-8 by chance, but UTF-8 is often valid in them.
    if is_utf8(sample) and sample.decode() != sample.decode(encoding, "replace"):
        warn("Dataset: %s seems to be UTF-8, so encoding=%r garbles its words", table.name, encoding)
    batches = map(table.fetch, chunks(np.arange(len(table.keys))))
    converted = MemoryTable(table.name, table.kind, (_converted(each, table, encoding) for each in batches))
    converted.content, converted.left_out = table.content, table.left_out
    converted.content_hashes = table.content_hashes
    return converted


def check_encoding(encoding: str | None) -> None:
    """Lines are split into words before they are decoded, so the encoding must agree with ASCII."""
    try:
        if encoding is None or b"a \n".decode(encoding) == "a \n":
            return
    except (LookupError, TypeError, UnicodeError):
        pass
    raise UsageError(f"encoding must name one that extends ASCII, such as 'gbk', but is {encoding!r}")


def _sample(table: FieldTable) -> bytes:
    if isinstance(table, MemoryTable):
        return bytes(table.data.blob)
    count = len(table.keys)
    return b" ".join(table.fetch(np.arange(0, count, count // _SAMPLED_LINES + 1)).data)


def _converted(batch: Batch, table: FieldTable, encoding: str) -> Batch:
    for row, line in enumerate(batch.data):
        try:
            batch.data[row] = str(line, encoding).encode()
        except UnicodeError:
            raise DataError(
                f"{table.name}, key {quoted(batch.keys[row])}: the line is not valid {encoding}"
            ) from None
    return batch
