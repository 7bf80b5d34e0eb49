"""The command line."""

from __future__ import annotations

import multiprocessing
import secrets
import signal
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import click
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.servers import Server, running
from benchmarks.soak import clients, corpus, usage

_PROCESSES = 4
_KILL_AT = 0.2
_SETTLING_SECONDS = 3
_PATIENCE_SECONDS = 120
# Low enough that clients have to back off.
_FLAGS = ("--workers", 2, "--max-streams", 12, "--max-inflight-bytes", "32MiB", "--log-level", "error")


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--seconds", type=click.IntRange(10), default=300, help="Under a minute, little settles.")
@click.option("--clients", "count", type=click.IntRange(_PROCESSES), default=64)
def main(seconds: int, count: int) -> None:
    """Keep a server of two workers under load, kill one of them, and print Markdown tables.

    The exit status is 1 if a value was wrong, a call failed, the worker was not replaced, a call was left
    behind, or memory, descriptors or threads did not level off.
    """
    with tempfile.TemporaryDirectory(prefix="kio-soak-") as folder:
        root, tokens, port = Path(folder), [secrets.token_hex() for _ in range(count)], _free_port()
        corpus.make(root)
        (root / "tokens").write_text("".join(f"{token} read-write\n" for token in tokens))
        flags = ("--token-file", root / "tokens", "--writable", corpus.UPLOADS, "--metrics-port", port)
        with running("kio_server.cli", "serve", root, "--port", 0, *flags, *_FLAGS) as server:
            counts, periods = _soak(server, root, tokens, seconds)
            time.sleep(_SETTLING_SECONDS)
            metrics = _scrape(port)

    click.echo(f"{count} clients for {seconds} s. A worker was killed at {_KILL_AT * seconds:.0f} s.")
    totals = {name: counts[name] for name in clients.COUNTS}
    totals["calls turned away by overload"] = metrics["kio_errors_total UnavailableError"]
    _print_table(["", "Count"], totals.items())
    ends = [seconds * (number + 1) / len(periods) for number in range(len(periods))]
    rows = [(end, *period.values()) for end, period in zip(ends, periods, strict=True)]
    _print_table(["median, until second", *periods[0]], rows)

    faults = [f"{counts[name]} {name}" for name in (clients.WRONG, clients.FAILED) if counts[name]]
    faults += [f"{name} did not level off" for name in usage.still_growing(periods)]
    due = {"workers": 2, "worker_deaths_total": 1, "active_streams": 0, "inflight_bytes": 0}
    for name, right in (due | {"errors_total KioError": 0}).items():
        if (found := metrics[f"kio_{name}"]) != right:
            faults.append(f"kio_{name} ends at {found}, not {right}")
    if faults:
        raise click.ClickException("; ".join(faults))


def _soak(
    server: Server, root: Path, tokens: list[str], seconds: int
) -> tuple[Counter[str], list[usage.Usage]]:
    context, parent = multiprocessing.get_context("spawn"), psutil.Process(server.pid)
    ready = context.Barrier(_PROCESSES + 1)
    with context.Pool(_PROCESSES, clients.prepare, (root, ready)) as pool:
        ready.wait(_PATIENCE_SECONDS)
        now = time.monotonic()
        plan = clients.Plan(server.address, now + _KILL_AT * seconds, now + seconds)
        shares = [(plan, tokens[number::_PROCESSES]) for number in range(_PROCESSES)]
        outcome = pool.starmap_async(clients.run, shares, chunksize=1)
        hosts = [psutil.Process(child.pid) for child in multiprocessing.active_children()]
        samples, victims = [], parent.children()[:1]
        while (now := time.monotonic()) < plan.end and not outcome.ready():
            if victims and now > plan.kill:
                victims.pop().kill()
            samples.append(
                usage.measure("server", [parent, *parent.children()]) | usage.measure("clients'", hosts)
            )
            time.sleep(0.25)
        # A client that hangs, or whose process has crashed, ends the run with an error.
        return sum(outcome.get(_PATIENCE_SECONDS), Counter()), usage.by_period(samples)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _scrape(port: int) -> dict[str, int]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([name, *labels.values()]): int(value) for name, labels, value, *_ in samples}


def _print_table(heads: list[str], rows: Iterable[Iterable[str | float]]) -> None:
    click.echo(f"\n| {' | '.join(heads)} |\n|---|{'---:|' * (len(heads) - 1)}")
    for row in rows:
        click.echo(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:,.0f}' for cell in row)} |")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is ended
    main(prog_name="python -m benchmarks.soak")
