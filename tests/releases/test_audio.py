"""Compressed audio between a released end and today's."""

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import Rows, Segment
from kio_client.tables.routing import open_table
from kio_client.values.audio import samples_of
from tests.support.sounds import RATE, SAMPLES, by_soundfile


@pytest.fixture
def script(stored):
    (stored.folder / "speech.flac").write_bytes(by_soundfile("FLAC"))
    (stored.folder / "speech.scp").write_text("a speech.flac\n")
    return "speech.scp"


def test_a_released_server_gives_samples_and_rows_of_segments(servers, script):
    spec, options = f"{servers.release.url}/{script}", kio.Options(token=servers.release.token)
    np.testing.assert_array_equal(kio.open(spec, options=options)["a"].data[0], SAMPLES)
    table = open_table(spec, "", options)
    parts = [Segment(1, 2, None, Rows(5, 50)), Segment(2), Segment(2, 3, None, Rows(0, 7))]
    found = [
        samples_of(value)[1][:, 0] for batch in table.fetch([b"a"] * 3, parts) for value in batch.values()
    ]
    np.testing.assert_equal(found, [SAMPLES[RATE:][5:50], SAMPLES[2 * RATE :], SAMPLES[2 * RATE :][:7]])
    with pytest.raises(kio.DataError, match="the value has 16,000"):
        list(table.fetch([b"a"], [Segment(1, 2, None, Rows(0, RATE + 1))]))
