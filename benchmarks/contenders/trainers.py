"""An encoder that trains from a loader, and then on the same batches with no loader."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import tee
from typing import Any, NamedTuple

import psutil

import kio_client as kio
from benchmarks.contenders.audio import (
    FRAMES_PER_SECOND,
    LHOTSE,
    SPEEDS,
    is_sped_up,
    lhotse_cuts,
    lhotse_keys,
    lhotse_loader,
)
from benchmarks.contenders.base import KIO, Contender, Job, Sample
from benchmarks.servers import Server, kio_server
from benchmarks.speech import SpeechDir, SpeechDirWithFeatures
from benchmarks.tables import Entries, Table

Epoch = Callable[[], Iterator[tuple[list[str], Any, Any]]]
"""Yields the keys of each batch, and its padded features and their lengths as tensors on the device."""


class TrainerSize(NamedTuple):
    device: str
    layers: int
    width: int
    batch_seconds: int
    utterances: int


@dataclass(frozen=True)
class TrainerContender(Contender):
    table: SpeechDir
    size: TrainerSize
    cores: int
    """How many the trainer and its loader have together."""

    def tables(self) -> list[Table]:
        return [self.table]

    def prepare(self, server: Server) -> Job:
        _hold_to(os.getpid(), _all_cores()[: self.cores])
        import torch

        from benchmarks.contenders.encoder import Encoder

        torch.set_num_threads(1)
        encoder = Encoder(self.size.layers, self.size.width, self.size.device)
        epoch = self._epoch(server, self.size.device, timed=True)

        def measure() -> Entries:
            loaded, kept = tee((feats, lengths) for _, feats, lengths in epoch())
            with_loader = encoder.seconds_to_train(loaded)
            batches = list(kept)
            without_loader = encoder.seconds_to_train(batches)
            audio = sum(int(lengths.sum()) for _, lengths in batches) / FRAMES_PER_SECOND
            yield "step_rate_percent", 100 * without_loader / with_loader
            yield "audio_per_second", audio / with_loader

        return measure

    def sample(self, job: Job, server: Server) -> Sample:
        return dict(job())

    def delivered(self, server: Server) -> Entries:
        """Whether each utterance has a length that fits its audio. The audio section checks the values."""
        waves = self.table.waves()
        return sorted(
            (key, is_sped_up(waves[key], row[:length]))
            for keys, feats, lengths in self._epoch(server, "cpu", timed=False)()
            for key, row, length in zip(keys, feats, lengths, strict=True)
        )

    def expected(self) -> Entries:
        return [(key, True) for key in sorted(self.table.keys())]

    @abstractmethod
    def _epoch(self, server: Server, device: str, timed: bool) -> Epoch:
        """Only a timed one may fork, since the process that checks has used gRPC."""


@dataclass(frozen=True, kw_only=True)
class TrainerOnKio(TrainerContender):
    from_audio: bool
    name: str = KIO

    @contextmanager
    def serve(self) -> Iterator[Server]:
        """The server stands for another machine, so it keeps off the trainer's cores if there are others."""
        with kio_server(self.table.folder, None) as server:
            _hold_to(server.pid, _all_cores()[self.cores :] or _all_cores())
            yield server

    def _epoch(self, server: Server, device: str, timed: bool) -> Epoch:
        from kio_client.adapters.torch import TorchLoader

        if self.from_audio:
            audio = kio.Dataset(f"kio://{server.address}/", fields=["wav"])
            data = audio.speed(SPEEDS).fbank(style="lhotse").spec_augment()
        else:
            data = kio.Dataset(f"kio://{server.address}/{SpeechDirWithFeatures.FEATURES}", fields=["feats"])
        loader = TorchLoader(data.batches(max_seconds=self.size.batch_seconds), device=device)
        return lambda: ((batch.keys, batch["feats"], batch.lengths["feats"]) for batch in loader)


@dataclass(frozen=True, kw_only=True)
class TrainerOnLhotse(TrainerContender):
    name: str = LHOTSE

    def _epoch(self, server: Server, device: str, timed: bool) -> Epoch:
        loader = lhotse_loader(
            lhotse_cuts(self.table),
            self.size.batch_seconds,
            speed=True,
            spec_augment=True,
            num_workers=self.cores if timed else 0,
            persistent_workers=timed,
            pin_memory=device == "cuda",
        )
        return lambda: (
            (
                lhotse_keys(batch),
                batch["inputs"].to(device, non_blocking=True),
                batch["supervisions"]["num_frames"].to(device, non_blocking=True),
            )
            for batch in loader
        )


def _all_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def _hold_to(pid: int, cores: Collection[int]) -> None:
    """Linux keeps an affinity for each thread, which later threads and processes inherit."""
    for thread in psutil.Process(pid).threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)
