"""Names of the form s3://BUCKET/KEY, which a site treats as absolute paths."""

from __future__ import annotations

import posixpath
import re

from kio_client.core.errors import UsageError
from kio_client.core.keys import to_bytes, to_text

SCHEME = b"s3://"
_BUCKET = re.compile(rb"[A-Za-z0-9][A-Za-z0-9._-]*")


def is_object(name: str | bytes) -> bool:
    return name[: len(SCHEME)] in (SCHEME, "s3://")


def split(path: bytes) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = to_text(path[len(SCHEME) :]).partition("/")
    return bucket, key


def normalized(path: bytes) -> bytes | None:
    """The name without `.`, `..` and repeated slashes. None if it has no bucket, or steps out of it."""
    bucket, _, key = path[len(SCHEME) :].partition(b"/")
    key = posixpath.normpath(key.lstrip(b"/"))
    if not _BUCKET.fullmatch(bucket) or key.split(b"/")[0] == b"..":
        return None
    return SCHEME + bucket + (b"" if key == b"." else b"/" + key)


def prefix_of(name: str) -> bytes:
    """The normalized prefix that an operator named. The error does not quote it, since it may hold a key."""
    if (prefix := normalized(to_bytes(name))) is None:
        raise UsageError(
            "an object store is named as s3://BUCKET/PREFIX. Its address and keys go in the AWS_* variables"
        )
    return prefix
