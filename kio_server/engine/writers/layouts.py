"""How entries are laid out in outputs: an archive, an archive with its script, a single object."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from kio_client.core.backend import FolderTable
from kio_client.core.batch import Batch
from kio_client.core.errors import UsageError
from kio_client.core.keys import to_bytes
from kio_server.engine.storage.filenames import parse_output
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.writers import pairs
from kio_server.engine.writers.encoder import Encoder, script_lines
from kio_server.engine.writers.staged import StagedFile
from kio_server.engine.writers.wxfilenames import open_output


class Layout(ABC):
    """After an error, only `close` may be called."""

    def select(self, table: FolderTable) -> None:
        raise UsageError(f"the target is no folder, so it has no table {table.name!r}")

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """The batch is not empty."""

    @abstractmethod
    def publish(self, final: bool) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Drops what is not published. Never raises."""


class _OneOutput(Layout):
    def __init__(self, site: Site, encoder: Encoder, name: str) -> None:
        self._encoder = encoder
        self._output = open_output(site, name)

    def publish(self, final: bool) -> None:
        self._output.seal()
        self._output.publish(final)

    def close(self) -> None:
        self._output.close()


class SingleObject(_OneOutput):
    _written = False

    def write(self, batch: Batch) -> None:
        if self._written or batch.keys != [b""]:
            raise UsageError(f"{self._output.name} is a single object: it takes one entry, with an empty key")
        objects, _ = self._encoder.objects(batch)
        self._output.write(objects[0])
        self._written = True

    def publish(self, final: bool) -> None:
        if not self._written:
            raise UsageError(f"{self._output.name} is a single object, and it was given no value")
        super().publish(final)


class ArchiveOnly(_OneOutput):
    def write(self, batch: Batch) -> None:
        self._output.write(self._encoder.entries(batch)[0])


class ArchiveWithScript(_OneOutput):
    def __init__(self, site: Site, encoder: Encoder, ark: str, scp: str) -> None:
        _check_pair(site, ark, scp)
        super().__init__(site, encoder, ark)
        try:
            self._script = open_output(site, scp)
        except BaseException:
            super().close()
            raise
        self._name = to_bytes(ark)
        self._offset = 0
        self._held: list[bytes] = []
        """Lines for a pipe, whose reader would follow them at once, into an archive that is not there yet."""

    def write(self, batch: Batch) -> None:
        pieces, sizes = self._encoder.entries(batch)
        self._output.write(pieces)
        lines, self._offset = script_lines(batch.keys, sizes, self._name, self._offset)
        if isinstance(self._script, StagedFile):
            self._script.write([lines])
        else:
            self._held.append(lines)

    def publish(self, final: bool) -> None:
        self._output.seal()
        self._script.seal()
        with self._replacing():
            self._output.publish(final)
            if self._held:
                self._script.write(self._held)
                self._script.seal()
                self._held.clear()
            self._script.publish(final)

    def close(self) -> None:
        self._script.close()
        super().close()

    def _replacing(self) -> AbstractContextManager[None]:
        ark, scp = self._output, self._script
        # Once flushed the archive only grows, so the script that is in place stays true of it.
        if isinstance(ark, StagedFile) and isinstance(scp, StagedFile) and not ark.is_published:
            ark.check()
            scp.check()
            return pairs.replacing(ark.claim, scp.claim)
        return nullcontext()


def _check_pair(site: Site, ark: str, scp: str) -> None:
    if not parse_output(ark).path:
        cause = "a script can point only into a file"
    elif ark.endswith(".gz"):
        cause = "a script cannot point into a gzipped file. Leave out the scp, or the .gz"
    elif "\n" in ark or "\r" in ark:
        cause = "its name holds a line end"
    elif parse_output(scp).path and ark != "/dev/null" and site.output_path(ark) == site.output_path(scp):
        cause = "the script is the same file"
    else:
        return
    raise UsageError(f"{ark!r} cannot be the archive of ark,scp: {cause}")
