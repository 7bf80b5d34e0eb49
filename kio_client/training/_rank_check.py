"""Finds ranks of a torch.distributed job that share one plan but have different data.

A collective would hang if some rank never made the loader, so nothing here waits for another rank. Each rank
adds its loaders to a log in the process group's store, and reads the log when a loop begins and again after
1, 2, 4... steps. The later of two ranks therefore sees a difference before its first batch.

A job may have several loaders, in any order and on any of its ranks, so the order cannot pair them. Two
loaders are taken to share a plan if their settings are equal, their first or last keys overlap, both have
begun a loop, and neither rank has also made a loader with the other's data.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kio_client.core.errors import DataError

END_KEYS = 16
"""How many keys from each end of a dataset show which loaders are meant to be the same."""
_PARTS = {"utterances": "number of utterances", "keys": "keys", "lengths": "lengths", "content": "content"}

_Data = list[Any]
"""The values of `_PARTS`, and then the content hashes of the tables that have a stored index."""


class _LogEntry(NamedTuple):
    rank: int
    data: _Data
    end_keys: list[int]
    """Their checksums, once the loader has begun a loop. Empty for a loader that was only made."""


_made: dict[str, list[_Data]] = {}
"""The data of this process's loaders, by the name of their log. The process group may not exist yet."""


class RankCheck:
    def __init__(self, state: Mapping[str, Any], world_size: int, end_keys: Iterable[bytes]) -> None:
        # torchrun's store outlives a restart of the workers, and the data may have been mended meanwhile.
        plan = json.dumps([state["settings"], world_size, os.environ.get("TORCHELASTIC_RESTART_COUNT")])
        self._log_name = f"kio/loaders/1/{hashlib.sha256(plan.encode()).hexdigest()[:16]}"
        self._data = [state["data"][part] for part in _PARTS] + [state["data"].get("indexes", "").split()]
        self._end_keys = list(map(zlib.crc32, end_keys))
        self._settled = world_size == 1
        self._steps = 0
        if not self._settled and self._data not in _made.setdefault(self._log_name, []):
            _made[self._log_name].append(self._data)

    def at_start(self) -> None:
        """Raises DataError if another rank has begun this plan with other data."""
        self._steps = 0
        self._compare()

    def at_step(self) -> None:
        self._steps += 1
        if self._steps.bit_count() == 1:
            self._compare()

    def _compare(self) -> None:
        if self._settled or (distributed := _process_group()) is None:
            return
        rank = distributed.get_rank()
        log = self._exchange(distributed.distributed_c10d._get_default_store(), rank)
        agreeing = {entry.rank for entry in log if not _differing_part(entry.data, self._data)}
        self._settled = len(agreeing) == distributed.get_world_size()
        known_here = [entry.data for entry in log if entry.rank == rank]
        for other in log:
            is_new = all(_differing_part(other.data, known) for known in known_here)
            is_counterpart = is_new and other.rank not in agreeing
            if is_counterpart and not set(other.end_keys).isdisjoint(self._end_keys):
                raise self._difference(rank, other)

    def _exchange(self, store: Any, rank: int) -> list[_LogEntry]:
        """Adds what the log lacks of this rank's loaders, and returns the log."""

        def read() -> list[_LogEntry]:
            return [_LogEntry(*json.loads(line)) for line in store.get(self._log_name).splitlines()]

        own = [_LogEntry(rank, data, []) for data in _made.get(self._log_name, [])]
        own.append(_LogEntry(rank, self._data, self._end_keys))
        with suppress(RuntimeError):  # the store may have ended with rank 0, and that is no fault of the data
            store.append(self._log_name, "")  # `get` would wait for a name that does not exist
            log = read()
            if not (new := [entry for entry in own if entry not in log]):
                return log
            store.append(self._log_name, "".join(json.dumps(entry) + "\n" for entry in new))
            return read()
        return []

    def _difference(self, rank: int, other: _LogEntry) -> DataError:
        part = _differing_part(self._data, other.data)
        return DataError(
            f"rank {rank} and rank {other.rank} share one plan, but their datasets differ in the {part}. "
            f"They have {self._data[0]:,} and {other.data[0]:,} utterances. "
            "Did one of them open a stale copy? A loader for one rank alone needs world_size=1"
        )


def _differing_part(one: _Data, other: _Data) -> str:
    """Empty if they agree. One rank may lack indexes that the other has, as while `kio index` runs."""
    for name, ours, theirs in zip(_PARTS.values(), one, other, strict=False):
        if ours != theirs:
            return name
    ours, theirs = set(one[-1]), set(other[-1])
    return "content that their stored indexes record" if ours - theirs and theirs - ours else ""


def _process_group() -> Any:
    """torch.distributed if it is initialized. A DataLoader's worker must leave its parent's store alone."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return None if sys.modules["torch.utils.data"].get_worker_info() else distributed
    return None
