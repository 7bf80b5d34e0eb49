"""Running programs, joined by pipes, of which we hold one end.

Each leads a session of its own, so that one signal ends all that it started. Their stderr is drained in every
wait, so it needs no thread and cannot deadlock.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from kio_client.core import cancellation
from kio_client.core.errors import CommandError
from kio_client.core.keys import quoted, to_bytes, to_text
from kio_server.engine.storage.close_on_fork import CloseOnFork, no_fork

_POLL_MS = 50
_LOG_READ = 1 << 20
_TAIL_BYTES = 1500


class Nested(NamedTuple):
    """A pipeline inside an argument. The program gets the name of a descriptor that gives its output."""

    stages: Sequence[Invocation]


class Content(NamedTuple):
    """Bytes inside an argument. The program gets the name of a descriptor that gives them."""

    data: bytes


Argument = Sequence[bytes | Nested | Content]
"""The pieces of one word."""


class Invocation(NamedTuple):
    program: bytes
    arguments: Sequence[Argument]


class Launch(NamedTuple):
    command: str
    """As the user or the script wrote it."""
    stages: Sequence[Invocation]
    folder: bytes
    environment: Mapping[bytes, bytes] | None = None
    inherits_stdio: bool = True
    """The programs are the user's own: they get our stdin, and their logs are passed on to our stderr."""


def in_shell(command: str, folder: bytes) -> Launch:
    """The user's own pipes run through the shell, as in Kaldi."""
    return Launch(command, [Invocation(b"/bin/sh", [[b"-c"], [to_bytes(command)]])], folder)


class RunningCommand:
    def __init__(self, launch: Launch, *, fed: bool = False) -> None:
        """`end` is the last program's stdout, or with `fed` the first one's stdin. It does not block."""
        self.name = f"the command {quoted(launch.command)}"
        self._launch = launch
        self._pid = os.getpid()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._programs: list[bytes] = []
        self._stopping = threading.RLock()
        self._stopped = False
        self._tail = b""
        try:
            with no_fork, ExitStack() as theirs:
                self._log, log = _pipe(theirs, we_write=False)
                self.end, far_end = _pipe(theirs, we_write=fed)
                source = far_end if fed else None if launch.inherits_stdio else subprocess.DEVNULL
                source = self._start_all(launch.stages[:-1], source, log, theirs)
                self._start(launch.stages[-1], source, None if fed else far_end, log)
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError | ValueError):
                cause = getattr(error, "strerror", None) or str(error)
                raise CommandError(f"{self.name} could not be started: {cause.lower()}") from None
            raise

    @property
    def is_ours(self) -> bool:
        return os.getpid() == self._pid

    def wait_for(self, event: int) -> None:
        """Returns once `end` is ready for the `select.POLL*` event, or the pipeline is stopped."""
        while not self._poll(event) and not self._stopped:
            pass

    def finish(self) -> None:
        """Closes our end, and waits for every program. Raises CommandError if one failed."""
        self.end.close()
        for process in self._processes:
            while process.poll() is None:
                self._poll(0)
                if not self._log.is_open:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_MS / 1000)
        self._drain_log()
        if self._stopped:  # the statuses may be 0, while what wrote in the background was killed
            raise self.failure("was stopped before it had ended")
        for process, path in zip(self._processes, self._programs, strict=True):
            # A program whose reader has had enough, as with `sox - ... trim`, did not fail.
            cut_short = process.returncode == -signal.SIGPIPE and process is not self._processes[-1]
            if process.returncode and not cut_short:
                program = f" in {to_text(os.path.basename(path))}" if len(self._processes) > 1 else ""
                raise self.failure(f"failed{program} with {_outcome(process.returncode)}")

    def failure(self, what: str) -> CommandError:
        said = self._tail.decode("utf-8", "replace").strip()
        return CommandError(f"{self.name} {what}" + (f". Its stderr ends: {said}" if said else ""))

    def stop(self, *, kill: bool = True) -> None:
        """Ends and reaps the programs, with all that they started. Any thread may call it, and repeat it."""
        if not self.is_ours:
            for process in self._processes:
                process.returncode = 0  # or Popen warns of a running child, which here it is not
            return
        with self._stopping:
            if self._stopped:
                return
            self._stopped = True
            for process in self._processes:
                if kill:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def close(self) -> None:
        self.stop()
        self.end.close()
        self._log.close()

    def _start_all(
        self, stages: Sequence[Invocation], stdin: int | None, stderr: int, theirs: ExitStack
    ) -> int | None:
        """Returns the descriptor that gives the last one's output. `theirs` closes it."""
        for stage in stages:
            following, outlet = os.pipe()
            theirs.callback(os.close, following)
            try:
                self._start(stage, stdin, outlet, stderr)
            finally:
                os.close(outlet)
            stdin = following
        return stdin

    def _start(self, stage: Invocation, stdin: int | None, stdout: int | None, stderr: int) -> None:
        passed: list[int] = []
        with ExitStack() as theirs:

            def spelled(piece: bytes | Nested | Content) -> bytes:
                if isinstance(piece, bytes):
                    return piece
                if isinstance(piece, Nested):
                    descriptor = self._start_all(piece.stages, stdin, stderr, theirs)
                    assert descriptor is not None
                else:
                    file = theirs.enter_context(tempfile.TemporaryFile())
                    file.write(piece.data)
                    file.seek(0)
                    descriptor = file.fileno()
                passed.append(descriptor)
                return b"/dev/fd/%d" % descriptor

            words = [stage.program, *(b"".join(map(spelled, argument)) for argument in stage.arguments)]
            process = subprocess.Popen(
                words,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=passed,
                cwd=self._launch.folder,
                env=self._launch.environment,
                start_new_session=True,
            )
        self._processes.append(process)
        self._programs.append(stage.program)

    def _poll(self, event: int) -> bool:
        cancellation.check()
        poll = select.poll()
        watched = [
            (end, wanted) for end, wanted in ((self.end, event), (self._log, select.POLLIN)) if end.is_open
        ]
        for end, wanted in watched:
            poll.register(end.number, wanted)
        ready = dict(poll.poll(_POLL_MS if watched else 0))
        if self._log.number in ready:
            self._drain_log()
        return self.end.number in ready

    def _drain_log(self) -> None:
        try:
            text = os.read(self._log.number, _LOG_READ)
        except OSError:  # it is empty, or closed
            return
        if not text:
            self._log.close()
        self._tail = (self._tail + text)[-_TAIL_BYTES:]
        with suppress(OSError):
            while text and self._launch.inherits_stdio:
                text = text[os.write(2, text) :]


def _pipe(theirs: ExitStack, *, we_write: bool) -> tuple[CloseOnFork, int]:
    """Our end, and the programs', which is closed once they have it."""
    ours, other = os.pipe()[:: -1 if we_write else 1]
    theirs.callback(os.close, other)
    os.set_blocking(ours, False)
    return CloseOnFork(ours), other


def _outcome(code: int) -> str:
    return f"exit status {code}" if code > 0 else f"signal {-code} ({signal.strsignal(-code)})"
