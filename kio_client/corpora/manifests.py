"""A corpus that a manifest or tar shards describe, in the role of a data dir.

The engine reads the manifest. One listing then gives the keys, the durations and every field that is text.
"""

from __future__ import annotations

import fnmatch
import logging
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import AUDIO_SUFFIXES, BRACES, MICROSECONDS, CorpusView, Detail, FileInfo
from kio_client.core.batch import Batch, Indices, Skipped
from kio_client.core.errors import DataError, MissingFileError
from kio_client.core.options import Options
from kio_client.core.specifiers import corpus_specifier, is_url, parse_url
from kio_client.corpora.field_tables import FieldTable, StoredTable, gathered
from kio_client.corpora.fields import DataDir
from kio_client.corpora.key_lists import locate, selected
from kio_client.corpora.manifest_texts import TextColumn
from kio_client.corpora.screened_audio import UNREADABLE, try_to_measure
from kio_client.kernels.strings import KeyIndex, Strings

UNUSABLE = "that cannot be used as they are listed"
_USUAL_TEXTS = ("text", "utt2spk")
_SHAR_CUTS = re.compile(r"cuts\.[0-9]+\.jsonl(\.gz)?")
_LOGGED_ERRORS = 3


def data_dir_files(path: str, browse: Callable[[str], list[FileInfo]]) -> list[FileInfo] | None:
    """What the folder holds. None if the path names a manifest, tars or a Shar folder."""
    try:
        files = browse(path)
    except MissingFileError:
        if BRACES.search(path):
            return None
        raise
    own = parse_url(path).path if is_url(path) else path
    # A file or a glob is listed by its path, and the content of a folder by its names.
    if files and all(not each.folder and _matches(each.name, own) for each in files):
        return None
    names = {each.name for each in files}
    return None if any(map(_SHAR_CUTS.fullmatch, names)) and not names & {"wav.scp", "feats.scp"} else files


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


class Manifest(DataDir):
    def __init__(
        self, path: str, fields: Sequence[str], format: str, options: Options | None, drop: bool
    ) -> None:
        """Raises DataError for the first utterance that cannot be used, unless `drop` leaves those out."""
        super().__init__(path, options, drop, [])
        others = tuple(name for name in fields if name not in ("wav", *_USUAL_TEXTS) and not _is_binary(name))
        self._view = CorpusView(format, others)
        self._audio = ManifestAudio(self.path, self._view, options)
        listing = _Listing((*_USUAL_TEXTS, *others), self._audio.listing(), drop)
        if not len(self._audio.keys):
            raise DataError(f"{path} lists no utterance")
        self._usable = self._audio.take_listing(listing, drop)
        self._texts = {name: column for name, column in listing.columns.items() if column.has_any}

    def usual_fields(self) -> list[str]:
        return ["wav", *(name for name in _USUAL_TEXTS if name in self._texts)]

    def open(self, field: str) -> FieldTable:
        if field == "wav":
            return self._audio
        if _is_binary(field):
            return self._open_member(field)
        if field not in self._texts:
            raise MissingFileError(f"no utterance of {self.path} has a member or a JSON key {field!r}")
        column = self._texts[field]
        if (self._usable & ~column.present).any() and not self._drop:
            raise DataError(
                f"{column.first_absent}: the utterance has no {field!r}, though others have. "
                f'Mend it, leave {field!r} out of `fields`, or pass missing="drop"'
            )
        keys, name = self._audio.listed_keys, f"the {field!r} of {self.path}"
        table = column.table(name, keys, self._usable & column.present, self._audio.listing_of)
        table.left_out = self._audio.left_out
        return table

    def _open_member(self, member: str) -> FieldTable:
        is_audio = member.rpartition(".")[2] in AUDIO_SUFFIXES
        table = ManifestAudio(self.path, CorpusView(self._view.format, (), member), self._options, is_audio)
        table.take_listing(_Listing(_USUAL_TEXTS, table.listing(), self._drop), self._drop)
        return table


def _is_binary(field: str) -> bool:
    """Whether the field names members of tars that hold audio or arrays."""
    return field.rpartition(".")[2] in (*AUDIO_SUFFIXES, "npy")


class _Listing:
    """The batches of `Detail.LISTING`, in columns."""

    def __init__(self, fields: Sequence[str], batches: Iterable[Batch], drop: bool) -> None:
        self.columns = {name: TextColumn(name, number) for number, name in enumerate(fields)}
        self.skipped: list[Skipped] = []
        seconds, rates, pipes, width = array("d"), array("i"), bytearray(), len(fields) + 2
        for batch in batches:
            if batch.skipped and not drop:
                error = batch.skipped[0].error
                raise type(error)(f'{error}. To leave out such utterances, pass missing="drop"')
            self.skipped += batch.skipped
            if batch.keys:
                cells, faulty = b"\t".join(batch.data).split(b"\t"), {key for key, _ in batch.skipped}
                for column in self.columns.values():
                    column.add(cells[column.number :: width], batch.keys, cells[width - 1 :: width], faulty)
                pipes += bytes(map(len, cells[width - 2 :: width]))
                seconds.frombytes(np.divide(batch.rows, batch.cols).tobytes())
                rates.extend(batch.cols)
        for column in self.columns.values():
            column.finish()
        self.seconds, self.rates = np.frombuffer(seconds), rates
        self.is_pipe = np.frombuffer(pipes, np.bool_)


class ManifestAudio(StoredTable):
    """The audio of a corpus, or else another member of its samples."""

    def __init__(self, path: str, view: CorpusView, options: Options | None, is_audio: bool = True) -> None:
        super().__init__(corpus_specifier(path, view), "wave" if is_audio else "", options)
        self.path, self.listed_keys = path, self.keys
        self._permissive_spec = ""
        self._view = view

    def listing(self) -> Iterator[Batch]:
        return self._open().scan(Detail.LISTING)

    def listing_of(self, keys: list[bytes]) -> Batch:
        return gathered("", self._open().fetch(keys, (), Detail.LISTING))

    def take_listing(self, listing: _Listing, drop: bool) -> NDArray[np.bool_]:
        """Notes the durations, and leaves out what cannot be used. Returns which listed keys are left."""
        usable = np.ones(len(self.keys), np.bool_)
        self.seconds = listing.seconds
        """As the manifest gives them, or 0."""
        if drop:
            self._measured = np.full(len(self.keys), -1)
            for _, error in listing.skipped[:_LOGGED_ERRORS]:
                logging.getLogger("kio").warning("Dataset: %s", error)
            unusable = Strings.of([key for key, _ in listing.skipped])
            usable = locate(self.keys, unusable, KeyIndex(unusable)) < 0
            self._permissive_spec = corpus_specifier(self.path, self._view, permissive=True)
            # As in a data dir, a pipe is not run for this, since it would decode all of its audio.
            files = np.flatnonzero(usable & ~listing.is_pipe)
            unreadable = files[self.measure(files) < 0]
            usable[unreadable] = False
            self.left_out = {UNUSABLE: unusable, UNREADABLE: selected(self.keys, unreadable)}
        if not usable.all():
            self.keys, self._measured = selected(self.keys, np.flatnonzero(usable)), self._measured[usable]
            self.seconds = self.seconds[usable]
        rate = listing.rates[usable.argmax()] if usable.any() else MICROSECONDS
        self.listed_rate = 0 if rate == MICROSECONDS else rate
        """The sample rate of the first utterance, if the manifest gives it."""
        return usable

    def lengths(self) -> Indices:
        return self.measure(np.arange(len(self.keys)))

    def measure(self, positions: Indices) -> Indices:
        """Under `drop`, -1 for an entry that cannot be read."""
        if not self._permissive_spec:
            return super().measure(positions)
        new = positions[self._measured[positions] < 0]
        self._measured[new] = try_to_measure(self._permissive_spec, self.kind, self._options, self.keys, new)
        return self._measured[positions]

    def _headers(self, positions: Indices) -> Batch:
        # To ask a stored index would open a second table, and so read the manifest again.
        return FieldTable._headers(self, positions)
