"""Sends a KioError as a gRPC status that any client can show, and in full in the trailing metadata."""

from __future__ import annotations

import logging
from typing import Any, NoReturn

import grpc
from grpc import StatusCode

from kio_client.core import errors
from kio_client.wire import messages
from kio_client.wire.checksums import DamagedError
from kio_server.service.access import Unauthenticated

_log = logging.getLogger("kio")
_MOST_TEXT = 1024

_CODES = {
    errors.UsageError: StatusCode.INVALID_ARGUMENT,
    errors.BadValueError: StatusCode.INVALID_ARGUMENT,
    errors.MissingKeyError: StatusCode.NOT_FOUND,
    errors.MissingFileError: StatusCode.NOT_FOUND,
    errors.DataError: StatusCode.DATA_LOSS,
    errors.ChangedError: StatusCode.FAILED_PRECONDITION,
    errors.CommandError: StatusCode.ABORTED,
    errors.AccessError: StatusCode.PERMISSION_DENIED,
    Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.BusyError: StatusCode.ABORTED,
    errors.LimitError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    DamagedError: StatusCode.UNAVAILABLE,
}


def as_kio_error(error: Exception) -> errors.KioError:
    """Any other exception is a bug in the server. Its text may be confidential, so only the log gets it."""
    if isinstance(error, errors.KioError):
        return error
    if isinstance(error, MemoryError):
        return errors.LimitError("the server has too little memory for this call")
    _log.error("a call failed unexpectedly", exc_info=error)
    return errors.KioError(f"the server failed with {type(error).__name__}; its log has the details")


async def abort(context: grpc.aio.ServicerContext[Any, Any], error: errors.KioError) -> NoReturn:
    # A surrogate in the text would send no status at all, and the client would hang.
    text = str(error).encode("ascii", "backslashreplace")[:_MOST_TEXT].decode()
    metadata = ((messages.ERROR_METADATA, messages.error_to_metadata(error)),)
    await context.abort(_CODES.get(type(error), StatusCode.INTERNAL), text, metadata)
