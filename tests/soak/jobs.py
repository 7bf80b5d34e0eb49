"""One kind of job for each way in which wrong data has been served.

A job writes its data, opens it, and then yields whether each value that it reads is right. It schedules its
fault with `job.at`, and the run adds flipped bits, kills and restarts.
"""

import os
import shutil

import numpy as np

import kio_client as kio
from tests.soak.cluster import COPY, FIRST, TWIN
from tests.support.archives import matrices, write_table
from tests.support.indexes import flip_bit, offset_in, write_wave
from tests.support.servers import run_kio

OPTIONS = kio.Options(silence_timeout=3, connect_timeout=30, retry_timeout=30)

ARCHIVES = 300
"""A version samples only every second of so many, and the faults go to the others."""
PINNED_FILES = 10_000


class Job:
    def __init__(self, cluster, name, rng, with_indexes):
        self.cluster, self.name, self.rng, self.with_indexes = cluster, name, rng, with_indexes
        self.folder, self.copy = cluster.shared / name, cluster.copied / name
        self.folder.mkdir()
        self.servers = []
        self.events = []
        """Each is the number of values after which it happens, and a function."""
        self.may_be_refused = False
        """Whether an error is a right outcome, since no server may have the data that the job opened."""

    def url(self, *servers):
        self.servers = servers
        return f"{self.cluster.url(*servers)}/{self.name}"

    def at(self, values, event):
        self.events.append((values, event))


def rewritten_on_shared_storage(job):
    table, _ = write_features(job.folder, seed=1)
    url = job.url(FIRST, TWIN)

    def rewrite():
        job.may_be_refused = True
        write_features(job.folder, seed=2, only_unsampled=True)
        if job.rng.random() < 0.5:
            job.cluster.kill(TWIN)
            job.cluster.wait_for_restart()
        else:  # another job, which makes that server open the table anew
            kio.open(f"{job.cluster.url(TWIN)}/{job.name}/feats.scp", options=OPTIONS)

    job.at(job.rng.randrange(1, ARCHIVES), rewrite)
    return job.rng.choice(READERS)(url, table, job.rng)


def damaged_on_the_wire(job):
    table, _ = write_features(job.folder, seed=1)
    url, rng = job.url(FIRST), job.rng
    yield from rng.choice(READERS)(url, table, rng)
    job.cluster.wait_for_restart()
    entries = dict(rng.sample(list(table.items()), 20))
    for number in range(4):
        path = job.folder / f"upload{number}.ark"
        job.cluster.flip_upload(FIRST, rng.randrange(8 * 200_000))
        try:
            with kio.create(f"{url}/{path.name}", "float_matrix", options=OPTIONS) as upload:
                for key, value in entries.items():
                    upload[key] = value
        except kio.UnavailableError:
            if not path.exists():  # else only the answer was lost
                continue
        yield from compared(kio.read(path, "float_matrix"), entries)


def replaced_past_the_pinned_files(job):
    waves = {f"rec{n:03}": write_wave(job.folder / f"rec{n:03}.wav", 2000, seed=n) for n in range(ARCHIVES)}
    unread = [f"unread{n} unread{n}.wav\n" for n in range(PINNED_FILES)]
    (job.folder / "wav.scp").write_text("".join(unread + [f"{key} {key}.wav\n" for key in waves]))

    def replace():
        job.may_be_refused = True
        for key in job.rng.sample(list(waves), 20):
            write_wave(job.folder / "new.wav", 2000, seed=ARCHIVES)
            (job.folder / "new.wav").replace(job.folder / f"{key}.wav")

    job.at(job.rng.randrange(1, ARCHIVES // 2), replace)
    audio = kio.open(f"{job.url(FIRST, TWIN)}/wav.scp", "wave", options=OPTIONS)
    return compared(((key, audio[key].data[0]) for key in waves), waves)


def stale_copy(job):
    table, _ = write_features(job.folder, seed=1)
    job.copy.mkdir()
    write_features(job.copy, seed=2)
    url = job.url(FIRST, COPY)
    job.at(job.rng.randrange(1, ARCHIVES), lambda: job.cluster.kill(FIRST, 0.3))
    if job.rng.random() < 0.5:
        return job.rng.choice(READERS)(url, table, job.rng)
    job.may_be_refused = True  # the job may open the copy while the first server is down
    return batches(url, table, job.rng, resume_after=job.rng.randrange(1, ARCHIVES))


def changed_behind_the_stamps(job):
    """Rot or an overwrite that keeps the mtime, before the job or during it, on one copy or on both."""
    table, lines = write_features(job.folder, seed=1)
    if job.with_indexes:
        run_kio("index", "feats.scp", cwd=job.folder, check=True)
    shutil.copytree(job.folder, job.copy)
    rng, unsampled = job.rng, [line for line in lines if int(line.split()[1].partition(".")[0]) % 2]

    def rot(folder):
        for line in rng.sample(unsampled, 40):
            flip_bit(folder / line.split()[1].partition(":")[0], offset_in(line) + rng.randrange(15, 5000))

    def overwrite(folder):
        statuses = {path: path.stat() for path in folder.glob("*.ark")}
        write_features(folder, seed=2, only_unsampled=True)
        for path, status in statuses.items():
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    folders = rng.choice([[job.folder], [job.copy], [job.folder, job.copy]])
    job.may_be_refused = len(folders) == 2
    for folder in folders:
        spoil = rng.choice([rot, overwrite])
        if rng.random() < 0.3:
            spoil(folder)
        else:
            job.at(rng.randrange(1, ARCHIVES), lambda spoil=spoil, folder=folder: spoil(folder))
    url = job.url(FIRST, COPY)
    if rng.random() < 0.5:
        return rng.choice(READERS)(url, table, rng)
    return batches(url, table, rng, resume_after=rng.randrange(1, ARCHIVES))


JOBS = (
    rewritten_on_shared_storage,
    damaged_on_the_wire,
    replaced_past_the_pinned_files,
    stale_copy,
    changed_behind_the_stamps,
)


def write_features(folder, seed, only_unsampled=False):
    """Returns the table and its script's lines. Every seed gives files of the same sizes."""
    table, lines = matrices(2 * ARCHIVES, rows=40, cols=80, seed=seed), []
    entries = list(table.items())
    for number in range(1, ARCHIVES, 2) if only_unsampled else range(ARCHIVES):
        lines += write_table(folder / f"{number}.ark", dict(entries[2 * number : 2 * number + 2]))
    if not only_unsampled:
        (folder / "feats.scp").write_text("".join(lines))
    return table, lines


def compared(entries, table):
    """Whether each value is right. A key that is unknown, repeated or never comes is a wrong value too."""
    due = dict(table)
    for key, value in entries:
        yield key in due and np.array_equal(value, due.pop(key))
    yield from [False] * len(due)


def stream(url, table, rng):
    return compared(kio.read(f"{url}/feats.scp", "float_matrix", options=OPTIONS), table)


def lookups(url, table, rng):
    def entries():
        feats, keys = kio.open(f"{url}/feats.scp", options=OPTIONS), rng.sample(list(table), len(table))
        while keys:
            some = [keys.pop() for _ in range(min(rng.choice([1, 8]), len(keys)))]
            yield from zip(some, feats.get_many(some), strict=True)

    return compared(entries(), table)


def batches(url, table, rng, resume_after=None):
    """With `resume_after`, the job starts anew from its state once it has read that many utterances."""
    seed = rng.randrange(1000)

    def new_loader():
        return kio.Dataset(url, options=OPTIONS).batches(batch_size=8, seed=seed)

    def entries(loader, most):
        for batch in loader:
            for key, padded, length in zip(batch.keys, batch["feats"], batch.lengths["feats"], strict=True):
                yield key, padded[:length]
            if (most := most - len(batch.keys)) <= 0:
                return

    def resumed():
        first = new_loader()
        yield from entries(first, resume_after)
        second = new_loader()
        second.load_state_dict(first.state_dict(), strict=True)
        yield from entries(second, len(table))

    return compared(resumed() if resume_after else entries(new_loader(), len(table)), table)


READERS = (stream, lookups, batches)
