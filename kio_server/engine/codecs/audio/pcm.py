"""Audio that is not compressed, so that any stretch of it can be read alone."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer, Packed
from kio_client.core.errors import DataError
from kio_client.values.audio import packed_samples
from kio_client.values.audio_formats import FULL_SCALE
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.codecs.ranges import Bounds, crop

Coding = Literal["signed", "unsigned", "float", "mu-law", "a-law"]

WIDTHS: dict[Coding, tuple[int, ...]] = {
    "signed": (1, 2, 3, 4),
    "unsigned": (1,),
    "float": (4, 8),
    "mu-law": (1,),
    "a-law": (1,),
}
THE_WAVE = "the wave"
"""As an error calls an object that is cut short."""


def _g711(coding: Coding) -> NDArray[np.float32]:
    """The sample for each byte: a sign bit, three bits of exponent and four of mantissa, some inverted."""
    code = np.arange(256) ^ (0xFF if coding == "mu-law" else 0xD5)
    exponent, mantissa = code >> 4 & 7, code & 15
    if coding == "mu-law":
        size = ((8 * mantissa + 132) << exponent) - 132
    else:
        size = np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    return np.array(np.where(code & 128, -size, size), np.float32)


_BYTE_SAMPLES = {
    "mu-law": _g711("mu-law"),
    "a-law": _g711("a-law"),
    "unsigned": np.arange(-128, 128, dtype=np.float32) * 256,
}


def _from_int32(samples: NDArray[Any]) -> NDArray[np.float32]:
    scaled = samples.astype(np.float32)
    scaled *= FULL_SCALE / 2**31
    return scaled


def no_samples() -> DataError:
    return DataError("the wave has no samples. Did the program that made it fail?")


def streamed_length(window: Window, start: int, frame: int) -> int:
    """Of a file whose samples run to the end of the input, in whole frames and perhaps a pad byte."""
    if not window.alone:
        raise DataError(
            "the wave's header has a placeholder for its length, as when it was written to a pipe, so where "
            "it ends in the archive is unknown. Write the archive again from files with true lengths"
        )
    if window.left is None:
        raise Incomplete(len(window.view) + 1, THE_WAVE)
    size = window.left - start
    padded = size % frame == 1 and size % 2 == 0
    if size % frame and not padded:
        raise Incomplete(window.left + -size % frame, THE_WAVE)
    return window.left


class Pcm(NamedTuple):
    """Where a recording's interleaved samples lie in its object, and how they are stored."""

    rate: int
    samples: int
    channels: int
    coding: Coding
    width: int
    """Bytes of one sample of one channel."""
    big_endian: bool
    start: int
    length: int
    """Of the whole object."""

    def span(self, bounds: Bounds) -> tuple[int, int]:
        """The start and the stop, in the object, of the bytes that hold a block."""
        frame = self.channels * self.width
        return self.start + bounds.row_start * frame, self.start + bounds.row_stop * frame

    def value(self, data: Buffer, bounds: Bounds) -> Packed:
        """A block, from the bytes of its `span`."""
        whole = packed_samples(self.rate, self._samples(data).reshape(bounds.rows, self.channels))
        if bounds.cols == self.channels:
            return whole
        return crop(whole, Bounds(0, bounds.rows, bounds.col_start, bounds.col_stop))

    def _samples(self, data: Buffer) -> NDArray[Any]:
        order = ">" if self.big_endian else "<"
        if self.coding in _BYTE_SAMPLES:
            return _BYTE_SAMPLES[self.coding][np.frombuffer(data, np.uint8)]
        if self.coding == "float":
            with np.errstate(over="ignore", invalid="ignore"):
                return np.asarray(np.frombuffer(data, f"{order}f{self.width}") * FULL_SCALE, np.float32)
        if self.width == 2:
            return np.frombuffer(data, f"{order}i2")
        stored = np.frombuffer(data, np.uint8).reshape(-1, self.width)
        words = np.zeros((len(stored), 4), np.uint8)
        words[:, 4 - self.width :] = stored[:, ::-1] if self.big_endian else stored
        return _from_int32(words.view("<i4"))
