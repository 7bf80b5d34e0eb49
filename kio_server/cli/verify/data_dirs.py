"""The checks of the files of a Kaldi data dir against each other."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from kio_client.core.backend import Segment
from kio_client.core.errors import DataError
from kio_client.core.keys import is_utf8, quoted, to_text
from kio_client.corpora.lengths import DURATION_SLACK
from kio_client.corpora.segments import SegmentTable
from kio_client.tables.routing import read_batches
from kio_client.training import Dataset
from kio_server.cli.verify.problems import Defect, Defects
from kio_server.cli.verify.table_checks import CHANNELS, KeyList, TableCheck
from kio_server.engine import codecs

_SECONDS = re.compile(rb"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def disagreements(folder: str, tables: Mapping[str, TableCheck]) -> Defects:
    def among(*patterns: str) -> list[KeyList]:
        return [table for name, table in tables.items() if re.fullmatch("|".join(patterns), name)]

    utterances = among(r"feats\.scp", r"vad\.scp", "text", "segments", r"utt2\w+")
    recordings, speakers = among(r"wav\.scp", r"reco2\w+"), among(r"cmvn\.scp", r"spk2\w+")
    waves = tables.get("wav.scp")
    if segments := tables.get("segments"):
        named, seconds = yield from _segments(segments, waves)
        yield from _durations(tables.get("utt2dur"), segments, seconds)
        yield from _missing(folder, "recording", [named, *recordings])
    else:
        utterances += recordings
    if waves:
        samples, rates = waves.entries["rows"], waves.entries["sample_rate"]
        seconds = np.where(samples > 0, samples / np.maximum(rates, 1), np.nan)
        for name in ("reco2dur",) if segments else ("reco2dur", "utt2dur"):
            yield from _durations(tables.get(name), waves, seconds)
    yield from _missing(folder, "utterance", utterances)
    if text := tables.get("text"):
        yield from _encoding(text)
    if utt2spk := tables.get("utt2spk"):
        named = yield from _speakers(utt2spk, tables.get("spk2utt"))
        speakers.insert(0, named)
    yield from _missing(folder, "speaker", speakers)
    if feats := tables.get("feats.scp"):
        yield from _frames(feats, tables.get("utt2num_frames"), tables.get("vad.scp"))
        if cmvn := tables.get("cmvn.scp"):
            yield from _statistics(feats, cmvn)


def dataset_problems(folder: str, files: Sequence[str]) -> Defects:
    """Opens the data dir as a trainer would, so that `Dataset` has no rule that the check does not apply."""
    lists = [name for name in ("text", "utt2spk") if name in files]
    messages = set()
    for signal in ("feats", "wav"):
        if f"{signal}.scp" in files:
            try:
                Dataset(folder, [signal, *lists])
            except DataError as error:
                if str(error) not in messages:
                    yield Defect("dataset", f"{signal}.scp", None, f"Dataset refuses {folder}: {error}")
                messages.add(str(error))


def _encoding(text: TableCheck) -> Defects:
    """One problem for the whole file, since one conversion mends it."""
    rows = [row for row, words in _lines(text) if not is_utf8(b" ".join(words))]
    if rows:
        cause = (
            f"the file is not UTF-8, in this and {len(rows) - 1:,} more of its {len(text.keys):,} lines. "
            "Convert it with iconv -f ENCODING -t UTF-8, or pass encoding= to Dataset"
        )
        yield text.problem("encoding", rows[0], cause)


def _missing(folder: str, role: str, files: Sequence[KeyList]) -> Defects:
    """One problem for each key that some of the files have and others lack."""
    for number, file in enumerate(files):
        has = np.array([other.rows_of(file.keys) for other in files])
        lacks = (has < 0) & [[other.whole] for other in files]
        is_first = (has[number] == np.arange(len(file.keys))) & (has[:number] < 0).all(axis=0)
        for row in np.flatnonzero(is_first & lacks.any(axis=0)).tolist():
            found, absent = (
                ", ".join(files[each].name for each in np.flatnonzero(mask).tolist())
                for mask in (has[:, row] >= 0, lacks[:, row])
            )
            message = f"the {role} {quoted(file.keys[row])} is in {found} but not in {absent}"
            yield Defect(
                "missing",
                files[int(lacks[:, row].argmax())].name,
                to_text(file.keys[row]),
                f"{folder}: {message}",
            )


def _lines(table: TableCheck) -> Iterator[tuple[int, list[bytes]]]:
    """The row and the fields of each line that the check could read."""
    if not len(table.keys):
        return
    with closing(read_batches(table.spec.replace("ark:", "ark,p:", 1), "token_vector", None)) as batches:
        lines = (bytes(line).split() for batch in batches for line in batch.data)
        yield from zip(range(len(table.keys)), lines, strict=False)


def _malformed(table: TableCheck, row: int, form: str, fields: list[bytes]) -> Defect:
    return table.problem(
        "malformed", row, f"expected {form} after the key, but found {quoted(b' '.join(fields))}"
    )


def _segments(
    segments: TableCheck, waves: TableCheck | None
) -> Generator[Defect, None, tuple[KeyList, NDArray[np.float64]]]:
    """Returns the recordings that are named, and the duration that each line gives, or NaN."""
    recordings: dict[bytes, None] = {}
    seconds = np.full(len(segments.keys), np.nan)
    kept_channels = np.full(len(segments.keys), -1)
    for row, fields in _lines(segments):
        recordings.update(dict.fromkeys(fields[:1]))
        if not (numbers := SegmentTable.parse(fields[1:])):
            yield _malformed(
                segments, row, "RECORDING START END [CHANNEL], with END after START or -1,", fields
            )
            continue
        channel, start, end = numbers
        segment = Segment(start, None if end < 0 else end, None if channel < 0 else channel)
        if end >= 0:
            seconds[row] = end - start
        if waves and (found := waves.index.find(fields[:1])[0]) >= 0:
            _, _, samples, channels, rate = waves.entries[found].item()
            try:
                if samples > 0:
                    codecs.segment_bounds(segment, rate, samples, channels)
                    kept_channels[row] = channels if channel < 0 else 1
            except DataError as error:
                yield segments.problem("mismatch", row, str(error))
    yield from segments.outliers(kept_channels, CHANNELS)
    return KeyList("segments", list(recordings), segments.whole), seconds


def _durations(listed: TableCheck | None, source: TableCheck, seconds: NDArray[np.float64]) -> Defects:
    """`seconds` has the duration of each entry of `source`, or NaN."""
    if not listed:
        return
    actual = np.append(seconds, np.nan)[source.rows_of(listed.keys)]
    for row, fields in _lines(listed):
        if len(fields) != 1 or not _SECONDS.fullmatch(fields[0]):
            yield _malformed(listed, row, "a number of seconds", fields)
        elif abs(float(fields[0]) - actual[row]) > DURATION_SLACK:
            cause = f"it says {float(fields[0]):g} s, but {source.name} gives {actual[row]:g} s"
            yield listed.problem("mismatch", row, cause)


def _speakers(utt2spk: TableCheck, spk2utt: TableCheck | None) -> Generator[Defect, None, KeyList]:
    """Returns the speakers that utt2spk names."""
    numbers: dict[bytes, int] = {}
    speaker_of = np.full(len(utt2spk.keys), -1)
    for row, fields in _lines(utt2spk):
        if len(fields) == 1:
            speaker_of[row] = numbers.setdefault(fields[0], len(numbers))
        else:
            yield _malformed(utt2spk, row, "one speaker", fields)
    speakers = KeyList("utt2spk", list(numbers), utt2spk.whole)
    if not (spk2utt and spk2utt.whole and utt2spk.whole):
        return speakers
    listed = speaker_of < 0
    for row, utterances in _lines(spk2utt):
        speaker = numbers.get(spk2utt.keys[row])
        for utterance, found in zip(utterances, utt2spk.index.find(utterances), strict=True):
            if found < 0 or speaker_of[found] not in (speaker, -1):
                yield spk2utt.problem(
                    "mismatch", row, f"utt2spk does not give {quoted(utterance)} this speaker"
                )
            if found >= 0:
                listed[found] = True
    for row in np.flatnonzero(~listed[utt2spk.rows_of(utt2spk.keys)]).tolist():
        yield utt2spk.problem("mismatch", row, "spk2utt lists it under no speaker")
    return speakers


def _frames(feats: TableCheck, counts: TableCheck | None, vad: TableCheck | None) -> Defects:
    frames = np.append(feats.entries["rows"], -1)
    if counts:
        actual = frames[feats.rows_of(counts.keys)]
        for row, fields in _lines(counts):
            if len(fields) != 1 or not re.fullmatch(rb"[0-9]{1,18}", fields[0]):
                yield _malformed(counts, row, "a number of frames", fields)
            elif actual[row] not in (int(fields[0]), -1):
                cause = f"it says {int(fields[0]):,} frames, but the features have {actual[row]:,}"
                yield counts.problem("mismatch", row, cause)
    if vad:
        actual, items = frames[feats.rows_of(vad.keys)], vad.entries["rows"]
        for row in np.flatnonzero((items != actual) & (np.minimum(items, actual) >= 0)).tolist():
            cause = f"it has {items[row]:,} items, but the features have {actual[row]:,} frames"
            yield vad.problem("mismatch", row, cause)


def _statistics(feats: TableCheck, cmvn: TableCheck) -> Defects:
    widths = np.unique(feats.entries["cols"][feats.entries["rows"] > 0])
    rows, cols = cmvn.entries["rows"], cmvn.entries["cols"]
    if len(widths):
        for row in np.flatnonzero((rows >= 0) & ~np.isin(cols - 1, widths)).tolist():
            cause = f"its statistics are for {cols[row] - 1:,} columns, but the features have {widths[0]:,}"
            yield cmvn.problem("mismatch", row, cause)
