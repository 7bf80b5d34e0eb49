"""Builds the C kernels. They are optional: with no compiler, kio runs on their numpy twins."""

import sys
from glob import glob

from setuptools import Extension, setup

# The stable ABI has the buffer protocol from 3.11 on, so 3.10 gets a build of its own.
ABI3 = sys.version_info >= (3, 11)

setup(
    ext_modules=[
        Extension(
            "kio_client.kernels._native",
            sources=sorted(glob("kio_client/kernels/c/*.c")),
            depends=sorted(glob("kio_client/kernels/c/*.h")),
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
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if ABI3 else {},
)
