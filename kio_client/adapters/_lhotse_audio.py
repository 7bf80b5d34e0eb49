"""Lhotse recordings whose audio stays in a wav.scp. Importing this installs an audio backend for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from lhotse import AudioSource, Recording, get_current_audio_backend, set_current_audio_backend
from lhotse.audio.backend import CompositeAudioBackend
from lhotse.utils import compute_num_samples

from kio_client.core.backend import OpenTable, Segment
from kio_client.core.errors import DataError
from kio_client.core.keys import to_bytes
from kio_client.corpora.field_tables import gathered
from kio_client.corpora.fields import DataDir
from kio_client.corpora.segments import SegmentTable
from kio_client.tables import lookup
from kio_client.tables.reading import read
from kio_client.tables.routing import open_table
from kio_client.values.audio import samples_of

_MARK = "kio/1"
"""A stored source is `kio/1 RATE KEY RSPECIFIER`. The 1 is the version of that form."""

_tables: dict[tuple[str, str], OpenTable] = {}
"""Lhotse makes a reader for every load, so the process keeps the tables. That also keeps them pinned."""


def kept_table(spec: str, kind: str, *, reopen: bool = False) -> OpenTable:
    if reopen or (spec, kind) not in _tables:
        _tables[spec, kind] = open_table([spec], kind, None)
    return _tables[spec, kind]


class Excerpt(NamedTuple):
    """Where an utterance lies in its recording, in seconds."""

    recording: Recording
    start: float
    duration: float
    channels: list[int]


def excerpts_of(folder: DataDir, keys: Sequence[str]) -> Iterator[Excerpt]:
    """One for each key, from the headers of the audio. A Dataset must have accepted the keys."""
    spec = folder.spec("wav.scp")
    kept_table(spec, "wave", reopen=True)
    if "segments" in folder:
        segments = dict(read(folder.spec("segments"), "token_vector"))
        lines = [segments[key] for key in keys]
    else:
        lines = [[key, "0", "-1"] for key in keys]
    names = list(dict.fromkeys(name for name, *_ in lines))
    with lookup.open(spec, "wave_info") as headers:
        infos = zip(names, headers.get_many(names), strict=True)
    recordings = {name: _recording(spec, name, info) for name, info in infos}
    for name, *numbers in lines:
        parsed = SegmentTable.parse(list(map(to_bytes, numbers)))
        assert parsed
        channel, start, end = parsed
        recording = recordings[name]
        rate, length = recording.sampling_rate, recording.num_samples
        first, stop = int(start * rate + 0.5), length if end < 0 else min(int(end * rate + 0.5), length)
        channels = recording.channel_ids if channel < 0 else [channel]
        yield Excerpt(recording, first / rate, (stop - first) / rate, channels)


def _recording(spec: str, key: str, info: Any) -> Recording:
    rate = int(info.sample_freq)
    source = AudioSource("file", list(range(info.num_channels)), f"{_MARK} {rate} {key} {spec}")
    return Recording(key, [source], rate, info.sample_count, info.sample_count / rate)


class _KioAudioBackend(CompositeAudioBackend):
    """Reads kio's sources, and leaves all else to the backend that Lhotse had."""

    def read_audio(
        self, path_or_fd: Any, offset: float = 0.0, duration: float | None = None, *others: Any, **named: Any
    ) -> Any:
        if not (isinstance(path_or_fd, str) and path_or_fd.startswith(f"{_MARK} ")):
            return self.backends[0].read_audio(path_or_fd, offset, duration, *others, **named)
        _, stated_rate, key, spec = path_or_fd.split(" ", 3)
        # Lhotse rounds the duration and not the end, and would pad a stretch that is one sample short.
        rate = int(stated_rate)
        first = compute_num_samples(offset, rate)
        end = None if duration is None else (first + compute_num_samples(duration, rate)) / rate
        batches = kept_table(spec, "wave").fetch([to_bytes(key)], [Segment(first / rate, end)])
        [wave] = gathered("wave", batches).values()
        true_rate, samples = samples_of(wave)
        if true_rate != rate:
            raise DataError(f"{spec}, key {key!r}: the cut says {rate} Hz, but the audio has {true_rate} Hz")
        return samples.T.astype(np.float32, order="C") / 32768, rate


set_current_audio_backend(_KioAudioBackend([get_current_audio_backend()]))
