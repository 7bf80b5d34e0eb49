"""The pages that ranks share: each is made once, for one token scope, and never outlives its files."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context

import pytest

import kio_client as kio
from kio_client.core.backend import CorpusView, Detail, TableRef
from kio_client.tables.routing import open_table
from kio_client.wire import messages
from kio_client.wire import tables_pb2 as pb
from kio_server.engine import cache
from kio_server.engine.limits import Limits
from kio_server.engine.storage.sites.served import ServedSite
from kio_server.engine.tables.table_cache import TableCache
from kio_server.service import handlers
from tests.support.archives import matrices, write_table
from tests.support.corpora import write_lines
from tests.support.indexes import flip_bit

SPEAKERS = {f"utterance{n:07}": f"speaker{n // 10:07}" for n in range(90_000)}
TABLE = matrices(9000)


def write_speakers(path, speakers=SPEAKERS):
    path.write_text("".join(f"{key} {speaker}\n" for key, speaker in speakers.items()))


@pytest.fixture
def served(shared_server, tmp_path):
    """A folder on a server, and its URL."""
    (folder := shared_server.root / f"listings-{tmp_path.name}").mkdir()
    return folder, f"{shared_server.url}/{folder.name}"


def shapes_of(table):
    return [pair for batch in table.scan(Detail.SHAPES) for pair in zip(batch.keys, batch.rows, strict=True)]


def test_ranks_that_start_together_make_each_page_once(tmp_path):
    write_table(tmp_path / "a.ark", TABLE, tmp_path / "a.scp")
    site, tables = ServedSite(str(tmp_path)), TableCache(Limits())
    request = pb.ListRequest(table={"container": 1, "path": b"a.scp"}, shapes=True, indexed=True)
    before = cache.lookups["pages", "miss"]
    with ThreadPoolExecutor(8) as threads:
        first, *others = threads.map(lambda _: list(handlers.list_keys(site, tables, request)), range(8))
    assert len(first) > 1 and sum(page.entries for page in first) == len(TABLE)
    assert all(page is same for pages in others for page, same in zip(first, pages, strict=True))
    assert cache.lookups["pages", "miss"] - before == len(first) + 1


def test_a_manifest_is_listed_once_for_each_choice_of_fields(served):
    folder, url = served
    lines = [{"audio_filepath": f"{n}.wav", "duration": 1, "a": "A", "b": "B"} for n in range(3)]
    write_lines(folder / "train.json", lines)
    for field in "abab":
        assert kio.Dataset(f"{url}/train.json", [field])[0][field] == field.upper()
    site, tables = ServedSite(str(folder)), TableCache(Limits())
    table = messages.table_to_wire(TableRef("scp", "train.json", "wave", corpus=CorpusView()))
    request = pb.ListRequest(table=table, listing=True)
    [first], [second] = (handlers.list_keys(site, tables, request) for _ in range(2))
    assert first is second and first.entries == len(lines)


def test_pages_take_only_the_room_that_the_tables_leave(tmp_path):
    limits = Limits(max_index_bytes=1_000_000)
    write_table(tmp_path / "a.ark", TABLE, tmp_path / "a.scp")
    site, tables = ServedSite(str(tmp_path), limits=limits), TableCache(limits)
    for shapes in (False, True, False):
        request = pb.ListRequest(table={"container": 1, "path": b"a.scp"}, shapes=shapes, indexed=True)
        pages = copy_context().run(list, handlers.list_keys(site, tables, request))  # as a call has its own
        assert sum(page.entries for page in pages) == len(TABLE)
    held = sum(page.nbytes for page in tables.pages._items.values())
    assert 0 < held <= limits.max_index_bytes - pages[0].table().nbytes


def test_a_later_reader_goes_on_from_the_pages_of_one_that_stopped(served):
    folder, url = served
    write_speakers(folder / "utt2spk")
    with closing(kio.read(f"ark:{url}/utt2spk", "token")) as reader:
        next(iter(reader))
    for _ in range(2):
        assert list(kio.read(f"ark:{url}/utt2spk", "token")) == list(SPEAKERS.items())


def test_a_write_that_keeps_the_stamps_of_a_text_table_is_seen(served):
    folder, url = served
    write_speakers(folder / "utt2spk", dict(list(SPEAKERS.items())[:9000]))
    assert dict(kio.read(f"ark:{url}/utt2spk", "token"))["utterance0000000"] == "speaker0000000"
    flip_bit(folder / "utt2spk", len("utterance0000000 speaker"))
    assert dict(kio.read(f"ark:{url}/utt2spk", "token"))["utterance0000000"] == "speaker1000000"


def test_a_faulty_line_is_reported_to_every_reader(served):
    folder, url = served
    write_speakers(folder / "utt2spk", dict(list(SPEAKERS.items())[:9000]) | {"last": "two words"})
    for _ in range(2):
        with pytest.raises(kio.DataError, match=r"utt2spk, byte 288005"):
            list(kio.read(f"ark:{url}/utt2spk", "token"))


def test_shapes_do_not_outlive_their_archive(served):
    folder, url = served
    one, other = matrices(1, rows=4, cols=6), matrices(1, rows=6, cols=4)
    write_table(folder / "a.ark", one, folder / "a.scp")
    old = open_table(f"{url}/a.scp", "", None)
    assert shapes_of(old) == shapes_of(old) == [(b"utt00000", 4)]
    write_table(folder / "a.ark", other)
    os.utime(folder / "a.ark", (time.time() + 5,) * 2)
    with pytest.raises(kio.ChangedError):
        shapes_of(old)
    assert shapes_of(open_table(f"{url}/a.scp", "", None)) == [(b"utt00000", 6)]


def test_a_token_is_not_sent_the_shapes_that_another_token_has_read(guarded):
    lines = (guarded.root / "private/x.scp").read_text()
    (guarded.root / "team/listed.scp").write_text(lines.replace("x.ark", "private/x.ark"))
    url = f"{guarded.url}/team/listed.scp"
    assert len(shapes_of(open_table(url, "float_matrix", guarded.reader))) == 3
    with pytest.raises(kio.AccessError):
        shapes_of(open_table(url, "float_matrix", guarded.team))
