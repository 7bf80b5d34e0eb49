"""Three servers behind proxies, and the accidents that may befall any of them at any time."""

import threading
from contextlib import ExitStack, contextmanager

from tests.support.proxies import DOWN, UP, Proxy
from tests.support.servers import Server

FIRST, TWIN, COPY = range(3)
"""The first server and its twin share their storage. The third serves a copy."""


class Cluster:
    def __init__(self, folder, stack):
        self.shared, self.copied = folder / "shared", folder / "copied"
        self._servers, self._proxies = [], []
        self._restart = None
        for root in (self.shared, self.shared, self.copied):
            root.mkdir(exist_ok=True)
            self._servers.append(Server(root, "--writable", ".", "--log-level", "error"))
            stack.callback(self._servers[-1].stop)

    @contextmanager
    def for_one_job(self, counts):
        """Each job gets new proxies, and so new addresses, of which the client remembers nothing."""
        with ExitStack() as stack:
            self._proxies = [stack.enter_context(Proxy(server)) for server in self._servers]
            stack.callback(self.wait_for_restart)
            yield
        counts["bits flipped on the wire"] += sum(proxy.flipped for proxy in self._proxies)

    def url(self, *servers):
        return "kio://" + "+".join(self._proxies[server].address for server in servers)

    def flip_soon(self, server, rng):
        """Flips a bit among the next bytes of requests, or of answers."""
        direction, reach = rng.choice([(UP, 2_000), (DOWN, 2_000), (DOWN, 60_000)])
        self._proxies[server].flip(direction, rng.randrange(8 * reach))

    def flip_upload(self, server, bit):
        self._proxies[server].flip(UP, bit)

    def kill(self, server, seconds=0.0):
        """It starts again after `seconds`, while the job goes on. Only one server is down at a time."""
        self.wait_for_restart()
        self._servers[server].stop()
        self._restart = threading.Timer(seconds, self._servers[server].start)
        self._restart.start()

    def wait_for_restart(self):
        if self._restart:
            self._restart.join()
