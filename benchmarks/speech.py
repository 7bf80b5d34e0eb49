"""Data dirs of real speech, which is cut and joined from the sample that `kio demo` serves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

import kio_client as kio
from benchmarks.tables import Table
from kio_server.cli.demo import SAMPLE

RATE = 16000
Samples = NDArray[np.int16]

_SEGMENTS = 40
_SEGMENT_SECONDS = 8


def utterances(rng: np.random.Generator) -> Iterator[Samples]:
    """Each lasts 2 to 16 s."""
    speech = np.concatenate(
        [soundfile.read(path, dtype="int16")[0] for path in sorted(SAMPLE.glob("*.flac"))]
    )
    repeated = np.tile(speech, 2 + 16 * RATE // len(speech))
    while True:
        start = rng.integers(len(speech))
        yield repeated[start : start + rng.integers(2 * RATE, 16 * RATE)]


@dataclass(frozen=True)
class SpeechDir(Table):
    """It has an audio file for each utterance, a wav.scp and an utt2dur."""

    extension: str = "flac"

    def audio_path(self, key: str) -> Path:
        return self.folder / f"{key}.{self.extension}"

    def waves(self) -> dict[str, Samples]:
        return dict(zip(self.keys(), self.source(np.random.default_rng(0)), strict=False))

    def _fill(self) -> None:
        waves = self.waves()
        for key, samples in waves.items():
            soundfile.write(self.audio_path(key), samples, RATE)
        self._write_lines("wav.scp", (f"{key} {self.audio_path(key)}" for key in waves))
        self._write_lines("utt2dur", (f"{key} {len(samples) / RATE}" for key, samples in waves.items()))

    def _write_lines(self, name: str, lines: Iterable[str]) -> None:
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))


class SpeechDirWithFeatures(SpeechDir):
    FEATURES = "features"
    """The folder inside it that is a data dir of its compressed filterbanks."""

    def _fill(self) -> None:
        super()._fill()
        features = kio.Dataset(self.folder, fields=["wav"]).fbank(style="lhotse")
        features.save(self.folder / self.FEATURES, compression=kio.CompressionMethod.kAutomaticMethod)


class LongRecording(SpeechDir):
    """One recording of `count` utterances. Its segments are the same in number and size for any `count`."""

    def waves(self) -> dict[str, Samples]:
        recording = self._recording()
        return {key: recording[span] for key, span in self._spans(len(recording)).items()}

    def _fill(self) -> None:
        recording, path = self._recording(), self.audio_path("recording")
        soundfile.write(path, recording, RATE)
        self._write_lines("wav.scp", [f"recording {path}"])
        spans = self._spans(len(recording)).items()
        self._write_lines(
            "segments", (f"{key} recording {s.start / RATE} {s.stop / RATE}" for key, s in spans)
        )

    def _recording(self) -> Samples:
        return np.concatenate(list(islice(self.source(np.random.default_rng(0)), self.count)))

    def _spans(self, samples: int) -> dict[str, slice]:
        length = min(_SEGMENT_SECONDS * RATE, samples // 2)
        starts = np.linspace(0, samples - length, _SEGMENTS, dtype=int).tolist()
        return {f"segment-{number:02}": slice(start, start + length) for number, start in enumerate(starts)}
