"""Where the engine takes many entries at once, it gives what it would give one by one."""

import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import kio_client as kio
from kio_server.engine.codecs import kernels
from kio_server.engine.readers.archives import _FIRST_READ
from tests.support.archives import assert_same, matrices, write_table
from tests.support.windows import encode, packed

POSTERIOR = encode("posterior", packed("posterior", [[(1, 0.5)]] * 1637))
SEEMING_VECTOR = 7 + 5 * 1637
"""The bytes of POSTERIOR that look like a whole int32_vector."""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_read_of_an_archive_that_ends_with_a_seeming_vector():
    filler = b"\0B" + struct.pack("<bi", 4, 11_000) + b"\4\0\0\0\0" * 11_000
    key = b"k" * (_FIRST_READ - SEEMING_VECTOR - len(filler) - len(b" b "))
    Path("x.ark").write_bytes(key + b" " + filler + b"b " + POSTERIOR)
    reader = kio.read("x.ark", "int32_vector")
    assert len(next(reader)[1]) == 11_000
    with pytest.raises(kio.DataError, match=r"key 'b'.*more numbers"):
        next(reader)


@pytest.mark.parametrize(
    ("kind", "length"), [("int32_vector", SEEMING_VECTOR), ("int32_pair_vector", 7 + 10 * 1637), ("int32", 7)]
)
def test_a_read_for_a_script_that_ends_with_a_seeming_object(kind, length):
    # A read ends where the next line of the script points, and the range keeps that line out of the run.
    Path("x.ark").write_bytes(b"a " + POSTERIOR)
    Path("x.scp").write_text(f"a x.ark:2\nb x.ark:{2 + length}[0:0]\n")
    with pytest.raises(kio.DataError, match=r"key 'a'.*more numbers"):
        next(kio.read("x.scp", kind))


def test_a_script_of_entries_that_no_scan_takes_costs_linear_time(monkeypatch):
    with kio.create("ark,t,scp:x.ark,x.scp", "int32_vector") as writer:
        for number in range(1000):
            writer[f"k{number}"] = [number]
    offered, scan = [], kernels.scan_objects
    monkeypatch.setattr(kernels, "scan_objects", lambda *args: offered.extend(args[1]) or scan(*args))
    assert [value[0] for _, value in kio.read("x.scp", "int32_vector")] == list(range(1000))
    assert 1000 <= len(offered) < 3000


def test_shapes_far_apart_are_those_of_whole_matrices():
    with kio.create("ark,scp:x.ark,x.scp") as writer:
        for number in range(5):
            writer[f"k{number}"] = np.zeros((100 + number, 80), np.float32)
    Path("text").write_text("[ 1 2 ]\n")
    lines = Path("x.scp").read_text().splitlines()
    Path("x.scp").write_text(
        "\n".join([lines[3], lines[0], f"{lines[1]}[0:9]", "t text", lines[2], lines[4]])
    )
    expected = [("k3", (103, 80)), ("k0", (100, 80)), ("k1", (10, 80)), ("t", (1, 2)), ("k2", (102, 80))]
    assert list(kio.read("x.scp", "matrix_shape")) == [*expected, ("k4", (104, 80))]
    assert list(kio.open("x.scp").shapes().items()) == [*expected, ("k4", (104, 80))]

    os.truncate("x.ark", os.path.getsize("x.ark") - 1)
    reader = kio.read("x.scp", "matrix_shape")
    assert [next(reader) for _ in expected] == expected
    with pytest.raises(kio.DataError, match=r"key 'k4'.*interrupted"):
        next(reader)


def test_indexing_an_archive_keeps_none_of_its_values():
    with kio.create("x.ark", "blob") as writer:
        for number in range(2000):
            writer[f"k{number}"] = bytes(10_000)
    tracemalloc.start()
    try:
        assert len(kio.open("x.ark", "blob")) == 2000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("step", [1, 3])
def test_scattered_entries_share_one_check_of_each_file(compiled, monkeypatch, step):
    table, lines = {}, []
    for name in "ab":
        some = matrices(60, rows=300, prefix=name)
        table |= some
        lines += write_table(f"{name}.ark", some)
    Path("x.scp").write_text("".join(lines[::step]))
    keys = list(table)[::step]
    keys = [keys[7 * number % len(keys)] for number in range(len(keys))]
    opened, looks, stat = kio.open("x.scp"), [], os.stat
    opened.get_many(keys)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: looks.append(path) or stat(path))
        values = opened.get_many(keys)
    assert_same(zip(keys, values, strict=True), {key: table[key] for key in keys})
    assert len(looks) < 8

    with open("b.ark", "ab") as archive:
        archive.write(b"\n")
    with pytest.raises(kio.ChangedError, match=r"b\.ark"):
        opened.get_many(keys)
