"""Finds ranks of a torch.distributed job that share one plan but have different data.

A collective would hang if some rank never made the loader, so nothing here waits for another rank. Each rank
adds its loaders to a log in the process group's store, and reads the log when a loop begins and again after
1, 2, 4... steps. The later of two ranks therefore sees a difference before its first batch.

A job may have several loaders, in any order and on any of its ranks, so the order cannot pair them. Of two
loaders with equal settings:

- If they read a table of one name and find different content in it, one has a stale copy. That is an error.
- If they differ otherwise but their first or last keys overlap, that is a warning. They may be meant as one
  plan, or they may be two loaders that the ranks use in a different order.

Neither holds once one of the two ranks has also made a loader with the other's data.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import sys
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kio_client.core.errors import DataError

END_KEYS = 16
"""How many keys from each end of a dataset show which loaders may be meant to be the same."""
_PARTS = {"utterances": "number of utterances", "keys": "keys", "lengths": "lengths", "content": "content"}
_HOSTS = re.compile(r"(?<=://)[^/]+")


class _LogEntry(NamedTuple):
    rank: int
    data: dict[str, Any]
    """The `_PARTS` of the loader's state."""
    tables: dict[str, list[str]]
    """As `Corpus.table_hashes`."""
    end_keys: list[int]
    """Their checksums, once the loader has begun a loop. Empty for a loader that was only made."""

    def stale_tables(self, other: _LogEntry) -> list[str]:
        """Those that both read, with different content. One of the two may have been opened with no index."""
        return [
            name
            for name, hashes in self.tables.items()
            if any(ours != theirs for ours, theirs in zip(hashes, other.tables.get(name, ()), strict=False))
        ]

    def agrees_with(self, other: _LogEntry) -> bool:
        return self.data == other.data and not self.stale_tables(other)


_made: dict[str, list[_LogEntry]] = {}
"""This process's loaders, by the name of their log. They have no rank, since the group may not exist yet."""


class RankCheck:
    def __init__(
        self,
        state: Mapping[str, Any],
        world_size: int,
        table_hashes: Mapping[str, list[str]],
        end_keys: Iterable[bytes],
    ) -> None:
        # torchrun's store outlives a restart of the workers, and the data may have been mended meanwhile.
        plan = json.dumps([state["settings"], world_size, os.environ.get("TORCHELASTIC_RESTART_COUNT")])
        self._log_name = f"kio/loaders/1/{hashlib.sha256(plan.encode()).hexdigest()[:16]}"
        data = {part: state["data"][part] for part in _PARTS}
        hashes = {_with_sorted_hosts(name): each for name, each in table_hashes.items()}
        made = _LogEntry(-1, data, hashes, [])
        self._own = made._replace(end_keys=list(map(zlib.crc32, end_keys)))
        self._settled = world_size == 1
        self._warned = False
        self._steps = 0
        if not self._settled and made not in _made.setdefault(self._log_name, []):
            _made[self._log_name].append(made)

    def at_start(self) -> None:
        """Raises DataError if another rank has begun this plan with another version of a table."""
        self._steps = 0
        self._compare()

    def at_step(self) -> None:
        self._steps += 1
        if self._steps.bit_count() == 1:
            self._compare()

    def _compare(self) -> None:
        if self._settled or not (distributed := process_group()):
            return
        if sys.modules["torch.utils.data"].get_worker_info():
            return  # A DataLoader's worker must leave its parent's store alone.
        rank = distributed.get_rank()
        log = self._exchange(distributed.distributed_c10d._get_default_store(), rank)
        agreeing = {entry.rank for entry in log if entry.agrees_with(self._own)}
        self._settled = len(agreeing) == distributed.get_world_size()
        known_here = [entry for entry in log if entry.rank == rank]
        for other in log:
            if other.rank not in agreeing and not any(map(other.agrees_with, known_here)):
                self._report(rank, other)

    def _exchange(self, store: Any, rank: int) -> list[_LogEntry]:
        """Adds what the log lacks of this rank's loaders, and returns the log."""

        def read() -> list[_LogEntry]:
            return [_LogEntry(*json.loads(line)) for line in store.get(self._log_name).splitlines()]

        own = [entry._replace(rank=rank) for entry in (*_made.get(self._log_name, []), self._own)]
        with suppress(RuntimeError):  # the store may have ended with rank 0, and that is no fault of the data
            store.append(self._log_name, "")  # `get` would wait for a name that does not exist
            log = read()
            if not (new := [entry for entry in own if entry not in log]):
                return log
            store.append(self._log_name, "".join(json.dumps(entry) + "\n" for entry in new))
            return read()
        return []

    def _report(self, rank: int, other: _LogEntry) -> None:
        own, ranks = self._own, f"rank {rank} and rank {other.rank}"
        sizes = f"They have {own.data['utterances']:,} and {other.data['utterances']:,} utterances"
        if stale := own.stale_tables(other):
            raise DataError(
                f"{ranks} share one plan, but differ in the content of {stale[0]}. {sizes}. "
                "Did one of them open a stale copy? A loader for one rank alone needs world_size=1"
            )
        if not self._warned and not set(other.end_keys).isdisjoint(own.end_keys):
            self._warned = True
            part = next(name for part, name in _PARTS.items() if own.data[part] != other.data[part])
            logging.getLogger("kio").warning(
                "%s have loaders with equal settings and some of the same keys, but their datasets differ "
                "in the %s. %s. If these are meant as one plan, the ranks repeat and miss utterances",
                *(ranks, part, sizes),
            )


def _with_sorted_hosts(name: str) -> str:
    """Ranks may list the same replicas in any order."""
    return _HOSTS.sub(lambda hosts: "+".join(sorted(hosts[0].split("+"))), name)


def process_group() -> Any:
    """torch.distributed if it is initialized, and otherwise None."""
    distributed = sys.modules.get("torch.distributed")
    is_initialized = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_initialized else None
