"""What the reader and writer classes share: each may be opened on one table after another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NoReturn, TypeVar

from kio_client.core.errors import UsageError
from kio_client.core.kinds import Kind

_H = TypeVar("_H", bound="Handle")


class Handle(ABC):
    _kind: ClassVar[Kind]

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self: _H) -> _H:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        self.close()

    def _not_open(self) -> NoReturn:
        raise UsageError(f"this {type(self).__name__} is not open; call its open() with a specifier")
