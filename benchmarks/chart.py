"""One picture of kio's speed against its peers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.report import digits
from benchmarks.results import Result
from benchmarks.rows import Row, Spread, rows
from benchmarks.workload import Section

_BAR, _INK, _FAINT = "#3b7dbf", "#222222", "#777777"


def draw(sections: Sequence[Section], results: Mapping[str, Result], scale: float, path: Path) -> None:
    """The format follows the suffix of `path`. Raises ValueError if no charted workload has a result."""
    lines: list[str | tuple[Row, Spread]] = []
    for section in sections:
        bars = [bar for row in rows(section, results) if (bar := _as_speed(row))]
        lines += [section.title, *bars] if section.charted and bars else []
    if not lines:
        raise ValueError("there is nothing to chart: run `remote` or `local` first")

    figure = Figure((10, 1.3 + 0.42 * len(lines)), layout="constrained")
    axes = figure.subplots()
    margin = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    extent = [0.5, 2.0]
    for y, line in enumerate(lines):
        if isinstance(line, str):
            axes.text(-0.015, y + 0.1, line, weight="bold", color=_INK, **margin)
            continue
        row, speed = line
        axes.text(-0.015, y - 0.16, row.workload.title, size=9.5, color=_INK, **margin)
        axes.text(-0.015, y + 0.22, f"against {row.peer}", size=8, color=_FAINT, **margin)
        axes.barh(y, speed.middle - 1, 0.5, left=1, color=_BAR)
        axes.plot([speed.low, speed.high], [y, y], color=_INK, linewidth=0.8)
        axes.text(1.08, y, f"{digits(speed.middle)}x", weight="bold", color=_INK, **margin)
        extent += [speed.low, speed.high]

    axes.set_xscale("log")
    ticks = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.set(xlim=(min(extent) / 1.15, max(extent) * 1.15), ylim=(len(lines) - 0.4, -0.3), yticks=[])
    axes.set_xlabel(
        "kio's speed over its peer's" + (f", at {scale:g} times the full sizes" if scale != 1 else "")
    )
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e6e6e6")
    axes.axvline(1, color=_FAINT, linewidth=0.8)
    axes.spines[["left", "right", "top"]].set_visible(False)
    keys = [Line2D([], [], label="lowest to highest round", color=_INK, linewidth=0.8)]
    axes.legend(handles=keys, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize=9)
    figure.savefig(path, dpi=130)


def _as_speed(row: Row) -> tuple[Row, Spread] | None:
    """Only figures with a target are drawn. A cost is inverted, so that further right is always better."""
    if not ((ratio := row.ratio) and row.figure.target):
        return None
    if row.figure.ratio == "speed":
        return row, ratio
    return row, Spread(1 / ratio.middle, 1 / ratio.high, 1 / ratio.low)
