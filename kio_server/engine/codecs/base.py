"""What a codec is.

- It does no I/O. It sees a window that starts at the object's first byte, after `key ` in an archive.
- Its read stops exactly where its write stopped, whatever follows.
- If the window ends too soon it raises Incomplete, before it allocates anything. The engine then comes back
  with more bytes, or reports a cut file.
- Bad bytes raise DataError with the cause alone, and never quote the bytes. The engine adds the place.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from kio_client.core.batch import Batch, Buffer, Packed


class Window(NamedTuple):
    view: memoryview
    left: int | None
    """Bytes from the start of the view to the end of the input; None while a stream has not ended."""
    alone: bool = False
    """The object has the input to itself, so it may run to the end."""
    limit: int = 1 << 40
    """The most bytes that a value may expand to, where its stored size does not bound it, as with FLAC."""

    @property
    def final(self) -> bool:
        """No bytes follow the view."""
        return self.left == len(self.view)

    def require(self, length: int) -> None:
        """Raises Incomplete unless the input holds the whole object, even if only its header is read."""
        if length > (len(self.view) if self.left is None else self.left):
            raise Incomplete(length)


class Incomplete(Exception):
    """It takes at least `needed` bytes to read the object, which is more than the window holds."""

    def __init__(self, needed: int, what: str = "the entry") -> None:
        self.needed = needed
        self.what = what


class Head(NamedTuple):
    """What is known of an object without its payload."""

    encoding: int
    rows: int
    cols: int
    length: int
    """Of the whole object, in bytes. It may pass the window; the engine checks it against the input."""
    start: int | None = None
    """Set when the object's bytes from here to `length` are its packed data as they stand."""


class Codec(ABC):
    form: int = 0
    """The `kernels.Form` that scans runs of this codec's objects in bulk; 0 for none."""

    @abstractmethod
    def decode(self, window: Window) -> tuple[Packed, int]:
        """The value, which may be a view of the window, and the object's length.

        Only for the kinds that read nothing but a header may the length pass the window.
        """

    def measure(self, window: Window) -> Head:
        """The shape and the length, from as few bytes as the format allows."""
        value, length = self.decode(window)
        return Head(value.encoding, value.rows, value.cols, length)

    @abstractmethod
    def encode(self, value: Packed, text: bool) -> list[Buffer]:
        """The object's bytes in pieces, binary marker included. The value keeps its encoding."""

    def encode_all(self, batch: Batch, text: bool) -> list[bytes] | None:
        """Each value's object, made in bulk. After None, the caller uses `encode` on each value."""
        return None
