"""A wav.scp under `missing="drop"`, which leaves out the audio that is absent, empty or damaged."""

from __future__ import annotations

import logging
from contextlib import suppress

import numpy as np

from kio_client.core.backend import Detail
from kio_client.core.batch import Indices
from kio_client.core.options import Options
from kio_client.corpora.field_tables import ENTRY_FAULTS, StoredTable
from kio_client.corpora.key_lists import chunks, concatenated, locate, selected
from kio_client.kernels import KeyIndex, Strings
from kio_client.tables.routing import open_table, read_batches

UNREADABLE = "whose audio is absent, empty or damaged"


class ScreenedAudio(StoredTable):
    """Reads the header of every file. A pipe runs only on demand, since it decodes all of its audio."""

    def __init__(self, path: str, options: Options | None, *, keep_positions: bool) -> None:
        """With `keep_positions`, `keys` still has those of `left_out`, and the caller must not fetch them."""
        super().__init__(f"scp:{path}", "wave", options)
        self._permissive_spec = f"scp,p:{path}"
        index, pipes = KeyIndex(self.keys), _piped_keys(path, options)
        # A key that is there twice cannot be looked up, and the join drops it.
        single = ~np.isin(locate(self.keys, self.keys, index), list(index.duplicates))
        self._is_pipe = single & (locate(self.keys, pipes, KeyIndex(pipes)) >= 0)
        self._lengths = np.zeros(len(self.keys), np.int64)
        files = np.flatnonzero(single & ~self._is_pipe)
        self._lengths[files] = self._try_to_measure(files)
        self.left_out = {UNREADABLE: selected(self.keys, np.flatnonzero(self._lengths < 0))}
        if not keep_positions:
            kept = np.flatnonzero(self._lengths >= 0)
            self.keys = selected(self.keys, kept)
            self._lengths, self._is_pipe = self._lengths[kept], self._is_pipe[kept]

    def lengths(self) -> Indices:
        return self.measure(np.arange(len(self.keys)))

    def measure(self, positions: Indices) -> Indices:
        """-1 for an entry that cannot be read."""
        lengths, is_pipe = self._lengths[positions], self._is_pipe[positions]
        lengths[is_pipe] = self._try_to_measure(positions[is_pipe])
        return lengths

    def first_rate(self, positions: Indices) -> int:
        """Passes over the pipes that fail, unless all of them do."""
        for place in np.sort(np.unique(positions, return_index=True)[1]):
            with suppress(*ENTRY_FAULTS):
                return super().first_rate(positions[place:])
        return super().first_rate(positions)

    def _try_to_measure(self, positions: Indices) -> Indices:
        return try_to_measure(self._permissive_spec, self.kind, self._options, self.keys, positions)


def try_to_measure(
    spec: str, kind: str, options: Options | None, among: Strings, positions: Indices
) -> Indices:
    """Lengths from a permissive table, with -1 where an entry cannot be read. The first error is logged."""
    if not len(positions):
        return positions
    table = open_table([spec], kind, options)
    lengths, first_error = [], None
    for keys in map(among.take, chunks(positions)):
        found: dict[bytes, int] = {}
        for batch in table.fetch(keys, (), Detail.SHAPES):
            found.update(zip(batch.keys, batch.rows, strict=True))
            for _, error in batch.skipped:
                if not isinstance(error, ENTRY_FAULTS):
                    raise error
                first_error = first_error or error
        lengths.append(np.array([found.get(key, -1) for key in keys]))
    if first_error:
        logging.getLogger("kio").warning("Dataset: %s", first_error)
    return concatenated(lengths)


def _piped_keys(path: str, options: Options | None) -> Strings:
    return Strings.join(
        Strings.of([key for key, line in zip(batch.keys, batch.data, strict=True) if line[-1:] == b"|"])
        for batch in read_batches([f"ark,p:{path}"], "token_vector", options)
    )
