"""Any bytes, as a manifest or as a tar, give a KioError or a corpus that can be listed and read.

An input's first byte chooses its role. The site is a server's, so no input runs a command or gets outside.
"""

import hashlib
import io
import json
import os
import sys
import tarfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kio_server.engine.readers"]):
    from kio_client.core.backend import CorpusView, Detail, TableRef
    from kio_client.core.errors import KioError
    from kio_server.engine.limits import Limits
    from kio_server.engine.storage.pipe_cache import PipeCache
    from kio_server.engine.storage.sites.served import ServedSite
    from kio_server.engine.tables.pinned_table import PinnedTable

WAVE = (Path(__file__).parents[1] / "tests/cases/wav-formats/stereo.wav").read_bytes()
ROLES = [
    ("input.tar", ""),
    ("input.tar", "wenet"),
    ("cuts.0.jsonl", "lhotse"),
    ("input", "nemo"),
    ("input", ""),
]


def tar_of(members, format=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
        end = tar.offset + tarfile.BLOCKSIZE
    return file.getvalue()[:end]


def with_checksums(tar):
    """Without this, no change to a header would get past its checksum."""
    tar = bytearray(tar)
    for start in range(0, len(tar) - 511, 512):
        if tar[start + 257 : start + 262] == b"ustar":
            tar[start + 148 : start + 156] = b" " * 8
            tar[start + 148 : start + 156] = b"%06o\0 " % sum(tar[start : start + 512])
    return tar


def one_input(data):
    name, format = ROLES[data[0] % len(ROLES) if data else 0]
    Path(name).write_bytes(with_checksums(data[1:]) if name.endswith(".tar") else data[1:])
    ref = TableRef("scp", name, "wave", True, CorpusView(format, ("other",)))
    with suppress(KioError):
        table = PinnedTable(site, ref, PipeCache(site.limits))
        for batch in table.scan(Detail.LISTING):
            assert all(cells.count(b"\t") == 4 for cells in batch.data)
            assert all(key and b"\n" not in key for key in batch.keys)
        for detail in Detail.SHAPES, Detail.VALUES:
            list(table.scan(detail))


def seeds():
    for format in tarfile.PAX_FORMAT, tarfile.GNU_FORMAT:
        yield 0, tar_of({"é" * 60 + ".wav": WAVE[:200], "b.json": b'{"text": "a", "other": [1]}'}, format)
    yield 1, tar_of({"a.b.wav": WAVE[:200], "a.b.txt": b"one two"})
    for type in "file", "shar":
        sources = [{"type": type, "channels": [0, 1], "source": "a.wav"}]
        transforms = [{"name": "Speed", "kwargs": {"factor": 1.1}}]
        recording = {"sources": sources, "sampling_rate": 8000, "duration": 1, "transforms": transforms}
        cut = {"id": "a", "start": 0, "duration": 0.001, "channel": 1, "recording": recording}
        yield 2, json.dumps(cut | {"supervisions": [{"start": 0, "duration": 0, "text": "a"}]}).encode()
    yield (
        3,
        b'{"audio_filepath": "a-sub1.wav", "shard_id": 0, "offset": 0.001, "duration": 0.001, "other": 1}',
    )
    yield 4, b'{"key": "a", "wav": "a.wav", "txt": "a b", "spk": 1, "start": 0, "end": 0.001}\r\n'
    yield 4, b"audio_0.tar\n"


if __name__ == "__main__":
    warnings.simplefilter("error")
    corpus = Path(sys.argv[1]).absolute()
    folder = corpus.with_name("manifest-files")
    for each in corpus, folder:
        each.mkdir(exist_ok=True)
    os.chdir(folder)
    Path("a.wav").write_bytes(WAVE)
    for name in "audio_0.tar", "recording.0.tar":
        Path(name).write_bytes(tar_of({"a.wav": WAVE}))
    for role, seed in seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(bytes([role]) + seed)
    site = ServedSite(".", limits=Limits(max_entry_bytes=1 << 24, max_expanded_bytes=1 << 24))
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
