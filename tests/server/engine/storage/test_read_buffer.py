import gc

import numpy as np
import pytest

from kio_server.engine.storage.read_buffer import buffer_for

SIZE = 100_000


@pytest.mark.parametrize(
    "part_of",
    [
        lambda view: view[:9],
        lambda view: np.frombuffer(view, "u1")[:9],
        lambda view: np.ndarray(9, "u1", view),
    ],
)
def test_the_buffer_is_used_again_only_once_nothing_refers_to_it(part_of):
    gc.collect()
    view = buffer_for(SIZE)
    view[:9] = b"the first"
    kept = part_of(view)
    del view
    other = buffer_for(SIZE)
    other[:9] = b"a second!"
    assert bytes(kept) == b"the first"
    del kept
    assert buffer_for(SIZE)[:9] == b"the first"
