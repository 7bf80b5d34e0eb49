"""The section about training from audio, and its targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders.audio import BATCH_SECONDS, LHOTSE, Kernel, KioFeatureBatches, LhotseFeatureBatches
from benchmarks.speech import LongRecording, SpeechDir, utterances
from benchmarks.workload import Figure, Section, Workload


def audio_section(folder: Path, scaled: Callable[[int], int]) -> Section:
    return Section(
        "audio",
        "From audio",
        "Seconds of audio for each CPU second, with the server's process counted. Utterances are 2 to 16 s of"
        f" real speech at 16 kHz, and a batch holds {BATCH_SECONDS} s. Lhotse reads local files, with"
        " `OnTheFlyFeatures` and `BucketingSampler` on one torch thread. Since it is slower, its epoch"
        " has only the first quarter of the utterances.",
        list(_workloads(folder, scaled)),
    )


def _rate(target: float) -> Figure:
    return Figure("audio_per_cpu_second", "s/CPU s", "rate", target)


def _workloads(folder: Path, scaled: Callable[[int], int]) -> Iterator[Workload]:
    def speech(count: int, extension: str) -> SpeechDir:
        path = folder / f"speech-{count}-{extension}"
        return SpeechDir(path, "wave", scaled(count), utterances, extension=extension)

    # With many fewer files, kio would keep all of them open from one epoch to the next.
    wav, flac = speech(480, "wav"), speech(480, "flac")
    few_wav, few_flac = speech(120, "wav"), speech(120, "flac")
    kernels = Kernel(few_wav), [Kernel(few_wav, name=LHOTSE)]
    yield Workload("audio-kernel", "The fbank kernel", [_rate(10)], *kernels)

    for ours, theirs, target in [(wav, few_wav, 8), (flac, few_flac, 3.5)]:
        yield Workload(
            f"audio-{ours.extension}",
            f"Local {ours.extension.upper()} to padded fbank batches",
            [_rate(target)],
            KioFeatureBatches(ours),
            [LhotseFeatureBatches(theirs)],
            long=True,
        )

    yield Workload(
        "audio-augmented",
        "FLAC through a server, with speed perturbation and SpecAugment",
        [
            _rate(2.5),
            Figure("server_percent", "%", target=20, title="data node's CPU over trainer's"),
        ],
        KioFeatureBatches(flac, remote=True, augmented=True),
        [LhotseFeatureBatches(few_flac, augmented=True)],
        long=True,
    )

    yield Workload(
        "audio-threads",
        "Local FLAC on two threads, by the wall clock",
        [Figure("audio_per_second", "s/wall s", "rate", 1.7)],
        KioFeatureBatches(flac, threads=2),
        [KioFeatureBatches(flac, threads=1, name="one thread")],
        long=True,
    )

    recording = LongRecording(folder / "long-recording", "wave", scaled(200), utterances)
    tenth = replace(recording, folder=folder / "long-recording.tenth", count=scaled(20))
    yield Workload(
        "audio-segments-memory",
        f"Segments of a served FLAC recording of {recording.count:,} utterances",
        [Figure(f"{side}_peak", "B", "cost", 1.1, f"{side}'s peak memory") for side in ("client", "server")],
        KioFeatureBatches(recording, remote=True, threads=1),
        [KioFeatureBatches(tenth, remote=True, threads=1, name="a tenth as long")],
        first_pass=True,
    )
