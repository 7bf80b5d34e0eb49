"""The server's certificate and the clients' authorities. Given a bad file, grpc only fails to listen."""

from __future__ import annotations

import codecs
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import grpc

from kio_client.core.errors import UsageError, from_os_error


@dataclass(frozen=True)
class Tls:
    chain: bytes
    key: bytes = field(repr=False)
    client_authorities: bytes | None

    def credentials(self) -> grpc.ServerCredentials:
        mutual = self.client_authorities is not None
        return grpc.ssl_server_credentials([(self.key, self.chain)], self.client_authorities, mutual)


def read_tls(cert: str, key: str, client_ca: str) -> Tls | None:
    """None if no file is named. Raises UsageError for files that cannot work."""
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise UsageError("TLS needs both --tls-cert and --tls-key (KIO_TLS_CERT and KIO_TLS_KEY)")
    authorities = _certificates("--tls-client-ca", client_ca) if client_ca else None
    tls = Tls(_certificates("--tls-cert", cert), _read("--tls-key", key), authorities)

    def no_password() -> NoReturn:
        raise UsageError(f"--tls-key: {key} is encrypted. Decrypt it with: openssl pkey -in FILE")

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, no_password)
    except ssl.SSLError as error:
        cause = f" ({error.reason.lower().replace('_', ' ')})" if error.reason else ""
        raise UsageError(f"--tls-key: {key} is no PEM key that fits {cert}{cause}") from None
    return tls


def _certificates(flag: str, path: str) -> bytes:
    pem = _read(flag, path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(path)
    except ssl.SSLError:
        raise UsageError(f"{flag}: {path} holds no PEM certificate") from None
    return pem


def _read(flag: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise UsageError(f"{flag}: {from_os_error(error, path)}") from None
