"""Everything that is measured, and the targets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import values
from benchmarks.audio_workloads import audio_section
from benchmarks.contenders.base import KIO, LIBRARY, Contender, TableContender
from benchmarks.contenders.batches import (
    STEP_SECONDS,
    Argsort,
    Batches,
    FieldBatches,
    LibraryBatches,
    MixturePlanning,
    Planning,
    Training,
    WithSlowReplica,
)
from benchmarks.contenders.cached import cached_epoch
from benchmarks.contenders.crowds import KEYS_PER_CALL, Crowd
from benchmarks.contenders.kaldiio_calls import kaldiio_workloads
from benchmarks.contenders.lookups import BareCall, Lookup, RandomAccess
from benchmarks.contenders.object_store import BatchesFromMinio
from benchmarks.contenders.opening import Opening
from benchmarks.contenders.streams import (
    BareStream,
    Chunks,
    Flight,
    KaldiCopy,
    Kaldiio,
    LibraryCopies,
    Sequential,
    Stream,
)
from benchmarks.contenders.writes import ClassWrite, Create, KaldiioWrite
from benchmarks.corpus_workloads import corpus_section
from benchmarks.saving import saving_section
from benchmarks.startup import startup_section
from benchmarks.tables import LongScript, Source, Table, WavTable
from benchmarks.trainer_workloads import trainer_section
from benchmarks.workload import Figure, Section, Workload

TYPICAL: dict[str, tuple[int, Source]] = {
    "float_matrix": (200, values.filterbanks),
    "double_matrix": (10_000, values.cmvn_statistics),
    "compressed_matrix": (50, values.filterbanks),
    "htk_matrix": (100, values.filterbanks),
    "float_vector": (15_000, values.embeddings),
    "double_vector": (10_000, values.double_embeddings),
    "int32_vector": (1000, values.alignments),
    "int8_vector": (1000, values.voice_activity),
    "int32_vector_vector": (40, values.selected_gaussians),
    "int32_pair_vector": (2000, values.phone_lengths),
    "float_pair_vector": (5000, values.word_times),
    "int32": (30_000, values.frame_counts),
    "float": (30_000, values.durations),
    "double": (30_000, values.durations),
    "bool": (30_000, values.flags),
    "token": (30_000, values.speakers),
    "token_vector": (8000, values.transcripts),
    "posterior": (60, values.posteriors),
    "gauss_post": (15, values.gaussian_posteriors),
    "wave": (50, values.recordings),
    "blob": (1500, values.encoded_audio),
}
"""For each kind that can be written: how many entries its classes are measured on, and of what."""
_USUALLY_TEXT = ("int32", "float", "token", "token_vector")
_USUALLY_SCRIPTED = ("float_matrix", "double_matrix", "htk_matrix", "float_vector", "wave")
_FLIGHT_BATCHES = (0.25, 1, 2, 4, 16)


class Data:
    """The tables at one scale. None is written until a workload needs it."""

    def __init__(self, folder: Path, scale: float) -> None:
        self.folder, self._scale = folder, scale
        self.compressed = self.table("compressed", "compressed_matrix", 3000, values.filterbanks)
        self.few_compressed = self.table("few-compressed", "compressed_matrix", 1000, values.filterbanks)
        self.plain = self.table("plain", "float_matrix", 1500, values.filterbanks)
        self.text = replace(self.table("text", "float_matrix", 60, values.filterbanks), text=True)
        self.vectors = self.table("vectors", "float_vector", 200_000, values.embeddings)
        self.alignments = self.table("alignments", "int32_vector", 20_000, values.alignments)
        self.script = self.table("script", "float_vector", 2_000_000, values.embeddings, LongScript)

    def scaled(self, count: int) -> int:
        return max(round(count * self._scale), 2)

    def table(self, name: str, kind: str, count: int, source: Source, shape: type[Table] = Table) -> Table:
        return shape(self.folder / name, kind, self.scaled(count), source)

    def typical(self, kind: str) -> Table:
        table = self.table(f"typical-{kind}", kind, *TYPICAL[kind], WavTable if kind == "wave" else Table)
        return replace(table, text=kind in _USUALLY_TEXT)


def sections(data: Data) -> list[Section]:
    return [
        Section(
            "remote",
            "Through a server",
            "The library reads local files, and its arrays dangle unless a copy is named. A lookup includes"
            " kio's reading and decoding; the bare call returns the same stored bytes from memory. The bare"
            " stream sends the archive's bytes over grpcio, and copies each message once without parsing it.",
            list(_remote(data)),
            charted=True,
        ),
        Section(
            "local",
            "On local files",
            "A write ends when its files and their folder are synced. Planning starts from the lengths.",
            list(_local(data)),
            charted=True,
        ),
        audio_section(data.folder, data.scaled),
        trainer_section(data.folder, data.scaled, data.compressed),
        corpus_section(data.folder, data.scaled),
        Section(
            "classes",
            "Compatibility classes",
            "Local files. Opening is timed, and a random-access reader gets every key once, in random order.",
            list(_classes(data)),
            summarized=True,
        ),
        Section(
            "kaldiio",
            "kaldiio's functions",
            "Local files. `load_mat` opens the archive for each key, and `load_scp` keeps it open.",
            list(_kaldiio(data)),
            summarized=True,
        ),
        startup_section(data.table, data.compressed),
        saving_section(data.table),
        Section("growth", "Growth", "The peer is kio on a tenth of the entries.", list(_growth(data))),
        Section(
            "clients",
            "Many clients",
            f"Each client is a process that fetches and decodes {KEYS_PER_CALL} random compressed utterances"
            " in a call, with no pause. They share this machine's cores with one server process.",
            list(_clients(data)),
        ),
        Section(
            "cold",
            "A cold page cache",
            "The files are evicted before each pass. A virtual machine's host may still cache them.",
            list(_cold(data)),
        ),
        Section(
            "delay",
            "A delayed link",
            "A proxy on loopback adds the delay to each round trip, and takes its share of the cores."
            f" A training step is a sleep of {STEP_SECONDS * 1000:g} ms.",
            list(_delay(data)),
        ),
    ]


def _speed(target: float | None = None) -> list[Figure]:
    return [Figure("seconds", "s", "speed", target)]


def _readers(table: Table, form: str = "scp") -> list[Contender]:
    return [Kaldiio(table, form), KaldiCopy(table, form)]


def _remote(data: Data) -> Iterator[Workload]:
    table = data.compressed
    title = f"Stream {table.count:,} compressed 80-d utterances"
    others = [BareStream(table), *_readers(table)]
    yield Workload("stream-compressed", title, _speed(7), Stream(table), [Sequential(table)], others)

    for name, suffix, cmvn in [("batches", "", False), ("batches-cmvn", ", with cmvn", True)]:
        title = f"Shuffled padded batches of {table.count:,} compressed utterances{suffix}"
        batches = Batches(table, cmvn=cmvn), [LibraryBatches(table, cmvn=cmvn)]
        yield Workload(name, title, _speed(5), *batches, [BareStream(table)])
    yield cached_epoch(table)

    for name, reader, table, what, target in [
        ("vectors", Stream, data.vectors, "256-d vectors", 3),
        ("vector-chunks", Chunks, data.vectors, "256-d vectors in chunks", 5),
        ("alignments", Stream, data.alignments, "alignments of 900 frames", 9),
    ]:
        ours, peer = reader(table, "ark"), Sequential(table, "ark")
        others = [BareStream(table), LibraryCopies(table, "ark"), *_readers(table, "ark")]
        yield Workload(
            f"stream-{name}", f"Stream {table.count:,} {what}", _speed(target), ours, [peer], others
        )

    table = data.plain
    flights = [
        Flight(table, name=f"Flight, {size:g} MiB batches", batch_bytes=int(size * 2**20))
        for size in _FLIGHT_BATCHES
    ]
    title = f"Stream {table.count:,} plain float matrices"
    others = [BareStream(table), Sequential(table), LibraryCopies(table), *_readers(table)]
    yield Workload("stream-plain", title, _speed(1), Stream(table), flights, others)
    floor = [Figure("seconds", "s", "cost", 1.15)]
    yield Workload("stream-plain-floor", title, floor, Stream(table), [BareStream(table)])

    table = data.few_compressed
    figures = [
        Figure("median_latency", "s", "cost", 1.3, "median"),
        Figure("p99_latency", "s", "cost", title="p99"),
    ]
    for name, aio in [("sync", False), ("aio", True)]:
        peers = [BareCall(table, aio=aio)]
        yield Workload(f"lookup-{name}", f"One lookup, {name}", figures, Lookup(table, aio=aio), peers)


def _local(data: Data) -> Iterator[Workload]:
    local = partial(Stream, remote=False)
    for name, table, form, target in [
        ("compressed", data.compressed, "scp", 12),
        ("text", data.text, "ark", 3),
    ]:
        title, peers = f"Read {table.count:,} {name} matrices", [Sequential(table, form)]
        yield Workload(
            f"read-{name}", title, _speed(target), local(table, form), peers, _readers(table, form)
        )

    table = data.plain
    title, others = f"Read {table.count:,} plain matrices", [Sequential(table), *_readers(table)]
    yield Workload("read-plain", title, _speed(1), local(table), [LibraryCopies(table)], others)

    for name, table, target in [("compressed", data.few_compressed, 3), ("plain", data.plain, 1)]:
        yield Workload(
            f"write-{name}",
            f"Write {table.count:,} {name} matrices",
            _speed(target),
            Create(table, "ark,scp"),
            [ClassWrite(table, "ark,scp", name=LIBRARY)],
            [KaldiioWrite(table, "ark,scp")],
        )

    title = f"Open an scp of {data.script.count:,} lines"
    opening = Opening(data.script), [Opening(data.script, name=LIBRARY)]
    yield Workload("open-scp", title, _speed(1), *opening)
    figures = [
        Figure("held_bytes_each", "B", target=80, title="memory held for each"),
        Figure("peak_bytes_each", "B", title="peak memory for each"),
    ]
    yield Workload("open-scp-memory", title, figures, *opening, first_pass=True)

    count = data.scaled(10_000_000)
    title = f"Plan an epoch of {count:,} utterances"
    yield Workload("plan", title, [Figure("seconds", "s", "cost", 3)], Planning(count), [Argsort(count)])
    figures = [Figure("peak_bytes_each", "B", target=100, title="peak memory for each")]
    yield Workload("plan-memory", title, figures, Planning(count), first_pass=True)
    figures, single = [Figure("seconds", "s", "cost", 2)], MixturePlanning(count, "one corpus", corpora=1)
    yield Workload("plan-mixture", f"{title} from 100 corpora", figures, MixturePlanning(count), [single])


def _classes(data: Data) -> Iterator[Workload]:
    def versus(name: str, theirs: TableContender) -> Workload:
        title = f"`{name}`, {theirs.form}{',t' * theirs.table.text}, {theirs.table.count:,} entries"
        return Workload(f"{name}-{theirs.form}", title, _speed(0.5), replace(theirs, name=KIO), [theirs])

    def readers(table: Table, stem: str, forms: list[str]) -> Iterator[Workload]:
        for reader in (Sequential, RandomAccess):
            for form in forms:
                yield versus(f"{reader.__name__}{stem}Reader", reader(table, form, stem=stem))

    for kind in TYPICAL:
        table = data.typical(kind)
        yield versus(f"{table.stem}Writer", ClassWrite(table, "ark", name=LIBRARY))
        if kind != "compressed_matrix":
            yield from readers(table, table.stem, ["ark", "scp"] if kind in _USUALLY_SCRIPTED else ["ark"])
    # The library cannot read these two from an archive.
    yield from readers(data.compressed, "MatrixShape", ["scp"])
    yield from readers(
        data.table("recordings", "wave", 500, values.recordings, WavTable), "WaveInfo", ["scp"]
    )


def _kaldiio(data: Data) -> Iterator[Workload]:
    kinds = {
        "plain matrices": "float_matrix",
        "compressed matrices": "compressed_matrix",
        "256-d vectors": "float_vector",
        "alignments": "int32_vector",
    }
    return kaldiio_workloads({what: data.typical(kind) for what, kind in kinds.items()})


def _growth(data: Data) -> Iterator[Workload]:
    def tenth(table: Table) -> Table:
        return replace(table, folder=table.folder.with_suffix(".tenth"), count=max(table.count // 10, 1))

    time = [Figure("seconds", "s", "cost", 12)]
    peaks = [
        Figure(f"{side}_peak", "B", "cost", 1.1, f"{side}'s peak memory") for side in ("client", "server")
    ]
    for form in ("ark", "scp"):
        title = f"Stream {data.vectors.count:,} vectors, {form}"
        streams = Stream(data.vectors, form), [Stream(tenth(data.vectors), form, name="a tenth")]
        yield Workload(f"growth-{form}", title, time, *streams)
        yield Workload(f"growth-{form}-memory", title, peaks, *streams, first_pass=True)
    title = f"Open an scp of {data.script.count:,} lines"
    yield Workload(
        "growth-open", title, time, Opening(data.script), [Opening(tenth(data.script), name="a tenth")]
    )


def _clients(data: Data) -> Iterator[Workload]:
    figures = [
        Figure("sent_per_second", "B/s", title="Sent"),
        Figure("frames_per_second", "frames/s", title="Delivered"),
        Figure("median_latency", "s", title="Median call"),
        Figure("p99_latency", "s", title="p99 call"),
        Figure("server_cpu_per_gb", "s", title="Server CPU for each GB sent"),
    ]
    for clients in (1, 8, 64):
        crowd = Crowd(data.compressed, clients=clients, calls=data.scaled(768))
        yield Workload(
            f"clients-{clients}", f"{clients} client{'s' * (clients > 1)}", figures, crowd, long=True
        )


def _cold(data: Data) -> Iterator[Workload]:
    table, figures = data.few_compressed, [*_speed(), Figure("disk_bytes", "B", title="read from the disk")]
    for name, what, ours, peer in [
        ("stream", "Remote stream", Stream(table), Sequential(table)),
        ("batches", "Remote shuffled padded batches", Batches(table), LibraryBatches(table)),
    ]:
        title = f"{what} of {table.count:,} compressed utterances"
        yield Workload(f"cold-{name}", title, figures, ours, [peer], cold=True)


def _delay(data: Data) -> Iterator[Workload]:
    waits = [
        Figure("later_wait", "s", target=STEP_SECONDS / 20, title="mean wait for a batch after the first"),
        Figure("first_wait", "s", title="wait for the first batch"),
    ]
    for milliseconds in (1, 20):
        table, delay = data.compressed, milliseconds / 1000
        yield Workload(
            f"delay-stream-{milliseconds}ms",
            f"{milliseconds} ms: stream {table.count:,} compressed utterances",
            [Figure("seconds", "s", "cost")],
            Stream(table, round_trip=delay),
            [Stream(table, round_trip=0, name="the proxy with no delay")],
        )
        table = data.few_compressed
        yield Workload(
            f"delay-loader-{milliseconds}ms",
            f"{milliseconds} ms: the loader",
            waits,
            Training(table, round_trip=delay),
            [Training(table, round_trip=delay, prefetch=False, name="prefetch=0")],
            long=True,
        )
    table = data.table("few-alignments", "int32_vector", 4000, values.alignments)
    yield Workload(
        "delay-fields",
        f"50 ms: batches of {table.count:,} alignments in four fields",
        _speed(0.8),
        FieldBatches(table, round_trip=0.05, fields=4),
        [FieldBatches(table, round_trip=0.05, fields=1, name="one field")],
    )
    yield Workload(
        "object-store",
        f"Batches of {data.compressed.count:,} utterances from MinIO, 20 ms from the server",
        [*_speed(0.5), Figure("fetched_for_each_byte", "B", target=1.3, title="fetched for each byte used")],
        BatchesFromMinio(data.compressed, round_trip=0.02),
        [BatchesFromMinio(data.compressed, round_trip=0, name="MinIO with no delay")],
    )
    yield Workload(
        "slow-replica",
        f"Batches of {data.compressed.count:,} utterances, with a second replica that is 100 ms away",
        [Figure("seconds", "s", "cost", 1.3)],
        WithSlowReplica(data.compressed, round_trip=0.1),
        [Batches(data.compressed, name="the healthy replica alone")],
    )
