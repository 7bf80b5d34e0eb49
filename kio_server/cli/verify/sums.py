"""The file of checksums. It names no folder, so it holds wherever the tables lie.

kio-sums 1
table feats.scp     a file of a data dir, or `-` for a table on its own
kind float_matrix
SHA256  KEY         a line for each entry
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from kio_client.core.backend import Findings
from kio_client.core.errors import DataError, UsageError, located
from kio_client.core.keys import to_bytes, to_text
from kio_client.core.kinds import KINDS
from kio_client.tables.routing import load_batch
from kio_server.engine.readers.scripts import whole_lines
from kio_server.engine.storage.filenames import parse_input
from kio_server.engine.storage.sites.local import LocalSite
from kio_server.engine.storage.streams import expanded
from kio_server.engine.writers.outputs import Output
from kio_server.engine.writers.wxfilenames import open_output

SINGLE_TABLE = "-"
"""The name of a table that is no file of a data dir."""

_MAGIC, _VERSION = b"kio-sums", b"1"
_TABLE = re.compile(rb"^table (.+)\n", re.MULTILINE)
_KIND = re.compile(rb"^kind (\w+)\n", re.MULTILINE)
_SUM = re.compile(rb"^([0-9a-f]{64})  (\S+)\n", re.MULTILINE)
_STRAY_LINE = re.compile(
    rb"\n(?!table .+\n|kind (?:%b)\n|[0-9a-f]{64}  \S+\n|\n|\Z)" % "|".join(KINDS).encode()
)
_site = partial(LocalSite, partial(load_batch, options=None))


class RecordedSums:
    """One table's sums, each of which is removed when its entry is read, in any order."""

    def __init__(self, lines: bytes) -> None:
        kind = _KIND.search(lines)
        self.kind = to_text(kind[1]) if kind else ""
        self.left: dict[bytes, tuple[bytes, ...]] = {}
        """The sums that are not yet taken. A key that occurs twice in the table has two."""
        for line in _SUM.finditer(lines):
            self.left[line[2]] = (*self.left.get(line[2], ()), bytes.fromhex(line[1].decode()))

    def take(self, key: bytes) -> bytes | None:
        first, *others = self.left.pop(key, (b"",))
        if others:
            self.left[key] = tuple(others)
        return first or None


def read_sums(name: str, of_data_dir: bool) -> dict[str, bytes]:
    """The lines of each table, for `RecordedSums`. Raises DataError unless the file is one of sums."""
    site = _site()
    text = b"".join(whole_lines(site.open(parse_input(name)), site.limits)).replace(b"\r\n", b"\n")
    magic, _, version = text[:100].partition(b"\n")[0].partition(b" ")
    if magic != _MAGIC:
        raise DataError(f"{name} is no file of sums; `kio verify --write-sums` makes one")
    if version != _VERSION:
        raise DataError(f"{name} has version {to_text(version)} of the format. Upgrade kio to read it")
    if stray := _STRAY_LINE.search(text):
        number = text.count(b"\n", 0, stray.end()) + 1
        raise DataError(f"{name}, line {number}: the line is cut or damaged")
    _, *pieces = _TABLE.split(text)
    tables = dict(zip(map(to_text, pieces[::2]), pieces[1::2], strict=True))
    if tables and (SINGLE_TABLE in tables) == of_data_dir:
        has, wanted = ("one table", "a data dir") if of_data_dir else ("a data dir", "one table")
        raise UsageError(f"{name} has the sums of {has}, not of {wanted}")
    return tables


def check_replaceable(name: str, checked: str | None) -> None:
    """Raises UsageError if writing sums there would destroy a table, or the sums that are being checked."""
    if name == "-" or not (os.path.isfile(name) and os.path.getsize(name)):
        return
    if checked and os.path.exists(checked) and os.path.samefile(name, checked):
        raise UsageError(
            f"the sums of damaged entries would replace the good ones in {name}; write another file"
        )
    site = _site()
    with closing(expanded(site.open(parse_input(name)), site.limits)) as stream:
        try:
            start = stream.read(len(_MAGIC))
        except DataError as error:
            raise located(error, name) from None
    if not start.startswith(_MAGIC):
        raise UsageError(f"{name} is no file of sums, and would be overwritten. Remove it, or name another")


class SumsWriter:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._kind = ""
        output.write([b"%b %b\n" % (_MAGIC, _VERSION)])

    def begin(self, table: str) -> None:
        self._kind = ""
        self._output.write([to_bytes(f"table {table}\n")])

    def add(self, findings: Findings) -> None:
        if findings.kind and not self._kind:
            self._kind = findings.kind
            self._output.write([to_bytes(f"kind {self._kind}\n")])
        summed = (entry for entry in findings.entries if entry.sha256)
        self._output.write([b"%b  %b\n" % (entry.sha256.hex().encode(), entry.key) for entry in summed])


@contextmanager
def writing_sums(name: str) -> Iterator[SumsWriter]:
    """After an exception, an old file is as it was."""
    with closing(open_output(_site(), name)) as output:
        yield SumsWriter(output)
        output.seal()
        output.publish(final=True)
