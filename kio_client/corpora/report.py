"""What a join left out, and why."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Indices
from kio_client.core.errors import DataError
from kio_client.core.keys import quoted, to_text, to_texts
from kio_client.kernels import Strings

Faults = Mapping[str, NDArray[np.bool_]]
"""For each reason to leave an utterance out, the rows that it holds for."""

_EXAMPLES = 3
_LOOK_ALIKE_SEARCH = 20_000


@dataclass(frozen=True, slots=True)
class Problem:
    """A reason to leave keys out, how many it holds for, and the first few of them."""

    reason: str
    count: int
    examples: tuple[str, ...]

    def __str__(self) -> str:
        more = ", ..." if self.count > len(self.examples) else ""
        return f"{self.count:,} {self.reason}: {', '.join(map(quoted, self.examples))}{more}"


@dataclass(frozen=True, slots=True)
class Report:
    """How many keys were kept and dropped. A key with two problems is dropped once, and counts in both."""

    kept: int = 0
    dropped: int = 0
    problems: tuple[Problem, ...] = ()
    hints: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kept:,} kept, {self.dropped:,} dropped{self._details()}"

    def _details(self) -> str:
        return "".join(f"\n  {line}" for line in (*self.problems, *self.hints))


def drop_faulty(
    keys: Strings, rows: Indices, faults: Faults, drop: bool, before: Report
) -> tuple[Indices, Report]:
    """The rows with no fault, and `before` extended by the others. Without `drop`, a fault is a DataError."""
    problems = []
    sound = np.ones(len(rows), np.bool_)
    for reason, mask in faults.items():
        if len(faulty := rows[mask[rows]]):
            problems.append(Problem(reason, len(faulty), tuple(to_texts(keys.take(faulty[:_EXAMPLES])))))
            sound &= ~mask[rows]
    kept, lost = rows[sound], rows[~sound]
    # A misspelt key of a later table gets a row at the end, while the right spelling has an earlier row.
    suspects = np.union1d(lost[:_LOOK_ALIKE_SEARCH], lost[-_LOOK_ALIKE_SEARCH:])
    found = Report(len(kept), len(lost), tuple(problems), _look_alikes(keys.take(suspects)))
    if problems and not (drop and len(kept)):
        remedy = 'Mend the files, or pass missing="drop" to go on with' if len(kept) else "That leaves"
        raise DataError(
            f"{len(lost):,} of {len(rows):,} keys cannot be used.{found._details()}\n"
            f"{remedy} {len(kept):,} keys."
        )
    if problems:
        logging.getLogger("kio").warning("Dataset: %s", found)
    return kept, Report(
        found.kept,
        before.dropped + found.dropped,
        before.problems + found.problems,
        before.hints + found.hints,
    )


def _look_alikes(keys: Iterable[bytes]) -> tuple[str, ...]:
    seen: dict[str, bytes] = {}
    hints = []
    for key in keys:
        twin = seen.setdefault(_appearance(key), key)
        if twin != key:
            hints.append(f"{to_text(twin)!a} and {to_text(key)!a} look alike{_culprit(twin, key)}")
    return tuple(hints[:_EXAMPLES])


def _readable(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key.decode("latin-1")


def _appearance(key: bytes) -> str:
    """What a person would take the key for. Kaldi ends a key only at ASCII white space, but any looks so."""
    text = unicodedata.normalize("NFKC", _readable(key)).casefold()
    visible = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    return next(iter(visible.split()), "")


def _culprit(one: bytes, other: bytes) -> str:
    for letter in sorted(set(_readable(one)) ^ set(_readable(other))):
        if not letter.isprintable():
            return f", but one has U+{ord(letter):04X} {unicodedata.name(letter, '').lower()}".rstrip()
    return ", but differ in case, Unicode form or encoding"
