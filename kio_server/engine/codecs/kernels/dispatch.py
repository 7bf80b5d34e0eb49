"""Loads the engine's C extension. It is used whenever the client's is, so KIO_KERNELS governs both."""

from kio_client.kernels import dispatch

__all__ = ["compiled", "native"]

try:
    import kio_server.engine.codecs.kernels._native as native
except ImportError:
    _BUILT = False
else:
    _BUILT = True


def compiled() -> bool:
    return _BUILT and dispatch.compiled
