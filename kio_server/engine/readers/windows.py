"""Reads as much of an input as a codec needs, and no more than the limits allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from kio_client.core.batch import BATCH_BYTES, Buffer
from kio_client.core.errors import DataError, KioError
from kio_server.engine import memory
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.limits import Limits
from kio_server.engine.storage.commands.builtin import decoded_file
from kio_server.engine.storage.sources import Input, Source, Stream
from kio_server.engine.storage.streams import expanded

_T = TypeVar("_T")

HEADER_BYTES = 512
"""Enough for a key and any binary header, as a rule."""


class Windows:
    """Slides over a source, and holds the last range that it read."""

    may_stall = False
    """Whether a read may wait for another program, for any length of time."""

    def __init__(self, source: Source, limits: Limits) -> None:
        self.name = source.name
        self.source = source
        self._begin(source.size, limits)

    def _begin(self, size: int | None, limits: Limits) -> None:
        self.size = size
        self.limits = limits
        # A command such as `cat FILE` stands for its file, in which a wrong length means that it is cut.
        self._piped = self.name.endswith("|") and decoded_file(self.name[:-1]) is None
        self._largest_read = min(limits.max_entry_bytes, limits.max_inflight_bytes)
        self._start = 0
        self._view = memoryview(b"")

    def held(self, offset: int, alone: bool = False) -> Window:
        """What the last read holds from `offset` on, which may be nothing."""
        view = self._view[offset - self._start :] if offset >= self._start else self._view[:0]
        left = None if self.size is None else max(self.size - offset, 0)
        return Window(view, left, alone, self.limits.max_entry_bytes, self._piped)

    def load(self, offset: int, needed: int, wanted: int) -> None:
        """Makes `held` give `needed` bytes, if there are as many. A read for them asks for `wanted`."""
        if not self._start <= offset <= self._start + len(self._view) - needed:
            # A small limit also shrinks the reads, so that no entry slips past it inside one.
            wanted = max(needed, min(wanted, self._largest_read))
            memory.reserve(wanted)
            self._read(offset, needed, wanted)

    def extend(self, offset: int, short: Incomplete, wanted: int) -> None:
        """Answers a codec that wants more of the object at `offset`. Raises if there cannot be more."""
        window = self.held(offset)
        if window.left is not None and (window.final or short.needed > window.left):
            raise DataError(
                f"{short.what} needs {max(short.needed, window.left + 1):,} bytes "
                f"but {window.left:,} are left. Was the copy interrupted?"
            )
        self.limits.enforce("max_entry_bytes", short.needed, f"{short.what} of {short.needed:,} bytes")
        needed = max(short.needed, len(window.view) + 1)
        # Text does not say how long it is. Doubling keeps the search for its end linear.
        if needed == len(window.view) + 1:
            wanted = max(wanted, 2 * needed)
            if needed > BATCH_BYTES:
                needed = max(needed, min(wanted, self._largest_read))
        self.load(offset, needed, wanted)

    def parse(self, offset: int, step: Callable[[Window], _T], wanted: int, alone: bool = False) -> _T:
        """What `step` makes of the object at `offset`."""
        self.load(offset, 1, wanted)
        while True:
            try:
                return step(self.held(offset, alone))
            except Incomplete as short:
                self.extend(offset, short, wanted)

    def _read(self, offset: int, needed: int, wanted: int) -> None:
        self._view, self._start = memoryview(b""), offset  # so that the read can have the same memory
        self._view = memoryview(self.source.read_ahead(offset, needed, wanted))


class StreamWindows(Windows):
    """Slides forward over a stream. Its failure is raised only when the bytes before it are used up."""

    may_stall = True

    def __init__(self, stream: Stream, limits: Limits) -> None:
        self.name = stream.name
        self.failure: KioError | None = None
        self._stream = stream
        self._begin(None, limits)

    def extend(self, offset: int, short: Incomplete, wanted: int) -> None:
        if self.failure:
            raise self.failure
        super().extend(offset, short, wanted)

    def _read(self, offset: int, needed: int, wanted: int) -> None:
        end = self._start + len(self._view)
        pieces: list[Buffer] = [self.held(offset).view]
        while end < offset + needed and self.size is None and not self.failure:
            try:
                piece = self._stream.read(min(offset + wanted - end, BATCH_BYTES))
            except KioError as error:
                self.failure = error
                break
            pieces.append(piece[max(offset - end, 0) :])
            end += len(piece)
            if not piece:
                self.size = end
        self._view = memoryview(b"".join(pieces))
        self._start = min(offset, end)


@contextmanager
def windows_in_order(opened: Input, limits: Limits) -> Iterator[Windows]:
    """Windows for one pass over any input, from its start to its end."""
    if source := opened.seekable():
        yield Windows(source.in_order(), limits)
    else:
        with closing(expanded(opened, limits)) as stream:
            yield StreamWindows(stream, limits)
