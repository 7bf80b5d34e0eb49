"""proxy HOST:PORT SECONDS: adds as much to every round trip, half each way, and limits no bandwidth.

gRPC's flow control sees the delay. TCP's congestion control does not, since each side ends at the proxy.
"""

from __future__ import annotations

import socket
import sys
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread


def forward(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """It uses threads, because an event loop rounds each wait up to a millisecond."""
    on_the_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def receive() -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                on_the_way.put((time.monotonic() + delay, chunk))
        on_the_way.put((0, b""))

    def send() -> None:
        with suppress(OSError):
            for due, chunk in iter(on_the_way.get, (0, b"")):
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for half in (receive, send):
        Thread(target=half, daemon=True).start()


def main(address: str, round_trip: str) -> None:
    host, _, port = address.rpartition(":")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
        while True:
            client, server = listener.accept()[0], socket.create_connection((host, int(port)))
            forward(client, server, float(round_trip) / 2)
            forward(server, client, float(round_trip) / 2)


if __name__ == "__main__":
    main(*sys.argv[1:])
