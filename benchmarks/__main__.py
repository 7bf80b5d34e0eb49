"""The command line."""

from __future__ import annotations

import signal
import time
import traceback
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import click

from benchmarks import results, rounds
from benchmarks.report import report
from benchmarks.workload import Section, Workload
from benchmarks.workloads import Data, sections


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies every size.")
@click.option("--repeat", type=click.IntRange(1), default=5, help="Timed rounds, after one to warm up.")
@click.option(
    "--data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="build/bench",
    help="Keeps the tables and results.json, in a folder for each scale.",
)
@click.option(
    "--peers",
    type=click.Choice(["all", "main", "none"]),
    default="all",
    help="main: no further columns. none: kio alone for a profiler, neither checked nor recorded.",
)
@click.option("--list", "listing", is_flag=True, help="Print the names, and run nothing.")
@click.option("--report", "reporting", is_flag=True, help="Print the recorded results, and run nothing.")
@click.option(
    "--targets", is_flag=True, help="With --report: print every row with its target, as a run does."
)
@click.option(
    "--chart",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the recorded results to a .png or .svg, and run nothing.",
)
def main(
    names: Sequence[str],
    scale: float,
    repeat: int,
    data: Path,
    peers: str,
    listing: bool,
    reporting: bool,
    targets: bool,
    chart: Path | None,
) -> None:
    """Measure kio against its peers, and print Markdown tables.

    NAME is a workload, a section or a pattern such as '*Wave*'; with none, everything runs. The exit status
    is 1 if a workload failed or gave a wrong value. A missed target is no failure.
    """
    folder = data / f"scale-{scale:g}"
    chosen, path = _choose(sections(Data(folder, scale)), names), folder / "results.json"
    if listing:
        for section in chosen:
            click.echo(f"{section.name}: {' '.join(workload.name for workload in section.workloads)}")
    elif reporting or chart:
        _show(chosen, path, scale, reporting, targets, chart)
    else:
        workloads = [workload for section in chosen for workload in section.workloads]
        measured = _run(workloads, repeat, peers, path)
        click.echo(report(chosen, measured, scale, targets=True))
        if failed := [workload.name for workload in workloads if workload.name not in measured]:
            raise click.ClickException(f"these failed: {' '.join(failed)}")


def _choose(everything: list[Section], patterns: Sequence[str]) -> list[Section]:
    def matching(pattern: str) -> set[str]:
        found = {
            workload.name
            for section in everything
            for workload in section.workloads
            if pattern == section.name or fnmatchcase(workload.name, pattern)
        }
        if not found:
            raise click.UsageError(f"no workload or section is named {pattern!r}; --list gives the names")
        return found

    wanted = {name for pattern in patterns or ["*"] for name in matching(pattern)}
    return [
        section._replace(workloads=workloads)
        for section in everything
        if (workloads := [workload for workload in section.workloads if workload.name in wanted])
    ]


def _run(workloads: list[Workload], repeat: int, peers: str, path: Path) -> dict[str, results.Result]:
    """The results of those that did not fail."""
    rounds.use_defaults()
    path.parent.mkdir(parents=True, exist_ok=True)
    machine, measured = results.machine(), {}
    for number, workload in enumerate(workloads, 1):
        click.echo(f"[{number}/{len(workloads)}] {workload.name} ", nl=False, err=True)
        started = time.monotonic()
        rivals = {"all": [*workload.peers, *workload.others], "main": workload.peers, "none": []}[peers]
        notes = sorted({rival.absence() for rival in rivals} - {""})
        contenders = [workload.ours, *(rival for rival in rivals if not rival.absence())]
        try:
            samples = rounds.measure(workload, contenders, repeat, checked=peers != "none")
        except Exception:
            traceback.print_exc()
        else:
            measured[workload.name] = results.Result(samples, machine, notes)
            click.echo(f"took {time.monotonic() - started:.1f} s", err=True)
        if peers != "none":
            results.record(path, workload.name, measured.get(workload.name))
    return measured


def _show(
    chosen: list[Section], path: Path, scale: float, reporting: bool, targets: bool, chart: Path | None
) -> None:
    if not (recorded := results.load(path)):
        raise click.ClickException(f"{path} holds no results: run with this --scale and --data first")
    if reporting:
        click.echo(report(chosen, recorded, scale, targets))
    if chart:
        from benchmarks.chart import draw

        try:
            draw(chosen, recorded, scale, chart)
        except (OSError, ValueError) as error:
            raise click.ClickException(f"{chart}: {error}") from None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended
    main(prog_name="python -m benchmarks")
