"""Entries that are files of their own are read with one read, and with all the checks of any other."""

import gzip
import os

import numpy as np
import pytest

import kio_client as kio
from kio_server.engine.readers import cached_reads, entries
from kio_server.engine.storage import files
from tests.support.sounds import ID3_TAG, SAMPLES, by_soundfile

WAV, FLAC = (by_soundfile(format, samples=SAMPLES[:900]) for format in ("WAV", "FLAC"))
MATRIX = b"\0BFM \4\1\0\0\0\4\2\0\0\0" + bytes(range(8))
AUDIO_FILES = [
    *(WAV, FLAC, gzip.compress(WAV), ID3_TAG + FLAC, WAV + b"more", WAV[:-2], WAV[:30], FLAC[:-9], b"", None),
    *(by_soundfile(format, samples=SAMPLES[:900]) for format in ("OGG", "NIST", "AIFF")),
]
MATRIX_FILES = [
    MATRIX,
    gzip.compress(MATRIX),
    MATRIX[:-1],
    b"[ 1 2 ]\n",
    b"\xef\xbb\xbf[ 3 ]",
    b"[ 1 ]\nb [ 2 ]\n",
]


def listed(folder, contents):
    """Writes x.scp, with a file for each content that is not None. Returns the keys."""
    keys = [f"utt{number:02}" for number in range(len(contents))]
    for key, content in zip(keys, contents, strict=True):
        if content is not None:
            (folder / key).write_bytes(content)
    (folder / "x.scp").write_text("".join(f"{key} {key}\n" for key in keys))
    return keys


def comparable(value):
    if isinstance(value, kio.WaveData):
        return value.sample_freq, value.data.numpy().tolist()
    return value.tolist() if isinstance(value, np.ndarray) else value


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except kio.KioError as error:
        return type(error), str(error)


@pytest.mark.parametrize("kind", ["wave", "wave_info", "float_matrix", "matrix_shape"])
def test_values_and_errors_are_those_of_the_general_reader(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    contents = AUDIO_FILES if kind.startswith("wave") else MATRIX_FILES
    keys = listed(tmp_path, [each for content in contents for each in (contents[0], contents[0], content)])

    def outcomes():
        table = kio.open("x.scp", kind)
        return (
            [outcome(lambda key: comparable(table[key]), key) for key in keys],
            outcome(lambda: [(key, comparable(value)) for key, value in kio.read("scp,p:x.scp", kind)]),
            kio.open("scp,p:x.scp", kind).shapes(),
        )

    found = outcomes()
    for module in (entries, cached_reads):
        monkeypatch.setattr(module, "read_small_file", lambda *_: None)
    assert found == outcomes()


@pytest.mark.parametrize("kind", ["wave", "wave_info"])
@pytest.mark.parametrize("change", ["rewritten", "replaced", "cut", "removed"])
def test_a_changed_file_is_an_error(place, kind, change):
    keys = listed(place.folder, [WAV] * 3)
    table, path = place.open(place.path("x.scp"), kind), place.folder / keys[1]
    assert len(table.get_many(keys)) == 3
    before = path.stat().st_mtime_ns
    if change in ("replaced", "removed"):
        path.rename(place.folder / "old")
    if change != "removed":
        path.write_bytes(WAV[:100] if change == "cut" else WAV[:-2] + b"\1\2")
        os.utime(path, ns=(before, before + (change == "rewritten") * 10**9))
    for asked in (keys[1:2], keys):
        with pytest.raises(kio.ChangedError):
            table.get_many(asked)


@pytest.mark.parametrize("kind", ["wave", "wave_info"])
def test_each_file_is_read_once_and_closed(compiled, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    keys = listed(tmp_path, [WAV, FLAC] * 10)
    table, reads, pread = kio.open("x.scp", kind), [], os.pread
    held = set(files._descriptors)
    monkeypatch.setattr(os, "pread", lambda *arguments: reads.append(arguments) or pread(*arguments))
    assert len([table[keys[0]], *table.get_many(keys[1:])]) == len(reads) == len(keys)
    assert set(files._descriptors) <= held
