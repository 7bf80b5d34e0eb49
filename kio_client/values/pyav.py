"""Decodes M4A, WebM and shorten with PyAV, which is the extra `av`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from kio_client.core.errors import DataError, UsageError
from kio_client.values.audio_formats import FULL_SCALE, AudioFormat, FileBytes, as_file, damaged

_NO_OTHER_INPUT = {"protocol_whitelist": "none"}


def blocks(file: FileBytes, format: AudioFormat) -> Iterator[tuple[int, NDArray[Any]]]:
    """The sample rate and the samples of each frame of the first audio track.

    FFmpeg gets these bytes and the name of one demuxer, so no file can lead it to a playlist or a URL.
    """
    try:
        import av
    except ImportError:
        raise UsageError(
            f"reading this {format.name} file needs PyAV where the file lies: pip install 'kaldi-kio[av]'"
        ) from None
    with as_file(file, len(file)) as stream:
        try:
            with av.open(
                stream, "r", format.demuxer, container_options=_NO_OTHER_INPUT, io_open=_refuse
            ) as container:
                if not container.streams.audio:
                    raise DataError(f"the {format.name} file has no audio track")
                for frame in container.decode(audio=0):
                    array = frame.to_ndarray()
                    samples = array.T if frame.format.is_planar else array.reshape(frame.samples, -1)
                    yield frame.sample_rate, _on_int16_scale(samples)
        except (av.FFmpegError, ValueError):
            raise damaged() from None


def _refuse(*_: object) -> NoReturn:
    raise DataError("the audio file refers to another file, which kio does not open")


def _on_int16_scale(samples: NDArray[Any]) -> NDArray[Any]:
    if samples.dtype == np.int16:
        return samples
    floats = samples.astype(np.float32)
    if samples.dtype == np.uint8:
        floats -= 128
    floats *= FULL_SCALE if samples.dtype.kind == "f" else 2.0 ** (16 - 8 * samples.itemsize)
    return floats
