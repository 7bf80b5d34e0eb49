"""Whatever happens to the cache, an epoch has every value, and the right one."""

import logging
import os
import resource
import shutil
import signal

import numpy as np
import pytest

from kio_client.core.batch import Encoding, Packed
from kio_client.tables.cache.folders import HeldFolder, remove, table_folders
from kio_client.tables.cache.records import BLOCK, DamagedRecordError, RecordFiles, record_name
from tests.support.children import exit_status, fork


@pytest.mark.parametrize("step", ["write", "pwrite"])
def test_a_rank_is_killed_while_it_fills_the_cache(corpus, step, caplog):
    def fill():
        write, calls = getattr(os, step), iter(range(5))

        def dying(file, data, *offset):
            if next(calls, None) is None:
                write(file, data[: len(data) // 2], *offset)
                os.kill(os.getpid(), signal.SIGKILL)
            return write(file, data, *offset)

        data = corpus.open()
        setattr(os, step, dying)
        corpus.epoch(data)

    assert exit_status(fork(fill)) == -signal.SIGKILL
    assert corpus.epoch()["cache_hits"] == (20 if step == "write" else 5)
    assert corpus.epoch()["cache_hits"] == 40


DAMAGE = {
    "cut": lambda content: content[: len(content) // 3],
    "zeros": lambda content: bytes(len(content)),
    "noise": lambda content: np.random.default_rng(0).bytes(len(content)),
    "shifted": lambda content: content[8712:] + content[:24] + content,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("name", ["entries", "slots"])
def test_damaged_entries_are_fetched_and_kept_again(corpus, name, damage, caplog):
    data = corpus.open()
    corpus.epoch(data)
    corpus.file(name).write_bytes(damage(corpus.file(name).read_bytes()))
    assert corpus.epoch(data)["cache_misses"]
    assert corpus.epoch(data)["cache_hits"] == 40
    assert len(caplog.messages) in ((1,) if name == "entries" else (0, 1))


@pytest.mark.parametrize("lazily", [False, True])
def test_no_flipped_bit_gives_a_wrong_record(tmp_path, lazily):
    folder = HeldFolder(tmp_path / "table", b"")
    files, name, data = RecordFiles(folder.descriptor, 1), record_name(b"a"), os.urandom(2 * BLOCK + 9)
    files.append("wave", [(name, Packed(Encoding.BYTES, 3, 1, data))])
    assert bytes(files.read(name, lazily).data[5 : BLOCK + 7]) == data[5 : BLOCK + 7]
    for path in (tmp_path / "table/entries", tmp_path / "table/slots"):
        size = path.stat().st_size
        places = [*range(100), *range(100, size, 9973), size - 1] if size > BLOCK else range(size - 24, size)
        with path.open("r+b", buffering=0) as file:
            for place in places:
                byte = os.pread(file.fileno(), 1, place)
                os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), place)
                try:
                    outcome = (record := files.read(name, lazily)) and record.data[:]
                except DamagedRecordError:
                    outcome = None
                assert outcome is None
                os.pwrite(file.fileno(), byte, place)
    files.close()


def test_the_slots_grow_past_the_entries_of_the_table(tmp_path):
    folder = HeldFolder(tmp_path / "table", b"")
    files = RecordFiles(folder.descriptor, 1)
    segments = {record_name(b"%d" % n): Packed(Encoding.BYTES, 1, 1, b"%d" % n) for n in range(2000)}
    files.append("blob", list(segments.items()))
    assert all(files.read(name, False).data == value.data for name, value in segments.items())
    files.close()


def test_a_full_disk_costs_one_warning_among_all_workers(corpus, tmp_path):
    data, (log, log_end) = corpus.open(), os.pipe()

    def work():
        logging.getLogger("kio").addHandler(logging.StreamHandler(os.fdopen(log_end, "w")))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        corpus.epoch(data)
        assert corpus.epoch(data)["cache_hits"] == 8

    assert [exit_status(fork(work)) for _ in range(2)] == [0, 0]
    os.close(log_end)
    with os.fdopen(log) as lines:
        [warning] = lines
    assert "has failed" in warning


def test_a_folder_that_cannot_be_made_costs_one_warning(corpus, caplog):
    corpus.cache = corpus.path / "text/cache"
    assert corpus.epoch()["cache_misses"] == 40
    assert len(caplog.messages) == 1


def test_the_cache_is_removed_while_in_use(corpus, caplog):
    data = corpus.open()
    corpus.epoch(data)
    corpus.epoch(data, during=lambda: shutil.rmtree(corpus.cache))
    corpus.epoch(data)
    assert corpus.epoch(data)["cache_hits"] == 40
    assert not caplog.messages


@pytest.mark.parametrize("clearing", [False, True])
def test_many_processes_share_the_cache(corpus, clearing):
    def clear():
        for folder in table_folders(corpus.cache) if clearing else ():
            remove(folder.path)

    def rank(number):
        return lambda: corpus.epoch(seed=number, during=clear if number == 0 else lambda: None)

    assert list(map(exit_status, [fork(rank(number)) for number in range(6)])) == [0] * 6
    if not clearing:
        # Two processes can take the same free slot at the same moment, which loses one entry.
        assert corpus.epoch()["cache_hits"] >= 35
    corpus.epoch()
    assert corpus.epoch()["cache_hits"] == 40
