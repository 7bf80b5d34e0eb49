"""Data dirs that are large in entries or in files, and small in bytes."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle, islice

import kaldi_native_io as library
import numpy as np

from benchmarks import values
from benchmarks.tables import LongScript, Table


class FeatureDir(LongScript):
    """feats.scp, text and utt2spk. Its utterances share the values of a short archive."""

    def _fill(self) -> None:
        super()._fill()
        (self.folder / "feats.scp").hardlink_to(self.path("scp"))
        self._list("text", map(" ".join, islice(values.transcripts(np.random.default_rng(0)), 1000)))
        self._list("utt2spk", (key.partition("-")[0] for key in islice(values.keys(), self.count)))

    def _list(self, name: str, repeated: Iterable[object]) -> None:
        with (self.folder / name).open("w") as file:
            file.writelines(f"{key} {value}\n" for key, value in zip(self.keys(), cycle(repeated)))


class FeatureDirWithLengths(FeatureDir):
    def _fill(self) -> None:
        super()._fill()
        self._list("utt2num_frames", (len(matrix) for _, matrix in self.read("ark")))


class FileForEachEntry(Table):
    """A wav.scp of WAV files, or a feats.scp of archives with one entry each. All hold the same value."""

    def _fill(self) -> None:
        key, value = next(self.originals(library))
        self.write(library, [(key, value)])
        entry = self.path("ark").read_bytes()
        is_audio, start = self.kind == "wave", len(key) + 1
        (files := self.folder / "files").mkdir()
        with self.path("scp").open("w") as script:
            for key in self.keys():
                path = files / f"{key}.{'wav' if is_audio else 'ark'}"
                path.write_bytes(entry[start:] if is_audio else f"{key} ".encode() + entry[start:])
                script.write(f"{key} {path}\n" if is_audio else f"{key} {path}:{start}\n")
        (self.folder / ("wav.scp" if is_audio else "feats.scp")).hardlink_to(self.path("scp"))


def clicks(rng: np.random.Generator) -> values.Values:
    """Recordings of a tenth of a second."""
    return (samples[:, : values.SAMPLE_RATE // 10] for samples in values.recordings(rng))
