"""The pipelines that a server runs: the operator's programs, with no shell, within limits."""

from __future__ import annotations

import logging
import math
import os
import shlex
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from kio_client.core import cancellation
from kio_client.core.errors import AccessError, CommandError, LimitError
from kio_client.core.keys import quoted, to_bytes, to_text
from kio_server.engine.limits import Limits
from kio_server.engine.storage.commands.arguments import ArgumentChecker, FindFile
from kio_server.engine.storage.commands.output import CommandOutput
from kio_server.engine.storage.commands.pipeline import Invocation, Launch, Nested, RunningCommand
from kio_server.engine.storage.commands.words import stages_of
from kio_server.engine.storage.sources import Stream

_log = logging.getLogger(__name__)

_MOST_PROGRAMS = 500
"""In one command. Nested ones all run at once, and each takes a descriptor until its reader has started."""


class AllowedCommands:
    """`programs` are names on the server's PATH, or paths. Only those files are ever run.

    A script may call one by its name, or by a path that ends in its name and leads to the same file, or to
    none: data made elsewhere holds that machine's paths. A path to another file of that name is refused.
    """

    def __init__(
        self, programs: Iterable[str], limits: Limits, hidden: tuple[bytes, ...] = (b"KIO_",)
    ) -> None:
        """The programs get no variable whose name starts with one of `hidden`."""
        self._hidden = hidden
        self._programs = [os.path.abspath(name) if b"/" in name else name for name in map(to_bytes, programs)]
        self._limits = limits
        self._slots = threading.Semaphore(limits.max_commands)
        for program in self._programs:
            if not shutil.which(program):
                _log.warning("--allow-command %s: no such program is installed", to_text(program))

    def read(self, command: str, folder: bytes, find: FindFile) -> Stream:
        """The pipeline's output, once fewer than `max_commands` others run. Raises AccessError."""
        stages = self._checked(command, folder, find)
        environment = {
            name: value for name, value in os.environb.items() if not name.startswith(self._hidden)
        }
        while not self._slots.acquire(timeout=0.05):
            cancellation.check()
        try:
            launch = Launch(command, stages, folder, environment, inherits_stdio=False)
            return _LimitedOutput(launch, self._limits, self._slots.release)
        except BaseException:
            self._slots.release()
            raise

    def _checked(self, command: str, folder: bytes, find: FindFile) -> Sequence[Invocation]:
        """Nothing runs until every program and every argument has passed, in nested commands too."""
        words: list[str] = []
        program_of = cache(lambda word: self._program(to_bytes(word), folder))

        def nest(text: str) -> Nested:
            stages = []
            for word, *arguments in stages_of(text, skip_null=True):
                words.append(word)
                if len(words) > _MOST_PROGRAMS:
                    raise LimitError(f"the command {quoted(command)} has over {_MOST_PROGRAMS} programs")
                checker = ArgumentChecker(word, find, nest)
                stages.append(Invocation(program_of(word), list(map(checker.checked, arguments))))
            return Nested(stages)

        try:
            return nest(command).stages
        finally:
            # A program that is not allowed is the first thing to mend, whatever its arguments name.
            if refused := [word for word in dict.fromkeys(words) if not program_of(word)]:
                flags = " ".join(f"--allow-command {shlex.quote(_to_allow(w, folder))}" for w in refused)
                raise AccessError(
                    f"the command {quoted(command)} is not allowed; kio serve {flags} would allow it"
                )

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
