"""Lhotse's cuts. In a Shar folder, cuts.N.jsonl.gz has its audio, already cut, in recording.N.tar."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

import msgspec

from kio_client.core.keys import quoted
from kio_server.engine.readers.manifests.json_lines import read_json_lines
from kio_server.engine.readers.manifests.tars import TarMember
from kio_server.engine.readers.manifests.utterances import (
    BadUtteranceError,
    CorpusFile,
    Seconds,
    Speaker,
    Utterance,
    file_name,
)
from kio_server.engine.readers.stretches import LARGEST_RATIO, Stretch, to_samples

KEYS = {"id", "type"}
_SHARD = re.compile(r"(.*/)?cuts(\.[0-9]+)\.jsonl(?:\.gz)?", re.DOTALL)
_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")
_OVERHANG = 0.1
"""The seconds by which a supervision may reach outside its cut. Past that, its words are not all audible."""
_WHOLE = 1e-6
_MOST_HERTZ = 1_000_000


class _LhotseSource(msgspec.Struct, gc=False):
    type: str
    channels: list[int]
    source: str


class _Transform(msgspec.Struct, gc=False):
    name: str
    kwargs: dict[str, Any] = {}


class _Recording(msgspec.Struct, gc=False):
    sources: list[_LhotseSource]
    sampling_rate: Annotated[int, msgspec.Meta(gt=0, lt=_MOST_HERTZ)]
    duration: Seconds
    transforms: list[_Transform] | None = None


class _Supervision(msgspec.Struct, gc=False):
    start: float
    duration: float
    text: str | None = None
    speaker: Speaker = None


class _LhotseCut(msgspec.Struct, gc=False):
    id: str
    type: str = "MonoCut"
    start: Seconds = 0.0
    duration: Seconds = 0.0
    channel: int | list[int] = 0
    supervisions: tuple[_Supervision, ...] = ()
    recording: _Recording | None = None


def shar_tar(manifest: str) -> str:
    """The tar that goes with a manifest of this name in a Shar folder. Empty for any other name."""
    shard = _SHARD.fullmatch(manifest)
    return f"{shard[1] or ''}recording{shard[2]}.tar" if shard else ""


def read(file: CorpusFile) -> Iterator[Utterance]:
    @cache
    def shar_members() -> dict[str, TarMember]:
        split = ((member.name.rpartition("."), member) for member in file.own_tar(tar_name).members())
        return {
            key: member
            for (key, _, suffix), member in split
            if member.size is not None and suffix not in ("json", "nodata", "nometa")
        }

    def utterance(cut: _LhotseCut) -> Utterance:
        key, recording = cut.id, cut.recording
        if cut.type not in _PLAIN_CUTS:
            raise BadUtteranceError(key, f"kio reads a MonoCut or a MultiCut, but this is {quoted(cut.type)}")
        if recording is None or not cut.duration:
            raise BadUtteranceError(key, "the cut has no recording, or no duration")
        source, first, count = _source_of(cut, recording)
        stretch = _stretch(cut, recording, first, count)
        audio: str | TarMember | None
        if source.type in ("file", "url"):
            audio = file_name(key, source.source)
        elif source.type == "command":
            audio = f"{source.source} |"
        elif source.type == "shar" and tar_name:
            if not (audio := shar_members().get(key)):
                raise BadUtteranceError(key, f"{tar_name} has no audio for the cut")
            stretch = None
        else:
            raise BadUtteranceError(key, f"kio cannot read a source of the type {quoted(source.type)} here")
        return Utterance(key, audio, _values(cut), cut.duration, recording.sampling_rate, stretch)

    tar_name = shar_tar(file.input.name)
    return read_json_lines(file, _LhotseCut, utterance, _scopes)


def _values(cut: _LhotseCut) -> tuple[str | None, Speaker]:
    if not cut.supervisions:
        return None, None
    if len(cut.supervisions) > 1:
        cause = f"the cut has {len(cut.supervisions)} supervisions. Split it with trim_to_supervisions()"
        raise BadUtteranceError(cut.id, cause)
    supervision = cut.supervisions[0]
    if supervision.start < -_OVERHANG or supervision.start + supervision.duration > cut.duration + _OVERHANG:
        raise BadUtteranceError(cut.id, "its supervision reaches outside the cut, so its text is too long")
    return supervision.text, supervision.speaker


def _source_of(cut: _LhotseCut, recording: _Recording) -> tuple[_LhotseSource, int, int]:
    """The source with the cut's channels, where in it they begin, and their number, which is 0 for all."""
    wanted = [cut.channel] if isinstance(cut.channel, int) else sorted(cut.channel)
    for source in recording.sources:
        if source.channels == wanted:
            return source, 0, 0
        if wanted and wanted[0] in source.channels:
            first = source.channels.index(wanted[0])
            if source.channels[first : first + len(wanted)] == wanted:
                return source, first, len(wanted)
    raise BadUtteranceError(cut.id, "the cut's channels are not neighbours in one source of its recording")


def _stretch(cut: _LhotseCut, recording: _Recording, first: int, count: int) -> Stretch | None:
    """None for a whole file, which can then travel as it is stored."""
    if not recording.transforms:
        is_whole = not (cut.start or count) and abs(cut.duration - recording.duration) < _WHOLE
        return None if is_whole else Stretch(cut.start, cut.duration, first, count)
    # The transforms are undone from the last to the first. Lhotse rounds the start at each of them.
    start, speed = cut.start, 1.0
    rate = final_rate = recording.sampling_rate
    lowest_rate = float(rate)
    for transform in reversed(recording.transforms):
        lowest_rate = min(lowest_rate, rate * speed)
        factor, source_rate = map(transform.kwargs.get, ("factor", "source_sampling_rate"))
        if transform.name == "Speed" and isinstance(factor, int | float) and 0.1 <= factor <= 10:
            samples = round(to_samples(start, final_rate) * factor, 8)
            start = (math.ceil(samples - 0.5) if factor > 1 else math.floor(samples + 0.5)) / final_rate
            speed *= factor
        elif transform.name == "Resample" and isinstance(source_rate, int) and 0 < source_rate < _MOST_HERTZ:
            if source_rate != rate:
                start, rate = to_samples(start, source_rate) / source_rate, source_rate
        else:
            cause = f"kio applies Resample, and Speed from 0.1 to 10, but not this {quoted(transform.name)}"
            raise BadUtteranceError(cut.id, cause)
        if not 1 / LARGEST_RATIO <= speed <= LARGEST_RATIO or lowest_rate < final_rate / LARGEST_RATIO:
            raise BadUtteranceError(
                cut.id, f"its transforms multiply to more than a factor of {LARGEST_RATIO}"
            )
    return Stretch(start, cut.duration, first, count, speed, final_rate, lowest_rate)


def _scopes(cut: dict[str, Any]) -> list[Any]:
    """The cut's own keys go before those of its supervision."""
    owners = [cut, *cut.get("supervisions", ())]
    return [scope for owner in owners for scope in (owner, owner.get("custom"))]
