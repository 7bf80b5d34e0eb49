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
from kio_client.core.errors import BadValueError, UsageError
from kio_client.core.kinds import Kind
from kio_client.core.packed_layouts import packed_size

MAX_COUNT = 2**31 - 1


class Window(NamedTuple):
    view: memoryview
    left: int | None
    """Bytes from the start of the view to the end of the input; None while a stream has not ended."""
    alone: bool = False
    """The object has the input to itself, so it may run to the end."""
    limit: int = 1 << 40
    """The most bytes that a value may expand to, where its stored size does not bound it, as with FLAC."""
    piped: bool = False
    """The input is all that a program wrote, which could not go back to put true lengths in a header."""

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
    """NONE for a wave."""
    rows: int
    cols: int
    length: int
    """Of the whole object, in bytes. It may pass the window; the engine checks it against the input."""
    start: int | None = None
    """Set when the object's bytes from here to `length` are its packed data as they stand."""


class Codec(ABC):
    """The codec of one row of the table of kinds. A subclass writes the modes that its kind has."""

    def __init__(self, kind: Kind, form: int = 0) -> None:
        """`form` is the `kernels.Form` that scans runs of the kind's objects in bulk, or 0 for none."""
        self.kind = kind
        self.form = form

    @abstractmethod
    def decode(self, window: Window) -> tuple[Packed, int]:
        """The value, which may be a view of the window, and the object's length.

        Only for the kinds that read nothing but a header may the length pass the window.
        """

    def measure(self, window: Window) -> Head:
        """The shape and the length, from as few bytes as the format allows."""
        value, length = self.decode(window)
        return Head(value.encoding, value.rows, value.cols, length)

    def encode(self, value: Packed, text: bool) -> list[Buffer]:
        """The object's bytes in pieces, binary marker included. The value keeps its encoding.

        Raises BadValueError for a value that is not well formed, and UsageError for a mode the kind lacks.
        """
        if self.kind.writable:
            check_packed(self.kind, value)
            self._check(value)
        return self._text(value) if text and self.kind.writable else self._binary(value)

    def encode_all(self, batch: Batch, text: bool) -> list[bytes] | None:
        """Each value's object, made in bulk. After None, the caller uses `encode` on each value."""
        return None

    def _is_uniform(self, batch: Batch) -> bool:
        """Whether the values are all of one encoding, and each would pass `check_packed`."""
        try:
            for rows, cols, size in set(zip(batch.rows, batch.cols, map(len, batch.data), strict=True)):
                check_packed(self.kind, Packed(batch.encodings[0], rows, cols, bytes(size)))
        except BadValueError:
            return False
        return len(set(batch.encodings)) == 1

    def _check(self, value: Packed) -> None:  # noqa: B027 (most kinds have nothing more to check)
        """Raises BadValueError for what the bytes hold. `check_packed` has passed."""

    def _binary(self, value: Packed) -> list[Buffer]:
        raise UsageError(f"{self.kind.name} can only be read")

    def _text(self, value: Packed) -> list[Buffer]:
        raise UsageError(f"{self.kind.name} has no text form; leave out the `t` option")


def malformed(kind: Kind, cause: str) -> BadValueError:
    return BadValueError(f"cannot store this {kind.name}: {cause}")


def check_packed(kind: Kind, value: Packed) -> None:
    """Raises BadValueError unless the kind, the encoding, the shape and the byte count agree."""
    encoding, rows, cols, data = value
    if encoding not in kind.encodings:
        raise malformed(kind, f"its encoding must be {' or '.join(e.name for e in kind.encodings)}")
    if not (0 <= cols <= MAX_COUNT and 0 <= rows <= (len(data) if kind.name == "blob" else MAX_COUNT)):
        raise malformed(kind, f"{rows:,} x {cols:,} is past what the format can count")
    if (kind.rank < 2 and cols != 1) or (kind.rank == 0 and rows != 1):
        raise malformed(kind, f"it cannot be {rows:,} x {cols:,}")
    size = packed_size(encoding, rows, cols)
    if size is not None and size != len(data):
        raise malformed(kind, f"{rows:,} x {cols:,} takes {size:,} bytes, but it has {len(data):,}")
