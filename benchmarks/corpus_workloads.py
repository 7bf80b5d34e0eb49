"""The section about manifests and tar shards, with its data, its contenders and its targets."""

from __future__ import annotations

import gzip
import io
import json
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import kio_client as kio
from benchmarks import values
from benchmarks.contenders.audio import BATCH_SECONDS, LHOTSE
from benchmarks.contenders.base import KIO, Contender, Job, Sample
from benchmarks.gauges import memory
from benchmarks.servers import Server
from benchmarks.speech import RATE, SpeechDir, utterances
from benchmarks.tables import Entries, Table
from benchmarks.workload import Figure, Section, Workload

_WEBDATASET = "webdataset"
_SHARD_SAMPLES = 200
_WORDS = ("THE", "QUEEN", "OF", "HEARTS", "AND", "SEVEN", "MORE", "CARDS", "LAY", "UNDER", "TABLES")
_CHECKED_EVERY = 997


def _text(number: int) -> str:
    """35 words, which is what LibriSpeech has on average."""
    return " ".join([*(_WORDS[(number + i * i) % len(_WORDS)] for i in range(34)), str(number)])


class Shards(SpeechDir):
    """Tars that webdataset writes."""

    def _fill(self) -> None:
        import webdataset

        with webdataset.ShardWriter(f"{self.folder}/%03d.tar", _SHARD_SAMPLES, verbose=0) as writer:
            for number, (key, samples) in enumerate(self.waves().items()):
                soundfile.write(file := io.BytesIO(), samples, RATE, format=self.extension)
                writer.write({"__key__": key, self.extension: file.getvalue(), "txt": _text(number)})


class CutManifest(Table):
    """Cuts with the keys of Lhotse's LibriSpeech recipe. Only those that are checked have audio."""

    def path(self, form: str = "") -> Path:
        return self.folder / "cuts.jsonl.gz"

    def _fill(self) -> None:
        with gzip.open(self.path(), "wt", compresslevel=6) as file:
            for number, key in enumerate(islice(values.keys(), self.count)):
                samples = 2 * RATE + number * 7919 % (14 * RATE)
                path = self.folder / f"{key}.flac"
                if number % _CHECKED_EVERY == 0:
                    soundfile.write(path, np.zeros(samples, np.int16), RATE)
                whole = {"id": key, "start": 0, "duration": samples / RATE, "channel": 0}
                said = {"recording_id": key, "text": _text(number), "language": "English", "speaker": key[:4]}
                source = {"type": "file", "channels": [0], "source": str(path)}
                recording = {"id": key, "sources": [source], "sampling_rate": RATE, "num_samples": samples}
                recording |= {"duration": samples / RATE, "channel_ids": [0]}
                cut = whole | {"supervisions": [whole | said], "recording": recording, "type": "MonoCut"}
                print(json.dumps(cut), file=file)


@dataclass(frozen=True)
class ShardEpoch(Contender):
    """Opening the tars is timed too, since webdataset reads their headers and texts in each epoch."""

    table: Shards
    _: KW_ONLY
    name: str = KIO

    def tables(self) -> list[Table]:
        return [self.table]

    def prepare(self, server: Server) -> Job:
        return self._in_sequence if self.name == _WEBDATASET else self._shuffled

    def sample(self, job: Job, server: Server) -> Sample:
        started = time.process_time()
        for _ in job():
            pass
        return {"cpu_seconds": time.process_time() - started}

    def delivered(self, server: Server) -> Entries:
        scale = 32768 if self.name == _WEBDATASET else 1
        return sorted((key, (samples * scale).astype(np.int16)) for key, samples in self.prepare(server)())

    def expected(self) -> Entries:
        return sorted(self.table.waves().items())

    def _shuffled(self) -> Entries:
        for batch in kio.Dataset(f"{self.table.folder}/*.tar").batches(max_seconds=BATCH_SECONDS):
            for key, padded, length in zip(batch.keys, batch["wav"], batch.lengths["wav"], strict=True):
                yield key, padded[..., :length].reshape(-1)

    def _in_sequence(self) -> Entries:
        import webdataset

        tars = sorted(map(str, self.table.folder.glob("*.tar")))
        for sample in webdataset.WebDataset(tars, shardshuffle=False).decode():
            audio = io.BytesIO(sample[self.table.extension])
            yield sample["__key__"], soundfile.read(audio, dtype="float32")[0]


@dataclass(frozen=True)
class CutOpening(Contender):
    """Imports are not timed. Its job yields the transcripts of some cuts, and the first ends the timing."""

    table: CutManifest
    _: KW_ONLY
    name: str = KIO

    def tables(self) -> list[Table]:
        return [self.table]

    def prepare(self, server: Server) -> Job:
        if self.name == LHOTSE:
            import lhotse

            return lambda: self._eagerly(lhotse)
        kio.open("scp:/dev/null")
        return self._as_dataset

    def sample(self, job: Job, server: Server) -> Sample:
        before, started = memory("VmRSS"), time.process_time()
        next(texts := iter(job()))
        sample = {"cpu_seconds": time.process_time() - started, "peak_bytes": memory("VmHWM") - before}
        del texts
        return sample

    def expected(self) -> Entries:
        keys = islice(values.keys(), 0, self.table.count, _CHECKED_EVERY)
        return ((key, _text(number * _CHECKED_EVERY)) for number, key in enumerate(keys))

    def _eagerly(self, lhotse: Any) -> Entries:
        for cut in islice(lhotse.load_manifest(self.table.path(), lhotse.CutSet), 0, None, _CHECKED_EVERY):
            yield cut.id, cut.supervisions[0].text

    def _as_dataset(self) -> Entries:
        data = kio.Dataset(self.table.path())
        for row, key in islice(enumerate(data.keys()), 0, None, _CHECKED_EVERY):
            yield key, " ".join(data[row]["text"])


def corpus_section(folder: Path, scaled: Callable[[int], int]) -> Section:
    def epoch(extension: str) -> Workload:
        shards = Shards(folder / f"shards-{extension}", "wave", scaled(1000), utterances, extension=extension)
        title = f"An epoch of {shards.count:,} {extension.upper()} files in tars"
        figures = [Figure("cpu_seconds", "s", "cost", 1)]
        peers = [ShardEpoch(shards, name=_WEBDATASET)]
        return Workload(f"shards-{extension}", title, figures, ShardEpoch(shards), peers)

    cuts = CutManifest(folder / "cuts", "wave", scaled(1_000_000), utterances)
    opening = Workload(
        "open-cuts",
        f"Open {cuts.count:,} cuts",
        [Figure("cpu_seconds", "s", "cost", 0.2, "time"), Figure("peak_bytes", "B", "cost", 0.2, "memory")],
        CutOpening(cuts),
        [CutOpening(cuts, name=LHOTSE)],
        first_pass=True,
    )
    note = (
        "Times are CPU time, on local files. kio opens the tars and makes shuffled, padded batches."
        " webdataset reads the samples in sequence, and soundfile decodes them. Lhotse loads eagerly."
    )
    return Section("corpora", "Manifests and tar shards", note, [epoch("flac"), epoch("wav"), opening])
