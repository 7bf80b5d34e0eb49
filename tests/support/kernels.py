"""Fixtures that run a test on each implementation of the kernels."""

import os
from collections.abc import Iterator

import pytest

from kio_client.kernels import dispatch


def _selected(wanted: str) -> Iterator[None]:
    try:
        if dispatch.select(wanted) == "numpy" != wanted:
            pytest.skip("the C extension is not built")
        yield
    finally:
        dispatch.select(os.environ.get("KIO_KERNELS", ""))


@pytest.fixture(params=["numpy", "portable", ""], ids=["numpy", "portable", "fastest"])
def implementation(request):
    """Runs a test on the twins, on the portable C and on the fastest C."""
    yield from _selected(request.param)


@pytest.fixture(params=["portable", ""], ids=["portable", "fastest"])
def twin(request):
    """Runs a test on each kind of C. In it, `twin(function, *args)` is the result on the twins."""

    def call(function, *args):
        dispatch.select("numpy")
        try:
            return function(*args)
        finally:
            dispatch.select(request.param)

    for _ in _selected(request.param):
        yield call


@pytest.fixture
def compiled():
    """Runs a test on the C, whatever KIO_KERNELS says."""
    yield from _selected("")


@pytest.fixture
def uncompiled():
    yield from _selected("numpy")
