from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Buffer

_Ints = list[int]
_Ends = NDArray[np.int64]

def allow_avx(allowed: bool, /) -> str: ...
def array(
    twin: Callable[[int, int, int, int, Buffer], NDArray[Any]],
    rank: int,
    encoding: int,
    rows: int,
    cols: int,
    data: Buffer,
    /,
) -> NDArray[Any]: ...
def compress(
    encoding: int, matrix: NDArray[np.float32], shape: tuple[int, ...], lo: float = 0, span: float = 0, /
) -> bytes | None: ...
def decode_flac(file: Buffer, out: NDArray[Any], /) -> bool: ...
def expand(encoding: int, data: Buffer, out: NDArray[np.float32], shape: tuple[int, ...], /) -> bool: ...
def fbank(
    samples: NDArray[Any],
    is_int16: bool,
    out: NDArray[np.float32],
    gain: float,
    seed: int,
    lanes: int,
    /,
    *settings: Any,
) -> int: ...
def find_keys(
    blob: Buffer, ends: _Ends, seed: int, other_seed: int, slots: bytes, keys: list[bytes], /
) -> _Ints: ...
def index_keys(blob: Buffer, ends: _Ends, seed: int, other_seed: int, /) -> tuple[bytes, bytes]: ...
def interpolate_rows(
    matrix: NDArray[np.float32], positions: NDArray[np.float64], out: NDArray[np.float32], /
) -> bool: ...
def join(
    encodings: _Ints, rows: _Ints, cols: _Ints, data: list[Buffer], out: NDArray[Any], pad: float = ..., /
) -> bool: ...
def pack_small_entry(
    key: object, value: object, encoding: int, cols: int, /
) -> tuple[bytes, int, int, int, bytes] | None: ...
def scale_columns(
    matrix: NDArray[Any], scales: NDArray[Any], shifts: NDArray[Any], out: NDArray[Any], /
) -> bool: ...
def split(payload: memoryview, sizes: _Ints, /) -> list[Buffer] | None: ...
def take_strings(blob: Buffer, ends: _Ends, indices: NDArray[np.int64], /) -> list[bytes]: ...
