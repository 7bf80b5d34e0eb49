"""`kio serve`. What only a server needs is imported once it runs, so that other commands start quickly."""

from __future__ import annotations

import logging
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from kio_client.core.errors import UsageError
from kio_client.core.specifiers import Host
from kio_server.cli import cgroups, terminal
from kio_server.cli import settings as sources
from kio_server.cli.settings import ServeSettings

if TYPE_CHECKING:
    from kio_server.service.server import ServerSetup

_log = logging.getLogger("kio")


@click.command(params=sources.parameters())
def serve(**flags: Any) -> None:
    """Serve the tables under ROOT, a folder or s3://BUCKET/PREFIX.

    Once it accepts calls, one line on stdout ends in its URL.

    Each flag is also a variable, as KIO_TOKEN_FILE is --token-file, and a key of the --config file. A flag
    wins over a variable, and a variable over the file. In a variable, `:` separates the items of a list.
    """
    settings = sources.gather(flags, os.environ, cgroups.memory_limit())
    from kio_server.service import logs, workers

    logs.configure(settings.log_format, settings.log_level)
    if flags["tls_cert"] is None and os.environ.get("KIO_TLS_CERT"):
        _log.info("the certificate is KIO_TLS_CERT's. If that is meant for clients, pass --tls-cert")
    setup = _setup(settings)

    def announce() -> None:
        address = Host(settings.host.strip("[]"), setup.port.address.port)
        terminal.show(f"serving {settings.root} at {'kios' if setup.tls else 'kio'}://{address}")
        sys.stdout.flush()

    workers.run(setup, settings.workers, announce)


def _setup(settings: ServeSettings) -> ServerSetup:
    """Finds every mistake before anything listens."""
    from kio_server.engine.storage.sites import buckets
    from kio_server.engine.storage.sites.served import ServedSite
    from kio_server.service import ports
    from kio_server.service.access import Authenticator
    from kio_server.service.credentials.reloading import Reloading
    from kio_server.service.credentials.tls import read_tls
    from kio_server.service.server import ServerSetup

    tls_files = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    tls = Reloading("certificates", tls_files, lambda: read_tls(*tls_files)) if any(tls_files) else None
    address = ports.resolve(Host(settings.host.strip("[]"), settings.port))
    if not address.is_loopback:
        _check_exposure(settings)
    site = ServedSite(
        settings.root,
        also=settings.also,
        maps=dict(settings.map),
        writable=settings.writable,
        programs=settings.allow_command,
        limits=settings.limits,
        secrets=filter(None, (settings.token_file, settings.tls_key, settings.config)),
    )
    prefixes = site.object_prefixes
    if settings.index_dir:
        site.index_site = indexes = ServedSite(settings.index_dir)
        prefixes = prefixes + indexes.object_prefixes
    if prefixes:
        buckets.require_readable(prefixes)
    authenticator = Authenticator(site, settings.token_file)
    port = ports.Port(address, shared=settings.workers > 1)
    listener = None
    if settings.metrics_port is not None:
        listener = ports.listen(address._replace(port=settings.metrics_port), "--metrics-port")
        _log.info("metrics are at http://%s/metrics", Host(*listener.getsockname()[:2]))
    return ServerSetup(authenticator, settings.limits, port, tls, listener, settings.drain_seconds)


def _check_exposure(settings: ServeSettings) -> None:
    """A server that listens beyond loopback must check its callers, unless --insecure is given."""
    if not (settings.token_file or settings.tls_client_ca):
        risk = f"anyone who can reach {settings.host} may read {settings.root}"
        if not settings.insecure:
            raise UsageError(
                f"{risk}. Add --token-file, or --tls-client-ca for client certificates, "
                "or --insecure if that is what you want"
            )
        _log.warning("--insecure: %s", risk)
    elif not settings.tls_cert:
        _log.warning("tokens cross the network as plain text. Add --tls-cert and --tls-key")
