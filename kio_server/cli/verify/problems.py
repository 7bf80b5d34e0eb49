"""What `kio verify` reports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from kio_client.core.errors import AccessError, KioError
from kio_client.core.keys import quoted, to_text

Fault = Literal[
    "unreadable",
    "refused",
    "stale-offset",
    "duplicate",
    "not-finite",
    "dimension",
    "odd-key",
    "malformed",
    "missing",
    "mismatch",
    "checksum",
]


class Problem(NamedTuple):
    """Its fields are those of `--json`. The message names the place and the key itself."""

    type: Fault
    table: str
    key: str | None
    message: str

    @classmethod
    def at(cls, fault: Fault, table: str, place: str, key: bytes, cause: str) -> Problem:
        return cls(fault, table, to_text(key), f"{place}, key {quoted(key)}: {cause}")

    @classmethod
    def of_error(cls, table: str, key: bytes, error: KioError) -> Problem:
        fault: Fault = "refused" if isinstance(error, AccessError) else "unreadable"
        return cls(fault, table, to_text(key) or None, str(error))


Problems = Iterator[Problem]
