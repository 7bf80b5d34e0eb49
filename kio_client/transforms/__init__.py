"""Functions on single values. `Dataset` has a method of the same name for each."""

from kio_client.transforms._features import fbank, mfcc
from kio_client.transforms._kaldi import (
    cmvn,
    crop,
    deltas,
    select_voiced,
    sliding_cmvn,
    splice,
    subsample,
    transform,
)

__all__ = [
    "cmvn",
    "crop",
    "deltas",
    "fbank",
    "mfcc",
    "select_voiced",
    "sliding_cmvn",
    "splice",
    "subsample",
    "transform",
]
