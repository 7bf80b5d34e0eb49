"""Numbers as users hold them, as arrays of a stated rank and dtype.

Floats may be rounded; any other change is an error. A result may share memory with what was given.
"""

from __future__ import annotations

import numbers
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.arguments import described
from kio_client.core.errors import BadValueError

Rank = int | tuple[int, ...]

_SHAPES = {0: "a single number", 1: "a 1-D array", 2: "a 2-D array"}
_LAZY = (Iterator, KeysView, ValuesView, ItemsView)


def refusal(wanted: str, value: object) -> BadValueError:
    return BadValueError(f"expected {wanted}, but got {described(value)}")


def unrolled(value: object) -> object:
    """A generator, a `map`, a `zip` or a dict's view as a list. numpy would take it for one object."""
    return list(value) if isinstance(value, _LAZY) else value


def floats(value: object, rank: Rank, dtype: type[np.floating[Any]]) -> NDArray[Any]:
    array = _ranked(value, rank)
    if array.dtype == dtype:
        return array
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            return array.astype(dtype)
    except FloatingPointError:
        largest = np.abs(array[np.isfinite(array)]).max()
        raise BadValueError(
            f"a magnitude of {largest} is too large for {dtype.__name__}, and would become inf"
        ) from None


def integers(value: object, rank: Rank, dtype: type[np.signedinteger[Any]]) -> NDArray[Any]:
    array = _ranked(value if type(value) is np.ndarray else unrolled(value), rank)
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore"):
        whole = array.astype(dtype)
    changed = whole != array
    if changed.any():
        limits = np.iinfo(dtype)
        raise BadValueError(
            f"expected whole numbers from {limits.min} to {limits.max} ({dtype.__name__}), "
            f"but got {array[changed][0]}"
        )
    return whole


def real_array(value: object) -> NDArray[Any]:
    """An array of bools, ints or floats, of any rank."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = _detached(value)
    if array.dtype.kind in "biuf":
        if type(value) is not np.ndarray and getattr(value, "_mask", np.False_).any():
            raise BadValueError("some items of the array are masked; fill them with `filled`")
        return array
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # JAX's bfloat16
        return array.astype(np.float32)
    if array.dtype.kind == "O" and all(isinstance(item, numbers.Real) for item in array.flat):
        try:
            return array.astype(np.float64)
        except OverflowError:
            pass
    raise refusal("real numbers", value)


def _detached(value: Any) -> NDArray[Any]:
    """What numpy refuses: tensors that require grad, lie on a GPU or are bfloat16, and lists of them."""
    try:
        if isinstance(value, list | tuple):
            return np.asarray([real_array(item) for item in value])
        tensor = value.detach().cpu().to_dense()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray(tensor.float() if narrow else tensor)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise refusal("real numbers in rows of one length", value) from error


def _ranked(value: object, rank: Rank) -> NDArray[Any]:
    array = real_array(value)
    if array.ndim == rank:
        return array
    ranks = (rank,) if isinstance(rank, int) else rank
    if array.ndim in ranks:
        return array
    if array.shape == (0,) and rank == 2:
        return array.reshape(0, 0)
    raise refusal(" or ".join(_SHAPES[each] for each in ranks), array if array.ndim else value)
