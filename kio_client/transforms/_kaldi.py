"""Kaldi's feature pipeline as functions on (frames, dimensions) arrays.

Each gives what the Kaldi program in its docstring gives, and has that program's defaults. It returns a new
C-contiguous array and leaves its input alone. Arithmetic gives float32, or float64 for float64 input. An
argument or a shape that cannot work raises UsageError.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kio_client import kernels
from kio_client.core.arguments import whole
from kio_client.core.errors import UsageError
from kio_client.core.rng import crop_start


def cmvn(feats: ArrayLike, stats: ArrayLike | None = None, *, norm_vars: bool = False) -> NDArray[Any]:
    """`apply-cmvn`. `stats` is a matrix from `compute-cmvn-stats`; by default, that of `feats` itself."""
    return normalized(feats, stats, norm_vars=norm_vars, in_place=False)


def normalized(
    feats: ArrayLike, stats: ArrayLike | None = None, *, norm_vars: bool, in_place: bool
) -> NDArray[Any]:
    """The work of `cmvn`. With `in_place` it may write the result over `feats`."""
    feats = _matrix(feats)
    result = feats if in_place else np.empty_like(feats)
    if not len(feats):
        return result
    dim = feats.shape[1]
    if stats is None:
        count, sums = len(feats), feats.sum(0, np.float64)
        squares = np.square(feats).sum(0, np.float64) if norm_vars else sums
    else:
        stats = np.asarray(stats, np.float64)
        if stats.shape != (2, dim + 1) and (norm_vars or stats.shape != (1, dim + 1)):
            raise UsageError(
                f"features of dimension {dim} need CMVN statistics of shape (2, {dim + 1}), "
                f"not {stats.shape}. Were they computed on other features?"
            )
        count, sums, squares = stats[0, dim], stats[0, :dim], stats[-1, :dim]
        if not count >= 1:
            raise UsageError(f"the CMVN statistics count {count:g} frames; at least 1 is needed")
    mean = sums / count
    scale = 1 / np.sqrt(np.maximum(squares / count - mean * mean, 1e-20)) if norm_vars else np.ones(dim)
    kernels.scale_columns(feats, scale, mean * scale, result)
    return result


def sliding_cmvn(
    feats: ArrayLike,
    *,
    window: int = 600,
    min_window: int = 100,
    center: bool = False,
    norm_vars: bool = False,
) -> NDArray[Any]:
    """`apply-cmvn-sliding`. The window precedes each frame, or with `center` surrounds it."""
    feats = _matrix(feats)
    window, min_window = whole("window", window, 1), whole("min_window", min_window, 1)
    frame = np.arange(len(feats))
    start = np.maximum(frame - (window // 2 if center else window), 0)
    stop = start + window if center else np.maximum(frame + 1, min_window)
    start = np.maximum(start - np.maximum(stop - len(feats), 0), 0)
    stop = np.minimum(stop, len(feats))
    count = (stop - start)[:, None]

    def window_means(values: NDArray[np.float64]) -> NDArray[np.float64]:
        totals = np.zeros((len(values) + 1, values.shape[1]))
        np.cumsum(values, axis=0, out=totals[1:])
        return np.asarray((totals[stop] - totals[start]) / count)

    exact = feats.astype(np.float64)
    mean = window_means(exact)
    result = exact - mean
    if norm_vars:
        variance = np.maximum(window_means(exact * exact) - mean * mean, 1e-10)
        result = np.where(count > 1, result / np.sqrt(variance), 0)
    return result.astype(feats.dtype, copy=False)


def deltas(feats: ArrayLike, order: int = 2, window: int = 2) -> NDArray[Any]:
    """`add-deltas`: each frame, followed by its derivatives up to `order`."""
    feats = _matrix(feats)
    order, window = whole("order", order, 0), whole("window", window, 1)
    frames, dim = feats.shape
    context = _with_edges(feats, order * window, order * window)
    slope = np.arange(-window, window + 1, dtype=np.float64)
    slope /= slope @ slope
    # Each order is one filter on the features. Deltas of deltas would differ from Kaldi's at the edges.
    weights = np.ones(1)
    blocks = [feats]
    term = np.empty_like(feats)
    for level in range(1, order + 1):
        weights = np.convolve(weights, slope)
        block = np.zeros((frames, dim), feats.dtype)
        for first, weight in enumerate(weights.tolist(), (order - level) * window):
            if weight:
                block += np.multiply(context[first : first + frames], weight, out=term)
        blocks.append(block)
    return np.concatenate(blocks, axis=1)


def splice(feats: ArrayLike, left: int = 4, right: int = 4) -> NDArray[Any]:
    """`splice-feats`: each frame between `left` earlier and `right` later ones, the edges repeated."""
    feats = _matrix(feats)
    left, right = whole("left", left, 0), whole("right", right, 0)
    context = _with_edges(feats, left, right)
    return np.concatenate([context[first : first + len(feats)] for first in range(left + right + 1)], axis=1)


def transform(feats: ArrayLike, matrix: ArrayLike) -> NDArray[Any]:
    """`transform-feats`, for LDA, MLLT and fMLLR. One column more than the features have is an offset."""
    feats = _matrix(feats)
    matrix = np.asarray(matrix, feats.dtype)
    frames, dim = feats.shape
    if matrix.ndim != 2 or (frames and matrix.shape[1] not in (dim, dim + 1)):
        raise UsageError(
            f"features of dimension {dim} need a transform with {dim} or {dim + 1} columns, "
            f"not one of shape {matrix.shape}. Does it expect spliced features?"
        )
    if not frames:
        return np.empty((0, len(matrix)), feats.dtype)
    result: NDArray[Any] = feats @ matrix[:, :dim].T
    if matrix.shape[1] > dim:
        result += matrix[:, dim]
    return result


def select_voiced(frames: ArrayLike, vad: ArrayLike) -> NDArray[Any]:
    """`select-voiced-frames`, on features or labels: those where `vad` is not 0, which may be none."""
    frames, vad = _sequence(frames), np.asarray(vad)
    if vad.shape != (len(frames),):
        raise UsageError(f"there are {len(frames)} frames, but the VAD decisions have shape {vad.shape}")
    return np.ascontiguousarray(frames[vad != 0])


def subsample(frames: ArrayLike, n: int = 1, offset: int = 0) -> NDArray[Any]:
    """`subsample-feats`, on features or labels: every nth from `offset` on. A negative n repeats each."""
    frames, n, offset = _sequence(frames), whole("n", n), whole("offset", offset, 0)
    if n == 0 or (n < 0 and offset):
        raise UsageError(f"n must be positive, or negative with no offset, but n={n} and offset={offset}")
    return frames[offset::n].copy() if n > 0 else frames.repeat(-n, axis=0)


def crop(frames: ArrayLike, length: int, *, seed: int = 0, epoch: int = 0, key: str = "") -> NDArray[Any]:
    """`length` consecutive frames from a random place, or all if there are fewer.

    The place depends only on `seed`, `epoch`, `key` and the two lengths, so labels that are cropped with the
    same arguments stay aligned with their features.
    """
    frames, length = _sequence(frames), whole("length", length, 1)
    start = crop_start(len(frames), length, whole("seed", seed), whole("epoch", epoch), key)
    return frames[start : start + length].copy()


def _matrix(feats: ArrayLike) -> NDArray[Any]:
    feats = np.asarray(feats)
    if feats.ndim != 2:
        raise UsageError(f"expected a (frames, dimensions) matrix, but the shape is {feats.shape}")
    return np.ascontiguousarray(feats, np.float64 if feats.dtype == np.float64 else np.float32)


def _sequence(frames: ArrayLike) -> NDArray[Any]:
    array = np.asarray(frames)
    if not array.ndim:
        raise UsageError(f"expected an array with a row for each frame, but got {type(frames).__name__}")
    return array


def _with_edges(feats: NDArray[Any], left: int, right: int) -> NDArray[Any]:
    return np.concatenate([feats[:1].repeat(left, axis=0), feats, feats[-1:].repeat(right, axis=0)])
