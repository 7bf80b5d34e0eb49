"""Where the members of a tar lie. Nothing is extracted, and no link is followed.

The standard library's reader takes a cut or damaged tar for a shorter one, so the headers are read here.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from kio_client.core import cancellation
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted, to_text
from kio_server.engine.limits import Limits
from kio_server.engine.readers.windows import Windows
from kio_server.engine.storage.sources import Source

_BLOCK = 512
_REGULAR, _FOLDER, _PAX, _LONG_NAME = b"0\x007", b"5", b"x", b"L"
_ABOUT_OTHERS = b"xLgK"
_WITHOUT_DATA = b"123456"
_OCTAL = re.compile(rb" *([0-7]*)[ \0]*")
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]*)=")
_MEMBER_BYTES = 200
"""About what Python's objects take for a member, besides its name."""

_Offset = Annotated[int, msgspec.Meta(ge=0, le=1 << 60)]


class TarContents(msgspec.Struct, array_like=True):
    """All that opening a corpus reads of a tar. A stored index keeps it."""

    members: list[tuple[bytes, _Offset, _Offset | None]]
    texts: dict[int, bytes]
    """The members that were read, by their start."""


class TarMember(NamedTuple):
    tar: Source
    name: str
    start: int
    size: int | None
    """None for a link, or anything else that is no regular file."""


class Tar:
    def __init__(self, source: Source, limits: Limits, stored: TarContents | None = None) -> None:
        self.source = source
        self.contents = stored or TarContents([], {})
        self._is_stored = stored is not None
        self._windows = Windows(source.in_order(), limits)

    def members(self) -> Iterator[TarMember]:
        """All but the folders, in one pass. Raises DataError if the tar is cut or damaged."""
        for name, start, size in self.contents.members if self._is_stored else self._walk():
            yield TarMember(self.source, to_text(name), start, size)

    def text(self, member: TarMember) -> bytes:
        """The content of a small member."""
        if member.start not in self.contents.texts:
            self.contents.texts[member.start] = self._small(member.start, member.size or 0)
        return self.contents.texts[member.start]

    def _walk(self) -> Iterator[tuple[bytes, int, int | None]]:
        offset, memory = 0, 0
        extended: dict[bytes, bytes] = {}
        while (header := self._read(offset, _BLOCK)) != bytes(_BLOCK):
            cancellation.check()
            name, size, kind = self._parse(header, offset)
            if kind not in _ABOUT_OTHERS:
                name = extended.get(b"path", name)
                size = 0 if kind in _WITHOUT_DATA else int(extended.get(b"size", size))
            start = offset + _BLOCK
            if size > (left := self.source.size - start):
                cause = f"the member {quoted(name)} needs {size:,} bytes but {left:,} are left"
                raise self._fault(offset, f"{cause}. Was the copy interrupted?")
            if kind == _PAX:
                extended |= self._pax_records(self._small(start, size), offset)
            elif kind == _LONG_NAME:
                extended[b"path"] = self._small(start, size).partition(b"\0")[0]
            elif kind not in _ABOUT_OTHERS:
                if kind != _FOLDER:
                    is_regular = kind in _REGULAR and b"sparse" not in extended
                    self.contents.members.append((name, start, size if is_regular else None))
                    memory += _MEMBER_BYTES + len(name)
                    self._windows.limits.enforce("max_index_bytes", memory, "the list of a tar's members")
                    yield self.contents.members[-1]
                extended = {}
            offset = start + size + -size % _BLOCK
        if any(bytes(piece).strip(b"\0") for piece in self.source.pieces(offset)):
            raise self._fault(offset, "more data follows the end mark. Is it damaged, or two tars in one?")

    def _parse(self, header: bytes, offset: int) -> tuple[bytes, int, bytes]:
        """A header's name, size and type."""
        if len(header) < _BLOCK:
            raise self._fault(offset, "the tar ends without its end mark. Was the copy interrupted?")
        size = int.from_bytes(header[125:136], "big") if header[124] == 0x80 else _octal(header[124:136])
        checksum = header[148:156]
        if size < 0 or _octal(checksum) != sum(header.replace(b"\0", b"")) - sum(checksum) + 8 * ord(" "):
            raise self._fault(offset, "there is no valid header here. Is this a tar, and is it undamaged?")
        name, prefix = header[:100].partition(b"\0")[0], header[345:500].partition(b"\0")[0]
        return (
            prefix + b"/" + name if prefix and header[257:263] == b"ustar\0" else name,
            size,
            header[156:157],
        )

    def _pax_records(self, text: bytes, offset: int) -> dict[bytes, bytes]:
        """Those that kio needs: `path`, `size`, and `sparse` for any record about holes in the file."""
        records, start = {}, 0
        while start < len(text):
            record = _PAX_RECORD.match(text, start)
            if not (record and record.end() < (start := start + int(record[1])) <= len(text)):
                raise self._fault(offset, "the extended header is damaged")
            keyword, value = record[2], text[record.end() : start - 1]
            if keyword == b"size" and not (value.isdigit() and len(value) < 20):
                raise self._fault(offset, "the extended header has a size that is no number")
            if keyword in (b"path", b"size"):
                records[keyword] = value
            elif keyword.startswith(b"GNU.sparse"):
                records[b"sparse"] = value
        return records

    def _small(self, start: int, size: int) -> bytes:
        self._windows.limits.enforce("max_line_bytes", size, f"{self.source.name}, byte {start}: the text")
        return self._read(start, size)

    def _read(self, offset: int, size: int) -> bytes:
        self._windows.load(offset, size, 8 * _BLOCK)
        return bytes(self._windows.held(offset).view[:size])

    def _fault(self, offset: int, cause: str) -> DataError:
        return DataError(f"{self.source.name}, byte {offset}: {cause}")


def _octal(field: bytes) -> int:
    """-1 if the field is no number."""
    match = _OCTAL.fullmatch(field)
    return int(match[1] or b"0", 8) if match else -1
