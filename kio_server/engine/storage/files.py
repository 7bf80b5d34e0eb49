"""Regular files, read by `pread` through a bounded cache of descriptors.

Nothing is mapped, since a file that is cut under a mapping kills the process.
"""

from __future__ import annotations

import ctypes
import errno
import itertools
import os
import resource
import stat
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from kio_client.core.batch import Buffer
from kio_client.core.errors import from_os_error
from kio_server.engine.storage.sources import GZIP_MAGIC, Source, Status

# By way of libc, since conda's Python is built without os.RWF_NOWAIT.
_RWF_NOWAIT = 8
_preadv2 = getattr(ctypes.CDLL(None, use_errno=True), "preadv2", None)
_Iovec = ctypes.c_size_t * 2
_SCRATCH_BYTE = ctypes.c_char()
_SCRATCH = _Iovec(ctypes.addressof(_SCRATCH_BYTE), 1)

Stamp = tuple[int, int, int, int]
"""Tells two states of a path apart on one machine: device, inode, size and mtime."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def status_of(status: os.stat_result) -> Status:
    return Status(stat.S_ISDIR(status.st_mode), status.st_size, stamp_of(status))


class Descriptor:
    """Is closed with its last reference, so the cache can drop one that another thread is reading."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)

    def read(self, offset: int, size: int) -> bytes:
        """Fewer than `size` bytes only at the end of the file."""
        data = os.pread(self.number, size, offset)
        while len(data) < size and (more := os.pread(self.number, size - len(data), offset + len(data))):
            data += more
        return data

    def read_cached(self, offset: int, size: int) -> memoryview:
        """As much as the page cache holds. Raises OSError where the file system cannot tell (NFS)."""
        view = np.empty(size, np.uint8).data  # a bytearray would be filled with zeros first
        place = _Iovec(ctypes.addressof(ctypes.c_char.from_buffer(view)), size)
        return view[: self._read_without_waiting(place, offset)]

    def can_read_cached(self) -> bool:
        try:
            self._read_without_waiting(_SCRATCH, 0)
        except OSError:
            return False
        return True

    def _read_without_waiting(self, place: ctypes.Array[ctypes.c_size_t], offset: int) -> int:
        if _preadv2 is None:
            raise OSError(errno.ENOSYS, "no preadv2")
        count = _preadv2(self.number, place, 1, ctypes.c_int64(offset), _RWF_NOWAIT)
        if count < 0 and (code := ctypes.get_errno()) != errno.EAGAIN:
            raise OSError(code, os.strerror(code))
        return max(count, 0)


_descriptors: OrderedDict[int, Descriptor] = OrderedDict()
_serials = itertools.count()


def _capacity() -> int:
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 256 if allowed == resource.RLIM_INFINITY else min(256, allowed // 4)


class File(Source):
    """A file as it was at one moment. Once it has changed, reads and `check` raise ChangedError."""

    def __init__(
        self, name: str, path: bytes, status: os.stat_result, opener: Callable[[bytes], int]
    ) -> None:
        self._serial = next(_serials)
        self.name = name
        self.path = path
        self.size = status.st_size
        self.stamp = stamp_of(status)
        self.answers_from_memory = False  # until the file system has shown that it can read with no wait
        self._opener = opener
        self._ctime = status.st_ctime_ns

    def __del__(self, descriptors: dict[int, Descriptor] = _descriptors) -> None:
        descriptors.pop(self._serial, None)

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        pieces = self._read_unchecked(ranges)
        self.check()  # after the reads, so that a change during them is seen
        return pieces

    def read_once(self, size: int) -> Buffer:
        """Keeps no descriptor. One look at the file, after the read, shows that it is the right version."""
        size = min(size, self.size)
        try:
            descriptor = self._opener(self.path)
            try:
                data = os.pread(descriptor, size, 0)
                if len(data) == size and stamp_of(os.fstat(descriptor)) == self.stamp:
                    return data
            finally:
                os.close(descriptor)
        except OSError:
            pass
        return self.read(0, size)  # which says what is wrong

    def read_cached(self, offset: int, size: int) -> memoryview | None:
        if self.answers_from_memory and self._gzipped is False and size > 0:
            with suppress(KeyError, OSError):
                _descriptors.move_to_end(self._serial)
                return _descriptors[self._serial].read_cached(offset, size)
        return None

    def seekable(self) -> Source | None:
        """This saves a `check`, since any later read of a file that has changed raises."""
        if self._gzipped is None:
            self._gzipped = self.size > 0 and self._read_unchecked([(0, len(GZIP_MAGIC))]) == [GZIP_MAGIC]
        return None if self._gzipped else self

    def check(self) -> None:
        try:
            if stamp_of(os.stat(self.path)) == self.stamp:
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise from_os_error(error, self.name) from None
        _descriptors.pop(self._serial, None)
        raise self.changed()

    def written_after(self, time_ns: int) -> bool:
        return self._ctime > time_ns  # mtime would miss an older file that was moved here

    def _read_unchecked(self, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        pieces = []
        try:
            descriptor = self._descriptor()
            for offset, size in ranges:
                wanted = min(size, self.size - offset)
                pieces.append(descriptor.read(offset, wanted) if wanted > 0 else b"")
                if len(pieces[-1]) < wanted:
                    raise self.changed()
        except OSError as error:
            self.check()
            raise from_os_error(error, self.name) from None
        return pieces

    def _descriptor(self) -> Descriptor:
        if descriptor := _descriptors.get(self._serial):
            with suppress(KeyError):  # another thread may have just dropped it
                _descriptors.move_to_end(self._serial)
            return descriptor
        descriptor = Descriptor(self._opener(self.path))
        if stamp_of(os.fstat(descriptor.number)) != self.stamp:
            raise self.changed()
        self.answers_from_memory = self.answers_from_memory or descriptor.can_read_cached()
        _descriptors[self._serial] = descriptor
        with suppress(KeyError):
            for _ in range(len(_descriptors) - _capacity()):
                _descriptors.popitem(last=False)
        return descriptor
