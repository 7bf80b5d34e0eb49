"""Selects and matches millions of keys, a chunk at a time, so that few are Python objects at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Indices
from kio_client.kernels import KeyIndex, Strings

_CHUNK = 8192


def chunks(indices: Indices, size: int = _CHUNK) -> Iterator[Indices]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def selected(strings: Strings, indices: Indices) -> Strings:
    return Strings.join(Strings.of(strings.take(chunk)) for chunk in chunks(indices))


def are_equal(one: Strings, other: Strings) -> bool:
    return one is other or (one.blob == other.blob and np.array_equal(one.ends, other.ends))


def joined_or_known(pieces: Iterable[Strings], known: Strings) -> Strings:
    """The pieces as one list. If that equals `known`, it is `known` itself, and no copy was ever held.

    The files of a sound data dir list the same keys in the same order.
    """
    pieces, count, size = iter(pieces), 0, 0
    for piece in pieces:
        ends = known.ends[count : count + len(piece)]
        if not (known.blob.startswith(piece.blob, size) and np.array_equal(piece.ends + size, ends)):
            return Strings.join(chain([Strings(known.blob[:size], known.ends[:count]), piece], pieces))
        count, size = count + len(piece), size + len(piece.blob)
    return known if count == len(known) else Strings(known.blob[:size], known.ends[:count])


def locate(wanted: Strings, among: Strings, index: KeyIndex) -> Indices:
    """The first position in `among` of each of `wanted`, or -1. `index` is the KeyIndex of `among`."""
    everything = np.arange(len(wanted))
    if not index.duplicates and are_equal(wanted, among):
        return everything
    return concatenated(np.array(index.find(wanted.take(chunk)), np.int64) for chunk in chunks(everything))


def aligned(values: NDArray[Any], keys: Strings, wanted: Strings) -> NDArray[Any]:
    """The `values` of `keys` in the order of `wanted`, with -1 where there is none."""
    return values if keys is wanted else np.append(values, -1)[locate(wanted, keys, KeyIndex(keys))]


def concatenated(pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, np.int64), *pieces])
