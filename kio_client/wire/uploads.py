"""Writing through a server. A write is never retried: the server drops it when the call breaks."""

from __future__ import annotations

from contextlib import suppress
from queue import SimpleQueue

from kio_client.core.backend import FolderTable, Target
from kio_client.core.batch import Batch
from kio_client.core.errors import KioError, UnavailableError, UsageError
from kio_client.core.keys import to_bytes
from kio_client.wire import batches, messages
from kio_client.wire import tables_pb2 as pb
from kio_client.wire.channels import Channel, Lost, Rejected, discard

_UNANSWERED = 8
"""How many messages may be on their way. This bounds the queue, and finds a silent server."""
_NO_FOLDERS = "a target has `ark`, `scp` or both, or else `object`"
"""What a server says if it is too old to know a folder as a target."""


class Upload:
    def __init__(self, channel: Channel, target: Target) -> None:
        """Returns once the server has claimed the target."""
        self._channel = channel
        self._name = target.ark or target.scp or target.object or target.folder
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._responses = channel.call("Write", iter(self._requests.get, None))
        self._sent = self._done = 0
        try:
            self._send(pb.WriteRequest(target=messages.target_to_wire(target)).SerializeToString(), 0)
        except UsageError as error:
            if target.folder is None or str(error) != _NO_FOLDERS:
                raise
            raise UsageError(
                f"{channel.address} runs a kio that is too old to write the whole folder {self._name}. "
                "Upgrade the server, or save to a local folder and copy that"
            ) from None

    def select(self, table: FolderTable) -> None:
        kind = messages.kind_to_wire(table.kind)
        request = pb.WriteRequest(
            table=pb.FolderTable(name=to_bytes(table.name), kind=kind, shard=table.shard)
        )
        self._step(request.SerializeToString(), _UNANSWERED, "was not published")

    def write(self, batch: Batch) -> None:
        for message in batches.serialize(batch):
            self._step(batches.last_field_header(len(message)) + message, _UNANSWERED, "was not published")

    def flush(self) -> None:
        self._step(pb.WriteRequest(flush=True).SerializeToString(), 0, "may lack its latest entries")

    def commit(self) -> None:
        self._step(pb.WriteRequest(commit=True).SerializeToString(), 0, "may or may not have been published")
        self.abort()  # nothing is left to drop; this lets the call end well

    def abort(self) -> None:
        """Waits for the server to let go of the target, so that it can be written again at once."""
        self._requests.put(None)
        with suppress(Lost, KioError):
            for _ in self._responses:
                pass

    def __del__(self) -> None:
        self._end_call()

    def _step(self, request: bytes, unanswered: int, outcome: str) -> None:
        try:
            self._send(request, unanswered)
        except Rejected as rejection:
            raise rejection.error from None
        except Lost as cause:
            discard(self._channel)
            raise UnavailableError(
                f"{self._channel.address} was lost ({cause}), and {self._name} {outcome}"
            ) from None

    def _send(self, request: bytes, unanswered: int) -> None:
        self._requests.put(request)
        self._sent += 1
        try:
            while self._sent - self._done > unanswered:
                if (response := next(self._responses, None)) is None:
                    raise Lost("the call has ended")
                self._done = pb.WriteResponse.FromString(response).done
        except BaseException:
            self._end_call()
            raise

    def _end_call(self) -> None:
        self._requests.put(None)
        self._responses.close()
