"""Chooses between the C extension and the numpy twins."""

from __future__ import annotations

import os

from kio_client.core.errors import UsageError

__all__ = ["IMPLEMENTATION", "compiled", "native", "select"]

try:
    import kio_client.kernels._native as native
except ImportError:
    _BUILT = False
else:
    _BUILT = True

compiled = False
"""Whether the kernels use `native`. It is false if that was not built, or is turned off."""


def select(wanted: str) -> str:
    """Switches to "numpy", "portable", or for "" the fastest code. Returns the name of what now runs."""
    global compiled
    if wanted not in ("", "numpy", "portable"):
        raise UsageError(f"KIO_KERNELS is {wanted!r}: set it to 'numpy' or 'portable', or leave it unset")
    compiled = _BUILT and wanted != "numpy"
    if not compiled:
        return "numpy"
    return "C, " + native.allow_avx(wanted != "portable")


IMPLEMENTATION = select(os.environ.get("KIO_KERNELS", ""))
"""What runs, in the words of `kio --version`."""
