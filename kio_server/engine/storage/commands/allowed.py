"""The pipelines that a server runs: the operator's programs, with no shell, within limits."""

from __future__ import annotations

import logging
import math
import os
import re
import shlex
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable

from kio_client.core import cancellation
from kio_client.core.errors import AccessError, CommandError
from kio_client.core.keys import quoted, to_bytes, to_text
from kio_server.engine.limits import Limits
from kio_server.engine.storage.commands.output import CommandOutput
from kio_server.engine.storage.commands.pipeline import Launch, RunningCommand
from kio_server.engine.storage.commands.words import stages_of
from kio_server.engine.storage.sources import Stream

_log = logging.getLogger(__name__)

# A path may sit inside a word, as in --config=PATH, scp:PATH and PATH:OFFSET.
_AROUND_PATH = re.compile(r"((?:--[\w-]+=)?(?:(?:ark|scp)[a-z,]*:)?)(?:(.*/.*)(:[0-9]+)|(.*))", re.DOTALL)


class AllowedCommands:
    """`programs` are names on the server's PATH, or paths. Only those files are ever run.

    A script may call one by its name, or by a path that ends in its name and leads to the same file, or to
    none: data made elsewhere holds that machine's paths. A path to another file of that name is refused.
    """

    def __init__(self, programs: Iterable[str], limits: Limits) -> None:
        self._programs = [os.path.abspath(name) if b"/" in name else name for name in map(to_bytes, programs)]
        self._limits = limits
        self._slots = threading.Semaphore(limits.max_commands)
        for program in self._programs:
            if not shutil.which(program):
                _log.warning("--allow-command %s: no such program is installed", to_text(program))

    def read(self, command: str, folder: bytes, argument: Callable[[str], bytes]) -> Stream:
        """The pipeline's output, once fewer than `max_commands` others run. Raises AccessError."""
        stages = stages_of(command)
        programs = self._resolve([stage[0] for stage in stages], command, folder)
        lines = [
            [program, *(_translated(word, argument) for word in stage[1:])]
            for program, stage in zip(programs, stages, strict=True)
        ]
        environment = {name: value for name, value in os.environb.items() if not name.startswith(b"KIO_")}
        while not self._slots.acquire(timeout=0.05):
            cancellation.check()
        try:
            launch = Launch(command, lines, folder, environment, inherits_stdio=False)
            return _LimitedOutput(launch, self._limits, self._slots.release)
        except BaseException:
            self._slots.release()
            raise

    def _resolve(self, words: list[str], command: str, folder: bytes) -> list[bytes]:
        programs = {word: self._program(to_bytes(word), folder) for word in words}
        if refused := [word for word, program in programs.items() if not program]:
            flags = " ".join(f"--allow-command {shlex.quote(_to_allow(word, folder))}" for word in refused)
            raise AccessError(
                f"the command {quoted(command)} is not allowed; kio serve {flags} would allow it"
            )
        return [programs[word] for word in words]

    def _program(self, word: bytes, folder: bytes) -> bytes:
        """The operator's file that the word stands for; empty if there is none."""
        named = [name for name in self._programs if os.path.basename(name) == os.path.basename(word)]
        installed = [os.path.abspath(path) for path in map(shutil.which, named) if path]
        if _is_file(word, folder):
            real = os.path.realpath(os.path.join(folder, word))
            installed = [path for path in installed if os.path.realpath(path) == real]
        elif named and not installed:
            raise CommandError(f"{to_text(word)} is allowed, but it is not installed on the server")
        return installed[0] if installed else b""


class _LimitedOutput(CommandOutput):
    """A timer keeps the time limit, so that a reader who stalls cannot keep a slot."""

    def __init__(self, launch: Launch, limits: Limits, release: Callable[[], None]) -> None:
        super().__init__(launch)
        self._limits = limits
        self._total = 0
        self._late = threading.Event()
        over = threading.Event()
        self._finish = weakref.finalize(self, over.set)
        watch = (self._pipeline, limits.max_command_seconds, over, self._late, release)
        threading.Thread(target=_watch, args=watch, name="kio command", daemon=True).start()

    def close(self) -> None:
        super().close()
        self._finish()

    def _take(self, size: int) -> bytes:
        try:
            data = super()._take(size)
        except CommandError:
            if self._late.is_set():
                self._limits.enforce("max_command_seconds", math.inf, f"the time of {self._pipeline.name}")
            raise
        self._total += len(data)
        self._limits.enforce("max_command_bytes", self._total, f"the output of {self._pipeline.name}")
        return data


def _watch(
    pipeline: RunningCommand,
    seconds: float,
    over: threading.Event,
    late: threading.Event,
    release: Callable[[], None],
) -> None:
    if not over.wait(min(seconds, threading.TIMEOUT_MAX)):
        late.set()
    pipeline.stop()
    release()


def _is_file(word: bytes, folder: bytes) -> bool:
    return b"/" in word and os.path.exists(os.path.join(folder, word))


def _to_allow(word: str, folder: bytes) -> str:
    """What to give to --allow-command. A relative path would be taken from the server's working directory."""
    if not _is_file(to_bytes(word), folder):
        return os.path.basename(word)
    return word if word.startswith("/") else os.path.normpath(f"ROOT/{word}")


def _translated(word: str, argument: Callable[[str], bytes]) -> bytes:
    match = _AROUND_PATH.fullmatch(word)
    assert match
    prefix, path, offset = match[1], match[2] or match[4], match[3] or ""
    return to_bytes(prefix) + argument(path) + to_bytes(offset)
