"""WebDataset's tars: neighbouring members whose names agree up to the first dot are one sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from kio_client.core.backend import AUDIO_SUFFIXES, CorpusView
from kio_client.core.errors import LimitError, located
from kio_client.core.keys import quoted, to_text
from kio_server.engine.readers.manifests.json_lines import NOT_JSON, enforce_nesting, looked_up
from kio_server.engine.readers.manifests.tars import Tar, TarMember
from kio_server.engine.readers.manifests.utterances import BadUtteranceError, CorpusFile, Utterance
from kio_server.engine.readers.objects import BOM

_USUAL_FIELDS = (("txt", "text"), ("spk", "speaker"))
"""The members or JSON keys that hold the text, and those that hold the speaker."""


def read(file: CorpusFile) -> Iterator[Utterance]:
    return samples(file.own_tar(file.input.name), file.view, str.partition)


def samples(
    tar: Tar, view: CorpusView, split: Callable[[str, str], tuple[str, str, str]]
) -> Iterator[Utterance]:
    """`split` divides a member's base name at a dot, into the end of its key and its suffix."""
    key = ""
    sample: list[tuple[str, TarMember]] = []
    for member in tar.members():
        folder, slash, base = member.name.rpartition("/")
        stem, dot, suffix = split(base, ".")
        if not dot or base.startswith("."):  # such as a README, or the ._ files of macOS
            continue
        if sample and key != folder + slash + stem:
            yield _utterance(tar, view, key, sample)
            sample = []
        key = folder + slash + stem
        sample.append((suffix.lower(), member))
    if sample:
        yield _utterance(tar, view, key, sample)


def _utterance(tar: Tar, view: CorpusView, key: str, sample: list[tuple[str, TarMember]]) -> Utterance:
    members = dict(sample)
    try:
        for suffix, member in sample:
            if member.size is None:
                raise BadUtteranceError(key, f"{quoted(member.name)} is a link or another special file")
            if members[suffix] is not member:
                raise BadUtteranceError(key, f"the member {quoted(member.name)} is there twice")
        audio = members.get(view.member.lower()) if view.member else _audio(key, members)
        if audio is None:
            raise BadUtteranceError(key, f"the sample has no {view.member or 'audio'} member")
        described = _json(tar, key, members["json"]) if "json" in members else None
    except BadUtteranceError as error:
        return Utterance(key, sample[0][1], fault=error.args[1])

    def value(names: tuple[str, ...]) -> object:
        for name in names:
            if member := members.get(name.lower()):
                return to_text(tar.text(member).removeprefix(BOM))
        return next((found for name in names if (found := looked_up(name, [described])) is not None), None)

    return Utterance(key, audio, [*map(value, _USUAL_FIELDS), *(value((name,)) for name in view.fields)])


def _audio(key: str, members: dict[str, TarMember]) -> TarMember | None:
    """`a.wav` goes before `a.noise.wav`, and `a.audio.wav` serves if it is the only one."""
    suffixes = [suffix for suffix in members if suffix.rpartition(".")[2] in AUDIO_SUFFIXES]
    suffixes = [suffix for suffix in suffixes if "." not in suffix] or suffixes
    inner = suffixes[0].rpartition(".")[0] if suffixes else ""
    if len(suffixes) > 1 or (inner and members.keys() & {f"{inner}.txt", f"{inner}.spk"}):
        names = ", ".join(quoted(member.name) for member in list(members.values())[:4])
        advice = '. If the keys hold dots, pass format="wenet"' if inner else ""
        raise BadUtteranceError(key, f"it is not clear which of {names} is the sample's audio{advice}")
    return members[suffixes[0]] if suffixes else None


def _json(tar: Tar, key: str, member: TarMember) -> Any:
    text = tar.text(member).removeprefix(BOM)
    try:
        enforce_nesting(text)
        return msgspec.json.decode(text)
    except LimitError as error:
        raise located(error, f"{tar.source.name}, byte {member.start}") from None
    except NOT_JSON as error:
        raise BadUtteranceError(key, f"{quoted(member.name)} is not JSON: {error}") from None
