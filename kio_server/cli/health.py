"""`kio health`."""

from __future__ import annotations

from dataclasses import replace

import click

from kio_client.core.errors import KioError
from kio_client.core.options import Options, with_environment
from kio_client.core.specifiers import Host, parse_url
from kio_client.wire import messages
from kio_client.wire.channels import Address, Channel, Lost
from kio_server.cli import terminal


@click.command()
@click.argument("url")
@click.option(
    "--timeout",
    type=click.FloatRange(0.5),
    default=3.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each address.",
)
@click.option("--server-name", metavar="NAME", help="The name in the certificate, if the URL has another.")
def health(url: str, timeout: float, server_name: str | None) -> None:
    """Exit 0 if every host of URL is serving, and 1 if not.

    It needs no token. For kios:// it uses KIO_TLS_CA, KIO_TLS_CERT and KIO_TLS_KEY.
    """
    tls, hosts, _ = parse_url(url)
    options = replace(with_environment(None), token=None, silence_timeout=timeout)
    faults = []
    for host in hosts:
        if fault := _fault(host, server_name or host.name, tls, options):
            faults.append(f"{host}: {fault}")
        else:
            terminal.show(f"{host}: SERVING")
    if faults:
        raise KioError("; ".join(faults))


def _fault(host: Host, name: str, tls: bool, options: Options) -> str:
    """Empty if any of the host's addresses is serving: `localhost` has two, and a server takes one."""
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

    try:
        ips = host.ips()
    except OSError:
        return "the name does not resolve"
    request = HealthCheckRequest(service=messages.SERVICE).SerializeToString()
    faults = []
    for ip in ips:
        channel = Channel(Address(host._replace(name=name), ip, tls), options)
        try:
            answer = b"".join(channel.call("/grpc.health.v1.Health/Check", request))
        except Lost as cause:
            faults.append(str(cause))
            continue
        finally:
            channel.close()
        status = HealthCheckResponse.FromString(answer).status
        if status == HealthCheckResponse.SERVING:
            return ""
        faults.append(HealthCheckResponse.ServingStatus.Name(status))
    return faults[0]
