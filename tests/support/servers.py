"""Real `kio serve` processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import weakref

KIO = [sys.executable, "-m", "kio_server.cli"]


def run_kio(*arguments, **options):
    """Runs the `kio` command to its end. Its output is bytes."""
    return subprocess.run([*KIO, *map(str, arguments)], capture_output=True, timeout=120, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """`url` has no final slash. `prefix` is a command that runs the server, such as `ip netns exec NAME`."""

    def __init__(self, root, *flags, port=0, env=None, prefix=()):
        self.root = root
        self._command = [*prefix, *KIO, "serve", str(root), *map(str, flags)]
        self._env = {**os.environ, **(env or {})}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._log.close)
        self.port = port
        self.start()

    def start(self):
        """Starts it again on the same port, after `stop`."""
        self.process = subprocess.Popen(
            [*self._command, "--port", str(self.port)],
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._env,
        )
        line = self.process.stdout.readline().decode(errors="replace")
        assert line, f"the server did not start: {self.log()}"
        self.url = line.split()[-1]
        self.address = self.url.partition("://")[2]
        self.port = int(self.url.rpartition(":")[2])

    def stop(self, how=signal.SIGKILL):
        """Returns its exit status."""
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(timeout=60)

    def log(self):
        """What it has written to stderr."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")
