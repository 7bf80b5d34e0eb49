"""Batches of so many different speakers, with so many utterances of each.

Each speaker's utterances are shuffled and cut into groups. The groups fill a grid that has a row for each
batch and a column for each speaker in a batch. What does not fit is left out, and differs in each epoch.

Saved cursors point into this order. A change to it needs a new STATE_VERSION in _schedule.py.
"""

from __future__ import annotations

from bisect import bisect_left

import numpy as np

from kio_client.core.batch import Indices
from kio_client.core.rng import draws
from kio_client.training._planning.plan import Plan, shuffled


def plan_speakers(
    labels: Indices, repeats: Indices, speakers: int, per_speaker: int, seed: int, epoch: int
) -> Plan:
    """`labels` numbers the speaker of each utterance. The plan has as many batches as can be formed."""
    labels = shuffled(int(labels.max(initial=0)) + 1, "speakers", seed, epoch)[labels]
    # A speaker's repeats come after all of its first occurrences, so that a group seldom has both.
    by_speaker = np.lexsort((draws(len(labels), "groups", seed, epoch), repeats, labels))
    sizes = np.bincount(labels)
    batches = most_batches(sizes // per_speaker, speakers)
    groups = np.minimum(sizes // per_speaker, batches)

    owners = np.repeat(np.arange(len(sizes)), groups)
    numbers = np.arange(len(owners)) - (groups.cumsum() - groups)[owners]
    starts = (sizes.cumsum() - sizes)[owners] + numbers * per_speaker
    kept = np.sort(shuffled(len(owners), "surplus", seed, epoch)[: batches * speakers])
    grid = _grid(owners[kept].reshape(speakers, batches), seed, epoch)
    order = by_speaker[starts[kept][grid][..., None] + np.arange(per_speaker)]
    return Plan(order.ravel(), np.arange(1, batches + 1) * speakers * per_speaker, drop_last=True)


def in_groups(labels: Indices, per_speaker: int, source: int, seed: int) -> Indices:
    """An order of a dataset in which any stretch consists of groups of one speaker's utterances.

    A mixture walks a dataset in this order. A stretch of single utterances would have too few of each speaker
    to fill its groups, and the dataset would lose its share.
    """
    by_speaker = np.lexsort((draws(len(labels), "walked groups", source, seed), labels))
    places, speakers = np.arange(len(labels)), labels[by_speaker]
    group_starts = places - (places - speakers.searchsorted(speakers)) % per_speaker
    turns = shuffled(len(labels), "walked turns", source, seed)[group_starts]
    return by_speaker[np.argsort(turns, kind="stable")]


def most_batches(groups: Indices, speakers: int) -> int:
    """How many batches the speakers' `groups` can fill, given that a batch takes one group of a speaker."""
    candidates = range(1, int(groups.sum()) // speakers + 1)
    return bisect_left(candidates, True, key=lambda n: bool(np.minimum(groups, n).sum() < n * speakers))


def _grid(owners: Indices, seed: int, epoch: int) -> Indices:
    """For each batch, the numbers of its groups. `owners` has the speaker of each group, column by column.

    A speaker's groups are adjacent, and at most a column long. So each column can be shuffled on its own,
    except that a speaker who runs on from the column before must avoid the batches that it has there.
    """
    columns, batches = owners.shape
    grid = np.empty((batches, columns), np.int64)
    for column in range(columns if batches else 0):
        rows = shuffled(batches, "column", column, seed, epoch)
        if column:
            first = owners[column, 0]
            free = np.flatnonzero(owners.flat[grid[rows, column - 1]] != first)
            chosen = free[: np.count_nonzero(owners[column] == first)]
            rows = np.concatenate([rows[chosen], np.delete(rows, chosen)])
        grid[rows, column] = np.arange(column * batches, (column + 1) * batches)
    return grid
