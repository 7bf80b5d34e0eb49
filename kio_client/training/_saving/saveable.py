"""`save()` and `compute_cmvn()`, which datasets and mixtures share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kio_client.core.arguments import check_choice, whole
from kio_client.core.errors import DataError, MissingFileError
from kio_client.core.keys import to_text
from kio_client.core.options import Options
from kio_client.core.specifiers import PathLike
from kio_client.corpora.fields import Specs
from kio_client.tables.routing import browse, folder_sink
from kio_client.training._batchable import Batchable
from kio_client.training._operands import Scope
from kio_client.training._planning.planner import Member
from kio_client.training._planning.shares import walk
from kio_client.training._saving.cmvn_stats import CmvnTotals, groups_of
from kio_client.training._saving.data_dir import DataDirWriter, SaveSettings
from kio_client.training._saving.passes import PassSettings
from kio_client.training._stages.labels import warn_if_speakers_were_mapped
from kio_client.values.types import CompressionMethod


class Saveable(Batchable):
    def save(
        self,
        folder: PathLike,
        *,
        shards: int | None = None,
        compression: CompressionMethod | None = None,
        seed: int = 0,
        epoch: int = 0,
        cmvn: bool = False,
        overwrite: bool = False,
        jobs: int = 1,
        progress: Callable[[int], object] = lambda count: None,
    ) -> None:
        """Writes the utterances, after the transforms, as a data dir that holds all that it needs.

        `folder` is a path or a URL, and appears whole or not at all. Each field that is not text lies in
        `shards` archives, by default about one for each GiB. `compression` is for `feats`, and `cmvn` adds
        their statistics by speaker. Random transforms, and a mixture's choice of utterances, are those of a
        loader with this `seed` in this `epoch`. `jobs` threads do the work, and `progress` is told how many
        more utterances are written.

        Raises UsageError for a repeated key, and for a folder that is not empty unless `overwrite` is set.
        """
        passing = _pass_settings(seed, epoch, jobs)
        members = self._members_in(passing)
        settings = SaveSettings(
            None if shards is None else whole("shards", shards, 1), compression, bool(cmvn)
        )
        writer = DataDirWriter(members, settings, passing)
        options = members[0].chain.corpus.options
        sink = folder_sink(folder, bool(overwrite), options)
        try:
            writer.write(sink, progress, overwrite and _has_audio(folder, options))
            sink.commit()
        finally:
            sink.abort()

    def compute_cmvn(
        self,
        by: Scope = "global",
        *,
        field: str | None = None,
        utt2spk: Specs | None = None,
        seed: int = 0,
        epoch: int = 0,
        jobs: int = 1,
    ) -> Any:
        """`compute-cmvn-stats` on the features after the transforms, as `cmvn` takes it.

        Returns a (2, dimension + 1) array, or by "speaker" or "utterance" a dict of those, sorted by name.
        Raises DataError if there are no frames, or if they differ in dimension or are not finite.
        """
        check_choice("by", by, "speaker", "utterance", "global")
        totals, passing = CmvnTotals(), _pass_settings(seed, epoch, jobs)
        for member in self._members_in(passing):
            name = member.chain.schema.matrix_field("compute_cmvn", field)
            if by == "speaker" and utt2spk is None:
                warn_if_speakers_were_mapped(member.chain.stages, "compute_cmvn")
            totals.add_pass(member, name, groups_of(member, by, utt2spk), passing)
        if not (stats := totals.by_group):
            raise DataError("compute_cmvn: the dataset has no frames")
        return stats[b""] if by == "global" else {to_text(name): stats[name] for name in sorted(stats)}

    def _members_in(self, settings: PassSettings) -> list[Member]:
        """The utterances of one epoch."""
        if not self._counts:
            return list(self._members)
        return [
            Member(chain, rows[walk(len(rows), count, source, settings.seed, settings.epoch)[0]])
            for source, ((chain, rows), count) in enumerate(zip(self._members, self._counts, strict=True))
            if count
        ]


def _has_audio(folder: PathLike, options: Options | None) -> bool:
    try:
        return any(file.name == "wav.scp" for file in browse(folder, options))
    except MissingFileError:
        return False


def _pass_settings(seed: int, epoch: int, jobs: int) -> PassSettings:
    return PassSettings(whole("seed", seed), whole("epoch", epoch, 0), whole("jobs", jobs, 1))
