"""Padded batches, as a trainer gets them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client import kernels
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, UsageError, located
from kio_client.core.keys import quoted
from kio_client.corpora.column import MATRICES, values_of
from kio_client.corpora.schema import Schema
from kio_client.training._signal import Signal, for_stages, signals_of
from kio_client.values.unpacking import unpack_into


@dataclass(eq=False)
class Minibatch:
    """Some utterances. `batch[name]` has a row for each: a padded array, or a list for text and the like.

    Matrices are (utterances, frames, dimensions). Audio is (utterances, samples) if it is mono, and otherwise
    (utterances, channels, samples).
    """

    keys: list[str]
    fields: dict[str, Any] = field(default_factory=dict, repr=False)
    lengths: dict[str, Any] = field(default_factory=dict, repr=False)
    """For each field that holds sequences, an int64 array of their lengths before padding."""
    sample_rates: dict[str, float] = field(default_factory=dict, repr=False)
    """For each field of audio, in Hz."""
    sources: Any = field(default=None, repr=False)
    """In a mixture, an int64 array with the position of each utterance's dataset. Otherwise None."""
    skipped: list[tuple[str, str]] = field(default_factory=list, repr=False)
    """The key and the error message of each utterance that `on_error="skip"` left out of this batch."""
    _traffic: Mapping[str, int] = field(default_factory=dict, repr=False)
    """What was fetched for it. It travels with the batch, so that a loader can count its workers' fetches."""

    def __len__(self) -> int:
        return len(self.keys)

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __getitem__(self, name: str) -> Any:
        if name not in self.fields:
            raise KeyError(f"the batch has no field {name!r}; it has {', '.join(self.fields)}")
        return self.fields[name]

    def as_dict(self) -> dict[str, Any]:
        """The fields, and the lengths of each as `NAME_lengths`, for `model(**batch.as_dict())`.

        Raises UsageError if a field already has such a name.
        """
        lengths = {f"{name}_lengths": each for name, each in self.lengths.items()}
        if both := lengths.keys() & self.fields.keys():
            raise UsageError(f"as_dict() needs the name {min(both)!r} for lengths. Rename that field")
        return self.fields | lengths


class PaddedMatrices:
    """A field of a batch that is allocated early, so that stages can compute each matrix in its place."""

    def __init__(self, shapes: list[tuple[int, int]]) -> None:
        self.lengths = np.array([frames for frames, _ in shapes], np.int64)
        self.array = np.empty((len(shapes), self.lengths.max(), shapes[0][1]), np.float32)
        self.places = [row[:frames] for row, (frames, _) in zip(self.array, shapes, strict=True)]

    @staticmethod
    def can_hold(column: Batch) -> bool:
        return column.kind in ("float_matrix", "compressed_matrix") and len(set(column.cols)) == 1

    def decoded(self, name: str, column: Batch) -> list[NDArray[np.float32]]:
        """Decodes each matrix into its place, and returns the places."""
        try:
            _decode_into(self.array, column.keys, column, pad=0)
        except DataError as error:
            raise located(error, f"field {name!r}") from None
        return self.places

    def fits(self, values: Any) -> bool:
        """Whether the stages kept the shapes and the type."""
        return all(
            isinstance(value, np.ndarray) and (value.shape, value.dtype) == (place.shape, place.dtype)
            for value, place in zip(values, self.places, strict=True)
        )

    def filled(self, values: Any, pad: float) -> NDArray[np.float32]:
        for row, place, value in zip(self.array, self.places, values, strict=True):
            if value is not place:
                place[...] = value
            row[len(place) :] = pad
        return self.array


def padded(
    keys: list[str],
    columns: Mapping[str, Batch | list[Any]],
    pad: Mapping[str, float],
    allocated: Mapping[str, PaddedMatrices] | None = None,
) -> Minibatch:
    """Joins the values of each field. Matrices that are still packed are decoded straight into place."""
    if unknown := pad.keys() - columns.keys():
        raise UsageError(f"pad names {min(unknown)!r}, but the fields are {', '.join(columns)}")
    batch = Minibatch(keys)
    for name, column in columns.items():
        try:
            if isinstance(column, Batch) and column.kind in MATRICES:
                _add_packed(batch, name, column, pad.get(name, 0))
            elif allocated and (target := allocated.get(name)) and target.fits(column):
                batch.fields[name] = target.filled(column, pad.get(name, 0))
                batch.lengths[name] = target.lengths
            else:
                _add_values(batch, name, list(column_values(column)), pad.get(name, 0))
        except DataError as error:
            raise located(error, f"field {name!r}") from None
    return batch


def column_values(column: Batch | list[Any]) -> Iterable[Any]:
    """The values as stages hold them."""
    if not isinstance(column, Batch):
        return map(for_stages, column)
    return signals_of(column) if column.kind == "wave" else values_of(column)


def by_field(examples: list[dict[str, Any]]) -> dict[str, list[Any]]:
    for example in examples:
        if example.keys() != examples[0].keys():
            raise UsageError(f"the examples of a batch differ in fields: {[*examples[0]]} and {[*example]}")
    return {name: [example[name] for example in examples] for name in examples[0]}


def padding_values(pad: Mapping[str, float] | None, schema: Schema) -> dict[str, float]:
    pad = {} if pad is None else pad
    if not isinstance(pad, Mapping) or not all(isinstance(value, Real) for value in pad.values()):
        raise UsageError(f"pad gives a number for each field, such as {{'ali': -100}}, not {pad!r}")
    for name, each in schema.fields.items():
        if (each.kind or "").startswith("int") and pad.get(name, 0) % 1:
            raise UsageError(f"{name!r} holds whole numbers, so it cannot be padded with {pad[name]}")
    return dict(pad)


def emptied(batch: Minibatch) -> Minibatch:
    """A batch of no utterances, with the types and the other dimensions of `batch`."""
    fields = {name: values[:0].copy() for name, values in batch.fields.items()}
    for name in batch.lengths:
        if isinstance(array := fields[name], np.ndarray):
            fields[name] = array[..., :0] if name in batch.sample_rates else array[:, :0]
    lengths = {name: values[:0].copy() for name, values in batch.lengths.items()}
    sources = None if batch.sources is None else batch.sources[:0].copy()
    return Minibatch([], fields, lengths, batch.sample_rates, sources)


def _add_packed(batch: Minibatch, name: str, column: Batch, pad: float) -> None:
    dim = _shared(batch.keys, column.cols, column.rows, "dimension")
    dtype = np.float64 if column.kind == "double_matrix" else np.float32
    _decode_into(_allocate(batch, name, column.rows, (dim,), np.dtype(dtype)), batch.keys, column, pad)


def _decode_into(array: NDArray[Any], keys: Sequence[str | bytes], column: Batch, pad: float) -> None:
    if kernels.pad_into(column, array, pad):
        return
    for key, row, value in zip(keys, array, column.values(), strict=True):
        row[value.rows :] = pad
        if value.rows:
            try:
                unpack_into(value, row[: value.rows])
            except DataError as error:
                raise located(error, f"key {quoted(key)}") from None


def _add_values(batch: Minibatch, name: str, values: list[Any], pad: float) -> None:
    if all(isinstance(value, Signal) for value in values):
        _add_waves(batch, name, values, pad)
    elif all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        batch.fields[name] = np.array(values)
    elif all(hasattr(value, "__array__") for value in values):
        _add_arrays(batch, name, list(map(np.asarray, values)), pad)
    else:
        batch.fields[name] = values
        if all(isinstance(value, list) for value in values):
            batch.lengths[name] = np.array(list(map(len, values)), np.int64)


def _add_arrays(batch: Minibatch, name: str, arrays: list[NDArray[Any]], pad: float) -> None:
    if not _shared(batch.keys, [array.ndim for array in arrays], None, "rank"):
        batch.fields[name] = np.array(arrays)
        return
    lengths = list(map(len, arrays))
    shape = _shared(batch.keys, [array.shape[1:] for array in arrays], lengths, "frame shape")
    target = _allocate(batch, name, lengths, shape, np.result_type(*{array.dtype for array in arrays}))
    if min(lengths) < max(lengths):
        _check_pad(name, target.dtype, pad)
    for row, array in zip(target, arrays, strict=True):
        if len(array):
            row[: len(array)] = array
        if len(array) < len(row):
            row[len(array) :] = pad


def _check_pad(name: str, dtype: np.dtype[Any], pad: float) -> None:
    """numpy would cut a number that integers cannot hold, or wrap it around, and may say nothing."""
    if dtype.kind in "biu":
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not least <= pad <= most or pad % 1:
            raise UsageError(f"{name!r} holds {dtype} values, so it cannot be padded with {pad}")


def _add_waves(batch: Minibatch, name: str, waves: list[Signal], pad: float) -> None:
    rates, counts = [wave.rate for wave in waves], [len(wave.samples) for wave in waves]
    batch.sample_rates[name] = _shared(batch.keys, rates, None, "sample rate, which resample() gives")
    channels = _shared(batch.keys, counts, None, "channel count, which mono() gives")
    lengths = batch.lengths[name] = np.array(list(map(len, waves)), np.int64)
    array = np.empty((len(waves), channels, lengths.max()), np.float32)
    for row, wave in zip(array, waves, strict=True):
        row[:, : len(wave)], row[:, len(wave) :] = wave.samples, pad
    batch.fields[name] = array[:, 0] if channels == 1 else array


def _allocate(
    batch: Minibatch, name: str, lengths: list[int], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """Adds to `batch` an array in which nothing is written yet."""
    array = batch.fields[name] = np.empty((len(lengths), max(lengths), *shape), dtype)
    batch.lengths[name] = np.array(lengths, np.int64)
    return array


def _shared(keys: list[str], values: Sequence[Any], lengths: Sequence[int] | None, what: str) -> Any:
    """The value that all have. Kaldi's empty matrix has no dimension, so empty ones are ignored."""
    holders = {value: keys[row] for row, value in enumerate(values) if lengths is None or lengths[row]}
    if len(holders) > 1:
        found = " but ".join(f"{quoted(key)} has {value}" for value, key in list(holders.items())[:2])
        raise DataError(f"a batch needs one {what}: {found}")
    return next(iter(holders), values[0])
