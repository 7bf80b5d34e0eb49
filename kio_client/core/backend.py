"""The interface between the client and its tables. It has two implementations: the engine, and gRPC.

Paths here are a backend's own: a Kaldi filename for the engine, what follows the host for a server.
"""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

from kio_client.core.batch import Batch
from kio_client.core.errors import KioError

Batches = Generator[Batch, None, None]
"""Closing one ends the work behind it."""

CONTENT = slice(0, 17)
"""The part of a table's version that is equal wherever the data is. Of large archives it covers a sample."""
INDEXED, PARTLY_INDEXED = b"\0indexed", b"\0in part"
"""One of these follows CONTENT if the table has a stored index, and then comes a hash of all its files."""
_MARK, _HASH = slice(17, 25), slice(25, 33)


def content_hash(version: bytes) -> bytes:
    """A hash of every file that the table reads. It is empty if the table has no stored index."""
    return version[_HASH] if version[_MARK] in (INDEXED, PARTLY_INDEXED) else b""


def covers_all(version: bytes) -> bool:
    """Whether equal versions mean equal values: the table has an index, and no entry from a pipe or a URL."""
    return version[_MARK] == INDEXED


FORMATS = ("lhotse", "nemo", "wenet", "webdataset")
AUDIO_SUFFIXES = frozenset(
    ["aif", "aiff", "au", "flac", "m4a", "mp3", "oga", "ogg", "opus", "sph", "w64", "wav", "webm", "wma"]
)
BRACES = re.compile(r"(?:\{|_OP_)([0-9]+\.\.[0-9]+|[^{},]*?(?:,[^{},]*?)+)(?:\}|_CL_)")
"""`{000..123}` or `{a,b}` in the path of a corpus, with what stands between the braces as its group."""
ABSENT, MICROSECONDS = b"\r", 1_000_000
"""In a listing: a value that the utterance lacks, and the unit of a duration that has no sample rate."""
NUMBER_MARK = b"\v"
"""In a listing, it stands before a value that is a JSON number."""

KINDS_FILE = "kio_kinds"
"""After its header, this file of a saved dir has lines FILE KIND, since not every table's bytes tell."""


class CorpusView(NamedTuple):
    """How to read a manifest or tar shards as a script. tables.proto describes its fields, under Corpus."""

    format: str = ""
    fields: tuple[str, ...] = ()
    member: str = ""


class TableRef(NamedTuple):
    container: Literal["ark", "scp"]
    path: str
    kind: str = ""
    """Empty: detect it."""
    permissive: bool = False
    corpus: CorpusView | None = None
    """Set, with the container `scp`, if the path names a manifest or tars."""


class Target(NamedTuple):
    """What to write: `ark`; `ark` and `scp`; `scp` alone, a list of destinations; `object`; or `folder`."""

    kind: str
    ark: str | None = None
    scp: str | None = None
    object: str | None = None
    text: bool = False
    permissive: bool = False
    folder: str | None = None
    """A whole data dir. Its `kind` is empty, since each of its tables has its own."""
    overwrite: bool = False


class FolderTable(NamedTuple):
    """NAME.scp is a script with binary archives, and any other name is a text file."""

    name: str
    kind: str
    shard: int = 0
    """A script begins a new archive whenever this changes."""


class Detail(IntEnum):
    """How much of each entry to return."""

    VALUES = 0
    SHAPES = 1
    KEYS = 2
    DECODED = 3
    """Values, with samples in place of compressed audio files. Only the engine takes this."""
    LISTING = 4
    """What a manifest says of each utterance. tables.proto has the layout, under ListRequest."""


class Rows(NamedTuple):
    """Rows of a matrix, items of a vector or samples of a wave; `stop` is not included."""

    start: int
    stop: int


class Segment(NamedTuple):
    """A stretch of a wave in seconds, cut as extract-segments does."""

    start: float
    end: float | None = None
    channel: int | None = None
    rows: Rows | None = None
    """Only these samples of the stretch, counted from its first."""


Part = Rows | Segment | None


class FileInfo(NamedTuple):
    name: str
    folder: bool
    size: int


class Finding(NamedTuple):
    """The result of checking one entry. tables.proto describes its fields, and those of Findings."""

    key: bytes
    position: int = 0
    error: KioError | None = None
    rows: int = 0
    cols: int = 0
    sample_rate: int = 0
    not_finite: int = 0
    sha256: bytes = b""
    other_key: bytes = b""


class Findings(NamedTuple):
    """Consecutive entries of one file."""

    kind: str
    file: str
    entries: list[Finding]
    total: int | None = None
    cursor: bytes = b""


class OpenTable(Protocol):
    """A table that is ready for lookups and pinned to the version of its files. Threads may share it."""

    @property
    def version(self) -> bytes: ...

    @property
    def stored_bytes(self) -> int:
        """The size of its files on disk."""

    @property
    def retries(self) -> int:
        """How many of its calls were repeated after a failure."""

    def __len__(self) -> int: ...

    def fetch(
        self,
        keys: Sequence[bytes],
        parts: Sequence[Part] = (),
        detail: Detail = Detail.VALUES,
        skip_missing: bool = False,
    ) -> Batches:
        """The entries of `keys` in that order. `parts` is empty, or has one item for each key."""

    def scan(self, detail: Detail) -> Batches:
        """Every entry, in file order."""


class Sink(Protocol):
    """A table being written. After any error it is aborted."""

    def select(self, table: FolderTable) -> None:
        """In a folder, chooses the table that the next batches go to."""

    def write(self, batch: Batch) -> None: ...

    def flush(self) -> None:
        """Publishes what is written so far."""

    def commit(self) -> None:
        """Publishes, and returns once the data is durable."""

    def abort(self) -> None:
        """Drops what is not published. Never raises, and does nothing after `commit`."""


class Backend(Protocol):
    def read(self, table: TableRef, detail: Detail = Detail.VALUES) -> Batches:
        """Every entry, in file order. An archive is not indexed."""

    def open(self, table: TableRef, version: bytes = b"") -> OpenTable:
        """Raises ChangedError, now or on first use, if `version` is given and the files differ from it."""

    def inspect(self, table: TableRef, sums: bool) -> Generator[Findings, None, None]:
        """Checks every entry, in file order, without transferring the values."""

    def load(self, path: str, kind: str) -> Batch:
        """A single object, as one entry with an empty key."""

    def browse(self, path: str) -> list[FileInfo]: ...

    def create(self, target: Target) -> Sink: ...
