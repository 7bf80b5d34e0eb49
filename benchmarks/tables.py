"""The tables that are measured on. kaldi_native_io writes each once, from a seed, and it is kept."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from types import ModuleType
from typing import Any

import kaldi_native_io as library
import numpy as np

from benchmarks import values

RECIPE_VERSION = 1
"""Raise it when the values change, so that kept tables are made again."""

Entries = Iterable[tuple[str, Any]]
Source = Callable[[np.random.Generator], values.Values]


@dataclass(frozen=True)
class Table:
    folder: Path
    kind: str
    count: int
    source: Source
    text: bool = False

    @property
    def stem(self) -> str:
        """The kind's part in the names of its classes."""
        return self.kind.title().replace("_", "")

    @property
    def compressed(self) -> bool:
        return self.kind == "compressed_matrix"

    @property
    def read_kind(self) -> str:
        return "float_matrix" if self.compressed else self.kind

    @property
    def read_stem(self) -> str:
        return replace(self, kind=self.read_kind).stem

    def path(self, form: str) -> Path:
        """`form` is "ark" or "scp"."""
        return self.folder / f"table.{form}"

    def rspecifier(self, form: str) -> str:
        return f"{form}:{self.path(form)}"

    def keys(self) -> list[str]:
        return list(islice(values.keys(), self.count))

    def shuffled_keys(self) -> list[str]:
        keys = self.keys()
        return [keys[row] for row in np.random.default_rng(0).permutation(self.count).tolist()]

    def originals(self, module: ModuleType) -> Iterator[tuple[str, Any]]:
        """What the table is written from, in the classes of `module`: kaldi_native_io or kio_client."""
        for key, value in zip(self.keys(), self.source(np.random.default_rng(0)), strict=False):
            if self.kind == "wave":
                yield key, module.WaveData(values.SAMPLE_RATE, value)
            elif self.kind == "htk_matrix":
                yield key, (value, module.HtkHeader(len(value), 100_000, value[0].nbytes, 7))
            else:
                yield key, value

    def write(self, module: ModuleType, entries: Entries, forms: str = "ark,scp") -> None:
        """Writes `entries` with the writer class that `module` has for the kind."""
        paths = ",".join(str(self.path(form)) for form in forms.split(","))
        with getattr(module, f"{self.stem}Writer")(f"{forms}{',t' * self.text}:{paths}") as writer:
            if self.compressed:
                for key, value in entries:
                    writer.write(key, value, module.CompressionMethod.kAutomaticMethod)
            else:
                for key, value in entries:
                    writer.write(key, value)

    def read(self, form: str = "scp") -> Entries:
        """The entries as the library reads them. Its arrays last only until the next entry."""
        reader: Entries = getattr(library, f"Sequential{self.read_stem}Reader")(self.rspecifier(form))
        return reader

    def look_up(self, keys: Iterable[str]) -> Entries:
        """As `read`, for these keys."""
        reader = getattr(library, f"RandomAccess{self.read_stem}Reader")(self.rspecifier("scp"))
        return ((key, reader[key]) for key in keys)

    def make(self) -> None:
        """Writes the files, unless they are there."""
        # Scripts hold absolute paths, so a table that has moved is made again.
        stamp, recipe = self.folder / "recipe", f"{RECIPE_VERSION} {self.count} {self.folder}\n"
        if not stamp.exists() or stamp.read_text() != recipe:
            self.clear()
            self._fill()
            self.sync()
            stamp.write_text(recipe)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def sync(self) -> None:
        for descriptor in _opened([*self.folder.iterdir(), self.folder]):
            os.fsync(descriptor)

    def evict(self) -> None:
        """Drops the files from the page cache."""
        for descriptor in _opened(self.folder.iterdir()):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def _fill(self) -> None:
        self.write(library, self.originals(library))


class WavTable(Table):
    """Its script names a WAV file for each key, as a wav.scp does."""

    def _fill(self) -> None:
        super()._fill()
        self.path("scp").write_text("".join(f"{key} {self.folder / key}.wav\n" for key in self.keys()))
        with library.WaveWriter(self.rspecifier("scp")) as writer:
            for key, wave in self.originals(library):
                writer.write(key, wave)


class LongScript(Table):
    """Its script has `count` lines, which share the entries of a short archive."""

    def _fill(self) -> None:
        self.write(library, islice(self.originals(library), 1000))
        places = [line.partition(" ")[2] for line in self.path("scp").read_text().splitlines()]
        with self.path("scp").open("w") as script:
            script.writelines(f"{key} {place}\n" for key, place in zip(self.keys(), cycle(places)))


def spans(script: Path) -> list[tuple[str, int, int]]:
    """For a script of one whole archive: each key, and the offsets at which its value starts and ends."""
    lines = [line.split(" ", 1) for line in script.read_text().splitlines()]
    starts = [int(place.rpartition(":")[2]) for _, place in lines]
    ends = [start - len(key) - 1 for (key, _), start in zip(lines[1:], starts[1:], strict=True)]
    ends.append(script.with_suffix(".ark").stat().st_size)
    return [(key, start, end) for (key, _), start, end in zip(lines, starts, ends, strict=True)]


def _opened(paths: Iterable[Path]) -> Iterator[int]:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
