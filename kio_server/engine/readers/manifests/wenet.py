"""The data.list of WeNet and of wespeaker: JSON lines, or else one tar to a line."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from kio_client.core.errors import DataError, KioError, located
from kio_client.core.keys import to_text
from kio_server.engine.readers.manifests import webdataset
from kio_server.engine.readers.manifests.json_lines import numbered_lines, read_json_lines
from kio_server.engine.readers.manifests.tars import Tar
from kio_server.engine.readers.manifests.utterances import (
    BadUtteranceError,
    CorpusFile,
    Seconds,
    Speaker,
    Utterance,
)
from kio_server.engine.readers.stretches import Stretch

KEYS = {"key", "wav"}


class _WenetLine(msgspec.Struct, gc=False):
    key: str
    wav: str
    txt: str | None = None
    spk: Speaker = None
    start: Seconds | None = None
    end: Seconds | None = None
    duration: Seconds | None = None
    vad: list[msgspec.Raw] | None = None


def read(file: CorpusFile) -> Iterator[Utterance]:
    return read_json_lines(file, _WenetLine, _utterance)


def read_tar(file: CorpusFile) -> Iterator[Utterance]:
    return _samples(file, file.own_tar(file.input.name))


def read_shards(file: CorpusFile) -> Iterator[Utterance]:
    for number, line in numbered_lines(file.input, file.limits):
        try:
            if b".tar" not in line:
                raise DataError("the line does not name a tar")
            tar = file.listed_tar(to_text(line))
        except KioError as error:
            raise located(error, f"{file.input.name}, line {number}") from None
        yield from _samples(file, tar)


def _samples(file: CorpusFile, tar: Tar) -> Iterator[Utterance]:
    return webdataset.samples(tar, file.view, str.rpartition)


def _utterance(line: _WenetLine) -> Utterance:
    if line.vad is not None:
        raise BadUtteranceError(line.key, "kio does not join the stretches that `vad` lists")
    if line.wav in ("", "-"):
        raise BadUtteranceError(line.key, "`wav` names no file")
    values = line.txt, line.spk
    if line.start is None and line.end is None:
        return Utterance(line.key, line.wav, values, line.duration or 0.0)
    start = line.start or 0.0
    if line.end is not None and line.end <= start:
        raise BadUtteranceError(line.key, f"it ends at {line.end:g} s, which is not after its start")
    seconds = line.end - start if line.end else 0.0
    return Utterance(line.key, line.wav, values, seconds, stretch=Stretch(start, seconds))
