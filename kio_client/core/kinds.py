"""The one table of kinds. It drives the codecs, the wire, the CLI and the compatibility classes."""

from __future__ import annotations

from dataclasses import dataclass

from kio_client.core.batch import Encoding as E
from kio_client.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    rank: int
    """How many of (rows, cols) make up the shape of a value."""
    encodings: tuple[E, ...]
    """What a value may travel as. The first is the kind's own precision, which text is parsed to."""
    text: bool = True
    """Whether it can be written with the `t` option."""
    writable: bool = True

    @property
    def stem(self) -> str:
        """The kind's part in the names of its compatibility classes."""
        return self.name.title().replace("_", "")

    def shape(self, rows: int, cols: int) -> tuple[int, ...]:
        """The shape that users see. Audio travels a sample to a row, and is shown a channel to a row."""
        return (cols, rows) if self.name in ("wave", "wave_info") else (rows, cols)[: self.rank]


COMPRESSED = (E.CM, E.CM2, E.CM3)

KINDS = {
    kind.name: kind
    for kind in (
        Kind("float_matrix", 2, (E.FLOAT32, E.FLOAT64, *COMPRESSED)),
        Kind("double_matrix", 2, (E.FLOAT64, E.FLOAT32, *COMPRESSED)),
        Kind("compressed_matrix", 2, (E.FLOAT32, E.FLOAT64, *COMPRESSED)),
        Kind("htk_matrix", 2, (E.HTK,), text=False),
        Kind("matrix_shape", 2, (E.NONE,), text=False, writable=False),
        Kind("float_vector", 1, (E.FLOAT32, E.FLOAT64)),
        Kind("double_vector", 1, (E.FLOAT64, E.FLOAT32)),
        Kind("int32_vector", 1, (E.INT32, E.TAGGED_INT32)),
        Kind("int8_vector", 1, (E.INT8,)),
        Kind("int32_vector_vector", 1, (E.RAGGED_INT32,)),
        Kind("int32_pair_vector", 2, (E.INT32,)),
        Kind("float_pair_vector", 2, (E.FLOAT32,)),
        Kind("int32", 0, (E.INT32,)),
        Kind("float", 0, (E.FLOAT32, E.FLOAT64)),
        Kind("double", 0, (E.FLOAT64, E.FLOAT32)),
        Kind("bool", 0, (E.INT8,)),
        Kind("token", 0, (E.BYTES,)),
        Kind("token_vector", 1, (E.BYTES,)),
        Kind("posterior", 1, (E.POSTERIOR,)),
        Kind("gauss_post", 1, (E.GAUSS_POST,)),
        Kind("wave", 2, (E.AUDIO_INT16, E.AUDIO_FLOAT32, E.AUDIO_FILE), text=False),
        Kind("wave_info", 2, (E.AUDIO_INFO,), text=False, writable=False),
        Kind("blob", 1, (E.BYTES,), text=False),
    )
}

ANY = Kind(
    "any",
    2,
    (
        *KINDS["float_matrix"].encodings,
        *KINDS["wave"].encodings,
        *(E.FLOAT32_VECTOR, E.FLOAT64_VECTOR, E.TAGGED_INT32, E.AUDIO_UINT8, E.BYTES),
    ),
)
"""The kind of `kio_client.kaldiio`, whose tables may mix arrays and waves. tables.proto describes it."""


def kind_named(name: str) -> Kind:
    try:
        return ANY if name == ANY.name else KINDS[name]
    except (KeyError, TypeError):
        raise UsageError(f"unknown kind {name!r}; the kinds are {', '.join(KINDS)}") from None
