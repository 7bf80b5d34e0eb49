"""The codec of each kind."""

from __future__ import annotations

from collections.abc import Callable

from kio_client.core.kinds import KINDS, Kind, kind_named
from kio_server.engine.codecs.audio.waves import WaveCodec, WaveInfoCodec
from kio_server.engine.codecs.base import Codec
from kio_server.engine.codecs.kinds.blobs import BlobCodec
from kio_server.engine.codecs.kinds.gauss_post import GaussPostCodec
from kio_server.engine.codecs.kinds.htk import HtkCodec
from kio_server.engine.codecs.kinds.lists import PairsCodec, PosteriorCodec, RaggedCodec
from kio_server.engine.codecs.kinds.matrices import MatrixCodec, ShapeCodec
from kio_server.engine.codecs.kinds.scalars import BoolCodec, NumberCodec
from kio_server.engine.codecs.kinds.tokens import TokenCodec
from kio_server.engine.codecs.kinds.vectors import FloatVectorCodec, IntVectorCodec

_CLASSES: dict[str, Callable[[Kind], Codec]] = {
    "float_matrix": MatrixCodec,
    "double_matrix": MatrixCodec,
    "compressed_matrix": MatrixCodec,
    "htk_matrix": HtkCodec,
    "matrix_shape": ShapeCodec,
    "float_vector": FloatVectorCodec,
    "double_vector": FloatVectorCodec,
    "int32_vector": IntVectorCodec,
    "int8_vector": IntVectorCodec,
    "int32_vector_vector": RaggedCodec,
    "int32_pair_vector": PairsCodec,
    "float_pair_vector": PairsCodec,
    "int32": NumberCodec,
    "float": NumberCodec,
    "double": NumberCodec,
    "bool": BoolCodec,
    "token": TokenCodec,
    "token_vector": TokenCodec,
    "posterior": PosteriorCodec,
    "gauss_post": GaussPostCodec,
    "wave": WaveCodec,
    "wave_info": WaveInfoCodec,
    "blob": BlobCodec,
}
_CODECS = {name: _CLASSES[name](kind) for name, kind in KINDS.items()}


def codec_for(kind: str) -> Codec:
    """Raises UsageError for a kind that does not exist."""
    return _CODECS[kind_named(kind).name]
