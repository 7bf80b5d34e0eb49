"""From the values that users hold to packed entries, which share no memory with them."""

from __future__ import annotations

import struct
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.batch import Batch, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import BadValueError, UsageError, located
from kio_client.core.keys import checked, quoted
from kio_client.core.kinds import COMPRESSED, Kind
from kio_client.core.packed_layouts import HTK_HEADER, SAMPLE_RATE
from kio_client.values.numbers import floats, integers, refusal, unrolled
from kio_client.values.pack_lists import counts, with_shortcut
from kio_client.values.types import CompressionMethod, HtkHeader, WaveData
from kio_client.values.unpacking import unpack

Packer = Callable[[Any], Packed]

_MAX_CHANNELS = 255
_INT16 = np.iinfo(np.int16)

_ALREADY_COMPRESSED = {
    CompressionMethod.kAutomaticMethod: COMPRESSED,
    CompressionMethod.kSpeechFeature: (E.CM,),
    CompressionMethod.kTwoByteAuto: (E.CM2,),
    CompressionMethod.kOneByteAuto: (E.CM3,),
}
"""The encodings that a method leaves as they are, since compressing again would only round them twice.

The other methods impose a range of values, so they always compress again.
"""


def pack(kind: Kind, value: object, compression: CompressionMethod | None = None) -> Packed:
    """Raises BadValueError if the value cannot be stored as `kind`."""
    return packer(kind, compression)(value)


def packer(kind: Kind, compression: CompressionMethod | None = None) -> Packer:
    """`pack` for many values. Raises UsageError if `kind` cannot be written, or not with `compression`."""
    if not kind.writable:
        raise UsageError(f"{kind.name} can only be read; write the values that it describes instead")
    method = _method(kind, compression)
    return with_shortcut(kind.name, _PACKERS[kind.name]) if method is None else partial(_compressed, method)


def converted(batch: Batch, kind: Kind, compression: CompressionMethod | None = None) -> Batch:
    """The entries as `kind`, in its precision. Those that need no conversion are passed on as stored.

    A compressed matrix counts as a float matrix. Raises BadValueError if a value does not fit `kind`.
    """
    pack_one = packer(kind, compression)
    if (method := _method(kind, compression)) is not None:
        kept = set(_ALREADY_COMPRESSED.get(method, ()))
    elif kind.encodings[0] == E.FLOAT64:
        kept = {E.FLOAT64}
    else:
        kept = set(kind.encodings) - {E.FLOAT64}
    if batch.kind != kind.name and not (batch.kind.endswith("_matrix") and kind.name.endswith("_matrix")):
        kept = set()
    if kept.issuperset(batch.encodings):
        return Batch(
            kind.name, batch.keys, batch.encodings, batch.rows, batch.cols, batch.data, batch.skipped
        )
    result = Batch(kind.name, skipped=batch.skipped)
    for key, stored, value in zip(batch.keys, batch.values(), unpack(batch, cast=False), strict=True):
        try:
            matrix = value[0] if stored.encoding == E.HTK else value
            result.append(key, stored if stored.encoding in kept else pack_one(matrix))
        except BadValueError as error:
            raise located(error, f"key {quoted(key)}") from None
    return result


def _method(kind: Kind, compression: CompressionMethod | None) -> CompressionMethod | None:
    if compression is None:
        return CompressionMethod.kAutomaticMethod if kind.name == "compressed_matrix" else None
    if E.CM not in kind.encodings:
        raise UsageError(f"only float and double matrices can be compressed, not {kind.name}")
    try:
        return CompressionMethod(compression)
    except ValueError:
        names = ", ".join(CompressionMethod.__members__)
        raise UsageError(f"{compression!r} is not a CompressionMethod; the methods are {names}") from None


def _numbers(encoding: E, value: object, rank: int) -> NDArray[Any]:
    if encoding in (E.FLOAT32, E.FLOAT64):
        return floats(value, rank, np.float32 if encoding == E.FLOAT32 else np.float64)
    return integers(value, rank, np.int32 if encoding == E.INT32 else np.int8)


def _items(value: Any, wanted: str) -> list[Any]:
    """The items of an ordered collection. A str is refused, since nobody means its characters."""
    if type(value) is tuple:
        return list(value)
    if type(value) is list or type(value := unrolled(value)) is list:
        return value
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Set | Mapping):
        try:
            return list(value)
        except TypeError:  # A 0-D array has `__iter__`, but calling it fails.
            pass
    raise refusal(wanted, value)


def _pair(value: Any, wanted: str) -> list[Any]:
    pair = _items(value, wanted)
    if len(pair) != 2:
        raise refusal(wanted, value)
    return pair


def _scalar(encoding: E, value: object) -> Packed:
    return Packed(encoding, 1, 1, _numbers(encoding, value, 0).tobytes())


def _bool(value: object) -> Packed:
    flag = floats(value, 0, np.float64)
    if flag not in (0, 1):
        raise refusal("True or False", value)
    return Packed(E.INT8, 1, 1, b"\1" if flag else b"\0")


def _vector(encoding: E, value: object) -> Packed:
    vector = _numbers(encoding, value, 1)
    return Packed(encoding, len(vector), 1, vector.tobytes())


def _pairs(encoding: E, value: object) -> Packed:
    pairs = _numbers(encoding, unrolled(value), 2)
    if len(pairs) and pairs.shape[1] != 2:
        raise refusal("pairs, shaped (n, 2)", pairs)
    return Packed(encoding, len(pairs), 2, pairs.tobytes())


def _matrix(encoding: E, value: object) -> Packed:
    matrix = _numbers(encoding, value, 2)
    rows, cols = matrix.shape if matrix.size else (0, 0)  # Kaldi reads no other empty matrix.
    return Packed(encoding, rows, cols, matrix.tobytes())


def _compressed(method: CompressionMethod, value: object) -> Packed:
    matrix = floats(value, 2, np.float32)
    if not matrix.size:
        return _matrix(E.FLOAT32, matrix)
    encoding, data = kernels.compress(np.ascontiguousarray(matrix), method)
    return Packed(encoding, matrix.shape[0], matrix.shape[1], data)


def _htk_matrix(value: object) -> Packed:
    wanted = "a (matrix, HtkHeader) pair"
    frames, header = _pair(value, wanted)
    if not isinstance(header, HtkHeader):
        raise refusal(wanted, value)
    matrix = floats(frames, 2, np.float32)
    rows, cols = matrix.shape
    if (header.num_samples, header.sample_size) != (rows, 4 * cols):
        raise BadValueError(
            f"a {rows} x {cols} matrix needs num_samples={rows} and sample_size={4 * cols}, but got {header}"
        )
    try:
        head = HTK_HEADER.pack(rows, header.sample_period, 4 * cols, header.sample_kind)
    except struct.error:
        raise BadValueError(f"{header} does not fit HTK's int32, int32, int16 and uint16") from None
    return Packed(E.HTK, rows, cols, head + matrix.astype(">f4").tobytes())


def _token(value: Any) -> Packed:
    return Packed(E.BYTES, 1, 1, checked(value, "token"))


def _token_vector(value: object) -> Packed:
    tokens = [checked(token, "token") for token in _items(value, "a list of tokens, such as `line.split()`")]
    return Packed(E.BYTES, len(tokens), 1, b" ".join(tokens))


def _blob(value: Any) -> Packed:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise refusal("bytes", value)
    data = bytes(value)
    return Packed(E.BYTES, len(data), 1, data)


def _int32_vectors(value: object) -> Packed:
    rows = [integers(row, 1, np.int32) for row in _items(value, "a list of int vectors")]
    return Packed(E.RAGGED_INT32, len(rows), 1, b"".join([counts(rows), *(row.tobytes() for row in rows)]))


def _frames(value: object, item: str) -> tuple[list[Any], NDArray[np.int32], list[Any]]:
    """The frames of a posterior, and over all of them the ids and what each id is paired with."""
    frames = [
        _items(frame, f"a list of {item} for each frame") for frame in _items(value, "a list of frames")
    ]
    pairs = [_pair(pair, item) for pair in chain.from_iterable(frames)]
    return frames, integers([pair[0] for pair in pairs], 1, np.int32), [pair[1] for pair in pairs]


def _posterior(value: object) -> Packed:
    frames, ids, weights = _frames(value, "(id, weight)")
    items = np.column_stack([ids, floats(weights, 1, np.float32).view(np.int32)])
    return Packed(E.POSTERIOR, len(frames), 1, counts(frames) + items.tobytes())


def _gauss_post(value: object) -> Packed:
    frames, ids, weights = _frames(value, "(id, vector)")
    vectors = [floats(vector, 1, np.float32).tobytes() for vector in weights]
    heads = np.column_stack([ids, np.array([len(vector) // 4 for vector in vectors], np.int32)])
    return Packed(E.GAUSS_POST, len(frames), 1, b"".join([counts(frames), heads.tobytes(), *vectors]))


def _wave(value: Any) -> Packed:
    if not isinstance(value, WaveData):
        if not (isinstance(value, tuple) and len(value) == 2):
            raise refusal("WaveData or a (sample_freq, samples) tuple", value)
        value = WaveData(*value)
    audio = value.data.numpy()
    channels, samples = audio.shape
    if not (samples and 1 <= channels <= _MAX_CHANNELS):
        raise refusal(
            f"audio shaped (channels, samples), not empty and with up to {_MAX_CHANNELS} channels", audio
        )
    if not 1 <= value.sample_freq * 2 * channels < 1 << 32 or value.sample_freq < 1:
        raise BadValueError(f"a WAV header cannot hold a sample rate of {value.sample_freq:g} Hz")
    low, high = float(audio.min()), float(audio.max())
    if not np.isfinite(high - low):
        raise BadValueError("expected finite samples, but the audio holds NaN or inf")
    if max(-low, high) <= 1 and (audio % 1).any():  # Peak-normalized audio reaches 1.
        _warn(
            "all samples lie in [-1, 1], so they are written as silence. "
            "Kaldi's audio is on the int16 scale: multiply by 32768"
        )
    elif low <= _INT16.min - 1 or high >= _INT16.max + 1:
        _warn(f"samples beyond the int16 scale, {_INT16.min} to {_INT16.max}, are clipped")
        audio = audio.clip(_INT16.min, _INT16.max)
    data = SAMPLE_RATE.pack(int(value.sample_freq)) + audio.T.astype("<i2", order="C").data
    return Packed(E.AUDIO_INT16, samples, channels, data)


def _warn(message: str) -> None:
    """Attributes the warning to the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kio_client."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


_PACKERS: dict[str, Packer] = {
    "float_matrix": partial(_matrix, E.FLOAT32),
    "double_matrix": partial(_matrix, E.FLOAT64),
    "htk_matrix": _htk_matrix,
    "float_vector": partial(_vector, E.FLOAT32),
    "double_vector": partial(_vector, E.FLOAT64),
    "int32_vector": partial(_vector, E.INT32),
    "int8_vector": partial(_vector, E.INT8),
    "int32_vector_vector": _int32_vectors,
    "int32_pair_vector": partial(_pairs, E.INT32),
    "float_pair_vector": partial(_pairs, E.FLOAT32),
    "int32": partial(_scalar, E.INT32),
    "float": partial(_scalar, E.FLOAT32),
    "double": partial(_scalar, E.FLOAT64),
    "bool": _bool,
    "token": _token,
    "token_vector": _token_vector,
    "posterior": _posterior,
    "gauss_post": _gauss_post,
    "wave": _wave,
    "blob": _blob,
    "any": _blob,
}
