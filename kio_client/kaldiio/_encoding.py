"""The bytes that kaldiio stores for a value."""

from __future__ import annotations

import io
import wave
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from kio_client.core.arguments import described
from kio_client.core.batch import Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import BadValueError, UsageError
from kio_client.core.kinds import KINDS
from kio_client.tables.routing import open_files
from kio_client.values.packing import Packer, packer
from kio_client.values.types import CompressionMethod

ValueEncoder = Callable[[Any], list[Buffer]]

_ARRAYS = {
    ("f", 4, 2): ("float_matrix", E.FLOAT32, "<f4"),
    ("f", 8, 2): ("double_matrix", E.FLOAT64, "<f8"),
    ("f", 4, 1): ("float_vector", E.FLOAT32, "<f4"),
    ("f", 8, 1): ("double_vector", E.FLOAT64, "<f8"),
    ("i", 4, 1): ("int32_vector", E.INT32, "<i4"),
}
"""By the kind and size of the items and the rank: the array's kind, its encoding and its stored dtype."""
_FIXED_RANGES: dict[int, tuple[int, int]] = {
    CompressionMethod.kTwoByteSignedInteger: (-32768, 32767),
    CompressionMethod.kOneByteUnsignedInteger: (0, 255),
    CompressionMethod.kOneByteZeroOne: (0, 1),
}


def value_encoder(
    text: bool = False,
    compression_method: int | None = None,
    write_function: str | None = None,
    write_kwargs: Mapping[str, Any] | None = None,
) -> ValueEncoder:
    """Raises UsageError for a bad argument. The encoder raises BadValueError for a bad value."""
    if write_function is not None:
        if write_function.lower() not in _WRITE_FUNCTIONS:
            raise UsageError(
                f"write_function={write_function!r} is not one of {', '.join(_WRITE_FUNCTIONS)}. "
                "Pickles are neither written nor read, because loading one runs code"
            )
        return partial(_WRITE_FUNCTIONS[write_function.lower()], **(write_kwargs or {}))
    encode_array: ValueEncoder = _text if text else _binary
    if compression_method is not None and not text:
        pack = packer(KINDS["compressed_matrix"], compression_method)  # type: ignore[arg-type]
        encode_array = partial(_compressed, pack, _FIXED_RANGES.get(compression_method))
    return lambda value: encode_array(value) if isinstance(value, np.ndarray) else _riff(value)


def _binary(array: Any) -> list[Buffer]:
    dtype = array.dtype
    if not (found := _ARRAYS.get((dtype.kind, dtype.itemsize, array.ndim))):
        raise _refusal("a matrix or a vector of float32 or float64, or a vector of int32", array)
    kind, encoding, stored = found
    data = np.ascontiguousarray(array, stored).data.cast("B") if array.size else b""
    return open_files().encode(
        kind, Packed(encoding, len(array), array.shape[-1] if array.ndim > 1 else 1, data)
    )


def _compressed(pack: Packer, limits: tuple[int, int] | None, array: Any) -> list[Buffer]:
    if array.ndim != 2:
        raise _refusal("a matrix to compress", array)
    if limits and array.size and not limits[0] <= array.min() <= array.max() <= limits[1]:
        raise BadValueError(f"this compression method holds only numbers from {limits[0]} to {limits[1]}")
    return open_files().encode("compressed_matrix", pack(array))


def _text(array: Any) -> list[Buffer]:
    """kaldiio prints floats with the digits of a double, and puts brackets around integers too."""
    if array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
        raise _refusal("a matrix or a vector of numbers", array)
    start = "\n  " if array.ndim == 2 else " "
    rows = (start + " ".join([*map(str, row), ""]) for row in np.atleast_2d(array).tolist())
    return [f" [{''.join(rows)}]\n".encode()]


def _riff(value: Any) -> list[Buffer]:
    rate, samples = _audio(value)
    if samples.dtype not in (np.int16, np.uint8):
        raise _refusal("int16 or uint8 samples, or else write_function='soundfile'", samples)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((samples.size // len(samples), samples.itemsize, rate, len(samples), "NONE", ""))
        writer.writeframes(np.ascontiguousarray(samples).data)
    return [file.getvalue()]


def _soundfile(value: Any, format: str = "wav", **options: Any) -> list[Buffer]:
    import soundfile

    rate, samples = _audio(value)
    subtype = options.get("subtype") or soundfile.default_subtype(format) or ""
    if samples.dtype.kind == "f" and subtype.upper().startswith("PCM") and not np.abs(samples).max() <= 2:
        raise BadValueError("float samples must lie within ±1. Divide those on the int16 scale by 32768")
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, **options)
    return _with_length(b"AUDIO", file.getvalue())


def _numpy(value: Any, **options: Any) -> list[Buffer]:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise _refusal("an array of integers or floats", array)
    file = io.BytesIO()
    np.save(file, array, **options)
    return _with_length(b"NPY", file.getvalue())


def _audio(value: Any) -> tuple[int, Any]:
    """The rate and the samples, which may be given in either order."""
    if isinstance(value, tuple | list) and len(value) == 2:
        rate, samples = reversed(value) if isinstance(value[0], np.ndarray) else value
        if isinstance(samples, np.ndarray) and isinstance(rate, int | float | np.number):
            if not (samples.size and samples.ndim in (1, 2) and samples.size // len(samples) <= 255):
                raise _refusal(
                    "audio shaped (samples,) or (samples, channels), with up to 255 channels", samples
                )
            if 1 <= rate < 1 << 22 and rate == int(rate):
                return int(rate), samples
    raise _refusal("a numpy array, or (rate, samples) with a whole number as the rate", value)


def _with_length(marker: bytes, file: bytes) -> list[Buffer]:
    size = (len(file).bit_length() + 7) // 8
    return [marker + bytes([size]) + len(file).to_bytes(size, "little"), file]


def _refusal(wanted: str, value: object) -> BadValueError:
    return BadValueError(f"expected {wanted}, but got {described(value)}")


_WRITE_FUNCTIONS: dict[str, Callable[..., list[Buffer]]] = {
    "soundfile": _soundfile,
    "soundfile_flac": partial(_soundfile, format="flac"),
    "numpy": _numpy,
}
