"""`batches(on_error="skip")`."""

import numpy as np
import pytest

import kio_client as kio
from tests.support.audio_dirs import make_audio_dir, noise
from tests.support.data_dirs import assert_padded
from tests.support.ranks import run_ranks

WAVES = {f"u{n:02}": noise(8000, 0.1 + n / 100) for n in range(20)}
BAD = ["u02", "u07", "u13"]


@pytest.fixture
def damaged(root):
    """Its lengths are listed, so its three faults show only when the audio is read."""
    folder = make_audio_dir(root / "audio", WAVES, "utt2dur")
    (folder / "u02.wav").write_bytes((folder / "u02.wav").read_bytes()[:900])
    (folder / "u07.wav").unlink()
    (folder / "u13.wav").write_bytes(b"<html>Not found</html>")
    return folder


def test_bad_utterances_are_logged_counted_and_left_out(damaged, reach, caplog):
    data = kio.Dataset(reach(damaged))
    with pytest.raises((kio.DataError, kio.MissingFileError)):
        list(data.batches(batch_size=6))
    loader = data.batches(batch_size=6, on_error="skip", max_skipped=0.15)
    for loops in (1, 2):
        batches = list(loader)
        assert (loader.stats()["skipped"], loader.stats()["utterances"]) == (3 * loops, 17 * loops)
    assert sorted(key for batch in batches for key, _ in batch.skipped) == BAD
    assert sorted(key for batch in batches for key in batch.keys) == sorted(WAVES.keys() - BAD)
    for batch in batches:
        assert_padded(batch, "wav", {key: samples for key, (_, samples) in WAVES.items()})
    assert all(caplog.text.count(f"skipped '{key}': ") == 2 for key in BAD)


@pytest.mark.parametrize("mixed", [False, True])
def test_ranks_keep_equal_steps_when_a_whole_batch_is_skipped(damaged, mixed):
    data = kio.Dataset(damaged).subset([*range(2, 20), 0, 1]).fbank(8)
    data = kio.mix([data]) if mixed else data
    batches = run_ranks(data, [(4, 2), (3, None)], batch_size=1, on_error="skip", max_skipped=0.2)
    assert [batch["feats"].shape for batch in batches if batch.skipped] == [(0, 0, 8)] * 3
    assert sum(map(len, batches)) == 17
    assert not mixed or all(len(batch.sources) == len(batch) for batch in batches)


def test_a_loop_stops_past_the_stated_share(damaged):
    loader = kio.Dataset(damaged).batches(batch_size=2, on_error="skip", max_skipped=0.1)
    with pytest.raises(kio.DataError, match=r"3 of the \d+ utterances .* max_skipped=0.1 .*\.wav"):
        list(loader)


def test_a_lost_server_is_not_skipped(train, serve):
    server = serve(train.path)
    data = kio.Dataset(server.url, options=kio.Options(retry_timeout=0.1, connect_timeout=10))
    loader = data.batches(batch_size=4, on_error="skip", max_skipped=1, prefetch=0)
    server.stop()
    with pytest.raises(kio.UnavailableError):
        list(loader)


def test_a_changed_table_is_not_skipped(train, reach):
    loader = kio.Dataset(reach(train.path)).batches(batch_size=4, on_error="skip", max_skipped=1)
    (train.path / "feats.ark").write_bytes(b"")
    with pytest.raises(kio.ChangedError):
        list(loader)


def test_faults_of_a_function_or_of_a_whole_batch_are_not_skipped(root, train):
    settings = {"batch_size": 4, "on_error": "skip", "max_skipped": 1}
    with pytest.raises(np.linalg.LinAlgError):
        list(kio.Dataset(train.path).map(np.linalg.inv, "feats").batches(**settings))
    rates = make_audio_dir(root / "rates", {"a": noise(8000, 0.1), "b": noise(16000, 0.1)})
    with pytest.raises(kio.DataError, match="one sample rate"):
        list(kio.Dataset(rates).batches(**settings))


@pytest.mark.heavy
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_mixture_skips_in_workers_as_it_does_in_threads(damaged, serve, caplog, start):
    from kio_client.adapters.torch import TorchLoader

    datasets = [kio.Dataset(serve(damaged).url).volume(0.5, 1), kio.Dataset(damaged).subset([0, 1])]
    mixture = kio.mix(datasets, [2, 1], size=30)
    settings = {"batch_size": 4, "on_error": "skip", "max_skipped": 0.1}
    loader = TorchLoader(mixture.batches(**settings), num_workers=1, multiprocessing_context=start)
    batches = list(loader)
    assert loader.stats()["skipped"] == caplog.text.count("skipped '") == 3
    for batch, expected in zip(batches, mixture.batches(**settings), strict=True):
        assert (batch.keys, batch.sources.tolist()) == (expected.keys, expected.sources.tolist())
        np.testing.assert_array_equal(batch["wav"], expected["wav"])
