"""The kind `any`: each entry is the array or the wave that its own bytes show, as kaldiio reads tables."""

from __future__ import annotations

import re

import numpy as np

from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import KioError
from kio_client.core.kinds import KINDS
from kio_client.core.packed_layouts import SAMPLE_RATE, grid_of
from kio_client.values.audio import packed_samples
from kio_server.engine.codecs import markers, npy, text
from kio_server.engine.codecs.audio.pcm import Pcm
from kio_server.engine.codecs.audio.waves import WaveCodec, is_wave, wave_layout
from kio_server.engine.codecs.base import Codec, Incomplete, Window, malformed
from kio_server.engine.codecs.binary import flat, tagged
from kio_server.engine.codecs.encodings import sample_rate
from kio_server.engine.codecs.kinds.matrices import MatrixCodec
from kio_server.engine.codecs.kinds.vectors import FloatVectorCodec, IntVectorCodec

_MATRIX = MatrixCodec(KINDS["float_matrix"])
_FLOAT_VECTOR = FloatVectorCodec(KINDS["float_vector"])
_INT_VECTOR = IntVectorCodec(KINDS["int32_vector"], 0)
_WAVE = WaveCodec(KINDS["wave"])
_BRACKET = re.compile(rb"\s*\[")
_BLANK = re.compile(rb"\s*\Z")
_INTEGER_BYTES = b"0123456789+- \t"
_WHAT = "an array or a wave"


class AnyCodec(Codec):
    def decode(self, window: Window) -> tuple[Packed, int]:
        marker = markers.marker_of(window)
        if marker is markers.WORD:
            return _INT_VECTOR.decode(window)
        if marker in (markers.FV, markers.DV):
            value, length = _FLOAT_VECTOR.decode(window)
            encoding = E.FLOAT32_VECTOR if marker is markers.FV else E.FLOAT64_VECTOR
            return value._replace(encoding=encoding), length
        if marker and marker.kind.endswith("matrix"):
            return _MATRIX.decode(window)
        if marker in npy.MARKERS:
            file, length = npy.file_of(window, marker)
            return Packed(E.BYTES, 0, 0, file), length
        if is_wave(window.view):
            return _wave(window, wrapped=marker is markers.AUDIO)
        if marker:
            raise markers.mismatch(marker, _WHAT)
        return _text_array(window)

    def _check(self, value: Packed) -> None:
        if value.encoding != E.BYTES:
            raise malformed(self.kind, "it must be given as the bytes of an object")
        view = memoryview(value.data)
        try:
            _, length = self.decode(Window(view, len(view)))
        except (KioError, Incomplete):
            length = -1
        if length != len(view):
            raise malformed(self.kind, "its bytes are not one whole array or wave")

    def _binary(self, value: Packed) -> list[Buffer]:
        return [value.data]

    _text = _binary


def _wave(window: Window, wrapped: bool) -> tuple[Packed, int]:
    """Integers stay integers only outside an AUDIO entry, since programs scale the samples by their dtype."""
    value, length = _WAVE.decode(window)
    layout = None if wrapped else wave_layout(window)
    if not isinstance(layout, Pcm):
        if value.encoding == E.AUDIO_INT16:
            value = packed_samples(sample_rate(value), grid_of(value).astype(np.float32))
    elif layout.coding == "unsigned":
        samples = window.view[layout.start : layout.start + layout.samples * layout.channels]
        value = value._replace(encoding=E.AUDIO_UINT8, data=SAMPLE_RATE.pack(layout.rate) + samples)
    return value, length


def _text_array(window: Window) -> tuple[Packed, int]:
    """A vector is int32 if all its numbers are written as integers. Everything else is float32."""
    if _BLANK.match(window.view) and not window.final:
        raise text.more(window)
    in_brackets = bool(_BRACKET.match(window.view))
    body, length = (text.bracketed if in_brackets else text.line)(window, _WHAT)
    if text.has_rows(body):
        if not in_brackets:
            raise markers.misread("';', as in a vector of vectors or of pairs", _WHAT)
        return _MATRIX.decode(window)
    if body.translate(None, _INTEGER_BYTES) or (in_brackets and not body.strip()):
        floats = text.numbers(body, "<f4", _WHAT)
        return Packed(E.FLOAT32_VECTOR, len(floats), 1, flat(floats)), length
    integers = text.numbers(body, "<i4", _WHAT)
    return Packed(E.TAGGED_INT32, len(integers), 1, tagged(flat(integers))), length
