"""Decodes many consecutive objects in one call, in C.

A scan takes only objects that are complete and laid out as Kaldi writes them, and stops without an error at
anything else. The codecs decode the rest, or say what is wrong with it. Without the C, a scan takes nothing.

The byte after an object can show that the object is of another kind. So an object that ends exactly where the
view ends is taken only if `final` says that the input ends there too.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from kio_client.core.batch import Buffer
from kio_server.engine.codecs.kernels import dispatch


class Form(IntEnum):
    """Which objects a scan looks for. c/objects.h repeats the numbers."""

    NONE = 0
    MATRIX = 1
    VECTOR = 2
    INT32_VECTOR = 3
    INT32 = 4
    FLOAT = 5
    BOOL = 6
    INT8_VECTOR = 7
    BLOB = 8
    TOKEN = 9
    TOKEN_VECTOR = 10
    DOUBLE = 11
    INT32_PAIRS = 12
    FLOAT_PAIRS = 13
    RAGGED = 14
    POSTERIOR = 15
    ANY = 16


class Scan(NamedTuple):
    """Consecutive entries of an archive, in the columns of a Batch."""

    length: int
    """The bytes that they take."""
    keys: list[bytes]
    starts: list[int]
    """The offset of each object, just after its `key `."""
    encodings: list[int]
    rows: list[int]
    cols: list[int]
    data: list[Buffer]


Columns = tuple[list[int], list[int], list[int], list[Buffer]]


def scan_archive(view: Buffer, form: int, final: bool = True) -> Scan:
    """The `key object` entries at the start of `view`. Their data may be slices of it."""
    if not dispatch.compiled():
        return Scan(0, [], [], [], [], [], [])
    return Scan(*dispatch.native.scan_archive(memoryview(view), form, final))


def scan_objects(view: Buffer, starts: Sequence[int], form: int, final: bool = True) -> Columns:
    """The encodings, rows, cols and data of the objects at `starts`, up to the first that it cannot take."""
    if not dispatch.compiled():
        return [], [], [], []
    return dispatch.native.scan_objects(memoryview(view), list(starts), form, final)


def scan_shape(head: Buffer, left: int) -> tuple[int, int] | None:
    """The rows and cols of the binary matrix that begins with `head`, if it ends within `left` bytes."""
    return dispatch.native.scan_shape(head, left) if dispatch.compiled() else None


def scan_audio(head: Buffer, left: int, alone: bool) -> tuple[bool, int, int, int, int, int, int] | None:
    """What the header of a usual WAV or FLAC file or AUDIO entry says, if it ends within `left` bytes.

    That is whether it is FLAC, its rate, samples, channels and bits, where the samples of a WAV or the whole
    of a FLAC file start, and the length of the object.
    """
    return dispatch.native.scan_audio(head, left, alone) if dispatch.compiled() else None
