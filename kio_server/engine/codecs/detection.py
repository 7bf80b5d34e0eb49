"""Which kind an object is, where its bytes say so."""

from __future__ import annotations

import re

from kio_client.core.errors import DataError, KioError, UsageError
from kio_client.core.kinds import KINDS
from kio_server.engine.codecs import npy, text
from kio_server.engine.codecs.audio.waves import is_wave, need_opening
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.codecs.markers import FALSE, FST, PICKLE, UNKNOWN, marker_in, marker_of, mismatch
from kio_server.engine.codecs.registry import codec_for

_ALIASES = ("compressed_matrix", "matrix_shape", "wave_info")
"""These kinds read the same objects as others do, so an error does not list them as choices."""
_NUMBERS_IN_BRACKETS = re.compile(
    rb"\s*\[\s*(?:\]|$|[-+]?(?:[.0-9][-+.0-9e]*|inf|infinity|nan)[\s;\]])", re.I
)
_EMPTY = re.compile(rb"\s*\[\s*\]\s*")
_NOT_A_KEY = re.compile(rb"\s*\[(?:\]?\s|\]$|[^\s\]]+\s+[^\s\0\[])")
"""`[1]` and `[1` are legal keys, so a file counts as an object only if it goes on like `[1 2`."""


def is_object(view: memoryview) -> bool:
    """Whether a file that begins so holds one object with no key. Give it 64 bytes, if it has that many."""
    return marker_in(view) is not None or bool(_NUMBERS_IN_BRACKETS.match(view) and _NOT_A_KEY.match(view))


def detect(window: Window) -> str:
    """The object's kind; "" for `[ ]`, which is an empty matrix or vector.

    Raises UsageError, with the kinds that fit, if the bytes do not say; DataError if no kind fits.
    """
    if window.alone:  # Only then, since the first bytes of some audio formats could also be a word.
        need_opening(window)
        if is_wave(window.view):
            return "wave"
    marker = FALSE if window.final and window.view == memoryview(FALSE.prefix) else marker_of(window)
    if marker is None:
        kind = _text_kind(window)
    elif marker in (PICKLE, UNKNOWN, FST):
        raise mismatch(marker, "a kind that kio knows")
    else:
        kind = (npy.kind_of(window, marker) if marker in npy.MARKERS else marker.kind) or None
    if kind is None:
        raise UsageError(
            f"the bytes do not say which kind the entry is; it reads as {', '.join(_fitting(window))}. "
            "Pass kind= (--kind on the command line)"
        )
    return kind


def _text_kind(window: Window) -> str | None:
    try:
        line, _ = text.line(window, "text")
    except DataError:
        return None
    if not _NUMBERS_IN_BRACKETS.match(line + b" "):
        return None
    if b"]" not in line:
        return "float_matrix"
    if _EMPTY.fullmatch(line):
        return ""
    if line.count(b"]") > 1:
        return "posterior" if _reads_as("posterior", window) else None
    if not line.rstrip().endswith(b"]"):
        return None
    if b";" in line:
        return "float_matrix"
    # A vector is written with a blank before it and none after; a posterior, the other way round.
    laid_out_as_vector = line[:1].isspace() and line.endswith(b"]")
    return "float_vector" if laid_out_as_vector or not _reads_as("posterior", window) else None


def _reads_as(kind: str, window: Window) -> bool:
    try:
        codec_for(kind).decode(window)
    except KioError:
        return False
    return True


def _fitting(window: Window) -> list[str]:
    """The kinds that the object reads as, as far as the window shows. Raises if there is none."""
    fitting = []
    failure: Exception = DataError(
        "the entry is of no kind that kio knows. Is the file damaged, or the offset wrong?"
    )
    for kind in KINDS:
        # Any twelve letters may pass for the header of a vast HTK matrix. A real one begins with NUL.
        if kind in _ALIASES or (kind == "htk_matrix" and window.view[0]):
            continue
        try:
            if _reads_as(kind, window):
                fitting.append(kind)
        except Incomplete as incomplete:
            if window.left is None or incomplete.needed <= window.left:
                fitting.append(kind)
            elif not isinstance(failure, Incomplete):
                failure = incomplete
    if not fitting:
        raise failure
    return fitting
