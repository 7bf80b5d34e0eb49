"""Nothing is timed until it has given the right values."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.contenders.base import Contender
from benchmarks.servers import Server


class WrongValueError(Exception):
    pass


def check(contender: Contender, server: Server, owned: bool) -> None:
    """Raises WrongValueError at the first difference, and with `owned` at an array that is borrowed."""
    if (expected := contender.expected()) is None:
        return
    pairs = zip_longest(contender.delivered(server), expected, fillvalue=("the end", None))
    for (key, value), (right_key, right_value) in pairs:
        if key != right_key:
            raise WrongValueError(f"{contender.name} gave {key!r} in place of {right_key!r}")
        if not (_same(value, right_value) if contender.exact() else _close(value, right_value, contender)):
            raise WrongValueError(f"{contender.name} gave a wrong value for {key!r}")
        if owned and isinstance(value, np.ndarray) and not _owned(value):
            raise WrongValueError(f"{contender.name} gave a borrowed or read-only array for {key!r}")


def _same(value: Any, right: Any) -> bool:
    if hasattr(right, "numpy"):
        value, right = value.numpy(), right.numpy()
    if isinstance(value, np.ndarray):
        # Where kio gives an array of int32, the library gives a list.
        right = np.array(right, np.int32) if isinstance(right, list) else right
        return (value.dtype, value.shape, value.tobytes()) == (right.dtype, right.shape, right.tobytes())
    if isinstance(right, list | tuple):
        if right and isinstance(right, list) and isinstance(right[0], int | str):
            return bool(value == right)
        return len(value) == len(right) and all(map(_same, value, right))
    if isinstance(right, float):
        return bool(value.hex() == right.hex())
    if isinstance(right, int | str | bytes):
        return type(value) is type(right) and value == right
    fields = [name for name, member in vars(type(right)).items() if isinstance(member, property)]
    return bool(fields) and all(_same(getattr(value, name), getattr(right, name)) for name in fields)


def _close(value: NDArray[Any], right: Any, contender: Contender) -> bool:
    right = np.asarray(right)
    allowed = np.ptp(right) * contender.tolerance()
    return value.shape == right.shape and bool(np.abs(value - right).max() <= allowed)


def _owned(array: NDArray[Any]) -> bool:
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner.flags.owndata and owner.nbytes == array.nbytes and array.flags.carray
