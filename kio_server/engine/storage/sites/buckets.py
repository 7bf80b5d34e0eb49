"""Objects in S3, or in a store that speaks its protocol. This is the only module that uses obstore.

The address and the credentials come from the AWS_* variables. A process that has made a request must not
fork, since obstore hangs in the child. Paths are normalized, and already confined.
"""

from __future__ import annotations

import math
import multiprocessing
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from kio_client.core.batch import Buffer
from kio_client.core.errors import KioError, MissingFileError, UsageError
from kio_client.core.keys import to_text
from kio_server.engine.storage.parallel import overlapped
from kio_server.engine.storage.sites.object_names import split
from kio_server.engine.storage.sources import Source, Status, StoreError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

RETRY_SECONDS = 20.0
TRUSTED_SECONDS = 1.0
"""How long `check` relies on the store's last answer. Reads are conditional, and never rely on it."""
_MERGED_GAP = 8 << 10
_PART_BYTES = 4 << 20
"""A longer range is fetched in parts, since one connection carries only some of what a store can send."""
_FOLDER = Status(True, 0, None)
_NO_KEY = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
"""obstore takes no key that has a control character or is not UTF-8."""


class StoredObject(Source):
    """An object with one ETag."""

    answers_from_memory = False

    def __init__(self, name: str, path: bytes) -> None:
        self.name, self.path = name, path
        self.bucket, _ = split(path)
        found = _head(name, path)
        if not found["e_tag"]:
            raise StoreError(f"{name}: the object store gives no ETag, so a change could not be noticed")
        self.size = found["size"]
        self.stamp = self._etag = found["e_tag"]
        self._written_ns = int(found["last_modified"].timestamp()) * 10**9
        self._confirmed = time.monotonic()

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> Sequence[Buffer]:
        spans = [(offset, min(offset + size, self.size)) for offset, size in ranges]
        merged = _merged(spans)
        parts = [
            (at, min(at + _PART_BYTES, stop))
            for start, stop, _ in merged
            for at in range(start, stop, _PART_BYTES)
        ]
        fetched = overlapped(self._get, parts) if len(parts) > 1 else map(self._get, parts)
        pieces: list[Buffer] = [b""] * len(spans)
        for start, stop, members in merged:
            data = b"".join([next(fetched) for _ in range(start, stop, _PART_BYTES)])
            for i in members:
                pieces[i] = data[spans[i][0] - start : spans[i][1] - start]
        return pieces

    def check(self) -> None:
        if time.monotonic() >= self._confirmed + TRUSTED_SECONDS:
            try:
                self._confirm(_head(self.name, self.path))
            except MissingFileError:
                raise self.changed() from None

    def written_after(self, time_ns: int) -> bool:
        return self._written_ns > time_ns

    def _get(self, span: tuple[int, int]) -> bytes:
        try:
            with _request(self.name, self.path) as (store, key):
                reply = store.get(key, options={"range": span, "if_match": self._etag})
                self._confirm(reply.meta)  # in case the store ignores If-Match
                data = reply.bytes().to_bytes()
        except MissingFileError:
            self._confirmed = -math.inf
            raise self.changed() from None
        if len(data) != span[1] - span[0]:
            raise StoreError(f"{self.name}: the object store sent {len(data):,} bytes for the range {span}")
        return data

    def _confirm(self, found: ObjectMeta) -> None:
        if (found["e_tag"], found["size"]) != (self._etag, self.size):
            raise self.changed()
        self._confirmed = time.monotonic()


def require_extra() -> None:
    if not find_spec("obstore"):
        raise UsageError("s3:// needs the s3 extra: pip install 'kaldi-kio[s3]'")


def status(name: str, path: bytes) -> Status:
    """A prefix is a folder if any object lies under it."""
    try:
        found = _head(name, path)
    except MissingFileError:
        with _request(name, path) as (store, key):
            if next(iter(store.list(key, chunk_size=1)), None):
                return _FOLDER
        raise
    return Status(False, found["size"], found["e_tag"])


def listing(name: str, path: bytes) -> dict[str, Status]:
    """What lies directly under a prefix, from all pages of the store's answer."""
    with _request(name, path) as (store, key):
        found = store.list_with_delimiter(key)
    paths = dict.fromkeys(found["common_prefixes"], _FOLDER)
    paths |= {each["path"]: Status(False, each["size"], each["e_tag"]) for each in found["objects"]}
    paths.pop(key, None)  # consoles mark a folder with an empty object of its name
    return {path.rpartition("/")[2]: each for path, each in paths.items()}


def put(path: bytes, content: bytes) -> None:
    """The object appears whole or not at all."""
    with _request(to_text(path), path) as (store, key):
        store.put(key, content)


def require_readable(prefixes: Sequence[bytes]) -> None:
    """Raises UsageError unless each prefix holds an object. A child asks, so this process may still fork."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        for prefix in prefixes:
            name = to_text(prefix)
            try:
                if not child.submit(status, name, prefix).result().is_folder:
                    raise MissingFileError
            except MissingFileError:
                raise UsageError(f"{name} cannot be served: no object lies under it") from None


def _head(name: str, path: bytes) -> ObjectMeta:
    with _request(name, path) as (store, key):
        if not key:
            raise FileNotFoundError
        return store.head(key)


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int, list[int]]]:
    """Ranges that cover the spans, each with the numbers of the spans in it. Empty spans are left out."""
    merged: list[tuple[int, int, list[int]]] = []
    for (start, stop), i in sorted((span, i) for i, span in enumerate(spans) if span[0] < span[1]):
        members: list[int] = []
        if merged and start <= merged[-1][1] + _MERGED_GAP:
            start, end, members = merged.pop()
            stop = max(stop, end)
        members.append(i)
        merged.append((start, stop, members))
    return merged


@contextmanager
def _request(name: str, path: bytes) -> Iterator[tuple[S3Store, str]]:
    """Gives the path's store and key, and turns obstore's errors into kio's.

    Their text is dropped, since it may quote a credential or a signature.
    """
    from obstore import exceptions

    bucket, key = split(path)
    try:
        if _NO_KEY.search(key):
            raise FileNotFoundError
        yield _client(bucket), key
    except KioError:
        raise
    except (FileNotFoundError, exceptions.PreconditionError):
        raise MissingFileError(f"{name}: no such object") from None
    except exceptions.InvalidPathError:
        raise StoreError(
            f"{name or '.'} cannot be listed: a key under it has `//`, `/./`, `/../` or a control character. "
            "Rename or remove that object"
        ) from None
    except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
        raise StoreError(
            f"{name}: the object store denies access. Check the server's AWS_* variables, "
            "and that they allow s3:GetObject and s3:ListBucket"
        ) from None
    except (exceptions.BaseError, OSError, ValueError) as error:
        if "<Code>NoSuchBucket<" in str(error):
            raise MissingFileError(f"{name}: no such bucket") from None
        raise StoreError(f"{name}: {_cause(str(error))}") from None


def _cause(text: str) -> str:
    if answer := re.search(r"status code: ([0-9]{3})\b", text):
        code = re.search(r"<Code>([A-Z][a-z][A-Za-z]+)</Code>", text)
        return f"the object store answered {answer[1]}" + (f" {code[1]}" if code else "")
    return (
        "the object store gave no usable answer. Check the server's AWS_ENDPOINT_URL, AWS_REGION and keys. "
        "An http:// endpoint needs AWS_ALLOW_HTTP=true"
    )


@cache
def _client(bucket: str) -> S3Store:
    """It retries throttling, other 5xx answers and lost connections, with growing random pauses."""
    from obstore.store import S3Store

    return S3Store(
        bucket,
        retry_config={
            "max_retries": 100,
            "retry_timeout": timedelta(seconds=RETRY_SECONDS),
            "backoff": {
                "init_backoff": timedelta(milliseconds=50),
                "max_backoff": timedelta(seconds=2),
                "base": 2,
            },
        },
    )
