import random

import numpy as np
import pytest

from kio_client.kernels import KeyIndex
from kio_server.engine.codecs.kernels import ScriptColumns, scan_script


def entries(columns):
    ranges = [*columns.ranges, None]
    fields = columns.keys, columns.source_ids, columns.offsets, columns.range_ids, columns.lines
    return [
        (key, columns.sources[source], offset, ranges[part], line)
        for key, source, offset, part, line in zip(*fields, strict=True)
    ]


def content(columns):
    return entries(columns), list(columns.sources), list(columns.ranges), columns.line_count


@pytest.mark.parametrize(
    ("value", "source", "offset", "part"),
    [
        (b"m.ark", b"m.ark", -1, None),
        (b"m.ark:0", b"m.ark", 0, None),
        (b"m.ark:12[0:3,1:2]", b"m.ark", 12, b"0:3,1:2"),
        (b"m.mat[]", b"m.mat", -1, b""),
        (b"v[1]/m.ark:2", b"v[1]/m.ark", 2, None),
        (b"v[1]/m.ark:2[0:0]", b"v[1]/m.ark", 2, b"0:0"),
        (b"my data/t12:30/m.ark:2", b"my data/t12:30/m.ark", 2, None),
        (b"m.ark:", b"m.ark:", -1, None),
        (b"m.ark:-2", b"m.ark:-2", -1, None),
        (b"m:2]", b"m:2]", -1, None),
        (b"12", b"12", -1, None),
        (b"m:" + b"0" * 5000 + b"9223372036854775807", b"m", 2**63 - 1, None),
        (b"m:9223372036854775808", b"m:9223372036854775808", -1, None),
        (b"cat  m:2 |", b"cat  m:2 |", -1, None),
        (b"cat m |[1:2]", b"cat m |", -1, b"1:2"),
        (b"\xc2\xa0m\x85\x1c", b"\xc2\xa0m\x85\x1c", -1, None),
        (b"", b"", -1, None),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_value_is_cut_into_source_offset_and_range(implementation, value, source, offset, part):
    assert entries(scan_script(b" key\t " + value + b" \f")) == [(b"key", source, offset, part, 1)]


def test_only_an_lf_ends_a_line(implementation):
    columns = scan_script(memoryview(b"a x\r\n\n \v\rb\r y\nc x\n\r\nd y"))
    assert content(columns)[1:] == ([b"x", b"y"], [], 5)
    assert columns.lines.tolist() == [1, 3, 4, 6]
    assert columns.source_ids.tolist() == [0, 1, 0, 1]


def test_joined_pieces_equal_the_whole(implementation):
    lines = [b"k%d %d.ark:%d%b\n" % (i, i % 7, i, b"[0:%d]" % (i % 5) * (i % 2)) for i in range(100)]
    pieces = [b"".join(lines[:3]), b"", b"\n", b"".join(lines[3:50]), b"".join(lines[50:])]
    joined = ScriptColumns.join(map(scan_script, pieces))
    assert content(joined) == content(scan_script(b"".join(pieces)))
    assert (len(joined.keys), len(joined.sources), len(joined.ranges)) == (100, 7, 5)
    assert content(ScriptColumns.join([])) == ([], [], [], 0)


def test_an_entry_takes_under_80_bytes(implementation):
    text = b"".join(b"speaker-utterance%05d /data/raw.%d.ark:%d\n" % (i, i % 9, i) for i in range(5000))
    columns = ScriptColumns.join([scan_script(text)])
    numbers = [columns.source_ids, columns.offsets, columns.range_ids, columns.lines]
    assert [array.dtype for array in numbers] == [np.int32, np.int64, np.int32, np.int32]
    parts = [*numbers, columns.keys, columns.sources, columns.ranges, KeyIndex(columns.keys)]
    assert sum(part.nbytes for part in parts) < 80 * 5000


def test_any_text_scans_as_in_the_twin(twin):
    generator = random.Random(4)
    for _ in range(500):
        text = bytes(generator.choices(b"ab\0\xff   \t\n\r::[[]]|019", k=generator.randrange(80)))
        assert content(scan_script(text)) == content(twin(scan_script, text))
