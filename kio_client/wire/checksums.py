"""Checksums on the messages of a call, in both directions. docs/protocol.md has the format.

Each checksum is seeded with the one before it. The first request's is seeded with the method's name, and the
first answer's with the first request's. So a message that is lost, repeated or delivered to another call
fails as a damaged one does. The trailing metadata repeats the last checksum, which shows a lost end.

The checksum is a protobuf field that older peers ignore. They send none, so a message without one may be in
order. The field is therefore recognized by either of two marks, and no one damaged byte can hide both.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from kio_client.core.batch import Buffer
from kio_client.core.errors import UnavailableError

METADATA = "kio-checksum"
"""On a request it announces checksums, and in the trailing metadata it holds the last answer's."""
ALGORITHM = "xxh3"

_TAG = b"\xfa\x7f"
"""Field 2047, of type `bytes`."""
_NAME = ALGORITHM.encode()
_SUM = struct.Struct("<Q")
_PREFIX = _TAG + bytes([len(_NAME) + _SUM.size]) + _NAME
_FIELD_BYTES = len(_PREFIX) + _SUM.size


class DamagedError(UnavailableError):
    """A message does not match its checksum. Users get it as a plain UnavailableError, after the retries."""


def body_offset(message: bytes) -> int:
    """Where the message's other fields begin: 0 if it has no checksum."""
    marked = message.startswith(_TAG) or message.startswith(_NAME, len(_PREFIX) - len(_NAME))
    return _FIELD_BYTES if marked else 0


class ChecksumChain:
    """The checksums of the messages that go one way in one call."""

    def __init__(self, seed: int = 0, in_use: bool | None = None) -> None:
        self.last = seed
        self.in_use = in_use
        """Whether the messages have checksums. If it is None, the first message that arrives decides."""

    @property
    def trailer(self) -> str:
        return f"{self.last:016x}"

    def join(self, pieces: Sequence[Buffer]) -> bytes:
        """Returns the next message to send, made of these pieces."""
        if not self.in_use:
            return b"".join(pieces)
        # BytesIO lets the checksum be filled in with no second copy of a megabyte.
        message = io.BytesIO(b"".join([_PREFIX, bytes(_SUM.size), *pieces]))
        with message.getbuffer() as view:
            self.last = xxh3_64_intdigest(view[_FIELD_BYTES:], self.last)
            _SUM.pack_into(view, len(_PREFIX), self.last)
        return message.getvalue()

    def check(self, message: bytes) -> bytes:
        """Returns the next message that arrived, or raises DamagedError."""
        marked = body_offset(message) > 0
        if self.in_use is None:
            self.in_use = marked
        if marked or self.in_use:
            self.last = xxh3_64_intdigest(memoryview(message)[_FIELD_BYTES:], self.last)
            if not (self.in_use and message.startswith(_PREFIX + _SUM.pack(self.last))):
                raise DamagedError("a message was damaged on its way: it does not match its checksum")
        return message

    def check_end(self, trailer: object) -> None:
        """Raises DamagedError unless every message that was sent has arrived."""
        if (trailer is not None or self.in_use) and trailer != self.trailer:
            raise DamagedError("the end of the answer was damaged on its way: its checksum does not match")


class CallChecksums:
    """Both chains of a call. `answers` is ready once the first request is sent or has been checked."""

    def __init__(self, method: str, in_use: bool | None) -> None:
        self._requests = ChecksumChain(xxh3_64_intdigest(method.encode()), in_use)
        self._first = True
        self.answers = ChecksumChain(in_use=False)

    def request_to_send(self, request: bytes) -> bytes:
        message = self._requests.join([request])
        self._seed_answers(in_use=None)
        return message

    def checked_request(self, message: bytes) -> bytes:
        self._requests.check(message)
        self._seed_answers(self._requests.in_use)
        return message

    def _seed_answers(self, in_use: bool | None) -> None:
        if self._first:
            self._first, self.answers.last, self.answers.in_use = False, self._requests.last, in_use
