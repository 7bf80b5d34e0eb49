"""The values that are more than a number, a str or an array. Their names and fields are kaldi_native_io's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kio_client.core.specifiers import PathLike
from kio_client.values.numbers import floats

_D = TypeVar("_D", bound="_Dense")


class CompressionMethod(IntEnum):
    """How a matrix is compressed. The numbers are those of Kaldi's `--compression-method`."""

    kAutomaticMethod = 1
    """`kSpeechFeature` for more than 8 rows, and otherwise `kTwoByteAuto`."""
    kSpeechFeature = 2
    """One byte a number, scaled by each column's quartiles."""
    kTwoByteAuto = 3
    """Two bytes a number, over the range of the data."""
    kTwoByteSignedInteger = 4
    """Two bytes a number; exact for whole numbers from -32768 to 32767."""
    kOneByteAuto = 5
    """One byte a number, over the range of the data."""
    kOneByteUnsignedInteger = 6
    """One byte a number; exact for whole numbers from 0 to 255."""
    kOneByteZeroOne = 7
    """One byte a number, over 0 to 1."""

    def __str__(self) -> str:
        return f"CompressionMethod.{self.name}"


_load: Callable[..., Any]
_save: Callable[..., None]


def set_object_io(load: Callable[..., Any], save: Callable[..., None]) -> None:
    """Gives these classes' `read` and `write` methods the functions of `tables`, which is a higher layer."""
    global _load, _save
    _load, _save = load, save


class _Dense(np.ndarray[Any, np.dtype[Any]]):
    """It is an ndarray because, before Python 3.12, only a C type can offer the buffer protocol."""

    _kind: ClassVar[str]
    _rank: ClassVar[int]
    _precision: ClassVar[type[np.floating[Any]]]

    def __new__(cls: type[_D], values: ArrayLike = (), /) -> _D:
        return floats(values, cls._rank, cls._precision).copy().view(cls)

    def numpy(self) -> NDArray[Any]:
        """An ndarray, of no subclass, that shares this memory."""
        return self.view(np.ndarray)

    @classmethod
    def read(cls: type[_D], rxfilename: PathLike) -> _D:
        """The single object at a filename or URL. Raises as `load` does."""
        array: NDArray[Any] = _load(rxfilename, cls._kind)
        return array.view(cls)

    def write(self, wxfilename: PathLike, binary: bool) -> None:
        """Stores this as a single object. Raises as `save` does."""
        _save(wxfilename, self, self._kind, text=not binary)

    # Parts and results of arithmetic may have another rank or dtype, so they lose this class.
    def __getitem__(self, index: Any) -> Any:
        return self.numpy()[index]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(np.ndarray)[()]


class _Matrix(_Dense):
    _rank = 2

    def __str__(self) -> str:
        if self.ndim != 2:
            return str(self.numpy())
        rows = ("\n  " + "".join(f"{number:g} " for number in row) for row in self.tolist())
        return f" [{''.join(rows) or ' '}]\n"


class FloatMatrix(_Matrix):
    """A float32 copy of a 2-D array-like. Raises BadValueError for anything else."""

    _kind, _precision = "float_matrix", np.float32


class DoubleMatrix(_Matrix):
    """A float64 copy of a 2-D array-like. Raises BadValueError for anything else."""

    _kind, _precision = "double_matrix", np.float64


class FloatVector(_Dense):
    """A float32 copy of a 1-D array-like. Raises BadValueError for anything else."""

    _kind, _rank, _precision = "float_vector", 1, np.float32


class DoubleVector(_Dense):
    """A float64 copy of a 1-D array-like. Raises BadValueError for anything else."""

    _kind, _rank, _precision = "double_vector", 1, np.float64


class MatrixShape(NamedTuple):
    """The size of a matrix, read without its numbers."""

    num_rows: int = 0
    num_cols: int = 0

    @staticmethod
    def read(rxfilename: PathLike) -> MatrixShape:
        """The shape of the single matrix at a filename or URL. Raises as `load` does."""
        shape: MatrixShape = _load(rxfilename, "matrix_shape")
        return shape

    def __str__(self) -> str:
        return f"MatrixShape(num_rows={self.num_rows},num_cols={self.num_cols})"


@dataclass(slots=True)
class HtkHeader:
    """What stands before the frames of an HTK feature file."""

    num_samples: int = 0
    """Frames: the rows of the matrix."""
    sample_period: int = 0
    """In units of 100 ns."""
    sample_size: int = 0
    """Bytes of one frame: 4 for each column."""
    sample_kind: int = 0


class WaveData:
    """Audio. `data` is float32 on the int16 scale, shaped (channels, samples); a 1-D array is one channel.

    Raises BadValueError if `data` is not a 1-D or 2-D array-like of numbers. It is copied.
    """

    __slots__ = ("_data", "_sample_freq")

    def __init__(self, sample_freq: float, data: ArrayLike) -> None:
        self._sample_freq = float(floats(sample_freq, 0, np.float32))
        self._data = np.atleast_2d(floats(data, (1, 2), np.float32)).copy().view(FloatMatrix)

    @classmethod
    def _owning(cls, sample_freq: float, data: NDArray[np.float32]) -> WaveData:
        wave = cls.__new__(cls)
        wave._sample_freq, wave._data = sample_freq, data.view(FloatMatrix)
        return wave

    @property
    def sample_freq(self) -> float:
        """In Hz."""
        return self._sample_freq

    @property
    def data(self) -> FloatMatrix:
        return self._data

    @property
    def duration(self) -> float:
        """In seconds."""
        return _seconds(self._data.shape[1], self._sample_freq)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, WaveData):
            return NotImplemented
        return self._sample_freq == other._sample_freq and np.array_equal(self._data, other._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return WaveData, (self._sample_freq, self._data.numpy())

    def __repr__(self) -> str:
        channels, samples = self._data.shape
        return f"<WaveData: {channels} x {samples} samples at {self._sample_freq:g} Hz>"


@dataclass(frozen=True, slots=True)
class WaveInfo:
    """What a wave's header says, with the true length where the header holds a placeholder."""

    sample_freq: float = 0.0
    """In Hz."""
    sample_count: int = 0
    """Of each channel."""
    num_channels: int = 0
    block_align: int = 0
    """Bytes that one sample of every channel takes."""
    reverse_bytes: bool = False
    """Whether the samples are stored big-endian."""

    @property
    def duration(self) -> float:
        """In seconds."""
        return _seconds(self.sample_count, self.sample_freq)

    @property
    def data_bytes(self) -> int:
        return self.sample_count * self.block_align


def _seconds(samples: int, rate: float) -> float:
    """Kaldi divides in float32, and utt2dur files hold the result."""
    return float(np.float32(samples) / np.float32(rate)) if rate else math.nan
