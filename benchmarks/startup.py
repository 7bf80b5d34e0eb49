"""The workloads of the section `startup`, and their targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks import values
from benchmarks.contenders.startup import ChecksummedStream, Ranks, Reopening
from benchmarks.large_tables import FeatureDir, FeatureDirWithLengths, FileForEachEntry, clicks
from benchmarks.tables import Source, Table
from benchmarks.workload import Figure, Section, Workload

TableMaker = Callable[[str, str, int, Source, type[Table]], Table]


def startup_section(table: TableMaker, compressed: Table) -> Section:
    return Section(
        "startup",
        "Starting a job, and checksums",
        "A rank opens a data dir on a new server and takes its first batch. Features come with text and"
        " utt2spk, and keys have 22 bytes. A rank's memory is counted from after its imports.",
        [*_ranks(table), *_indexes(table), _checksums(compressed)],
    )


def _server_cpu(target: float) -> list[Figure]:
    return [Figure("server_cpu", "s", "cost", target, "server CPU")]


def _ranks(table: TableMaker) -> Iterator[Workload]:
    def features(name: str, count: int, shape: type[Table]) -> Table:
        return table(name, "compressed_matrix", count, values.filterbanks, shape)

    data = features("listed-dir", 1_000_000, FeatureDirWithLengths)
    yield Workload(
        "further-rank",
        f"Each further rank, {data.count:,} utterances",
        _server_cpu(0.1),
        Ranks(data, after_another=True),
        [Ranks(data, name="the first rank")],
        first_pass=True,
    )
    data = features("unlisted-dir", 100_000, FeatureDir)
    yield Workload(
        "ranks-at-once",
        f"64 ranks at once, {data.count:,} utterances, no utt2num_frames",
        _server_cpu(8),
        Ranks(data, at_once=64),
        [Ranks(data, name="one rank")],
        first_pass=True,
    )
    data = features("huge-dir", 10_000_000, FeatureDirWithLengths)
    figures = [Figure("peak_bytes_each", "B", target=150, title="peak memory for each")]
    yield Workload("rank-memory", f"A rank, {data.count:,} utterances", figures, Ranks(data), first_pass=True)


def _indexes(table: TableMaker) -> Iterator[Workload]:
    audio = Ranks(table("audio-files", "wave", 200_000, clicks, FileForEachEntry), script="wav.scp")
    yield Workload(
        "indexed-audio",
        f"A rank, {audio.table.count:,} indexed audio files, no utt2dur",
        _server_cpu(0.05),
        replace(audio, indexed=True),
        [replace(audio, name="no index")],
        first_pass=True,
    )
    many, few = (
        table(f"archives-{count}", "float_vector", count, values.embeddings, FileForEachEntry)
        for count in (20_000, 200)
    )
    yield Workload(
        "indexed-reopening",
        f"Opening {many.count:,} indexed archives again",
        [Figure("seconds", "s", "cost", 1.5)],
        Reopening(many, indexed=True),
        [Reopening(few, indexed=True, name=f"{few.count:,} archives")],
        [Reopening(many, name="no index")],
    )


def _checksums(compressed: Table) -> Workload:
    return Workload(
        "checksums",
        f"Checksums on the wire and on disk, in a stream of {compressed.count:,} compressed utterances",
        [Figure("seconds", "s", "cost", 1.05, "time"), Figure("cpu", "s", "cost", 1.05, "CPU of both ends")],
        ChecksummedStream(compressed, indexed=True),
        [ChecksummedStream(compressed, name="no checksums")],
    )
