"""kaldi_native_io returns Python lists for sequences of ints and of pairs, where kio returns arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _pairs(array: NDArray[Any]) -> list[Any]:
    numbers = iter(array.ravel().tolist())
    return list(zip(numbers, numbers, strict=True))


AS_LIST: dict[str, Callable[[Any], list[Any]]] = {
    "int32_vector": np.ndarray.tolist,
    "int8_vector": np.ndarray.tolist,
    "int32_vector_vector": lambda rows: list(map(np.ndarray.tolist, rows)),
    "int32_pair_vector": _pairs,
    "float_pair_vector": _pairs,
}
