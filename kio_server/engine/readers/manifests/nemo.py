"""NeMo's manifests. In a tarred set each line has a shard_id, and names a member of audio_ID.tar."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import msgspec

from kio_client.core.errors import MissingFileError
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
from kio_server.engine.readers.stretches import Stretch
from kio_server.engine.storage.sites.base import Site

KEYS = {"audio_filepath"}
_TAR = re.compile(r"audio_[0-9]+\.tar")
_SUB = re.compile(r"-sub[0-9]+(?=(\.[^./]*)?\Z)")


class _NemoLine(msgspec.Struct, gc=False):
    audio_filepath: str
    duration: Seconds | None = None
    offset: Seconds | None = None
    text: str | None = None
    speaker: Speaker = None
    shard_id: int | None = None
    skip: bool | int | str | None = msgspec.field(default=None, name="_skipme")


def companions(site: Site, manifest: str) -> list[str]:
    """The tars of a tarred set."""
    folder = _tar_folder(manifest)
    with suppress(MissingFileError):
        names = (posixpath.basename(file.name) for file in site.browse(folder or "."))
        return [posixpath.join(folder, name) for name in names if _TAR.fullmatch(name)]
    return []


def read(file: CorpusFile) -> Iterator[Utterance]:
    @cache
    def members_of(shard: int) -> tuple[str, dict[str, TarMember]]:
        tar = file.own_tar(posixpath.join(_tar_folder(file.input.name), f"audio_{shard}.tar"))
        return tar.source.name, {member.name: member for member in tar.members() if member.size is not None}

    def utterance(line: _NemoLine) -> Utterance | None:
        if line.skip:
            return None
        path, seconds = line.audio_filepath, line.duration or 0.0
        key = f"{path}@{line.offset}" if line.offset else path
        audio: str | TarMember | None
        if line.shard_id is None:
            audio = file_name(key, path)
        else:
            tar, members = members_of(line.shard_id)
            if not (audio := members.get(path) or members.get(_SUB.sub("", path))):
                raise BadUtteranceError(key, f"{tar} has no regular file {quoted(path)}")
        stretch = None if line.offset is None else Stretch(line.offset, seconds)
        return Utterance(key, audio, (line.text, line.speaker), seconds, stretch=stretch)

    return read_json_lines(file, _NemoLine, utterance)


def _tar_folder(manifest: str) -> str:
    folder = posixpath.dirname(manifest)
    return posixpath.dirname(folder) if posixpath.basename(folder) == "sharded_manifests" else folder
