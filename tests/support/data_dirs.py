"""Kaldi data dirs of random speech-like numbers, written by kaldi_native_io, and what they hold."""

from dataclasses import dataclass
from pathlib import Path

import kaldi_native_io as knio
import numpy as np

LENGTHS = (31, 12, 57, 9, 44, 23, 70, 18, 36, 27, 64, 15)
DIM = 5


@dataclass
class DataDir:
    """`ali.ark` numbers the frames of each utterance, so a label tells which frame it belongs to."""

    path: Path
    feats: dict[str, np.ndarray]
    text: dict[str, list[str]]
    utt2spk: dict[str, str]

    @property
    def keys(self):
        return list(self.feats)

    def rewrite(self, file, change):
        """Passes the lines of one of its files through `change`."""
        write_lines(self.path / file, change((self.path / file).read_text("utf-8").splitlines()))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_table(writer, stem, values):
    with writer(f"ark,scp:{stem}.ark,{stem}.scp") as table:
        for key, value in values.items():
            table[key] = value


def read_matrices(rspecifier):
    with knio.SequentialFloatMatrixReader(rspecifier) as table:
        return {key: matrix.copy() for key, matrix in table}


def make_data_dir(path, lengths=LENGTHS, *, prefix="", seed=0, speakers=3, dim=DIM):
    """Has compressed feats, text, utt2spk, spk2utt, utt2num_frames, cmvn, vad and ali."""
    path.mkdir(parents=True)
    random = np.random.default_rng(seed)
    utt2spk = {}
    for number in range(len(lengths)):
        speaker = f"{prefix}s{number * speakers // len(lengths)}"
        utt2spk[f"{speaker}-{number:04}"] = speaker
    frames = dict(zip(utt2spk, map(int, lengths), strict=True))
    raw = {key: random.normal(12, 3, (count, dim)).astype(np.float32) for key, count in frames.items()}
    write_table(knio.CompressedMatrixWriter, path / "feats", raw)
    feats = read_matrices(f"scp:{path}/feats.scp")
    text = {key: ["größe", "你好", key][: 1 + count % 3] for key, count in frames.items()}

    spk2utt, stats = {}, {}
    for key, speaker in utt2spk.items():
        spk2utt.setdefault(speaker, []).append(key)
    for speaker, keys in spk2utt.items():
        spoken = np.concatenate([feats[key] for key in keys]).astype(np.float64)
        stats[speaker] = np.array([[*spoken.sum(0), len(spoken)], [*np.square(spoken).sum(0), 0]])
    write_table(knio.DoubleMatrixWriter, path / "cmvn", stats)
    vad = {key: (np.arange(count) % 3 != 1).astype(np.float32) for key, count in frames.items()}
    write_table(knio.FloatVectorWriter, path / "vad", vad)
    write_table(knio.Int32VectorWriter, path / "ali", {key: list(range(n)) for key, n in frames.items()})
    for file, table in (("text", text), ("spk2utt", spk2utt)):
        write_lines(path / file, (" ".join([key, *tokens]) for key, tokens in table.items()))
    for file, table in (("utt2spk", utt2spk), ("utt2num_frames", frames)):
        write_lines(path / file, (f"{key} {value}" for key, value in table.items()))
    return DataDir(path, feats, text, utt2spk)


def assert_padded(batch, field, expected, pad=0):
    """`batch[field]` holds `expected[key]` for each of its keys, and then only padding."""
    values, lengths = np.asarray(batch[field]), batch.lengths[field].tolist()
    assert lengths == [len(expected[key]) for key in batch.keys]
    assert values.shape[:2] == (len(lengths), max(lengths))
    for key, row, length in zip(batch.keys, values, lengths, strict=True):
        np.testing.assert_array_equal(row[:length], expected[key])
        assert (row[length:] == pad).all()
