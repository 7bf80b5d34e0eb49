"""The token file. A line is `TOKEN [read-write] [prefix=DIR]...`, and `#` starts a comment.

No message quotes a line, since any word of it may be a secret.
"""

from __future__ import annotations

import codecs
import hashlib
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from kio_client.core.errors import UsageError, from_os_error

_MAY_WRITE = {"read-only": False, "ro": False, "read-write": True, "rw": True}
_VERSION = re.compile(r"version *= *([0-9]+)")
_COMMENT = re.compile(r"(^|\s)#.*")


class Token(NamedTuple):
    line: int
    """Stands for the token in logs."""
    digest: bytes
    may_write: bool
    prefixes: tuple[str, ...] | None
    """None: everything that is served."""


def digest_of(secret: str) -> bytes:
    """All digests have one length, so comparing them does not reveal the length of a token."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def read_tokens(path: str) -> list[Token]:
    """Raises UsageError unless the file is well formed and holds a token."""
    tokens: dict[bytes, Token] = {}
    for number, line in enumerate(re.split("\r\n?|\n", _text(path)), 1):
        line = _COMMENT.sub("", line).strip()
        try:
            if version := _VERSION.fullmatch(line):
                if version[1] != "1":
                    raise UsageError("this kio reads version 1")
            elif line:
                token = _token(number, line)
                if (first := tokens.setdefault(token.digest, token)) is not token:
                    raise UsageError(f"the token is also on line {first.line}")
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    if not tokens:
        raise UsageError(f"{path} holds no token. Make one with: openssl rand -hex 32")
    return list(tokens.values())


def _text(path: str) -> str:
    try:
        raw = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"--token-file: {from_os_error(error, path)}") from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's `>` writes it
        return raw.decode("utf-16", "replace")
    return raw.decode("utf-8-sig", "surrogateescape")


def _token(number: int, line: str) -> Token:
    secret, *rest = line.split(None, 1)
    if not (secret.isascii() and secret.isprintable()):
        raise UsageError("a token is printable ASCII")
    # Such a word would otherwise be taken for a token, and an easy one to guess.
    if secret in _MAY_WRITE or secret.startswith("prefix="):
        raise UsageError("the token comes first on its line")
    malformed = UsageError("after the token come only read-only or read-write, and prefix=DIR")
    try:
        words = shlex.split("".join(rest))
    except ValueError:
        raise malformed from None
    modes = [_MAY_WRITE[word] for word in words if word in _MAY_WRITE]
    prefixes = tuple(word.removeprefix("prefix=") for word in words if word.startswith("prefix="))
    if len(modes) > 1 or len(modes) + len(prefixes) < len(words) or not all(prefixes):
        raise malformed
    return Token(number, digest_of(secret), any(modes), prefixes or None)
