"""Who may call, and what each caller sees."""

from __future__ import annotations

import hmac
from collections.abc import Iterable
from typing import Any, NamedTuple

from kio_client.core.errors import AccessError, UsageError
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.service.credentials.reloading import Reloading
from kio_server.service.credentials.tokens import Token, digest_of, read_tokens


class Unauthenticated(AccessError):
    """The call has no valid token. A client gets it as an AccessError, the base class."""


class Caller(NamedTuple):
    site: ServedSite
    token_line: int | None


class Authenticator:
    """With no tokens, whoever can connect sees all of the site. Client certificates are checked by TLS."""

    def __init__(self, site: ServedSite, token_file: str) -> None:
        self._site = site
        self._anyone = None if token_file else Caller(site, None)
        self._callers = Reloading("tokens", [token_file], lambda: _callers(site, token_file))

    def refresh(self) -> None:
        """Takes up a changed token file, and notes where the server's own files lie now. It may block."""
        self._site.secrets.follow()
        self._callers.refresh()

    def authenticate(self, metadata: Iterable[tuple[str, Any]] | None) -> Caller:
        if self._anyone:
            return self._anyone
        header = next((value for name, value in metadata or () if name == "authorization"), "")
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the server wants a token. Set KIO_TOKEN, or pass kio.Options(token=...)")
        offered, known = digest_of(secret.strip()), self._callers.current
        # Every token is compared, so that the timing does not reveal which one matched.
        if found := [caller for digest, caller in known if hmac.compare_digest(digest, offered)]:
            return found[0]
        raise Unauthenticated("the server does not know this token. Check KIO_TOKEN")


def _callers(site: ServedSite, token_file: str) -> list[tuple[bytes, Caller]]:
    return [(token.digest, _caller(site, token)) for token in read_tokens(token_file)] if token_file else []


def _caller(site: ServedSite, token: Token) -> Caller:
    try:
        return Caller(site.narrowed(token.prefixes, token.may_write), token.line)
    except UsageError as error:
        raise UsageError(f"--token-file, line {token.line}: {error}") from None
