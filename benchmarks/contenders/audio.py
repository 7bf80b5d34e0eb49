"""From audio to filterbanks, by kio and by Lhotse. Only the processes that need torch import it."""

from __future__ import annotations

import random
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

import kio_client as kio
from benchmarks.checks import WrongValueError
from benchmarks.contenders.base import KIO, Contender, Job, Sample
from benchmarks.gauges import cpu_seconds
from benchmarks.servers import Server, kio_server
from benchmarks.speech import RATE, Samples, SpeechDir
from benchmarks.tables import Entries, Table
from kio_client.transforms import fbank

LHOTSE = "Lhotse"
BATCH_SECONDS = 300
SPEEDS = (0.9, 1.0, 1.1)
FRAMES_PER_SECOND = 100


@dataclass(frozen=True)
class AudioContender(Contender):
    """Its job yields each key with its features."""

    table: SpeechDir
    _: KW_ONLY
    name: str = KIO

    def exact(self) -> bool:
        return False

    def tolerance(self) -> float:
        return 1 / 500

    def tables(self) -> list[Table]:
        return [self.table]

    def sample(self, job: Job, server: Server) -> Sample:
        def clocks() -> NDArray[np.float64]:
            return np.array(
                [time.perf_counter(), time.process_time(), server.pid and cpu_seconds(server.pid)]
            )

        before = clocks()
        audio = sum(len(feats) for _, feats in job()) / FRAMES_PER_SECOND
        wall, trainer, data_node = (clocks() - before).tolist()
        sample = {"audio_per_second": audio / wall, "audio_per_cpu_second": audio / (trainer + data_node)}
        return {**sample, "server_percent": 100 * data_node / trainer} if server.pid else sample

    def delivered(self, server: Server) -> Entries:
        return sorted((key, np.array(feats)) for key, feats in self.prepare(server)())

    def expected(self) -> Entries | None:
        return ((key, _reference(samples)) for key, samples in sorted(self.table.waves().items()))


class Kernel(AudioContender):
    """One call for each utterance, on samples that are in memory."""

    def prepare(self, server: Server) -> Job:
        waves = self.table.waves()
        if self.name == LHOTSE:
            scaled = {key: samples / np.float32(32768) for key, samples in waves.items()}
            return lambda: ((key, _lhotse_fbank().extract(wave, RATE)) for key, wave in scaled.items())
        wrapped = {key: kio.WaveData(RATE, samples) for key, samples in waves.items()}
        return lambda: ((key, fbank(wave, style="lhotse")) for key, wave in wrapped.items())


@dataclass(frozen=True, kw_only=True)
class FeatureBatches(AudioContender):
    """An epoch of shuffled, padded batches. Opening the data is not timed, but planning the epoch is."""

    augmented: bool = False
    """With speed perturbation and SpecAugment."""

    def prepare(self, server: Server) -> Job:
        return self._job(server, spec_augment=self.augmented)

    def delivered(self, server: Server) -> Entries:
        """SpecAugment has no right values, so it only has to keep the shapes and change most utterances."""
        plain = dict(self._job(server, spec_augment=False)())
        if self.augmented:
            masked = dict(self.prepare(server)())
            changed = sum(not np.array_equal(masked[key], feats) for key, feats in plain.items())
            if changed < len(plain) / 2 or any(masked[key].shape != plain[key].shape for key in plain):
                raise WrongValueError(f"{self.name} did not apply SpecAugment as it should")
        return [(key, np.array(plain[key])) for key in sorted(plain)]

    @abstractmethod
    def _job(self, server: Server, spec_augment: bool) -> Job:
        """Each of its passes draws the same speeds."""


@dataclass(frozen=True, kw_only=True)
class KioFeatureBatches(FeatureBatches):
    remote: bool = False
    threads: int | None = None
    """None leaves the loader's default."""

    def serve(self) -> AbstractContextManager[Server]:
        return kio_server(self.table.folder, None) if self.remote else super().serve()

    def expected(self) -> Entries | None:
        if not self.augmented:
            return super().expected()
        waves, drawn = self.table.waves(), self._batches(self._audio(Server()))
        speeds = {
            key: speed for batch in drawn for key, speed in zip(batch.keys, batch["speed"], strict=True)
        }
        return ((key, _reference(waves[key], speeds[key])) for key in sorted(waves))

    def _job(self, server: Server, spec_augment: bool) -> Job:
        data = self._audio(server).fbank(style="lhotse")
        data = data.spec_augment() if spec_augment else data

        def epoch() -> Entries:
            for batch in self._batches(data):
                yield from _unpadded(batch.keys, batch["feats"], batch.lengths["feats"])

        return epoch

    def _audio(self, server: Server) -> kio.Dataset:
        data = kio.Dataset(
            f"kio://{server.address}/" if server.address else self.table.folder, fields=["wav"]
        )
        return data.speed(SPEEDS) if self.augmented else data

    def _batches(self, data: kio.Dataset) -> Iterator[Any]:
        threads = {"prefetch": self.threads} if self.threads else {}
        return iter(data.batches(max_seconds=BATCH_SECONDS, **threads))


@dataclass(frozen=True, kw_only=True)
class LhotseFeatureBatches(FeatureBatches):
    """K2SpeechRecognitionDataset with OnTheFlyFeatures, and a bucketing sampler, with no workers."""

    name: str = LHOTSE

    def delivered(self, server: Server) -> Entries:
        """It pads the samples, which changes the last frames. Its resampler changes all but the length."""
        entries = super().delivered(server)
        if not self.augmented:
            return [(key, feats[:-2]) for key, feats in entries]
        waves = self.table.waves()
        return [(key, is_sped_up(waves[key], feats)) for key, feats in entries]

    def exact(self) -> bool:
        return self.augmented

    def expected(self) -> Entries | None:
        if self.augmented:
            return [(key, True) for key in sorted(self.table.keys())]
        return ((key, feats[:-2]) for key, feats in super().expected() or ())

    def _job(self, server: Server, spec_augment: bool) -> Job:
        cuts = lhotse_cuts(self.table)

        def epoch() -> Entries:
            for batch in lhotse_loader(cuts, BATCH_SECONDS, self.augmented, spec_augment):
                lengths = batch["supervisions"]["num_frames"]
                yield from _unpadded(lhotse_keys(batch), batch["inputs"].numpy(), lengths.numpy())

        return epoch


def lhotse_cuts(table: SpeechDir) -> Any:
    from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

    recordings = RecordingSet.from_recordings(
        Recording.from_file(table.audio_path(key), key) for key in sorted(table.keys())
    )
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(each.id, each.id, 0, each.duration, text="") for each in recordings
    )
    return CutSet.from_manifests(recordings, supervisions).to_eager()


def lhotse_loader(cuts: Any, seconds: int, speed: bool, spec_augment: bool, **arguments: Any) -> Any:
    """A DataLoader of padded filterbanks. The further arguments are DataLoader's."""
    from lhotse import dataset
    from torch.utils.data import DataLoader

    features = dataset.K2SpeechRecognitionDataset(
        input_strategy=dataset.OnTheFlyFeatures(_lhotse_fbank()),
        cut_transforms=[dataset.PerturbSpeed([0.9, 1.1], p=2 / 3, randgen=random.Random(0))] * speed,
        input_transforms=[dataset.SpecAugment()] * spec_augment,
        return_cuts=True,
    )
    sampler = dataset.BucketingSampler(
        cuts, max_duration=seconds, num_buckets=min(10, len(cuts)), shuffle=True
    )
    return DataLoader(features, sampler=sampler, batch_size=None, **arguments)


def lhotse_keys(batch: Any) -> list[str]:
    return [cut.recording_id.partition("_sp")[0] for cut in batch["supervisions"]["cut"]]


def _unpadded(keys: list[str], feats: NDArray[Any], lengths: NDArray[Any]) -> Entries:
    return ((key, row[:length]) for key, row, length in zip(keys, feats, lengths, strict=True))


def is_sped_up(samples: Samples, feats: NDArray[Any]) -> bool:
    frames = len(samples) / RATE * FRAMES_PER_SECOND
    return any(abs(frames / speed - len(feats)) < 2 for speed in SPEEDS)


def _reference(samples: Samples, speed: float = 1.0) -> NDArray[np.float32]:
    scaled = samples / np.float32(32768)
    return _lhotse_fbank().extract(scaled if speed == 1 else soxr.resample(scaled, RATE * speed, RATE), RATE)


@cache
def _lhotse_fbank() -> Any:
    import torch
    from lhotse import Fbank, FbankConfig

    torch.set_num_threads(1)
    return Fbank(FbankConfig(num_mel_bins=80))
