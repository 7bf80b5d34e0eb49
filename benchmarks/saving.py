"""`kio pack` and `kio features` as whole commands, against the programs that do their jobs elsewhere."""

from __future__ import annotations

import os
import resource
import shlex
import shutil
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

import kio_client
from benchmarks import values
from benchmarks.contenders.base import Job, Sample, TableContender
from benchmarks.servers import Server
from benchmarks.tables import Entries, Table, WavTable
from benchmarks.workload import Figure, Section, Workload

_KIO = f"{shlex.quote(sys.executable)} -m kio_server.cli"
_CORES = len(os.sched_getaffinity(0))
_CONFIG = f"--num-mel-bins={values.BINS}\n--dither=0\n"


def short_recordings(rng: np.random.Generator) -> values.Values:
    """About 10 kB each as FLAC, like the words of a keyword corpus."""
    while True:
        yield rng.normal(0, 100, (1, rng.integers(6000, 12000))).astype(np.int16).astype(np.float32)


class FlacFiles(Table):
    """Its script names a FLAC file for each key."""

    def _fill(self) -> None:
        for key, wave in self.originals(kio_client):
            soundfile.write(
                self.folder / f"{key}.flac", wave.data.numpy()[0].astype(np.int16), values.SAMPLE_RATE
            )
        self.path("scp").write_text("".join(f"{key} {self.folder / key}.flac\n" for key in self.keys()))


@dataclass(frozen=True)
class _ShellCommand(TableContender):
    """Runs in an empty folder. Its start-up is timed, and so is the CPU of all its processes."""

    @abstractmethod
    def _line(self, script: str) -> str: ...

    @property
    def _output(self) -> Path:
        return self.table.folder.with_name(f"{self.table.folder.name}-by-{self.name.split()[0]}")

    def prepare(self, server: Server) -> Job:
        def run() -> Entries:
            line = self._line(shlex.quote(str(self.table.path("scp"))))
            subprocess.run(
                ["bash", "-eo", "pipefail", "-c", line], cwd=self._output, check=True, capture_output=True
            )
            return ()

        return run

    def sample(self, job: Job, server: Server) -> Sample:
        self._clear()
        before = _children_cpu()
        return super().sample(job, server) | {"cpu_seconds": _children_cpu() - before}

    def _run_once(self, server: Server) -> None:
        self._clear()
        self.prepare(server)()

    def _clear(self) -> None:
        shutil.rmtree(self._output, ignore_errors=True)
        self._output.mkdir()
        (self._output / "conf").write_text(_CONFIG)


class KioPack(_ShellCommand):
    def _line(self, script: str) -> str:
        return f"{_KIO} pack scp:{script} out"

    def delivered(self, server: Server) -> Entries:
        self._run_once(server)
        return ((key, wave.data) for key, wave in kio_client.read(self._output / "out/wav.scp"))

    def expected(self) -> Entries:
        return ((key, wave.data) for key, wave in self.table.originals(kio_client))


class TarAndHash(_ShellCommand):
    def absence(self) -> str:
        return "" if shutil.which("xxhsum") else "tar and xxhsum are left out: xxhsum is not on PATH."

    def _line(self, script: str) -> str:
        return f"cut -d' ' -f2- {script} | tar -cPf out.tar -T -; xxhsum out.tar"

    def expected(self) -> None:
        return None


class KioFeatures(_ShellCommand):
    def exact(self) -> bool:
        return False

    def _line(self, script: str) -> str:
        return f"{_KIO} features scp:{script} out --config conf --jobs {_CORES}"

    def delivered(self, server: Server) -> Entries:
        self._run_once(server)
        return kio_client.read(self._output / "out/feats.scp")

    def expected(self) -> Entries:
        return ((key, kio_client.transforms.fbank(wave)) for key, wave in self.table.originals(kio_client))


class KaldiFeatures(KioFeatures):
    """One pipeline for each core, as make_fbank.sh runs them. Unlike kio, it makes no statistics."""

    def absence(self) -> str:
        return (
            "" if shutil.which("compute-fbank-feats") else "Kaldi is left out: its programs are not on PATH."
        )

    def _line(self, script: str) -> str:
        compute = "compute-fbank-feats --config=conf scp:$part ark:-"
        job = f"{compute} | copy-feats --compress=true ark:- ark:$part.ark"
        return f"split -n l/{_CORES} -d {script} part; for part in part*; do {job} & done; wait"

    def delivered(self, server: Server) -> Entries:
        self._run_once(server)
        return kio_client.read(f"ark:{self._output}/part*.ark")


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def saving_section(table: Callable[..., Table]) -> Section:
    """`table` is `Data.table`."""
    files = table("small-flacs", "wave", 10_000, short_recordings, FlacFiles)
    audio = table("recordings", "wave", 2000, values.recordings, WavTable)
    pack = Workload(
        "pack",
        f"`kio pack` of {files.count:,} small FLAC files",
        [Figure("cpu_seconds", "s", "cost", 5, "CPU")],
        KioPack(files),
        [TarAndHash(files, name="tar and xxhsum")],
    )
    features = Workload(
        "features",
        f"`kio features` of {audio.count:,} WAV files, on {_CORES} cores",
        [Figure("seconds", "s", "speed", 5), Figure("cpu_seconds", "s", "speed", title="CPU")],
        KioFeatures(audio),
        [KaldiFeatures(audio, name="Kaldi")],
        long=True,
    )
    note = "Whole commands, with their start-up. Features are 80 compressed filterbanks, with no dither."
    return Section("saving", "Saving a corpus", note, [pack, features])
