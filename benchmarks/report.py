"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from statistics import median

from benchmarks.results import Result
from benchmarks.rows import Row, rows
from benchmarks.workload import Section

_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ"))
_SLOWEST = 5
_LEGEND = (
    "Figures are medians. Speed is the peer's time over kio's, cost and rate are kio's figure over the"
    ' peer\'s, and brackets hold the lowest and the highest round. "Library" is kaldi_native_io.'
)


def report(sections: Sequence[Section], results: Mapping[str, Result], scale: float, targets: bool) -> str:
    """With `targets`, every row and whether it met its target. Without, the form that the manual has."""
    shown = [results[each.name] for section in sections for each in section.workloads if each.name in results]
    parts = [*dict.fromkeys(result.machine for result in shown), _LEGEND]
    parts += dict.fromkeys(note for result in shown for note in result.notes)
    if scale != 1:
        parts.append(f"**Measured at {scale:g} times the full sizes.**")
    for section in sections:
        if found := list(rows(section, results)):
            compared = any(row.peer or row.figure.target for row in found)
            parts += [f"### {section.title}", section.note]
            if section.summarized and not targets:
                summary, found = _summarized(found)
                parts.append(summary)
            parts.append(_comparison(found, targets) if compared else _grid(found))
    return "\n\n".join(parts)


def _summarized(found: list[Row]) -> tuple[str, list[Row]]:
    ranked = sorted(((row.ratio.middle, row) for row in found if row.ratio), key=itemgetter(0))
    speeds = [speed for speed, _ in ranked]
    summary = (
        f"Over {len(speeds)} measurements, kio has {digits(speeds[0])} to {digits(speeds[-1])} times its"
        f" peer's speed, and {digits(median(speeds))} times at the median. These are the slowest."
    )
    return summary, [row for _, row in ranked[:_SLOWEST]]


def _comparison(found: list[Row], targets: bool) -> str:
    others = [*dict.fromkeys(name for row in found for name in _others(row))]
    lines = [
        [
            row.title,
            _amount(row.ours.middle, row.figure.unit) if row.ratio else _ours_with_spread(row),
            f"{_amount(row.of(row.peer).middle, row.figure.unit)} ({row.peer})" if row.peer else "",
            _ratio(row),
            *([_target(row), {True: "yes", False: "**no**", None: ""}[row.met]] if targets else []),
            *(
                _amount(row.of(name).middle, row.figure.unit) if name in _others(row) else ""
                for name in others
            ),
        ]
        for row in found
    ]
    return _table(["Work", "kio", "Peer", "Ratio", *(["Target", "Met"] if targets else []), *others], lines)


def _grid(found: list[Row]) -> str:
    """A line for each workload, and a column for each figure."""
    lines = groupby(found, lambda row: row.workload.title)
    headings = ["Work", *(figure.title for figure in found[0].workload.figures)]
    return _table(headings, ([title, *map(_ours_with_spread, cells)] for title, cells in lines))


def _table(headings: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *lines])


def _others(row: Row) -> list[str]:
    return [other.name for other in row.workload.others if other.name in row.series]


def _ratio(row: Row) -> str:
    if not (ratio := row.ratio):
        return ""
    return f"{digits(ratio.middle)}x {row.figure.ratio} ({digits(ratio.low)} to {digits(ratio.high)})"


def _target(row: Row) -> str:
    if (target := row.figure.target) is None:
        return ""
    if not row.figure.ratio:
        return f"< {_amount(target, row.figure.unit)}"
    return f"{'≤' if row.figure.ratio == 'cost' else '≥'} {target:g}x"


def _ours_with_spread(row: Row) -> str:
    middle, low, high = row.ours
    factor = _prefix(middle)[0]
    return f"{_amount(middle, row.figure.unit)} ({digits(low / factor)} to {digits(high / factor)})"


def _amount(value: float, unit: str) -> str:
    factor, prefix = _prefix(value)
    return f"{digits(value / factor)} {prefix}{' ' * (prefix != '' and len(unit) > 3)}{unit}"


def _prefix(value: float) -> tuple[float, str]:
    return next((each for each in _PREFIXES if value >= each[0]), (1, ""))


def digits(number: float) -> str:
    """About three significant ones, and never an exponent."""
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f}"
