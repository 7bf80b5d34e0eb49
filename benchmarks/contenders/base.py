"""What every contender has in common."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from types import ModuleType

import kaldi_native_io

import kio_client
from benchmarks.servers import Server, kio_server
from benchmarks.tables import Entries, Table

KIO, LIBRARY = "kio", "library"

Sample = dict[str, float]
"""What one pass measured, by the names that figures use."""
Job = Callable[[], Entries]
"""Makes one pass over the work."""


class Contender(ABC):
    """It is pickled to the process that times it, so it holds nothing but a description."""

    name: str

    def exact(self) -> bool:
        """Whether its values must have the expected bits, or need only be close."""
        return True

    def tolerance(self) -> float:
        """How close, as a share of a value's range. Rounding may move a compressed matrix by one step."""
        return 1 / 60

    def absence(self) -> str:
        """Why it cannot run on this machine, or ""."""
        return ""

    def tables(self) -> list[Table]:
        return []

    def serve(self) -> AbstractContextManager[Server]:
        """A server for this contender alone."""
        return nullcontext(Server())

    @abstractmethod
    def prepare(self, server: Server) -> Job:
        """Does whatever is not to be timed."""

    def sample(self, job: Job, server: Server) -> Sample:
        started = time.perf_counter()
        for _key, _value in job():
            pass
        return {"seconds": time.perf_counter() - started}

    def delivered(self, server: Server) -> Entries:
        """The outcome of a pass, for the check."""
        return self.prepare(server)()

    @abstractmethod
    def expected(self) -> Entries | None:
        """What `delivered` must equal. None for the yardstick itself."""


@dataclass(frozen=True)
class TableContender(Contender):
    table: Table
    form: str = "scp"
    _: KW_ONLY
    name: str = KIO

    def tables(self) -> list[Table]:
        return [self.table]

    def expected(self) -> Entries | None:
        return self.table.read(self.form)

    @property
    def module(self) -> ModuleType:
        """Where its reader and writer classes come from."""
        return kaldi_native_io if self.name == LIBRARY else kio_client


@dataclass(frozen=True, kw_only=True)
class KioContender(TableContender):
    remote: bool = True
    round_trip: float | None = None
    """Seconds that a proxy adds, or None for no proxy."""

    def serve(self) -> AbstractContextManager[Server]:
        return kio_server(self.table.folder, self.round_trip) if self.remote else super().serve()

    def rspecifier(self, server: Server) -> str:
        if not self.remote:
            return self.table.rspecifier(self.form)
        return f"{self.form}:kio://{server.address}/{self.table.path(self.form).name}"
