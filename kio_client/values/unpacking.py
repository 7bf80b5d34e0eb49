"""From packed entries to the values that users get. No value refers to the bytes that it came from.

Packed data may come off a network, so its size is checked against its shape before anything is allocated.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise, repeat
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.batch import Batch, Buffer, Packed
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError, UsageError, located
from kio_client.core.keys import quoted, to_text
from kio_client.core.kinds import COMPRESSED, Kind, kind_named
from kio_client.core.packed_layouts import AUDIO_INFO, GRIDS, HTK_HEADER, POSTERIOR_ITEM, grid_of, malformed
from kio_client.values.any_values import any_values
from kio_client.values.audio import samples_of
from kio_client.values.types import HtkHeader, MatrixShape, WaveData, WaveInfo

_GROUP_NUMBERS, _GROUP_VALUES = 16 << 10, 256


def unpack(batch: Batch, cast: bool) -> Iterator[Any]:
    """The values of a batch. With `cast`, floats take the kind's precision rather than the stored one.

    Most are made only when asked for. A malformed entry raises DataError, after the values before it.
    """
    if not batch.keys:
        return
    kind, done = kind_named(batch.kind), 0
    try:
        for value in _values(batch, kind, cast):
            yield value
            done += 1
    except DataError:  # Unpack the rest one by one, to find the malformed entry.
        for key, packed in islice(zip(batch.keys, batch.values(), strict=True), done, None):
            try:
                yield unpack_one(kind, packed, cast)
            except DataError as error:
                has_place = packed.encoding == E.AUDIO_FILE
                raise (located(error, f"key {quoted(key)}") if key and not has_place else error) from None


def group_size(batch: Batch) -> int:
    """How many values to make at once. More would overflow the CPU cache or start the garbage collector."""
    if batch.kind in _SINGLY:
        return 1
    if batch.kind in ("matrix_shape", "wave_info"):  # Their rows and cols describe no numbers of their own.
        return _GROUP_VALUES
    numbers = sum(map(mul, batch.rows, batch.cols)) + 1
    return min(1 + _GROUP_NUMBERS * len(batch) // numbers, _GROUP_VALUES)


def holds_arrays(kind: str) -> bool:
    """Whether each value of the kind is one array of numbers."""
    return kind not in _IN_BULK and kind not in _SINGLY


def unpack_one(kind: Kind, value: Packed, cast: bool = True) -> Any:
    encoding, rows, cols, data = value
    [unpacked] = _values(Batch(kind.name, [b""], [encoding], [rows], [cols], [data]), kind, cast)
    return unpacked


def unpack_into(value: Packed, out: NDArray[Any]) -> None:
    """Decodes an array, an HTK matrix or audio into `out`, which may have any strides and dtype.

    `out` has the value's shape, (channels, samples) for audio, less any axis of length 1.
    Raises DataError if the value is malformed.
    """
    encoding, rows, cols, data = value
    audio = encoding in (E.AUDIO_INT16, E.AUDIO_FLOAT32, E.AUDIO_FILE)
    shape = (cols, rows) if audio else (rows, cols)
    if out.shape != shape and [n for n in out.shape if n != 1] != [n for n in shape if n != 1]:
        raise UsageError(f"a value of shape {shape} does not fit a place of shape {out.shape}")
    if audio:
        out[...] = samples_of(value)[1].T.reshape(out.shape)
    elif encoding in GRIDS and encoding not in COMPRESSED and encoding != E.TAGGED_INT32:
        out[...] = grid_of(value).reshape(out.shape)
    elif encoding in COMPRESSED and out.flags.c_contiguous and out.dtype == np.float32:
        kernels.expand(encoding, data, out.reshape(shape))
    else:
        out[...] = next(kernels.arrays([encoding], [rows], [cols], [data], 2)).reshape(out.shape)


def _values(batch: Batch, kind: Kind, cast: bool) -> Iterable[Any]:
    if foreign := set(batch.encodings).difference(kind.encodings):
        raise DataError(f"a {kind.name} cannot have encoding {min(foreign)}")
    if kind.name in _SINGLY:
        return map(_SINGLY[kind.name], batch.values())
    return _IN_BULK.get(kind.name, _arrays)(batch, kind, cast)


def _require(sound: bool) -> None:
    if not sound:
        raise malformed()


def _arrays(batch: Batch, kind: Kind, cast: bool) -> Iterator[Any]:
    if kind.name.endswith("pair_vector"):
        _require(set(batch.cols) == {2})
    arrays = kernels.arrays(batch.encodings, batch.rows, batch.cols, batch.data, kind.rank)
    if cast and kind.encodings[0] == E.FLOAT64:
        return (array.astype(np.float64, copy=False) for array in arrays)
    return map(_narrowed, arrays) if cast and E.FLOAT64 in batch.encodings else arrays


def _narrowed(array: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(all="ignore"):  # As in Kaldi, a number that is too large becomes inf.
        return array.astype(np.float32, copy=False)


def _scalars(batch: Batch, kind: Kind, cast: bool) -> list[Any]:
    if len(set(batch.encodings)) > 1:
        raise DataError("mixed precisions are not unpacked in bulk")
    _, dtype = GRIDS[batch.encodings[0]]
    _require(set(map(len, batch.data)) == {dtype.itemsize} and set(batch.rows) == {1})
    numbers = np.frombuffer(b"".join(batch.data), dtype)
    if kind.name == "bool":
        _require(not (numbers & ~1).any())
        numbers = numbers.view(np.bool_)
    elif cast and kind.name == "float":
        numbers = _narrowed(numbers)
    scalars: list[Any] = numbers.tolist()
    return scalars


def _lines(batch: Batch) -> list[str]:
    lines = to_text(b"\n".join(batch.data)).split("\n")
    _require(len(lines) == len(batch))
    return lines


def _tokens(batch: Batch, kind: Kind, cast: bool) -> list[Any]:
    tokens = _lines(batch)
    _require(all(tokens))
    return tokens


def _token_vectors(batch: Batch, kind: Kind, cast: bool) -> Iterator[Any]:
    for line, count in zip(_lines(batch), batch.rows, strict=True):
        tokens = line.split(" ") if line else []
        _require(len(tokens) == count)
        yield tokens


def _blobs(batch: Batch, kind: Kind, cast: bool) -> Iterator[Any]:
    _require(list(map(len, batch.data)) == list(batch.rows))
    return map(bytes, batch.data)


def _any_entries(batch: Batch, kind: Kind, cast: bool) -> Iterator[Any]:
    return any_values(batch.encodings, batch.rows, batch.cols, batch.data)


def _shapes(batch: Batch, kind: Kind, cast: bool) -> Iterator[Any]:
    return map(tuple.__new__, repeat(MatrixShape), zip(batch.rows, batch.cols, strict=True))


def _htk_matrix(value: Packed) -> tuple[NDArray[np.float32], HtkHeader]:
    matrix = grid_of(value).astype(np.float32)
    header = HtkHeader(*HTK_HEADER.unpack_from(value.data))
    _require(header.num_samples == value.rows and header.sample_size == 4 * value.cols)
    return matrix, header


def _wave(value: Packed) -> WaveData:
    rate, samples = samples_of(value)
    is_view = value.encoding != E.AUDIO_FILE
    return WaveData._owning(float(rate), samples.T.astype(np.float32, order="C", copy=is_view))


def _wave_infos(batch: Batch, kind: Kind, cast: bool) -> Iterator[Any]:
    for rows, cols, data in zip(batch.rows, batch.cols, batch.data, strict=True):
        _require(len(data) == AUDIO_INFO.size)
        rate, width, big_endian = AUDIO_INFO.unpack(data)
        yield WaveInfo(float(rate), rows, cols, width * cols, bool(big_endian))


def _counts(rows: int, data: Buffer) -> tuple[tuple[int, ...], memoryview]:
    """The item count of each row of a ragged value, and the bytes that follow the counts."""
    _require(0 <= 4 * rows <= len(data))
    return struct.unpack_from(f"<{rows}I", data), memoryview(data)[4 * rows :]


def _cut(items: list[Any], counts: Sequence[int]) -> list[list[Any]]:
    return [items[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


def _vectors(encoding: E, lengths: Sequence[int], data: Buffer) -> list[NDArray[Any]]:
    """Vectors of 4-byte numbers that lie end to end."""
    pieces = kernels.split(data, [4 * length for length in lengths])
    return list(kernels.arrays(repeat(encoding), lengths, repeat(1), pieces, 1))


def _int32_vectors(value: Packed) -> list[NDArray[np.int32]]:
    return _vectors(E.INT32, *_counts(value.rows, value.data))


def _posterior(value: Packed) -> list[list[tuple[int, float]]]:
    counts, items = _counts(value.rows, value.data)
    _require(len(items) == POSTERIOR_ITEM.size * sum(counts))
    return _cut(list(POSTERIOR_ITEM.iter_unpack(items)), counts)


def _gauss_post(value: Packed) -> list[list[tuple[int, NDArray[np.float32]]]]:
    counts, rest = _counts(value.rows, value.data)
    total = sum(counts)
    _require(len(rest) >= 8 * total)
    heads = struct.unpack_from(f"<{2 * total}i", rest)
    vectors = _vectors(E.FLOAT32, heads[1::2], rest[8 * total :])
    return _cut(list(zip(heads[::2], vectors, strict=True)), counts)


_IN_BULK: dict[str, Callable[[Batch, Kind, bool], Iterable[Any]]] = {
    "matrix_shape": _shapes,
    "wave_info": _wave_infos,
    "int32": _scalars,
    "float": _scalars,
    "double": _scalars,
    "bool": _scalars,
    "token": _tokens,
    "token_vector": _token_vectors,
    "blob": _blobs,
    "any": _any_entries,
}
"""A kind that is neither here nor in _SINGLY is an array of numbers."""

_SINGLY: dict[str, Callable[[Packed], Any]] = {
    "htk_matrix": _htk_matrix,
    "int32_vector_vector": _int32_vectors,
    "posterior": _posterior,
    "gauss_post": _gauss_post,
    "wave": _wave,
}
