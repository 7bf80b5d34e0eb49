"""What the first bytes of an object say about it."""

from __future__ import annotations

import re
from typing import NamedTuple

from kio_client.core.errors import DataError
from kio_server.engine.codecs.base import Incomplete, Window


class Marker(NamedTuple):
    prefix: bytes
    name: str
    """As an error calls the object."""
    kind: str = ""
    """Empty where the marker does not settle it."""
    rest: bytes = b""
    """A pattern for what follows a prefix that could also begin a key or a word."""
    size: int = 0
    """How many bytes `rest` may look at."""


BINARY = b"\0B"

FM = Marker(b"\0BFM ", "a float_matrix", "float_matrix")
DM = Marker(b"\0BDM ", "a double_matrix", "double_matrix")
CM = Marker(b"\0BCM ", "a compressed float_matrix", "float_matrix")
CM2 = CM._replace(prefix=b"\0BCM2 ")
CM3 = CM._replace(prefix=b"\0BCM3 ")
FV = Marker(b"\0BFV ", "a float_vector", "float_vector")
DV = Marker(b"\0BDV ", "a double_vector", "double_vector")
BLOB = Marker(b"\0B\x14\x11\x22\x20", "a blob", "blob")
WORD = Marker(b"\0B\x04", "an int32, a float, or a list such as an int32_vector or a posterior")
DOUBLE = Marker(b"\0B\x08", "a double")
TRUE = Marker(b"\0BT", "a bool")
FALSE = Marker(b"\0BF", "a bool")
UNKNOWN = Marker(BINARY, "a binary object of a type that kio does not read")

# These prefixes can begin a key, so each pattern goes on to a control byte that `key ` would not lead to.
RIFF = Marker(b"RIFF", "a wave (WAV)", "wave", rb"....WAVE[!-~]{3}...[^ \t]\0", 16)
RIFX = Marker(b"RIFX", "a wave (WAV)", "wave", rb"....WAVE[!-~]{3}.\0[^B]", 14)
FLAC = Marker(b"fLaC", "a wave (FLAC)", "wave", rb"[\0\x80]\0\0\x22", 4)
SPHERE = Marker(b"NIST_1A", "a wave (SPHERE)", "wave", rb"\n *\d+\n", 9)
AUDIO = Marker(b"AUDIO", "a wave (kaldiio's AUDIO)", "wave", rb"[\x01-\x08]", 1)
NPY = Marker(b"NPY", "a numpy array (kaldiio's NPY)", "", rb"[\x01-\x08]", 1)
NPY_FILE = Marker(b"\x93NUMPY", "a numpy array", "", rb"[\x01-\x03]\0", 2)
PICKLE = Marker(b"PKL", "a pickle", "", rb"\x80[\0-\x08]", 2)
FST = Marker(b"\xd6\xfd\xb2\x7e", "an FST or a lattice, which kio does not read", "", rb".\0", 2)

_KALDI = (FM, DM, CM, CM2, CM3, FV, DV, BLOB, WORD, DOUBLE, TRUE, FALSE, UNKNOWN)
_MARKERS = (*_KALDI, RIFF, RIFX, FLAC, SPHERE, AUDIO, NPY, NPY_FILE, PICKLE, FST)
_ANY = re.compile(b"|".join(b"(%s%s)" % (re.escape(m.prefix), m.rest) for m in _MARKERS), re.DOTALL)
_LONGEST = max(len(m.prefix) + m.size for m in _MARKERS)


def marker_in(view: memoryview) -> Marker | None:
    """The marker that these bytes begin with, taking them as all there is."""
    match = _ANY.match(view)
    return _MARKERS[match.lastindex - 1] if match and match.lastindex else None


def marker_of(window: Window) -> Marker | None:
    """The object's marker; None for text and HTK. Raises Incomplete if the window may end inside one."""
    view = window.view
    marker = marker_in(view)
    if len(view) < _LONGEST and marker in (None, FALSE, UNKNOWN):
        seen = bytes(view)
        for other in _MARKERS:
            size = len(other.prefix) + other.size
            if len(seen) < size and other.prefix.startswith(seen[: len(other.prefix)]):
                raise Incomplete(len(seen) + 1)
    return marker


def mismatch(marker: Marker, kind: str) -> DataError:
    """The error for an object with this marker that was read as `kind`."""
    if marker is PICKLE:
        return DataError("the entry is a pickle, and pickles are never loaded, because loading one runs code")
    return misread(marker.name, kind)


def misread(found: str, kind: str) -> DataError:
    return DataError(f"expected {kind} but found {found}. Is the kind right, and the offset?")
