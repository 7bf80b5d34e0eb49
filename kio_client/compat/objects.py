"""Single objects. Each function takes a Kaldi filename or a URL, and raises as `load` does."""

from __future__ import annotations

from typing import cast

from kio_client.core.specifiers import PathLike
from kio_client.tables.reading import load
from kio_client.values.types import WaveData, WaveInfo


def read_wave(rxfilename: PathLike) -> WaveData:
    """The audio of a WAV file, a pipe, or an offset into an archive."""
    return cast(WaveData, load(rxfilename, "wave"))


def read_wave_info(rxfilename: PathLike) -> WaveInfo:
    """The rate and size of the audio that `read_wave` would return."""
    return cast(WaveInfo, load(rxfilename, "wave_info"))


def read_blob(rxfilename: PathLike) -> bytes:
    """A blob's bytes, or with `[FIRST:LAST]` after the name, those bytes of it; -1 stands for the last."""
    return cast(bytes, load(rxfilename, "blob"))


def read_int32_vector(rxfilename: PathLike) -> list[int]:
    """One int32 vector, as a list."""
    return cast(list[int], load(rxfilename, "int32_vector").tolist())


def read_int8_vector(rxfilename: PathLike) -> list[int]:
    """One int8 vector, as a list."""
    return cast(list[int], load(rxfilename, "int8_vector").tolist())
