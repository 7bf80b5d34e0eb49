"""Scripts: lazy mappings, reading in order, and segments of recordings."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import quoted, to_text
from kio_client.core.kinds import ANY
from kio_client.kaldiio._files import File, check_endian, label_of, opened, url_of
from kio_client.kaldiio._objects import RecentFiles, load_named
from kio_client.tables import lookup
from kio_client.tables.reading import Entry, read

_SECONDS_OVERSHOOT = 0.5
"""How far a segment may run past its recording, as in Kaldi."""


def load_scp(
    fname: File,
    endian: str = "<",
    separator: str | None = None,
    segments: File | None = None,
    max_cache_fd: int = 0,
) -> Mapping[str, Any]:
    """A mapping that reads each value when it is asked for. It may be pickled, and used after a fork.

    With `segments`, its keys are those of the segments. `max_cache_fd` is how many files it keeps open.
    """
    check_endian(endian)
    table: Mapping[str, Any]
    if url := _served(fname, separator):
        table = lookup.open(f"scp:{url}", ANY.name)
    else:
        names: dict[str, str] = {}
        for key, name in _lines(fname, separator):
            if names.setdefault(key, name) != name:
                raise _twice(fname, key)
        table = _LazyScript(names, RecentFiles(max_cache_fd) if max_cache_fd else None)
    return table if segments is None else _LazySegments(table, segments, separator)


def load_scp_sequential(
    fname: File, endian: str = "<", separator: str | None = None, segments: File | None = None
) -> Generator[Entry, None, None]:
    """Yields (key, value) in the order of the script or, if there are `segments`, in theirs."""
    check_endian(endian)
    if segments is not None:
        yield from _LazySegments(load_scp(fname, separator=separator), segments, separator).generator()
    elif url := _served(fname, separator):
        yield from read(f"scp:{url}", ANY.name)
    else:
        files = RecentFiles(1)
        for key, name in _lines(fname, separator):
            yield key, load_named(name, files)


def load_wav_scp(
    fname: File, segments: File | None = None, separator: str | None = None
) -> Mapping[str, Any]:
    """An older name of `load_scp`."""
    warnings.warn("load_wav_scp is deprecated: call load_scp", DeprecationWarning, stacklevel=2)
    return load_scp(fname, separator=separator, segments=segments)


class _LazyScript(MutableMapping[str, Any]):
    """As in kaldiio, what is assigned to a key is the name of an object, and what is read is its value."""

    def __init__(self, names: dict[str, str], files: RecentFiles | None) -> None:
        self._dict = names  # Programs look under this name for the lines of kaldiio's loader.
        self._files = files

    def __getitem__(self, key: str) -> Any:
        return load_named(self._dict[key], self._files)

    def __setitem__(self, key: str, name: str) -> None:
        self._dict[key] = name

    def __delitem__(self, key: str) -> None:
        del self._dict[key]

    def __contains__(self, key: object) -> bool:
        return key in self._dict

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict)

    def __len__(self) -> int:
        return len(self._dict)


class _SegmentLine(NamedTuple):
    recording: str
    start: float
    end: float
    """-1 is the end of the recording."""


class _LazySegments(Mapping[str, Any]):
    def __init__(self, recordings: Mapping[str, Any], segments: File, separator: str | None) -> None:
        self._recordings = recordings
        self._name = label_of(segments)
        self._segments: dict[str, _SegmentLine] = {}
        known = set(recordings)
        for key, fields in _fields(segments, separator):
            try:
                recording, start, end = fields
                line = _SegmentLine(recording, float(start), float(end))
            except ValueError:
                raise self._error(key, "the line is not of the form KEY RECORDING START END") from None
            if recording not in known:
                raise self._error(key, f"the script has no recording {quoted(recording)}")
            if self._segments.setdefault(key, line) is not line:
                raise _twice(segments, key)

    def __getitem__(self, key: str) -> Any:
        return self._cut(key, self._recordings[self._segments[key].recording])

    def __contains__(self, key: object) -> bool:
        return key in self._segments

    def __iter__(self) -> Iterator[str]:
        return iter(self._segments)

    def __len__(self) -> int:
        return len(self._segments)

    def generator(self) -> Iterator[Entry]:
        """Every segment. Each recording is read once, and is kept until its last segment."""
        last_keys = {line.recording: key for key, line in self._segments.items()}
        waves: dict[str, Any] = {}
        for key, (recording, _, _) in self._segments.items():
            if recording not in waves:
                waves[recording] = self._recordings[recording]
            yield (
                key,
                self._cut(key, waves.pop(recording) if last_keys[recording] == key else waves[recording]),
            )

    def _cut(self, key: str, wave: Any) -> tuple[int, Any]:
        """Times are truncated to samples, as in kaldiio. Kaldi rounds them."""
        recording, start, end = self._segments[key]
        if not isinstance(wave, tuple):
            raise self._error(key, f"{quoted(recording)} is an array, and segments need audio")
        rate, samples = wave
        duration = len(samples) / rate
        if 0 <= start < duration and (end == -1 or start < end <= duration + _SECONDS_OVERSHOOT):
            part = samples[int(start * rate) : None if end == -1 else int(end * rate)]
            if len(part):
                return rate, part.copy()
        cause = f"{start:g} s to {end:g} s is empty, or lies outside a recording of {duration:g} s"
        raise self._error(key, cause)

    def _error(self, key: str, cause: str) -> DataError:
        return DataError(f"{self._name}, key {quoted(key)}: {cause}")


def _served(file: File, separator: str | None) -> str | None:
    url = url_of(file)
    if url and separator is not None and not separator.isspace():
        raise UsageError(f"{url}: a server splits lines at white space, and takes no separator")
    return url


def _lines(file: File, separator: str | None) -> Iterator[tuple[str, str]]:
    """The key and the rest of each line that is not blank."""
    with opened(file, "r") as lines:
        for number, line in enumerate(lines, 1):
            text = to_text(line) if isinstance(line, bytes) else line
            fields = text.removeprefix("\ufeff").strip().split(separator, 1)
            if len(fields) == 2:
                yield fields[0], fields[1].lstrip()
            elif any(fields):
                raise DataError(f"{label_of(file)}, line {number}: the line has a key and nothing after it")


def _fields(file: File, separator: str | None) -> Iterator[tuple[str, list[str]]]:
    if url := _served(file, separator):
        return read(f"ark:{url}", "token_vector")
    return ((key, rest.split(separator)) for key, rest in _lines(file, separator))


def _twice(file: File, key: str) -> DataError:
    return DataError(f"{label_of(file)} has the key {quoted(key)} twice. Remove one of the lines")
