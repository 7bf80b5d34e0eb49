"""The statistics of `compute-cmvn-stats`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kio_client.core.batch import Indices
from kio_client.core.errors import BadValueError, DataError, located
from kio_client.core.keys import quoted
from kio_client.corpora.fields import Specs
from kio_client.corpora.key_lists import selected
from kio_client.kernels import Strings
from kio_client.training._operands import Scope
from kio_client.training._planning.planner import Member
from kio_client.training._saving.passes import PassSettings, chunk_starts, costs_of, in_threads
from kio_client.training._stages.base import field_of
from kio_client.values.numbers import floats

Stats = NDArray[np.float64]
"""Two rows: the sums and then the count of frames, and the sums of squares and then 0."""


def stats_of(key: bytes, feats: Any) -> Stats:
    try:
        frames = floats(feats, 2, np.float64)
    except BadValueError as error:
        raise located(error, f"key {quoted(key)}") from None
    stats = np.zeros((2, frames.shape[1] + 1))
    stats[0, :-1], stats[0, -1] = frames.sum(0), len(frames)
    stats[1, :-1] = np.einsum("ij,ij->j", frames, frames)
    if not np.isfinite(stats).all():
        raise DataError(f"key {quoted(key)}: the features hold NaN or infinity, so they have no statistics")
    return stats


class CmvnTotals:
    def __init__(self) -> None:
        self.by_group: dict[bytes, Stats] = {}
        """A group whose utterances have no frames is left out."""
        self._dim = 0

    def add(self, keys: Iterable[bytes], groups: Iterable[bytes], stats: Iterable[Stats]) -> None:
        for key, group, each in zip(keys, groups, stats, strict=True):
            if not each[0, -1]:
                continue
            dim = each.shape[1] - 1
            self._dim = self._dim or dim
            if dim != self._dim:
                raise DataError(f"key {quoted(key)} has dimension {dim}, but earlier keys have {self._dim}")
            self.by_group[group] = self.by_group.get(group, 0) + each

    def add_pass(self, member: Member, field: str, groups: Strings, settings: PassSettings) -> None:
        """Adds all utterances of `member`, each to its item of `groups`."""
        chain, rows = member

        def chunk_stats(places: Indices) -> tuple[list[bytes], list[bytes], list[Stats]]:
            keys = chain.corpus.keys.take(rows[places])
            pairs = zip(keys, chain.examples(rows[places], settings.seed, settings.epoch), strict=True)
            return keys, groups.take(places), [stats_of(key, field_of(each, field)) for key, each in pairs]

        chunks = np.split(np.arange(len(rows)), chunk_starts(costs_of(member)))
        with closing(in_threads(chunk_stats, chunks, settings.jobs)) as results:
            for result in results:
                self.add(*result)


def groups_of(member: Member, by: Scope, utt2spk: Specs | None) -> Strings:
    """For each utterance, the name of its statistics. Global ones have an empty name."""
    corpus, rows = member.chain.corpus, member.rows
    if by == "speaker":
        return corpus.speakers(rows, utt2spk)
    return selected(corpus.keys, rows) if by == "utterance" else Strings.of([b""] * len(rows))
