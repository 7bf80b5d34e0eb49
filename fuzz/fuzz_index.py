"""Any bytes give the parser of stored indexes a DataError or an index, which is then safe to use.

An input is an index without its final checksum. That is added here, or no input would get past it.
"""

import hashlib
import logging
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kio_server.engine.tables", "kio_server.engine.storage"]):
    from kio_client.core.backend import Detail, Rows, Segment, TableRef
    from kio_client.core.errors import DataError, KioError
    from kio_server.engine.storage.filenames import Filename
    from kio_server.engine.storage.pipe_cache import PipeCache
    from kio_server.engine.storage.sites.local import LocalSite
    from kio_server.engine.tables import index_format
    from kio_server.engine.tables.index_builder import build_index
    from kio_server.engine.tables.pinned_table import PinnedTable

WAVE = (Path(__file__).parents[1] / "tests/cases/wav-formats/stereo.wav").read_bytes()
MATRIX = b"\0BFM \4\2\0\0\0\4\1\0\0\0" + bytes(8)
FILES = {
    "1.ark": b"a " + MATRIX + b"bb " + MATRIX,
    "2.ark": b"c " + MATRIX,
    "feats.scp": b"a 1.ark:2\nc 2.ark:2[0:0]\n",
    "a.wav": WAVE,
    "wav.scp": b"a a.wav\n",
}
TABLES = [TableRef("ark", "*.ark"), TableRef("scp", "feats.scp"), TableRef("scp", "wav.scp")]


def use(ref):
    table = PinnedTable(site, ref, PipeCache(site.limits), site.file(Filename("index")))
    for detail in Detail.SHAPES, Detail.VALUES:
        list(table.scan(detail))
        list(table.stream(detail))
        for part in Rows(0, 1), Segment(0, 0.001):
            with suppress(KioError):
                list(table.fetch([b"a"], [part], detail))


def one_input(body):
    data = index_format.sealed(body)
    try:
        index = index_format.parse(data)
    except DataError:
        return
    assert index_format.parse(index_format.encode(index)).content_hash == index.content_hash
    Path("index").write_bytes(data)
    for ref in TABLES:
        with suppress(KioError):
            use(ref)


def write_seeds(corpus):
    corpus.mkdir(exist_ok=True)
    for name, data in FILES.items():
        Path(name).write_bytes(data)
    for ref in TABLES:
        body = build_index(site, ref)[: -len(index_format.sealed(b""))]
        (corpus / hashlib.sha1(body).hexdigest()).write_bytes(body)


if __name__ == "__main__":
    warnings.simplefilter("error")
    logging.disable()
    corpus = Path(sys.argv[1]).absolute()
    folder = corpus.with_name("index-tables")
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    site = LocalSite(load_url=None)
    write_seeds(corpus)
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
