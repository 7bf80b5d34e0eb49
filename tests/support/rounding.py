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
        _assert_close(ours.ravel(), theirs.ravel(), share_of_span=0)


def assert_compressed_alike(ours, theirs, expand):
    """For two compressions of one matrix, where a rounding may choose the next code."""
    if LIBRARY_HAS_OUR_BITS:
        assert ours == theirs
    else:
        assert len(ours) == len(theirs)
        _assert_close(expand(ours), expand(theirs), share_of_span=1 / 63)  # the widest step between codes


def _assert_close(ours, theirs, share_of_span):
    """Leaves out what overflows, since a fused multiply and add may not."""
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if finite.any():
        expected = theirs[finite].astype(float)
        rounding = 8 * float(np.spacing(np.abs(theirs[finite]).max()))
        tolerance = rounding + share_of_span * np.ptp(expected)
        np.testing.assert_allclose(ours[finite], expected, rtol=0, atol=tolerance)
