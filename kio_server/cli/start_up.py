"""Cuts the CPU time that the command's imports take."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


@contextmanager
def cheap_imports() -> Iterator[None]:
    """For the block that first imports numpy. It leaves the environment as it was, for users' pipes.

    As it loads, OpenBLAS starts a thread for each core, which spins for a while. kio has threads of its own.
    Modules are never freed, so the garbage collector need not walk them, either now or at the exit.
    """
    is_chosen = _BLAS_THREADS in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if not is_chosen:
            del os.environ[_BLAS_THREADS]
