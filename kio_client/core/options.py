"""How a client reaches a server: credentials and timeouts."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace

from kio_client.core.errors import UsageError

_VARIABLES = {
    "token": "KIO_TOKEN",
    "tls_ca": "KIO_TLS_CA",
    "tls_cert": "KIO_TLS_CERT",
    "tls_key": "KIO_TLS_KEY",
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings for calls on URLs. A credential that is left out comes from its `KIO_*` variable."""

    token: str | None = field(default=None, repr=False)
    """A bearer token (`KIO_TOKEN`)."""
    tls_ca: str | os.PathLike[str] | None = None
    """A PEM file of the authorities that `kios://` trusts, in place of the usual ones (`KIO_TLS_CA`)."""
    tls_cert: str | os.PathLike[str] | None = None
    """A PEM file with the client's certificate, for mutual TLS (`KIO_TLS_CERT`)."""
    tls_key: str | os.PathLike[str] | None = None
    """A PEM file with that certificate's key (`KIO_TLS_KEY`)."""
    connect_timeout: float = 2.0
    """Seconds to go on trying when no replica has answered yet. Short, so that a wrong address fails fast.
    Unless it is changed, a Dataset waits for `retry_timeout`, since its server may still be starting."""
    retry_timeout: float = 60.0
    """Seconds to go on trying when a stream or an open table loses its replicas, or they are overloaded."""
    silence_timeout: float = 10.0
    """Seconds of silence after which a server counts as lost. A busy one sends four heartbeats a second."""

    def __post_init__(self) -> None:
        if not (self.connect_timeout >= 0 and self.retry_timeout >= 0 and self.silence_timeout >= 0.5):
            raise UsageError("time-outs cannot be negative, and silence_timeout must be at least 0.5 seconds")


_DEFAULT = Options()


def waiting_for_start(options: Options | None) -> Options:
    """The options of a training job, which often starts together with its servers and so waits for them."""
    options = options or _DEFAULT
    if isinstance(options, Options) and options.connect_timeout == _DEFAULT.connect_timeout:
        return replace(options, connect_timeout=options.retry_timeout)
    return options


def with_environment(options: Options | None) -> Options:
    """The options with their missing credentials filled in from the environment."""
    options = options or _DEFAULT
    found = {
        name: value
        for name, variable in _VARIABLES.items()
        if getattr(options, name) is None and (value := os.environ.get(variable))
    }
    return replace(options, **found) if found else options  # type: ignore[arg-type]
