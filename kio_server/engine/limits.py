"""How much the engine takes on before it refuses."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from kio_client.core.errors import LimitError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_MEMORY_LIMITS = ("max_index_bytes", "max_inflight_bytes", "max_recording_bytes")


def _limit(default: float, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The defaults are a server's. Each field is set by the flag of its name, such as --max-entry-bytes."""

    max_entry_bytes: int = _limit(2 * GIB, "Of one entry.")
    max_key_bytes: int = _limit(4 * KIB, "Of one key.")
    max_line_bytes: int = _limit(1 * MIB, "Of one line of a script.")
    max_expanded_bytes: int = _limit(256 * GIB, "Of one gzipped file, once expanded.")
    max_index_bytes: int = _limit(4 * GIB, "Of all cached indexes together.")
    max_recording_bytes: int = _limit(1 * GIB, "Of all cached outputs of commands together.")
    max_commands: int = _limit(16, "Pipelines that run at once.")
    max_command_seconds: float = _limit(300.0, "Of one pipeline.")
    max_command_bytes: int = _limit(2 * GIB, "Of one pipeline's output.")
    max_request_keys: int = _limit(1_000_000, "In one request.")
    max_request_bytes: int = _limit(64 * MIB, "Of one message from a client.")
    max_streams: int = _limit(1024, "Calls at once. Further clients back off.")
    max_inflight_bytes: int = _limit(8 * GIB, "Of large entries and unread streams. Others back off.")
    max_stall_seconds: float = _limit(10.0, "How long a silent client keeps what others wait for.")

    @classmethod
    def within(cls, memory: int) -> Limits:
        """The defaults, with the limits on memory lowered in proportion until they take half of `memory`.

        The other half is for the interpreter, the calls under way and the page cache.
        """
        defaults = {name: getattr(cls, name) for name in _MEMORY_LIMITS}
        scale = min(memory / 2 / sum(defaults.values()), 1)
        return cls(**{name: int(size * scale) for name, size in defaults.items()})

    def enforce(self, limit: str, amount: float, what: str) -> None:
        """Raises LimitError if `amount` is past the field called `limit`."""
        if amount > (most := getattr(self, limit)):
            flag = "" if self is LOCAL_LIMITS else f" (kio serve --{limit.replace('_', '-')})"
            raise LimitError(f"{what} is past the limit of {most:,} {limit.rpartition('_')[2]}{flag}")


LOCAL_LIMITS = Limits(
    max_entry_bytes=8 * GIB,  # Kaldi counts a matrix's floats in an int32
    max_key_bytes=64 * KIB,
    max_line_bytes=64 * MIB,
    max_expanded_bytes=1 << 62,
    max_recording_bytes=512 * MIB,
)
"""For the embedded engine. Its commands are the user's own, and the command limits do not apply to them."""
