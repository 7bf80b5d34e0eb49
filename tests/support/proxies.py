"""A TCP proxy on loopback, in the test's own process, that damages, delays or drops what passes through."""

import socket
import threading
import time
from contextlib import suppress

UP, DOWN = "to the server", "to the client"


class Proxy:
    """Passes connections on to `server`. Use it in `with`, and give clients its `url` or `address`.

    `passed[direction]` counts the bytes so far. `flip` damages one of those to come. Setting `delay` holds up
    each chunk from the server for that many seconds. `drop_connections` silences the connections so far.
    """

    def __init__(self, server, delay=0.0):
        self.delay = delay
        self.passed = {UP: 0, DOWN: 0}
        self.flipped = 0
        """How many bits it has flipped."""
        self._port = server.port
        self._flips, self._sockets, self._dropped = [], [], set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"kio://{self.address}"
        threading.Thread(target=self._accept, daemon=True).start()

    def flip(self, direction, bit, after=b"", times=1):
        """Flips the bit of this number, counted from now on, or from the start of the next `after`.

        `after` is looked for within one chunk, and the bit must lie in that chunk. It replaces earlier flips.
        """
        with self._lock:
            start = 0 if after else 8 * self.passed[direction]
            self._flips = [(direction, start + bit, after)] * times

    def heal(self):
        with self._lock:
            self._flips = []

    def drop_connections(self):
        """As a load balancer that has forgotten them: nothing passes any more, and neither end is told."""
        self._dropped.update(self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self._sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                for route in ((client, server, UP), (server, client, DOWN)):
                    route[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward, args=route, daemon=True).start()

    def _forward(self, source, sink, direction):
        with suppress(OSError):
            while chunk := source.recv(1 << 20):
                if direction == DOWN and self.delay:
                    time.sleep(self.delay)
                if source not in self._dropped:
                    sink.sendall(self._damaged(bytearray(chunk), direction))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _damaged(self, chunk, direction):
        with self._lock:
            if self._flips and self._flips[0][0] == direction:
                _, bit, after = self._flips[0]
                start = chunk.find(after) if after else -self.passed[direction]
                if after in chunk and 0 <= (place := start + bit // 8) < len(chunk):
                    chunk[place] ^= 1 << bit % 8
                    self.flipped += 1
                    self._flips.pop(0)
            self.passed[direction] += len(chunk)
        return chunk
