"""The terms in which a workload is declared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from benchmarks.contenders.base import Contender


class Figure(NamedTuple):
    """One row of the report. Less is better, unless its ratio is a rate."""

    metric: str
    """Its name in a sample."""
    unit: str
    ratio: Literal["speed", "cost", "rate", ""] = ""
    """Speed is the peer's figure over kio's, and cost and rate are kio's over the peer's."""
    target: float | None = None
    """The least speed or rate, or the most cost. With no ratio, what kio's figure must stay under."""
    title: str = ""


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    figures: Sequence[Figure]
    ours: Contender
    peers: Sequence[Contender] = ()
    """The ratio is to the best of these."""
    others: Sequence[Contender] = ()
    """Further columns."""
    cold: bool = False
    """The files are dropped from the page cache before each pass."""
    first_pass: bool = False
    """Each pass is the first of a new process, with a new server. Memory can only be measured so."""
    long: bool = False
    """It gets as few rounds as further columns do."""


class Section(NamedTuple):
    name: str
    title: str
    note: str
    workloads: list[Workload]
    charted: bool = False
    summarized: bool = False
    """The manual gives only the range of its speeds, and its slowest rows."""
