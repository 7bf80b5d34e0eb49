from tests.support.kernels import compiled, implementation, twin, uncompiled  # noqa: F401
