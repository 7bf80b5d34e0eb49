"""How much the engine takes on before it refuses."""

from __future__ import annotations

from dataclasses import dataclass

from kio_client.core.errors import LimitError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The defaults are a server's. Each field is set by the flag of its name, such as --max-entry-bytes."""

    max_entry_bytes: int = 2 * GIB
    max_key_bytes: int = 4 * KIB
    max_line_bytes: int = 1 * MIB
    """Of a script."""
    max_expanded_bytes: int = 256 * GIB
    """Of one gzipped file."""
    max_index_bytes: int = 4 * GIB
    """Of all cached indexes together."""
    max_recording_bytes: int = 1 * GIB
    """Of all cached outputs of commands together."""
    max_commands: int = 16
    """Running at once."""
    max_command_seconds: float = 300.0
    max_command_bytes: int = 2 * GIB
    max_request_keys: int = 1_000_000
    max_request_bytes: int = 64 * MIB
    max_streams: int = 1024
    max_inflight_bytes: int = 8 * GIB
    """Of all that calls have reserved through `memory`."""
    max_stall_seconds: float = 10.0
    """For a silent client to keep bytes in flight that others wait for."""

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
