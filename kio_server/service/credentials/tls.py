"""The server's certificate and the clients' authorities. Given a bad file, grpc only fails to listen."""

from __future__ import annotations

import codecs
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import grpc

from kio_client.core.errors import UsageError, from_os_error
from kio_server.service.credentials.reloading import Reloading


@dataclass(frozen=True)
class Tls:
    chain: bytes
    key: bytes = field(repr=False)
    client_authorities: bytes | None

    def configuration(self) -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(self.key, self.chain)], self.client_authorities)


def server_credentials(tls: Reloading[Tls]) -> grpc.ServerCredentials:
    """Gives each new connection the certificates that are current."""
    in_use = tls.current

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal in_use
        before, in_use = in_use, tls.current
        return None if in_use is before else in_use.configuration()

    mutual = in_use.client_authorities is not None
    return grpc.dynamic_ssl_server_credentials(in_use.configuration(), if_changed, mutual)  # type: ignore[arg-type]


def read_tls(cert: str, key: str, client_ca: str) -> Tls:
    """Raises UsageError for files that cannot work."""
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
