"""The section about whether a trainer waits for its batches, and about a server with several workers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders.crowds import Crowd
from benchmarks.contenders.trainers import TrainerOnKio, TrainerOnLhotse, TrainerSize
from benchmarks.speech import SpeechDirWithFeatures, utterances
from benchmarks.tables import Table
from benchmarks.workload import Figure, Section, Workload

_FULL = TrainerSize("cuda", layers=12, width=512, batch_seconds=600, utterances=12_000)
_SMALL = TrainerSize("cpu", layers=1, width=64, batch_seconds=30, utterances=16)
_CLIENTS = 32

_METHOD = (
    "The step rate is that of a whole epoch, with the wait for its first batch, as a share of the rate on the"
    " same batches when they are on the device already. The trainer and its loader are held to the cores"
    " named, and kio's server to the others, if there are any. kio uses `TorchLoader(device=)`. Lhotse reads"
    " local files, with a DataLoader worker for each core. Audio gets speed perturbation and SpecAugment."
    " A row is left out if the machine has too few cores for it; a server's workers need two each."
)


def trainer_section(folder: Path, scaled: Callable[[int], int], compressed: Table) -> Section:
    if Path("/dev/nvidiactl").exists():
        size, title = _FULL, "Feeding a trainer on a GPU"
        model = f"The encoder has 40M parameters, and trains in bfloat16 on {size.batch_seconds} s batches."
    else:
        size, title = _SMALL, "Feeding a small trainer on a CPU"
        model = (
            "**No GPU was found, so this ran small and on the CPU, and does not show whether a GPU would"
            f" wait.** The encoder has one layer of width {size.width}, and {size.batch_seconds} s batches."
        )
    cores = len(os.sched_getaffinity(0))
    speech = SpeechDirWithFeatures(
        folder / f"trainer-{size.device}", "wave", scaled(size.utterances), utterances
    )
    workloads = [*_trainers(speech, size, cores), *_workers(compressed, scaled(16_000), cores)]
    return Section("trainer", title, f"{model} {_METHOD}", workloads)


def _trainers(speech: SpeechDirWithFeatures, size: TrainerSize, most_cores: int) -> Iterator[Workload]:
    figures = [
        Figure("step_rate_percent", "%", "rate", title="step rate"),
        Figure("audio_per_second", "s/wall s", "rate", title="audio trained on"),
    ]
    for cores in (count for count in (2, 4, 8) if count <= most_cores):
        # With the device in the name, a CPU's recorded results are never reported as a GPU's.
        name = f"trainer-{size.device}-{cores}"
        from_features = TrainerOnKio(speech, size, cores, from_audio=False)
        yield Workload(
            f"{name}-features", f"Served features, {cores} cores", figures, from_features, long=True
        )
        yield Workload(
            f"{name}-flac",
            f"Served FLAC with augmentation, {cores} cores",
            figures,
            replace(from_features, from_audio=True),
            [TrainerOnLhotse(speech, size, cores)],
            long=True,
        )


def _workers(table: Table, calls: int, cores: int) -> Iterator[Workload]:
    one = Crowd(table, clients=_CLIENTS, calls=calls, name="one worker")
    for workers in (count for count in (2, 4, 8) if 2 * count <= cores):
        yield Workload(
            f"trainer-workers-{workers}",
            f"{_CLIENTS} clients fetch compressed features from {workers} workers",
            [Figure("frames_per_second", "frames/s", "rate")],
            Crowd(table, clients=_CLIENTS, calls=calls, workers=workers),
            [one],
            long=True,
        )
