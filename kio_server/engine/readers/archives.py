"""Walking an archive: `key object`, again and again, with no index and no lengths to go by."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kio_client.core.backend import Detail
from kio_client.core.batch import BATCH_BYTES, Batch, Buffer, Encoding, Packed, Skipped
from kio_client.core.errors import DataError, KioError, is_skippable, located
from kio_client.core.keys import quoted
from kio_client.values.audio import placed
from kio_server.engine import codecs
from kio_server.engine.codecs import kernels
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.readers.objects import Decoder, text_start
from kio_server.engine.readers.windows import HEADER_BYTES, Windows

_KEY = re.compile(rb"\s*([^\x00-\x20\x7f]*)")
_LARGE_ENTRY = 512 << 10
"""Larger entries get a read each. Smaller ones share reads, and the one that a read cuts is read again."""
_SMALL_ENTRY = 64 << 10
"""Where only headers are wanted, it is quicker to read through smaller entries than to hop over them."""
_FIRST_READ = 64 << 10
_SHAPES_IN_A_RUN = 4096

OnEntry = Callable[[bytes, bytes, int, Buffer, Packed], None]
"""Is called with each entry: its key, the blank after that, and its object's offset, bytes and value."""


class Run(NamedTuple):
    """Consecutive entries."""

    batch: Batch
    starts: list[int]
    """The offset of each entry's object."""
    end: int | None
    """Where the next entry starts; None if damage hides it."""


class Archive:
    """One walk over one file."""

    def __init__(
        self, windows: Windows, decoder: Decoder, offset: int = 0, on_entry: OnEntry | None = None
    ) -> None:
        self._windows = windows
        self._decoder = decoder
        self._offset = offset
        self._on_entry = on_entry
        self._blank = b""
        self._key: bytes | None = None
        """Set while `_offset` is at an object rather than at a key."""
        self._batch, self._starts = Batch(), list[int]()
        self._run_start = self._run_end = offset
        self._last_length = 0

    def runs(self, permissive: bool) -> Iterator[Run]:
        """The whole entries before any damage. The damage is then raised, or reported as skipped."""
        try:
            self._begin()
            while short := self._take_all():
                if self._is_full():
                    yield self._cut_run()
                self._windows.extend(self._offset, short, self._next_read(short))
        except KioError as cause:
            error = self._located(cause)
            if permissive and is_skippable(error):
                self._batch.skipped.append(Skipped(self._quotable_key() or b"", error))
                yield self._cut_run()._replace(end=None)
                return
            if self._batch:
                yield self._cut_run()
            raise error from None
        if self._batch:
            yield self._cut_run()

    def _begin(self) -> None:
        self._windows.load(self._offset, 1, _FIRST_READ)
        if self._windows.size is not None and self._offset > self._windows.size:
            raise DataError(f"the offset is past the end of the file's {self._windows.size:,} bytes")
        if self._offset == 0:
            self._windows.load(0, 8, _FIRST_READ)
            view = self._windows.held(0).view
            if codecs.is_object(view):
                raise DataError("this is a single object with no key, not a table. Read it with `load`")
            self._offset = text_start(bytes(view[:8]))

    def _take_all(self) -> Incomplete | None:
        """Takes the entries that are in memory. Returns what the next one lacks, or None at the end."""
        try:
            while True:
                if self._key is None:
                    if self._decoder.form and not self._on_entry:
                        self._take_in_bulk()
                    if not self._take_key(self._windows.held(self._offset)):
                        return None
                self._take_object()
        except Incomplete as short:
            return short.with_traceback(None)

    def _take_in_bulk(self) -> None:
        window = self._windows.held(self._offset)
        scan = kernels.scan_archive(window.view, self._decoder.form, window.final)
        if scan.keys and max(map(len, scan.keys)) <= self._windows.limits.max_key_bytes:
            data = scan.data
            if self._decoder.detail is not Detail.VALUES:
                self._starts += [self._offset + start for start in scan.starts]
                data = [b""] * len(data)  # a view would keep its whole read alive
            self._batch.extend(Batch("", scan.keys, scan.encodings, scan.rows, scan.cols, data))
            self._last_length = scan.length // len(scan.keys)
            self._run_end = self._offset = self._offset + scan.length

    def _take_key(self, window: Window) -> bool:
        match = _KEY.match(window.view)
        assert match
        key, delimiter = match[1], bytes(window.view[match.end() : match.end() + 1])
        self._offset += match.start(1)
        self._windows.limits.enforce("max_key_bytes", len(key), "the key")
        if not delimiter and not window.final:
            raise Incomplete(len(key) + 1, "the key")
        if not delimiter and not key:
            return False
        if not delimiter and self._decoder.kind != "token_vector":
            raise DataError("the file ends inside a key. Was the copy interrupted?")
        if delimiter and not delimiter.isspace():
            raise DataError("a key should start here, but these bytes are none. Is this an archive?")
        self._key = key
        # A line end belongs to the object: it is all that an empty vector has.
        self._blank = delimiter.strip(b"\r\n")
        self._offset += len(key) + len(self._blank)
        return True

    def _take_object(self) -> None:
        assert self._key is not None
        window = self._windows.held(self._offset)
        value, self._last_length = self._decoder.whole(window)
        if self._on_entry:
            self._on_entry(self._key, self._blank, self._offset, window.view[: self._last_length], value)
        if value.encoding == Encoding.AUDIO_FILE:
            value = placed(value, f"{self._windows.name}, byte {self._offset}, key {quoted(self._key)}")
        self._batch.append(self._key, value)
        if self._decoder.detail is not Detail.VALUES:
            self._starts.append(self._offset)
        self._run_end = self._offset = self._offset + self._last_length
        self._key = None

    def _is_full(self) -> bool:
        if self._windows.may_stall:
            return bool(self._batch)
        if self._decoder.detail is Detail.VALUES:
            return self._run_end - self._run_start > BATCH_BYTES * 3 // 4
        return len(self._batch) >= _SHAPES_IN_A_RUN

    def _next_read(self, short: Incomplete) -> int:
        if not self._decoder.reads_payloads and self._last_length > _SMALL_ENTRY:
            return HEADER_BYTES
        return short.needed + HEADER_BYTES if short.needed > _LARGE_ENTRY else BATCH_BYTES

    def _cut_run(self) -> Run:
        run = Run(self._batch, self._starts, self._run_end)
        self._batch, self._starts, self._run_start = Batch(), [], self._run_end
        run.batch.kind = self._decoder.kind
        return run

    def _quotable_key(self) -> bytes | None:
        """None if the file may be no archive, since an error must not reveal the words of other files."""
        binary = bytes(self._windows.held(self._offset).view[:2]) == b"\0B"
        named_so = ".ark" in self._windows.name.rpartition("/")[2]
        return self._key if binary or self._last_length or named_so else None

    def _located(self, cause: KioError) -> KioError:
        key = self._quotable_key()
        if self._windows.name.endswith(".scp") and not self._last_length:
            cause = type(cause)(f"{cause}\nIf this is a script, read it with scp: and not ark:")
        place = f"{self._windows.name}, byte {self._offset}"
        return located(cause, place if key is None else f"{place}, key {quoted(key)}")
