"""Reserves a port before grpc binds it. grpc would not say why that failed, nor keep other servers off it."""

from __future__ import annotations

import ipaddress
import os
import socket
from typing import NamedTuple

from kio_client.core.errors import KioError
from kio_client.core.specifiers import Host


class Endpoint(NamedTuple):
    ip: str
    port: int

    def __str__(self) -> str:
        return str(Host(*self))

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.ip else socket.AF_INET


def resolve(host: Host) -> Endpoint:
    """One address, IPv4 if there is one. It is looked up once, so the checked address is the bound one."""
    try:
        return Endpoint(host.ips()[0], host.port)
    except OSError:
        raise KioError(f"cannot listen on {host}: the name does not resolve. Choose another --host") from None


def listen(address: Endpoint, flag: str) -> socket.socket:
    try:
        return socket.create_server(address, family=address.family, dualstack_ipv6=address.ip == "::")
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise KioError(f"cannot listen on {address}: {cause}. Choose another --host or {flag}") from None


class Port:
    """A port that is bound, but not listening, until `release`. Workers may listen on a `shared` one."""

    def __init__(self, address: Endpoint, shared: bool) -> None:
        self.shared = shared
        self._holder = holder = socket.socket(address.family)
        with listen(address, "--port") as probe:  # fails if any other server has the port
            self.address = address._replace(port=probe.getsockname()[1])
            for each in (probe, holder):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            # The last server's connections may linger. With the option off again, the next probe fails.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(self.address)
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)

    def release(self) -> None:
        """Gives up this process's hold. The parent of several workers keeps its own."""
        self._holder.close()
