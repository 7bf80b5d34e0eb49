"""Jobs under injected faults, which count wrong values: `python -m tests.soak`, a part of `make soak`."""

import logging
import random
import shutil
import signal
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import click

import kio_client as kio
from tests.soak.cluster import Cluster
from tests.soak.jobs import ARCHIVES, JOBS, Job

WRONG, NEEDLESS = "wrong values", "needless errors"
COLUMNS = ("jobs", "values checked", "kills", "bits flipped on the wire", "jobs refused", NEEDLESS, WRONG)
KINDS = {kind.__name__: kind for kind in JOBS}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--seed", default=0, help="Of the first job. Each further job takes the next.")
@click.option("--jobs", type=click.IntRange(1), default=100)
@click.option("--only", type=click.Choice(list(KINDS)), help="One kind of job, in place of each in turn.")
@click.option("--indexes/--no-indexes", default=True, help="Without them, the run must find wrong values.")
def main(seed, jobs, only, indexes):
    """Run jobs whose data changes, while bits flip on the wire and servers are killed and restarted.

    A job's seed decides its faults and when they come, though not how the threads and servers interleave.
    The exit status is 1 if a value was wrong, or if a job failed while a server still had its data.
    """
    logging.getLogger("kio").setLevel(logging.ERROR)
    counts = defaultdict(Counter)
    with tempfile.TemporaryDirectory(prefix="kio-faults-") as folder, ExitStack() as stack:
        cluster = Cluster(Path(folder), stack)
        for number in range(seed, seed + jobs):
            kind = KINDS[only] if only else JOBS[number % len(JOBS)]
            job = Job(cluster, f"seed{number}", random.Random(number), indexes)
            with cluster.for_one_job(counts[kind.__name__]):
                counts[kind.__name__] += run(kind, job)
            for data in (job.folder, job.copy):
                shutil.rmtree(data, ignore_errors=True)

    click.echo(f"| Job | {' | '.join(COLUMNS)} |\n|---|{'---:|' * len(COLUMNS)}")
    for name, found in counts.items():
        click.echo(f"| {name} | {' | '.join(f'{found[column]:,}' for column in COLUMNS)} |")
    total = sum(counts.values(), Counter())
    if faults := [f"{total[name]:,} {name}" for name in (WRONG, NEEDLESS) if total[name]]:
        raise click.ClickException("; ".join(faults))


def run(kind, job):
    counts, rng, cluster = Counter(jobs=1), job.rng, job.cluster

    def kill():
        counts["kills"] += 1
        cluster.kill(rng.choice(job.servers), rng.random() / 2)

    job.at(rng.randrange(1, ARCHIVES), kill)
    for _ in range(6):
        job.at(rng.randrange(1, ARCHIVES), lambda: cluster.flip_soon(rng.choice(job.servers), rng))
    try:
        for number, is_right in enumerate(kind(job), 1):
            counts["values checked"] += 1
            counts[WRONG] += not is_right
            for when, event in job.events:
                if when == number:
                    event()
    except kio.KioError as error:
        names_a_change = isinstance(error, kio.ChangedError | kio.StorageError) or "other data" in str(error)
        if job.may_be_refused and names_a_change:
            counts["jobs refused"] += 1
        else:
            counts[NEEDLESS] += 1
            click.echo(f"{job.name}, {kind.__name__}: {type(error).__name__}: {error}", err=True)
    if counts[WRONG]:
        click.echo(f"{job.name}, {kind.__name__}: {counts[WRONG]} wrong values", err=True)
    return counts


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended
    main(prog_name="python -m tests.soak")
