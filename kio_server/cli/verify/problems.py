"""What `kio verify` reports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kio_client.core.errors import AccessError, KioError
from kio_client.core.keys import quoted, to_text

DefectType = Literal[
    "unreadable",
    "refused",
    "stale-offset",
    "duplicate",
    "not-finite",
    "dimension",
    "odd-key",
    "encoding",
    "dataset",
    "malformed",
    "missing",
    "mismatch",
    "checksum",
    "index",
]


class Defect(NamedTuple):
    """One problem. Its fields are those of `--json`. The message names the place and the key itself."""

    type: DefectType
    table: str
    key: str | None
    message: str

    @classmethod
    def at(cls, fault: DefectType, table: str, place: str, key: bytes, cause: str) -> Defect:
        return cls(fault, table, to_text(key), f"{place}, key {quoted(key)}: {cause}")

    @classmethod
    def of_error(cls, table: str, key: bytes, error: KioError) -> Defect:
        fault: DefectType = "refused" if isinstance(error, AccessError) else "unreadable"
        return cls(fault, table, to_text(key) or None, str(error))


Defects = Iterator[Defect]
