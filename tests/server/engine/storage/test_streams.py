import gzip
from pathlib import Path

import pytest

import kio_client as kio
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.streams import expanded
from tests.support.small_tables import ark, local_site, vector

TEXT = bytes(range(32, 127))


@pytest.mark.parametrize("stored", [TEXT, gzip.compress(TEXT)], ids=["plain", "gzipped"])
@pytest.mark.parametrize("size", [1, 10])
def test_a_read_gives_no_more_than_was_asked_for(tmp_path, stored, size):
    (tmp_path / "x").write_bytes(stored)
    site = local_site()
    stream = expanded(site.open(Filename(str(tmp_path / "x"))), site.limits)
    pieces = list(iter(lambda: stream.read(size), b""))
    assert pieces == [TEXT[start : start + size] for start in range(0, len(TEXT), size)]


READERS = {
    "archive": (ark("a"), lambda place, path: list(place.read(f"ark:{path}"))),
    "index": (ark("a"), lambda place, path: place.open(f"ark:{path}")),
    "script": (b"a a.vec\n", lambda place, path: place.open(f"scp:{path}")),
    "object": (vector("a"), lambda place, path: place.load(path)),
    "listed": (vector("a"), lambda place, _: place.open(place.path("x.scp"))["a"]),
    "destinations": (b"a a.vec\n", lambda place, path: place.create(f"scp:{path}", "float_vector")),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("trailer", "cause"), [(b"", "ends too soon"), (bytes(8), "is damaged")])
def test_bad_gzip_names_its_file_once(place, reader, trailer, cause):
    content, read = READERS[reader]
    Path("x.gz").write_bytes(gzip.compress(content)[:-8] + trailer)
    Path("x.scp").write_text("a x.gz\n")
    with pytest.raises(kio.DataError, match=f"the gzip data {cause}") as caught:
        read(place, place.path("x.gz"))
    assert str(caught.value).count("x.gz") == 1


def test_a_script_is_named_also_if_its_name_is_a_word_of_the_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_bytes(ark("a"))
    with pytest.raises(kio.DataError, match=r"^text: a script is text"):
        kio.open("scp:text")
