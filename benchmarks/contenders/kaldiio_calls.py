"""kaldiio's functions, called in the same way on the library and on `kio_client.kaldiio`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.contenders.base import KIO, Job, TableContender
from benchmarks.contenders.writes import ClassWrite
from benchmarks.servers import Server
from benchmarks.tables import Entries, Table
from benchmarks.workload import Figure, Workload


def _module(name: str) -> Any:
    return import_module("kio_client.kaldiio" if name == KIO else "kaldiio")


def _as_arrays(entries: Entries) -> Entries:
    """Copies, with an array in place of each list of integers."""
    return ((key, np.array(value, np.int32 if isinstance(value, list) else None)) for key, value in entries)


@dataclass(frozen=True, kw_only=True)
class KaldiioRead(TableContender):
    """Lookups ask for every key once, in random order. Reading the script for them is not timed."""

    call: str

    def exact(self) -> bool:
        return self.name == KIO or not self.table.compressed

    def prepare(self, server: Server) -> Job:
        kaldiio, keys = _module(self.name), self.table.shuffled_keys()
        ark, scp = self.table.path("ark"), self.table.path("scp")
        if self.call == "load_ark":
            return lambda: kaldiio.load_ark(str(ark))
        if self.call == "ReadHelper":
            return lambda: kaldiio.ReadHelper(f"scp:{scp}")
        if self.call == "load_mat":
            names = dict(line.split(maxsplit=1) for line in scp.read_text().splitlines())
            return lambda: ((key, kaldiio.load_mat(names[key])) for key in keys)
        lazy = kaldiio.load_scp(str(scp), max_cache_fd=1)
        return lambda: ((key, lazy[key]) for key in keys)

    def expected(self) -> Entries:
        in_order = self.call in ("load_ark", "ReadHelper")
        return self.table.read() if in_order else self.table.look_up(self.table.shuffled_keys())


@dataclass(frozen=True, kw_only=True)
class SaveArk(ClassWrite):
    """Neither side syncs its files, so the wait for the disk is not timed."""

    def exact(self) -> bool:
        return self.name == KIO or not self.table.compressed

    def _write(self, entries: Entries) -> None:
        ark, scp = (str(self._output.path(form)) for form in ("ark", "scp"))
        method = 1 if self.table.compressed else None
        _module(self.name).save_ark(ark, dict(entries), scp, compression_method=method)

    def _originals(self) -> Entries:
        return _as_arrays(super()._originals())

    def _settle(self) -> None:
        pass

    def _contents(self, table: Table) -> Entries:
        return _as_arrays(table.read())


def kaldiio_workloads(tables: dict[str, Table]) -> Iterator[Workload]:
    for what, table in tables.items():
        calls = ("load_mat", "load_scp", "load_ark", "ReadHelper")
        contenders: dict[str, TableContender] = {call: KaldiioRead(table, call=call) for call in calls}
        for call, ours in (contenders | {"save_ark": SaveArk(table, "ark,scp")}).items():
            yield Workload(
                f"kaldiio-{call}-{table.kind}",
                f"`{call}`, {table.count:,} {what}",
                [Figure("seconds", "s", "speed", 1)],
                ours,
                [replace(ours, name="kaldiio")],
            )
