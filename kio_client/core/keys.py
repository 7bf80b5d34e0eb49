"""Keys are bytes on disk and on the wire, and `str` with surrogateescape in Python, whatever the locale."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kio_client.core.errors import BadValueError

WORD_BYTES = bytes([*range(0x21, 0x7F), *range(0x80, 0xFF)])
"""The bytes that keys and tokens are made of."""
_ILLEGAL = re.compile(b"[^%b]" % re.escape(WORD_BYTES))


def to_bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return text.encode("utf-8", "surrogateescape")
    except (AttributeError, UnicodeEncodeError):
        raise BadValueError(f"expected a str that UTF-8 can encode, or bytes, but got {text!r}") from None


def to_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def to_texts(keys: Sequence[bytes]) -> list[str]:
    """Decodes many keys in one pass; no key holds a line end."""
    return to_text(b"\n".join(keys)).split("\n") if keys else []


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def quoted(key: str | bytes) -> str:
    """A key as messages show it: in quotes, with control characters and stray bytes escaped."""
    text = key if isinstance(key, str) else to_text(key)
    return repr(text if len(text) <= 200 else text[:200] + "...")


def checked(token: str | bytes, role: str = "key") -> bytes:
    """The bytes of a key or token that is about to be written. Raises BadValueError if Kaldi forbids it."""
    raw = to_bytes(token)
    if not raw or _ILLEGAL.search(raw):
        raise BadValueError(
            f"{quoted(raw)} cannot be a {role}: it must be non-empty, "
            "with no white space or control character"
        )
    return raw
