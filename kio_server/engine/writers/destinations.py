"""`scp:LIST` as a wspecifier: each value goes, with no key, to the wxfilename that the list gives for it."""

from __future__ import annotations

from collections import deque

from kio_client.core.batch import Batch, Buffer
from kio_client.core.errors import DataError, KioError, MissingKeyError, located
from kio_client.core.keys import quoted
from kio_server.engine.readers import scripts
from kio_server.engine.storage.sites.base import Site
from kio_server.engine.writers.encoder import Encoder
from kio_server.engine.writers.layouts import Layout
from kio_server.engine.writers.staged import StagedFile
from kio_server.engine.writers.wxfilenames import open_output

_MOST_LOCKED = 16
"""A lock takes descriptors, and a list may name a million files. So only the latest stay locked."""


class Destinations(Layout):
    """Files are published together, one rename each. Pipes and devices get their value at once."""

    def __init__(self, site: Site, encoder: Encoder, name: str, permissive: bool) -> None:
        self._site = site
        self._encoder = encoder
        self._permissive = permissive
        self._script, lines = scripts.read_lines(site, name)
        self._names: dict[bytes, str] = {}
        for number, (key, destination) in enumerate(lines, 1):
            if key in self._names:  # not quoted: this may be no list at all
                raise DataError(f"{name} gives two destinations for one key, the second in entry {number}")
            self._names[key] = destination
        self._staged: dict[str, StagedFile] = {}
        self._locked: deque[StagedFile] = deque()

    def write(self, batch: Batch) -> None:
        self._encoder.check_keys(batch.keys)
        objects, _ = self._encoder.objects(batch)
        for key, pieces in zip(batch.keys, objects, strict=True):
            if key in self._names:
                try:
                    self._store(self._names[key], pieces)
                except KioError as error:
                    raise located(error, f"{self._script.name}, key {quoted(key)}") from None
            elif not self._permissive:
                raise MissingKeyError(
                    f"{self._script.name} gives no destination for the key {quoted(key)}; "
                    "with the option p such entries are dropped"
                )

    def publish(self, final: bool) -> None:
        for file in self._staged.values():
            file.publish(final=True)
            file.close()
        self._staged.clear()
        self._locked.clear()

    def close(self) -> None:
        for file in self._staged.values():
            file.close()

    def _store(self, name: str, pieces: list[Buffer]) -> None:
        if earlier := self._staged.pop(name, None):  # as in Kaldi, the last value stays
            earlier.close()
        output = open_output(self._site, name, self._script)
        if isinstance(output, StagedFile):
            self._staged[name] = output
            self._locked.append(output)
        try:
            output.write(pieces)
            output.seal()
            if name not in self._staged:
                output.publish(final=True)
        finally:
            if name not in self._staged:
                output.close()
        if len(self._locked) > _MOST_LOCKED:
            self._locked.popleft().park()
