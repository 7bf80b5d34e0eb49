"""Chooses between the C extension and the numpy twins."""

from __future__ import annotations

import os

from kio_client.core.errors import UsageError

__all__ = ["ENGINE", "compiled", "native", "select"]

try:
    import kio_client.kernels._native as native
except ImportError:
    _BUILT = False
else:
    _BUILT = True

compiled = False
"""Whether `native` is there and is to be used."""


def select(wanted: str) -> str:
    """Switches to "numpy", "portable", or for "" the fastest there is. Returns the name of what it got."""
    global compiled
    if wanted not in ("", "numpy", "portable"):
        raise UsageError(f"KIO_KERNELS is {wanted!r}: set it to 'numpy' or 'portable', or leave it unset")
    compiled = _BUILT and wanted != "numpy"
    if not compiled:
        return "numpy"
    return "C, AVX2" if native.allow_avx2(wanted != "portable") else "C, portable"


ENGINE = select(os.environ.get("KIO_KERNELS", ""))
