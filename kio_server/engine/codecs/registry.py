"""The codec of each kind, and the form in which the scan kernels take its objects."""

from __future__ import annotations

from kio_client.core.kinds import ANY, KINDS, kind_named
from kio_server.engine.codecs.audio.waves import WaveCodec, WaveInfoCodec
from kio_server.engine.codecs.base import Codec
from kio_server.engine.codecs.kernels import Form
from kio_server.engine.codecs.kinds.any_entries import AnyCodec
from kio_server.engine.codecs.kinds.blobs import BlobCodec
from kio_server.engine.codecs.kinds.gauss_post import GaussPostCodec
from kio_server.engine.codecs.kinds.htk import HtkCodec
from kio_server.engine.codecs.kinds.lists import PairsCodec, PosteriorCodec, RaggedCodec
from kio_server.engine.codecs.kinds.matrices import MatrixCodec, ShapeCodec
from kio_server.engine.codecs.kinds.scalars import BoolCodec, NumberCodec
from kio_server.engine.codecs.kinds.tokens import TokenCodec
from kio_server.engine.codecs.kinds.vectors import FloatVectorCodec, IntVectorCodec

_ROWS: dict[str, tuple[type[Codec], Form]] = {
    "float_matrix": (MatrixCodec, Form.MATRIX),
    "double_matrix": (MatrixCodec, Form.MATRIX),
    "compressed_matrix": (MatrixCodec, Form.MATRIX),
    "htk_matrix": (HtkCodec, Form.NONE),
    "matrix_shape": (ShapeCodec, Form.NONE),
    "float_vector": (FloatVectorCodec, Form.VECTOR),
    "double_vector": (FloatVectorCodec, Form.VECTOR),
    "int32_vector": (IntVectorCodec, Form.INT32_VECTOR),
    "int8_vector": (IntVectorCodec, Form.INT8_VECTOR),
    "int32_vector_vector": (RaggedCodec, Form.RAGGED),
    "int32_pair_vector": (PairsCodec, Form.INT32_PAIRS),
    "float_pair_vector": (PairsCodec, Form.FLOAT_PAIRS),
    "int32": (NumberCodec, Form.INT32),
    "float": (NumberCodec, Form.FLOAT),
    "double": (NumberCodec, Form.DOUBLE),
    "bool": (BoolCodec, Form.BOOL),
    "token": (TokenCodec, Form.TOKEN),
    "token_vector": (TokenCodec, Form.TOKEN_VECTOR),
    "posterior": (PosteriorCodec, Form.POSTERIOR),
    "gauss_post": (GaussPostCodec, Form.NONE),
    "wave": (WaveCodec, Form.NONE),
    "wave_info": (WaveInfoCodec, Form.NONE),
    "blob": (BlobCodec, Form.BLOB),
}
_CODECS = {name: codec(KINDS[name], form) for name, (codec, form) in _ROWS.items()}
_CODECS[ANY.name] = AnyCodec(ANY, Form.ANY)


def codec_for(kind: str) -> Codec:
    """Raises UsageError for a kind that does not exist."""
    return _CODECS[kind_named(kind).name]
