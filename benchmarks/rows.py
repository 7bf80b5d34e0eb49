"""From samples to medians, ratios and verdicts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from benchmarks.results import Result
from benchmarks.workload import Figure, Section, Workload


class Spread(NamedTuple):
    middle: float
    low: float
    high: float


@dataclass(frozen=True)
class Row:
    workload: Workload
    figure: Figure
    series: dict[str, list[float]]
    """The figure in each round, by contender."""

    @property
    def title(self) -> str:
        return ": ".join(filter(None, (self.workload.title, self.figure.title)))

    @property
    def peer(self) -> str | None:
        """The best of the peers that ran."""
        names = [peer.name for peer in self.workload.peers if peer.name in self.series]
        best = max if self.figure.ratio == "rate" else min
        return best(names, key=lambda name: median(self.series[name]), default=None)

    @property
    def ours(self) -> Spread:
        return self.of(self.workload.ours.name)

    def of(self, name: str) -> Spread:
        return Spread(median(self.series[name]), min(self.series[name]), max(self.series[name]))

    @property
    def ratio(self) -> Spread | None:
        """That of the medians, with the lowest and the highest that a single round had."""
        if not (self.peer and self.figure.ratio):
            return None
        ours, theirs = self.series[self.workload.ours.name], self.series[self.peer]
        above, below = (theirs, ours) if self.figure.ratio == "speed" else (ours, theirs)
        rounds = [a / b for a, b in zip(above, below, strict=True)]
        return Spread(median(above) / median(below), min(rounds), max(rounds))

    @property
    def met(self) -> bool | None:
        """None if there is no target, or the peer that it speaks of did not run."""
        target, ratio = self.figure.target, self.ratio
        if target is None or (self.figure.ratio and not ratio):
            return None
        if not ratio:
            return self.ours.middle < target
        return ratio.middle <= target if self.figure.ratio == "cost" else ratio.middle >= target


def rows(section: Section, results: Mapping[str, Result]) -> Iterator[Row]:
    for workload in section.workloads:
        for figure in workload.figures if workload.name in results else ():
            samples = results[workload.name].samples
            names = [name for name in samples if figure.metric in samples[name][0]]
            series = {name: [each[figure.metric] for each in samples[name]] for name in names}
            yield Row(workload, figure, series)
