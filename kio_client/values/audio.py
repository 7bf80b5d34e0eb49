"""The samples of packed waves. A compressed file travels as it is stored, and is decoded here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import BATCH_BYTES, Batch, Buffer, Packed, Skipped
from kio_client.core.batch import Encoding as E
from kio_client.core.errors import DataError, KioError, LimitError, located
from kio_client.core.keys import to_bytes, to_text
from kio_client.core.packed_layouts import AUDIO_FILE_HEADER, SAMPLE_RATE, grid_of, malformed
from kio_client.values import flac, sndfile
from kio_client.values.audio_formats import FLAC, check_size, format_of
from kio_client.values.sndfile import Sound

MAX_DECODED_BYTES = 8 << 30
"""A few bytes of a compressed file can stand for any number of samples, so the trainer has a limit too."""


def samples_of(value: Packed) -> tuple[int, NDArray[Any]]:
    """A wave's sample rate, and its int16 or float32 samples on the int16 scale, shaped (samples, channels).

    The samples may be a read-only view of the value. Raises DataError or LimitError for a compressed file
    that cannot be decoded, with the place of the file in the message.
    """
    if value.encoding != E.AUDIO_FILE:
        samples = grid_of(value)
        return SAMPLE_RATE.unpack_from(value.data)[0], samples
    sound, place, file = stored_file(value)
    try:
        check_size(sound.nbytes(sound.samples), MAX_DECODED_BYTES)
        if format_of(file) is FLAC:
            return sound.rate, flac.decode(file, sound)
        return sound.rate, sndfile.read(file, sound, 0, sound.samples)
    except (DataError, LimitError) as error:
        raise (located(error, place) if place else error) from None


def packed_samples(rate: int, samples: NDArray[Any]) -> Packed:
    """A wave from int16 or float32 samples, shaped (samples, channels)."""
    encoding, dtype = (E.AUDIO_INT16, "<i2") if samples.dtype.kind == "i" else (E.AUDIO_FLOAT32, "<f4")
    rows, cols = samples.shape
    data = np.ascontiguousarray(samples, dtype).reshape(-1).view(np.uint8).data
    return Packed(encoding, rows, cols, b"".join((SAMPLE_RATE.pack(rate), data)))


def packed_file(sound: Sound, file: Buffer, place: str = "") -> Packed:
    """A wave from the bytes of a file that libsndfile reads."""
    name = to_bytes(place)
    header = AUDIO_FILE_HEADER.pack(sound.rate, 2 if sound.is_int16 else 4, len(name))
    return Packed(E.AUDIO_FILE, sound.samples, sound.channels, b"".join((header, name, file)))


def stored_file(value: Packed) -> tuple[Sound, str, memoryview]:
    """What `packed_file` was given. Raises DataError if the value is malformed."""
    data, start = memoryview(value.data), AUDIO_FILE_HEADER.size
    if len(data) < start or min(value.rows, value.cols) < 1:
        raise malformed()
    rate, width, place_length = AUDIO_FILE_HEADER.unpack_from(data)
    place = to_text(bytes(data[start : start + place_length]))
    return Sound(rate, value.rows, value.cols, width == 2, width), place, data[start + place_length :]


def placed(value: Packed, place: str) -> Packed:
    """An AUDIO_FILE value whose damage will be reported as being at `place`."""
    (encoding, rows, cols, data), name = value, to_bytes(place)
    rate, width, skipped = AUDIO_FILE_HEADER.unpack_from(data)
    file = memoryview(data)[AUDIO_FILE_HEADER.size + skipped :]
    return Packed(
        encoding, rows, cols, b"".join((AUDIO_FILE_HEADER.pack(rate, width, len(name)), name, file))
    )


def decoded(value: Packed) -> Packed:
    """The samples in place of a compressed file. Any other value is returned as it is."""
    return packed_samples(*samples_of(value)) if value.encoding == E.AUDIO_FILE else value


def decoded_batches(
    batch: Batch, permissive: bool, decode: Callable[[Packed], Packed] = decoded
) -> Iterator[Batch]:
    """A batch with its files decoded, in pieces of the usual size.

    A damaged file is raised after the entries before it or, if `permissive`, is reported as skipped.
    """
    if E.AUDIO_FILE not in batch.encodings:
        yield batch
        return
    piece, size = Batch(batch.kind, skipped=batch.skipped), 0
    for key, value in zip(batch.keys, batch.values(), strict=True):
        if size >= BATCH_BYTES:
            yield piece
            piece, size = Batch(batch.kind), 0
        try:
            piece.append(key, decode(value))
            size += len(piece.data[-1])
        except KioError as error:
            if not permissive:
                yield piece
                raise
            piece.skipped.append(Skipped(key, error))
    yield piece
