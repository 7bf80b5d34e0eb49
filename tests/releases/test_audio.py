"""Compressed audio between a released end and today's."""

import numpy as np
import pytest

import kio_client as kio
from kio_client.core.backend import Rows, Segment
from kio_client.tables.routing import open_table
from kio_client.values.audio import samples_of
from tests.support.data_dirs import write_lines
from tests.support.sounds import RATE, SAMPLES, as_soundfile_reads, by_soundfile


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
    for outside in (Rows(0, RATE + 1), Rows(1, RATE + 1)):
        with pytest.raises(kio.DataError, match="the value has 16,000"):
            list(table.fetch([b"a"], [Segment(1, 2, None, outside)]))


def test_a_released_client_gets_samples_of_compressed_files(release, servers, stored):
    files = {"flac": by_soundfile("FLAC"), "mp3": by_soundfile("MP3"), "opus": by_soundfile("OGG", "OPUS")}
    (folder := stored.folder / "compressed").mkdir()
    for name, file in files.items():
        (folder / name).write_bytes(file)
    write_lines(folder / "wav.scp", (f"{name} compressed/{name}" for name in files))
    env = {"KIO_TOKEN": servers.today.token}
    found = release.run("waves", f"{servers.today.url}/compressed", env=env)
    for name, file in files.items():
        samples = as_soundfile_reads(file)[:, 0]
        streamed, looked_up, shape, cropped = found[name]
        np.testing.assert_allclose([streamed, looked_up], [samples[::7]] * 2, atol=0.01)
        assert (shape, cropped) == ([1, len(samples)], [1, 800])
