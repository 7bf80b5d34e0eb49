import os
import subprocess
import sys
from pathlib import Path

import pytest

from kio_client.core.errors import UsageError
from kio_client.kernels import dispatch

SHOW = "from kio_client import kernels; print(kernels.IMPLEMENTATION, kernels.split(b'ab', [2])[0] == b'ab')"


def run(code, wanted):
    env = {**os.environ, "KIO_KERNELS": wanted}
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()


def test_the_environment_forces_the_twins():
    assert run(SHOW, "numpy") == "numpy True"


def test_the_environment_forces_the_portable_c():
    pytest.importorskip("kio_client.kernels._native")
    assert run(SHOW, "portable") == "C, portable True"


def test_the_name_is_that_of_the_widest_vectors_in_use():
    pytest.importorskip("kio_client.kernels._native")
    flags = set(Path("/proc/cpuinfo").read_text().split())
    widest = "portable" if not {"avx2", "fma"} <= flags else "AVX-512" if "avx512f" in flags else "AVX2"
    assert run(SHOW, "") == f"C, {widest} True"


def test_without_the_extension_the_twins_run():
    assert run("import sys; sys.modules['kio_client.kernels._native'] = None; " + SHOW, "") == "numpy True"


def test_a_misspelt_implementation_is_refused():
    with pytest.raises(UsageError, match="KIO_KERNELS is 'nunpy'"):
        dispatch.select("nunpy")
