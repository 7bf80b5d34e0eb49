"""Every error that kio raises. A call raises the same class on a local path and on a URL.

KioError (RuntimeError)
├── UsageError (ValueError)
├── BadValueError (TypeError, ValueError)
├── MissingKeyError (KeyError)
├── MissingFileError (FileNotFoundError)
├── DataError
├── ChangedError
├── CommandError
├── AccessError (PermissionError)
├── StorageError (OSError)
├── BusyError
├── LimitError
└── UnavailableError (ConnectionError)
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import TypeVar

_E = TypeVar("_E", bound="KioError")


class KioError(RuntimeError):
    """The base of all of kio's errors."""

    def __str__(self) -> str:
        # KeyError would print the repr of the message.
        return str(self.args[0]) if self.args else ""


class UsageError(KioError, ValueError):
    """A specifier, an argument or a call that cannot work, whatever the files hold."""


class BadValueError(KioError, TypeError, ValueError):
    """A key or a value that cannot be stored."""


class MissingKeyError(KioError, KeyError):
    """The table has no such key."""


class MissingFileError(KioError, FileNotFoundError):
    """There is no such file."""


class DataError(KioError):
    """The bytes are cut, damaged, or of another kind than was asked for."""


class ChangedError(KioError):
    """The files differ from those that the table was opened on."""


class CommandError(KioError):
    """The command of a pipe failed."""


class AccessError(KioError, PermissionError):
    """The server or the file system does not allow this."""


class StorageError(KioError, OSError):
    """The file system failed: a full disk, an I/O error."""


class BusyError(KioError):
    """Another writer holds the target."""


class LimitError(KioError):
    """An entry or a request is past a stated limit."""


class UnavailableError(KioError, ConnectionError):
    """No replica answered in time."""


PUBLIC_ERRORS = {"KioError": KioError} | {cls.__name__: cls for cls in KioError.__subclasses__()}
"""The classes above. Other modules derive private ones from them."""


def class_name(error: KioError, names: Container[str]) -> str:
    """The name of the error's class or, if that is not among `names`, of its nearest base that is."""
    return next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in names)


def is_skippable(error: KioError) -> bool:
    """Whether the fault is one entry's, so that a permissive read may go on without it."""
    return not isinstance(error, UsageError | ChangedError | StorageError | UnavailableError)


def located(error: _E, place: str) -> _E:
    """The same error, with the place where it happened in front of its message."""
    return type(error)(f"{place}: {error}")


def from_os_error(error: OSError, name: str) -> KioError:
    """The KioError for a failed system call on the file that the user knows as `name`."""
    if isinstance(error, KioError):
        return error
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingFileError(f"{name}: no such file or folder")
    cause = (error.strerror or str(error)).lower()
    return (AccessError if isinstance(error, PermissionError) else StorageError)(f"{name}: {cause}")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turns an OSError into the KioError for that file."""
    try:
        yield
    except OSError as error:
        raise from_os_error(error, name) from None
