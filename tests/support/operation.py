"""A server from outside kio's client: bare calls, its metrics, and its commands run in this process."""

import http.client
import re
from contextlib import closing

import grpc
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from kio_server.cli import kio as command

CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def connect(server):
    """A connection of its own, which reads no further ahead than it must."""
    return grpc.insecure_channel(server.address, [*CHANNEL_OPTIONS, ("grpc.http2.bdp_probe", 0)])


def call(channel, method, request, **options):
    """The answers as bytes, less the empty ones. Letting go of them cancels the call."""
    answers = channel.unary_stream(f"/kio.v1.Tables/{method}")(request.SerializeToString(), **options)
    return filter(None, answers)


def metrics_port(server):
    return int(re.search(r"metrics are at http://127.0.0.1:(\d+)", server.log())[1])


def scrape(server):
    """The samples of a server with --metrics-port, by name and then the values of their labels."""
    with closing(http.client.HTTPConnection("127.0.0.1", metrics_port(server), timeout=60)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def health(*arguments, **environment):
    """What `kio health` prints. It raises the KioError that makes the command exit 1."""
    variables = {name: str(value) for name, value in environment.items()}
    return CliRunner().invoke(command, ["health", *arguments], env=variables, catch_exceptions=False).output
