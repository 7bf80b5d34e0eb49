"""Builds the C kernels. They are optional: with no compiler, kio runs on their numpy twins."""

import sys
import sysconfig
from glob import glob

import numpy
from setuptools import Extension, setup

# The stable ABI has the buffer protocol from 3.11 on, so 3.10 gets a build of its own. So does
# free-threaded Python, whose objects have another layout.
ABI3 = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")

SHARED = "kio_client/kernels/c"  # both extensions include kernels.h from here


def kernels(package: str) -> Extension:
    """The module `_native` of a package, built from every C file in the package's folder `c`."""
    folder = package.replace(".", "/") + "/c"
    return Extension(
        f"{package}._native",
        sources=sorted(glob(f"{folder}/*.c")),
        depends=sorted({*glob(f"{folder}/*.h"), f"{SHARED}/kernels.h"}),
        include_dirs=[SHARED, numpy.get_include()],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if ABI3 else [],
        extra_compile_args=[
            "-O3",
            "-ffp-contract=off",  # a fused multiply-add rounds once where Kaldi rounds twice
            "-fno-trapping-math",  # changes no result, and lets loops with comparisons vectorise
            "-fvisibility=hidden",
        ],
        py_limited_api=ABI3,
        optional=True,
    )


setup(
    ext_modules=[kernels("kio_client.kernels"), kernels("kio_server.engine.codecs.kernels")],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if ABI3 else {},
)
