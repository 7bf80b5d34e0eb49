"""Writes utterances as a Kaldi data dir, in the order of their keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kio_client.core.backend import KINDS_FILE, FolderTable, Sink
from kio_client.core.batch import BATCH_BYTES, Batch, Encoding, Indices, Packed
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import quoted, to_bytes
from kio_client.core.kinds import KINDS
from kio_client.corpora.column import MATRICES, values_of
from kio_client.corpora.field_tables import rates_in
from kio_client.corpora.fields import KINDS_HEADER, USUAL_FRAME_RATE
from kio_client.training._planning.planner import Member
from kio_client.training._saving.cmvn_stats import CmvnTotals, Stats, stats_of
from kio_client.training._saving.packing import packed_fields
from kio_client.training._saving.passes import PassSettings, chunk_starts, costs_of, in_threads
from kio_client.values.packing import converted, pack, packer
from kio_client.values.types import CompressionMethod

SHARD_BYTES = 1 << 30

_NEVER_COPIED = {
    "cmvn",
    "frame_shift",
    KINDS_FILE,
    "reco2dur",
    "segments",
    "spk2utt",
    "utt2dur",
    "utt2num_frames",
}
"""These describe the source's files. The saved dir gets its own, or has no use for them."""
_KNOWN_BY_NAME = {"feats.scp", "wav.scp", "text", "utt2spk", "utt2dur", "utt2num_frames"}
_ENTRY_BYTES = 64
"""Counted for each entry beside its key and its data, so that a batch of tiny values is bounded too."""


class SaveSettings(NamedTuple):
    shards: int | None
    compression: CompressionMethod | None
    cmvn: bool


class _EncodedRows(NamedTuple):
    keys: list[bytes]
    files: dict[str, Batch]
    speakers: list[bytes]
    stats: list[Stats]


class DataDirWriter:
    def __init__(self, members: Sequence[Member], settings: SaveSettings, passing: PassSettings) -> None:
        """Raises for what can be refused before any value is read."""
        self._members, self._settings, self._passing = members, settings, passing
        packer(KINDS["float_matrix"], settings.compression)
        self._rows = np.concatenate([member.rows for member in members])
        self._sources = np.repeat(np.arange(len(members)), [len(member.rows) for member in members])
        self._order = _sorted_order([key for chain, rows in members for key in chain.corpus.keys.take(rows)])
        self._frame_shift = _frame_shift(members)

    def write(self, sink: Sink, progress: Callable[[int], object], replaces_audio: bool) -> None:
        count, shards = len(self._order), self._settings.shards
        shard_of = np.arange(count) * min(shards or 1, count) // count
        costs = np.concatenate([costs_of(member) for member in self._members])[self._order]
        starts = np.union1d(chunk_starts(costs), np.flatnonzero(np.diff(shard_of)) + 1)
        spk2utt: dict[bytes, list[bytes]] = {}
        totals, names, done, written = CmvnTotals(), None, 0, 0
        with closing(in_threads(self._chunk, np.split(self._order, starts), self._passing.jobs)) as chunks:
            for keys, files, speakers, stats in chunks:
                names = _same_files(names, files, keys[0])
                if replaces_audio and "wav.scp" not in names:
                    raise UsageError(
                        "the folder is not replaced, since it has a wav.scp and the new dir would have no "
                        "audio. Save under another name"
                    )
                shard = int(shard_of[done]) if shards else written // SHARD_BYTES
                written += sum(_write(sink, name, batch, shard) for name, batch in files.items())
                for speaker, key in zip(speakers, keys, strict=False):
                    spk2utt.setdefault(speaker, []).append(key)
                if stats:
                    totals.add(keys, speakers, stats)
                done += len(keys)
                progress(len(keys))
        if spk2utt:
            _write(sink, "spk2utt", _lines(sorted(spk2utt.items())))
        if self._frame_shift:
            _write(sink, "frame_shift", _lines([(self._frame_shift, [])]))
        if others := sorted(files.keys() - _KNOWN_BY_NAME):
            kinds = [KINDS_HEADER, *((to_bytes(name), files[name].kind.encode()) for name in others)]
            _write(sink, KINDS_FILE, _lines((name, [kind]) for name, kind in kinds))
        if totals.by_group:
            matrices = Batch("double_matrix")
            for speaker in sorted(totals.by_group):
                matrices.append(speaker, pack(KINDS[matrices.kind], totals.by_group[speaker]))
            _write(sink, "cmvn.scp", matrices)

    def _chunk(self, places: Indices) -> _EncodedRows:
        """Runs in the threads."""
        files, settings = self._files(places), self._settings
        keys = next(iter(files.values())).keys
        if waves := files.get("wav.scp"):
            seconds = (samples / rate for samples, rate in zip(waves.rows, rates_in(waves), strict=True))
            files["utt2dur"] = _numbers(keys, seconds)
        stats = []
        if feats := files.get("feats.scp"):
            files["utt2num_frames"] = _numbers(keys, feats.rows)
            if settings.compression is not None:
                feats = files["feats.scp"] = converted(feats, KINDS[feats.kind], settings.compression)
            if settings.cmvn:
                stats = list(map(stats_of, keys, values_of(feats)))
                if "utt2spk" not in files:  # By Kaldi's convention, each utterance is then its own speaker.
                    files["utt2spk"] = _tokens(keys, keys)
        elif settings.compression is not None or settings.cmvn:
            raise UsageError(
                "compression and cmvn are for the field 'feats', which this dataset does not have"
            )
        speakers = [to_bytes(str(each)) for each in values_of(files["utt2spk"])] if "utt2spk" in files else []
        return _EncodedRows(keys, files, speakers, stats)

    def _files(self, places: Indices) -> dict[str, Batch]:
        """The entries of these utterances, by file name."""
        sources, (seed, epoch, _) = self._sources[places], self._passing
        parts = []
        for source in np.unique(sources).tolist():
            chain, rows = self._members[source].chain, self._rows[places[sources == source]]
            parts.append(_by_file(packed_fields(chain, rows, seed, epoch, self._settings.compression)))
        for part in parts[1:]:
            _same_files(set(parts[0]), part, next(iter(part.values())).keys[0])
        return parts[0] if len(parts) == 1 else {name: _merged(name, parts) for name in parts[0]}


def _sorted_order(keys: list[bytes]) -> Indices:
    """That of `LC_ALL=C sort`, which Kaldi wants."""
    if not keys:
        raise UsageError("the dataset has no utterances to save")
    order = sorted(range(len(keys)), key=keys.__getitem__)
    for first, second in pairwise(order):
        if keys[first] == keys[second]:
            raise UsageError(
                f"the key {quoted(keys[first])} comes twice, but a data dir holds each key once. "
                "Save the datasets of the mixture one by one"
            )
    return np.array(order)


def _frame_shift(members: Sequence[Member]) -> bytes:
    """What the file `frame_shift` says. It is empty without features, or if their rate is only assumed."""
    rates: set[float] = set()
    for chain, rows in members:
        schema = chain.schema
        if schema.computed or (schema.main == "feats" and chain.corpus.columns["feats"].kind in MATRICES):
            rates.update(np.unique(chain.lengths(rows, 0, 0).rates(schema.main)).tolist())
    shifts = sorted({b"%.12g" % (1 / rate) for rate in rates})
    if len(shifts) > 1:
        raise DataError(
            f"a data dir has one frame shift, but these features have {b', '.join(shifts).decode()} s"
        )
    is_known = rates != {USUAL_FRAME_RATE} or any(member.chain.schema.computed for member in members)
    return shifts[0] if shifts and is_known else b""


def _by_file(fields: dict[str, Batch]) -> dict[str, Batch]:
    if "wav" in fields and fields["wav"].kind in MATRICES and "feats" not in fields:
        fields["feats"] = fields.pop("wav")  # A user's function has turned the audio into frames.
    files = {}
    for name, batch in fields.items():
        if batch.kind not in {"wav": ("wave",), "feats": MATRICES, "utt2spk": ("token", "int32")}.get(
            name, KINDS
        ):
            raise UsageError(
                f"the field {name!r} of a data dir cannot hold {batch.kind}. Give it another name"
            )
        if name not in _NEVER_COPIED:
            is_text = name == "text" or batch.kind == "token_vector" or not KINDS[batch.kind].rank
            files[name if is_text else f"{name}.scp"] = batch
    if not files:
        raise UsageError("the dataset has no field to save, apart from lengths and the like")
    return files


def _same_files(earlier: set[str] | None, files: dict[str, Batch], key: bytes) -> set[str]:
    if earlier is not None and earlier != files.keys():
        raise UsageError(
            f"key {quoted(key)} has the tables {sorted(files)}, but other keys have {sorted(earlier)}"
        )
    return set(files)


def _merged(name: str, parts: list[dict[str, Batch]]) -> Batch:
    """The entries that several datasets give for one file, in the order of their keys."""
    batches = [part[name] for part in parts]
    if len(kinds := {batch.kind for batch in batches}) > 1:
        raise UsageError(f"{name} holds one kind, but the datasets give {' and '.join(sorted(kinds))}")
    merged = Batch(batches[0].kind)
    for key, value in sorted(
        entry for each in batches for entry in zip(each.keys, each.values(), strict=True)
    ):
        merged.append(key, value)
    return merged


def _tokens(keys: list[bytes], tokens: list[bytes]) -> Batch:
    ones = [1] * len(keys)
    return Batch("token", keys, [Encoding.BYTES] * len(keys), ones, ones, list(tokens))


def _numbers(keys: list[bytes], numbers: Iterable[float]) -> Batch:
    """With enough digits for a duration to give its exact number of samples."""
    return _tokens(keys, [b"%.12g" % number for number in numbers])


def _lines(lines: Iterable[tuple[bytes, list[bytes]]]) -> Batch:
    batch = Batch("token_vector")
    for key, words in lines:
        batch.append(key, Packed(Encoding.BYTES, len(words), 1, b" ".join(words)))
    return batch


def _write(sink: Sink, name: str, batch: Batch, shard: int = 0) -> int:
    """Writes in pieces of the size that a server takes. Returns about how many bytes that was."""
    sizes = np.add(list(map(len, batch.keys)), list(map(len, batch.data))) + _ENTRY_BYTES
    starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // BATCH_BYTES)) + 1
    sink.select(FolderTable(name, batch.kind, shard))
    for start, stop in pairwise([0, *starts.tolist(), len(batch)]):
        sink.write(batch.slice(start, stop))
    return int(sizes.sum())
