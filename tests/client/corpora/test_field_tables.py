import pytest

import kio_client as kio
from kio_client.corpora.field_tables import gathered
from kio_client.tables.routing import open_table


def test_gathering_raises_the_first_entry_that_a_permissive_table_skips(train, reach):
    train.rewrite("feats.scp", lambda lines: [*lines, "x x.ark:2", "y y.ark:2"])
    table = open_table(f"scp,p:{reach(train.path)}/feats.scp", "float_matrix", None)
    one, two = (key.encode() for key in train.keys[:2])
    assert gathered("float_matrix", [*table.fetch([two]), *table.fetch([one])]).keys == [two, one]
    with pytest.raises(kio.MissingFileError, match=r"y\.ark"):
        gathered("float_matrix", table.fetch([one, b"y", b"x"]))
