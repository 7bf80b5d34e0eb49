"""What the engine does for files that the caller has opened. A server has no counterpart of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from kio_client.core.backend import Batches
from kio_client.core.batch import Buffer, Packed


class OpenFiles(Protocol):
    """Entries are read as the kind `any`. `name` is what errors call the file."""

    def read_archive(self, name: str, read: Callable[[int], bytes]) -> Batches:
        """The entries of the archive that `read(size)` gives in pieces. An empty piece is its end."""

    def read_object(self, name: str, descriptor: int, offset: int | None) -> Packed:
        """The object at `offset` of a regular file, or its only one. The file's position does not move.

        If the value's data is writable, nothing else refers to it.
        """

    def encode(self, kind: str, value: Packed) -> list[Buffer]:
        """The bytes of a binary object, in pieces."""
