"""Compares compressed matrices with kaldi_native_io's.

Its builds for Arm fuse each multiply and add, and so round once where kio and the builds for x86 round twice.
"""

import platform

import numpy as np

LIBRARY_HAS_OUR_BITS = platform.machine() == "x86_64"


def assert_expanded_alike(ours, theirs):
    """For two expansions of the same bytes."""
    if LIBRARY_HAS_OUR_BITS:
        assert ours.tobytes() == theirs.tobytes()
    else:
        np.testing.assert_allclose(ours.ravel(), theirs.ravel(), rtol=0, atol=_rounding(theirs))


def assert_compressed_alike(ours, theirs, expand):
    """For two compressions of one matrix, where a rounding may choose the next code."""
    if LIBRARY_HAS_OUR_BITS:
        assert ours == theirs
    else:
        expected = expand(theirs).astype(float)
        widest_step = np.ptp(expected) / 63
        assert len(ours) == len(theirs)
        np.testing.assert_allclose(expand(ours), expected, rtol=0, atol=widest_step + _rounding(expected))


def _rounding(matrix):
    return 8 * float(np.spacing(np.float32(np.abs(matrix).max(initial=0))))
