"""What the module of a format is given, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import msgspec

from kio_client.core.backend import CorpusView
from kio_client.core.keys import quoted
from kio_server.engine.limits import Limits
from kio_server.engine.readers.manifests.tars import Tar, TarMember
from kio_server.engine.readers.stretches import Stretch
from kio_server.engine.storage.sources import Input

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e8)]
Speaker = str | int | None


class Utterance(msgspec.Struct, gc=False):
    key: str
    audio: str | TarMember = ""
    """A filename as a script would give it, or a member of a tar."""
    values: Sequence[object] = ()
    """Its text, its speaker, and then the view's other fields. None for one that it lacks."""
    seconds: float = 0.0
    """0 if the manifest does not say."""
    rate: int = 0
    """0 if the manifest does not say."""
    stretch: Stretch | None = None
    line: int = 0
    """Where the manifest lists it. 0 for a sample of a tar that no manifest describes."""
    fault: str = ""
    """Why it cannot be used."""


class CorpusFile(NamedTuple):
    """A manifest or a tar to read, and the ways to the tars that it refers to."""

    input: Input
    view: CorpusView
    limits: Limits
    own_tar: Callable[[str], Tar]
    """Opens one of the corpus's own files by its path, which for a manifest's tar comes from `companions`."""
    listed_tar: Callable[[str], Tar]
    """Opens a tar that the manifest names."""


class BadUtteranceError(Exception):
    """A format raises this with a key and a cause, for an utterance that kio cannot honour."""


def file_name(key: str, name: str) -> str:
    """The name, for a field that holds only paths. It is refused if a script would take it for a pipe."""
    if name in ("", "-") or name[-1] == "|":
        raise BadUtteranceError(key, f"{quoted(name)} is not the name of a file")
    return name
