"""Turns utterances, after their transforms, into entries that can be stored.

A compressed value that the transforms left as it was keeps its stored bytes.
"""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import described
from kio_client.core.batch import Batch, Encoding, Indices, Packed
from kio_client.core.errors import BadValueError, located
from kio_client.core.keys import quoted, to_texts
from kio_client.core.kinds import COMPRESSED, KINDS
from kio_client.corpora.column import MATRICES, values_of
from kio_client.corpora.schema import INT16_SCALE, FieldDescription, Schema
from kio_client.training._chain import StageChain
from kio_client.training._minibatch import by_field
from kio_client.training._signal import Signal
from kio_client.training._stages.base import RandomContext
from kio_client.training._vocabulary import words_of
from kio_client.values.audio import packed_file, packed_samples, samples_of
from kio_client.values.inference import kind_of
from kio_client.values.packing import converted, pack, packer
from kio_client.values.sndfile import Sound
from kio_client.values.types import CompressionMethod

_FLOAT_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")


def packed_fields(
    chain: StageChain, rows: Indices, seed: int, epoch: int, compression: CompressionMethod | None
) -> dict[str, Batch]:
    """A batch for each field, with an entry for each of `rows`. Features that are new get `compression`."""
    corpus = chain.corpus
    keys = corpus.keys.take(rows)
    stored = {name: column.fetch(rows) for name, column in corpus.columns.items()}
    if corpus.main:
        corpus.check_lengths(rows, stored[corpus.main])
    fields = stored
    if chain.stages:
        contexts = [RandomContext(seed, epoch, key) for key in to_texts(keys)]
        columns = by_field(list(chain.transformed(dict(stored), rows, contexts)))
        fields = {
            name: _packed(name, keys, values, chain.schema, stored.get(name), compression)
            for name, values in columns.items()
        }
    for batch in fields.values():
        batch.keys = keys
    return {name: _storable(batch) for name, batch in fields.items()}


def _packed(
    name: str,
    keys: list[bytes],
    values: list[Any],
    schema: Schema,
    stored: Batch | None,
    compression: CompressionMethod | None,
) -> Batch:
    batch = Batch(_kind_of(name, values, schema, stored))
    pack_one = packer(KINDS[batch.kind], compression if name == "feats" and batch.kind in MATRICES else None)
    for place, (key, value) in enumerate(zip(keys, values, strict=True)):
        before = stored.slice(place, place + 1) if stored else None
        try:
            if isinstance(value, Signal):
                entry = _audio(value, schema.audio_scale("save", name), before)
            elif before and before.encodings[0] in COMPRESSED and np.array_equal(value, *values_of(before)):
                [entry] = before.values()
            else:
                entry = pack_one(words_of(value) if name == "text" and isinstance(value, str) else value)
        except BadValueError as error:
            raise located(error, f"field {name!r}, key {quoted(key)}") from None
        batch.append(key, entry)
    return batch


def _kind_of(name: str, values: list[Any], schema: Schema, stored: Batch | None) -> str:
    """What a user's function returns has no description, so its values have to tell."""
    kind = schema.fields.get(name, FieldDescription()).kind
    if isinstance(values[0], Signal):
        return "wave"
    if name == "text" and isinstance(values[0], str):
        return "token_vector"
    if kind and kind != "wave":
        return "float_matrix" if kind in MATRICES and kind != "double_matrix" else kind
    for value in values:
        with suppress(BadValueError):
            return "double" if isinstance(value, float) else kind_of(value, compressed=False).name
    if stored:
        return stored.kind
    raise BadValueError(
        f"the field {name!r} cannot be saved, since no kind of table holds {described(values[0])}. "
        "Give numbers as a numpy array, or remove the field in a map()"
    )


def _audio(signal: Signal, scale: float, before: Batch | None) -> Packed:
    samples = signal.samples if scale == INT16_SCALE else signal.samples * np.float32(INT16_SCALE / scale)
    if before and before.kind == "wave" and (before.cols[0], before.rows[0]) == samples.shape:
        [stored] = before.values()
        rate, original = samples_of(stored)
        if rate == signal.rate and np.array_equal(original.T, samples):
            return stored
    # The packer cuts toward zero. It also warns of audio within ±1, which rounding would hide from it.
    if samples.dtype.kind == "f" and np.abs(samples).max(initial=0) > 1:
        samples = np.rint(samples)
    return pack(KINDS["wave"], (signal.rate, samples))


def _storable(batch: Batch) -> Batch:
    if batch.kind in ("compressed_matrix", "htk_matrix"):
        return converted(batch, KINDS["float_matrix"])
    return batch.mapped(_lossless) if Encoding.AUDIO_FLOAT32 in batch.encodings else batch


def _lossless(value: Packed) -> Packed:
    """A writer cuts samples to 16 bits, which would change untouched 24-bit or float audio."""
    if value.encoding != Encoding.AUDIO_FLOAT32:
        return value
    rate, samples = samples_of(value)
    if np.array_equal(samples, np.rint(samples.clip(-32768, 32767))):
        return packed_samples(rate, samples.astype(np.int16))
    return packed_file(Sound(rate, value.rows, value.cols, False, 4), _float_wav(rate, samples))


def _float_wav(rate: int, samples: NDArray[Any]) -> bytes:
    """libsndfile would add the time of writing, so that equal audio would give archives of other names."""
    data: bytes = (samples / INT16_SCALE).astype("<f4").tobytes()
    channels = samples.shape[1]
    fields = (16, 3, channels, rate, 4 * rate * channels, 4 * channels, 32)
    try:
        return (
            _FLOAT_WAV_HEADER.pack(b"RIFF", len(data) + 36, b"WAVEfmt ", *fields, b"data", len(data)) + data
        )
    except struct.error:
        raise BadValueError(
            f"a WAV header cannot hold {samples.size:,} float samples at {rate:,} Hz"
        ) from None
