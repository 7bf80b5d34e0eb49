"""Who may call, and what each caller sees."""

from __future__ import annotations

import hmac
from collections.abc import Iterable
from typing import Any, NamedTuple

from kio_client.core.errors import AccessError, UsageError
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.service.tokens import Token, digest_of


class Unauthenticated(AccessError):
    """The call has no valid token. A client gets it as an AccessError, the base class."""


class Caller(NamedTuple):
    site: ServedSite
    token_line: int | None


class Authenticator:
    """With no tokens, whoever can connect sees all of the site. Client certificates are checked by TLS."""

    def __init__(self, site: ServedSite, tokens: list[Token] | None) -> None:
        self._anyone = Caller(site, None) if tokens is None else None
        self._callers = [(token.digest, _caller(site, token)) for token in tokens or ()]

    def authenticate(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        if self._anyone:
            return self._anyone
        header = next((value for name, value in metadata or () if name == "authorization"), "")
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the server wants a token. Set KIO_TOKEN, or pass kio.Options(token=...)")
        offered = digest_of(secret.strip())
        # Every token is compared, so that the timing does not reveal which one matched.
        if found := [caller for digest, caller in self._callers if hmac.compare_digest(digest, offered)]:
            return found[0]
        raise Unauthenticated("the server does not know this token. Check KIO_TOKEN")


def _caller(site: ServedSite, token: Token) -> Caller:
    try:
        return Caller(site.narrowed(token.prefixes, token.may_write), token.line)
    except UsageError as error:
        raise UsageError(f"--token-file, line {token.line}: {error}") from None
