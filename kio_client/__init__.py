"""Training batches from speech audio or features, read locally or served over gRPC.

    data = kio.Dataset("kio://data1/data/train", fields=["wav", "text"]).fbank(80)
    for batch in data.batches(max_seconds=600): ...

`read`, `open` and `create` work on single Kaldi tables. A `kio://` URL works wherever a path does.

The public interface is `__all__`: here, and in `aio`, `transforms`, `training`, `kaldiio` and each module
of `adapters`. All other modules are private, whatever their names.
"""

from kio_client import aio, transforms
from kio_client._version import __version__
from kio_client.compat import classes as _classes
from kio_client.compat.classes import *  # noqa: F403
from kio_client.compat.objects import (
    read_blob,
    read_int8_vector,
    read_int32_vector,
    read_wave,
    read_wave_info,
)
from kio_client.core.errors import (
    AccessError,
    BadValueError,
    BusyError,
    ChangedError,
    CommandError,
    DataError,
    KioError,
    LimitError,
    MissingFileError,
    MissingKeyError,
    StorageError,
    UnavailableError,
    UsageError,
)
from kio_client.core.options import Options
from kio_client.tables.lookup import Table, open
from kio_client.tables.reading import Reader, load, read
from kio_client.tables.writing import Writer, create, save
from kio_client.training import Dataset, Field, mix
from kio_client.values.chunks import Chunk
from kio_client.values.types import (
    CompressionMethod,
    DoubleMatrix,
    DoubleVector,
    FloatMatrix,
    FloatVector,
    HtkHeader,
    MatrixShape,
    WaveData,
    WaveInfo,
)

__all__ = [
    "AccessError",
    "BadValueError",
    "BusyError",
    "ChangedError",
    "Chunk",
    "CommandError",
    "CompressionMethod",
    "DataError",
    "Dataset",
    "DoubleMatrix",
    "DoubleVector",
    "Field",
    "FloatMatrix",
    "FloatVector",
    "HtkHeader",
    "KioError",
    "LimitError",
    "MatrixShape",
    "MissingFileError",
    "MissingKeyError",
    "Options",
    "Reader",
    "StorageError",
    "Table",
    "UnavailableError",
    "UsageError",
    "WaveData",
    "WaveInfo",
    "Writer",
    "__version__",
    "aio",
    "create",
    "load",
    "mix",
    "open",
    "read",
    "read_blob",
    "read_int8_vector",
    "read_int32_vector",
    "read_wave",
    "read_wave_info",
    "save",
    "transforms",
]
__all__ += _classes.__all__  # type: ignore[attr-defined]
