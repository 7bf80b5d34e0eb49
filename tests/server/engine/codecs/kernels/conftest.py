from tests.support.kernels import engine, twin  # noqa: F401
