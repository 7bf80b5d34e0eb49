"""Which kind an object is, where its bytes say so."""

from __future__ import annotations

import re

from kio_client._errors import DataError, KioError, UsageError
from kio_client._kinds import KINDS
from kio_server.engine.codecs import npy, text
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.codecs.markers import FST, PICKLE, UNKNOWN, marker_in, marker_of, mismatch
from kio_server.engine.codecs.table import codec_for

_ALIASES = ("compressed_matrix", "matrix_shape", "wave_info")
"""Other views of what another kind reads, which a list of choices does without."""
_OPENING = re.compile(rb"\s*\[(?:\s|\]|[-+.0-9]+[\s\]])")
_ROWS = re.compile(rb"\s*\[\s*(?:[-+.0-9]|inf|nan|\]|$)", re.IGNORECASE)
_EMPTY = re.compile(rb"\s*\[\s*\]\s*")


def is_object(view: memoryview) -> bool:
    """Whether a file that begins so holds one object with no key. Give it 32 bytes, if it has that many."""
    # `[` is a legal key too, but not one that anybody has before a number or a line end.
    return marker_in(view) is not None or bool(_OPENING.match(view) and _ROWS.match(view))


def detect(window: Window) -> str:
    """The object's kind; "" for `[ ]`, which is an empty matrix or vector.

    Raises UsageError, with the kinds that fit, if the bytes do not say; DataError if no kind fits.
    """
    marker = marker_of(window)
    if marker in (PICKLE, UNKNOWN, FST):
        assert marker
        raise mismatch(marker, "a kind that kio knows")
    if marker is None:
        kind = _text_kind(window)
    else:
        kind = (npy.kind_of(window, marker) if marker in npy.MARKERS else marker.kind) or None
    if kind is not None:
        return kind
    fitting = [name for name in KINDS if name not in _ALIASES and _fits(name, window)]
    if not fitting:
        _raise_if_cut(window)
        raise DataError("the entry is of no kind that kio knows. Is the file damaged, or the offset wrong?")
    raise UsageError(
        f"the bytes do not say which kind the entry is; it reads as {', '.join(fitting)}. "
        "Pass kind= (--kind on the command line)"
    )


def _text_kind(window: Window) -> str | None:
    try:
        line, _ = text.line(window, "")
        if not line.strip() and not (window.final and not bytes(window.view).strip()):
            # A bracket may open on the line after its key.
            return "float_matrix" if text.opening_bracket(window) and _fits("float_matrix", window) else None
    except DataError:
        return None
    if not _ROWS.match(line):
        return None
    if b"]" not in line:
        body, _ = text.bracketed(window, "float_matrix")
        return "float_matrix" if body else ""
    if _EMPTY.fullmatch(line):
        return ""
    if line.count(b"]") > 1:
        return "posterior" if _fits("posterior", window) else None
    if b";" in line:
        return "float_matrix"
    # A vector is written with a blank before it and none after; a posterior, the other way round.
    laid_out_as_vector = line[:1].isspace() and line.endswith(b"]")
    return None if not laid_out_as_vector and _fits("posterior", window) else "float_vector"


def _fits(kind: str, window: Window) -> bool:
    """Whether the object reads as `kind`, as far as the window shows."""
    try:
        codec_for(kind).decode(window)
    except Incomplete as incomplete:
        if kind == "htk_matrix" and window.view[0]:
            return False  # any twelve letters may pass for the header of a vast matrix
        return window.left is None or incomplete.needed <= window.left
    except KioError:
        return False
    return True


def _raise_if_cut(window: Window) -> None:
    """Raises Incomplete if the object ends inside its first number, where every list and scalar would."""
    if marker_of(window):
        try:
            codec_for("double").decode(window)
        except DataError:
            return
