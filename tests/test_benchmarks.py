"""The check that comes before any timing refuses each way of being wrong."""

import numpy as np
import pytest

from benchmarks import values
from benchmarks.checks import WrongValueError, check
from benchmarks.contenders.streams import Kaldiio, Sequential, Stream
from benchmarks.servers import Server
from benchmarks.tables import Table


def each(change):
    return lambda entries: [(key, change(value)) for key, value in entries]


def local(table):
    return Stream(table, remote=False)


def compatible(table):
    return Sequential(table, name="kio")


PLAIN, COMPRESSED = ("float_matrix", values.filterbanks), ("compressed_matrix", values.filterbanks)
ONE_BIT = each(lambda matrix: np.nextafter(matrix, np.float32("inf")))
FAULTS = {
    "an entry short": (local, PLAIN, lambda entries: entries[:-1]),
    "an entry too many": (local, PLAIN, lambda entries: entries + entries[:1]),
    "order": (local, PLAIN, lambda entries: entries[::-1]),
    "one bit": (local, COMPRESSED, ONE_BIT),
    "shape": (local, PLAIN, each(np.ravel)),
    "borrowed": (local, PLAIN, each(lambda matrix: np.stack([matrix, matrix])[0])),
    "type": (compatible, ("bool", values.flags), each(int)),
    "a peer's one bit": (Kaldiio, PLAIN, ONE_BIT),
    "a peer's rounding": (Kaldiio, COMPRESSED, each(lambda matrix: matrix + 1)),
}


@pytest.mark.parametrize(("make", "contents", "spoil"), FAULTS.values(), ids=FAULTS)
def test_a_wrong_outcome_is_refused(make, contents, spoil, tmp_path, monkeypatch):
    kind, source = contents
    table = Table(tmp_path / "table", kind, 3, source)
    table.make()
    contender = make(table)
    owned = contender.name == "kio"
    check(contender, Server(), owned)
    spoiled, deliver = spoil(list(contender.delivered(Server()))), type(contender).delivered
    monkeypatch.setattr(
        type(contender),
        "delivered",
        lambda self, server: spoiled if self is contender else deliver(self, server),
    )
    with pytest.raises(WrongValueError):
        check(contender, Server(), owned)
