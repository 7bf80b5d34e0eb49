"""Large buffers that are made outside the windows are asked for too."""

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import Segment, TableRef
from kio_server.engine import memory
from kio_server.engine.local import LocalBackend


@pytest.fixture
def reserved():
    sizes = []
    token = memory.reserver.set(sizes.append)
    yield sizes
    memory.reserver.reset(token)


def test_a_long_segment(tmp_path, reserved):
    with kio.create(f"ark:{tmp_path}/x.ark", "wave") as out:
        out["a"] = kio.WaveData(16_000, np.zeros((1, 1_600_000), np.float32))
    table = LocalBackend(None).open(TableRef("ark", f"{tmp_path}/x.ark", ""))
    list(table.fetch([b"a"], [Segment(10, 90)]))
    assert reserved == [80 * 16_000 * 2]


def test_a_compressed_matrix_that_is_searched_for_nans(tmp_path, reserved):
    with kio.create(f"ark:{tmp_path}/x.ark", "compressed_matrix") as out:
        out["a"] = np.zeros((10_000, 80), np.float32)
    list(LocalBackend(None).inspect(TableRef("ark", f"{tmp_path}/x.ark", ""), sums=False))
    assert reserved == [pytest.approx(10_000 * 80 * (1 + 4), rel=0.01)]
