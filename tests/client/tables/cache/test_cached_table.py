"""What the cache keeps, and that it gives what the server would."""

import gc
import os
import pickle
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import kio_client as kio
from kio_server.cli import kio as command
from tests.support.audio_dirs import make_audio_dir, noise
from tests.support.data_dirs import make_data_dir
from tests.support.indexes import index


def test_a_second_epoch_and_a_later_job_fetch_nothing(corpus, caplog):
    data = corpus.open()
    first = corpus.epoch(data)
    assert (first["cache_hits"], first["cache_misses"]) == (0, 40)
    assert first["fetched_bytes"] == 40 * (16 + 80 * (8 + 100))
    for later in (data, corpus.open(), corpus.pickled()):
        stats = corpus.epoch(later, seed=1)
        assert (stats["cache_hits"], stats["cache_misses"], stats["fetched_bytes"]) == (40, 0, 0)
    files = list(corpus.cache.glob("*/*"))
    assert len(files) == 3
    assert not any(path.stat().st_mode & 0o077 for path in [corpus.cache, files[0].parent, *files])
    assert not caplog.messages


def assert_same_epochs(url, cache, prepare, field, is_cached=True):
    plain, cached = (
        prepare(kio.Dataset(url, cache=folder)).batches(batch_size=3, prefetch=0) for folder in (False, cache)
    )
    fetched = []
    for epoch in range(3):
        plain.set_epoch(epoch)
        cached.set_epoch(epoch)
        for expected, batch in zip(plain, cached, strict=True):
            assert batch[field].tobytes() == expected[field].tobytes()
        fetched.append(cached.stats()["fetched_bytes"])
    assert (fetched[0] == fetched[2]) == is_cached


def test_crops_of_features_are_the_servers(corpus):
    assert_same_epochs(corpus.url, corpus.cache, lambda data: data.crop(30), "feats")


@pytest.mark.parametrize("listing", ["utt2dur", "segments"])
@pytest.mark.parametrize("extension", ["wav", "flac", "mp3", "ogg"])
def test_crops_of_audio_are_the_servers(extension, listing, shared_server, root, tmp_path):
    waves = {"short": noise(16000, 0.2), "middle": noise(16000, 1), "long": noise(16000, 9)}
    make_audio_dir(root / "audio", waves, listing, extension)
    url = f"{shared_server.url}/{root.name}/audio"
    is_cached = listing != "segments" or extension in ("wav", "flac")
    assert_same_epochs(url, tmp_path / "cache", lambda data: data.crop(seconds=0.5), "wav", is_cached)


def test_noise_goes_through_the_cache_of_its_dataset(shared_server, root, tmp_path):
    make_audio_dir(root / "speech", {key: noise(8000, 0.3) for key in "abc"})
    make_audio_dir(root / "noise", {"hum": noise(8000, 20)}, extension="flac")
    url = f"{shared_server.url}/{root.name}"
    assert_same_epochs(f"{url}/speech", tmp_path / "c", lambda data: data.add_noise(f"{url}/noise"), "wav")


def test_a_crop_works_although_the_rest_of_its_file_is_damaged(shared_server, root, tmp_path):
    path = make_audio_dir(root / "audio", {"a": noise(16000, 9)}, "segments", "flac")
    with (path / "a.flac").open("r+b") as file:
        file.seek(-40_000, os.SEEK_END)
        file.write(bytes(500))
    url = f"{shared_server.url}/{root.name}/audio"
    plain, cached = (kio.Dataset(url, cache=folder) for folder in (False, tmp_path / "cache"))
    with pytest.raises(kio.DataError):
        cached[0]
    outcomes = [next(iter(data.crop(800, seed=3).batches(batch_size=1)))["wav"] for data in (plain, cached)]
    np.testing.assert_array_equal(*outcomes)


def test_without_an_index_entries_last_as_long_as_their_dataset(corpus, caplog):
    shutil.rmtree(corpus.path / ".kio")
    data = corpus.open()
    corpus.epoch(data)
    assert corpus.epoch(pickle.loads(pickle.dumps(data)))["cache_hits"] == 40
    [hint] = caplog.messages
    assert "kio index" in hint
    assert corpus.epoch()["cache_hits"] == 0
    del data
    gc.collect()
    assert not list(corpus.cache.iterdir())


def test_a_rewritten_table_is_never_served_from_the_old_entries(corpus):
    data, old = corpus.open(), corpus.feats
    corpus.epoch(data)
    shutil.rmtree(corpus.path)
    corpus.feats = make_data_dir(corpus.path, [100] * 40, dim=80, seed=1).feats
    index(corpus.path / "feats.scp")
    assert corpus.epoch()["cache_hits"] == 0
    corpus.feats = old
    assert corpus.epoch(data)["cache_hits"] == 40
    shutil.rmtree(corpus.cache)
    with pytest.raises(kio.ChangedError):
        corpus.epoch(data)


def test_a_token_that_is_not_listed_cannot_open_what_is_cached(corpus, serve, shared_server, tmp_path):
    (tmp_path / "tokens").write_text(f"{'a' * 32}\n")
    server = serve(shared_server.root, "--token-file", tmp_path / "tokens")
    corpus.url = corpus.url.replace(shared_server.url, server.url)
    corpus.epoch(corpus.open(options=kio.Options(token="a" * 32)))
    tables = {"feats": kio.Field(f"scp:{corpus.url}/feats.scp", "float_matrix")}
    with pytest.raises(kio.AccessError):
        kio.Dataset(tables, cache=corpus.cache, options=kio.Options(token="b" * 32))


@pytest.mark.heavy
def test_the_fetches_of_torch_workers_are_counted(corpus):
    from kio_client.adapters.torch import TorchLoader

    loader = TorchLoader(corpus.open().batches(batch_size=4), 1)
    assert len([*loader, *loader]) == 20
    assert loader.stats()["cache_hits"] == loader.stats()["cache_misses"] == 40


def test_each_kind_has_entries_of_its_own(root, shared_server, tmp_path):
    (root / "numbers").write_text("a 1 2\n")
    index(f"ark:{root}/numbers", "--kind", "token_vector")
    spec = f"ark:{shared_server.url}/{root.name}/numbers"
    for kind, value in {"token_vector": ["1", "2"], "int32_vector": [1, 2]}.items():
        assert list(kio.Dataset({"x": kio.Field(spec, kind)}, cache=tmp_path / "cache")[0]["x"]) == value


def test_the_hit_rate_is_the_share_that_fits(corpus, caplog):
    data = corpus.open(cache_size="180kB")
    corpus.epoch(data)
    held = corpus.file("entries").stat().st_size
    assert 130_000 < held <= 180_000
    assert [corpus.epoch(data, seed)["cache_hits"] for seed in (1, 2)] == [held // 8656] * 2
    [warning] = caplog.messages
    assert "is full" in warning
    plain, cropped = (each.crop(30).batches(batch_size=40) for each in (kio.Dataset(corpus.url), data))
    np.testing.assert_array_equal(*(next(iter(each))["feats"] for each in (plain, cropped)))
    stats = cropped.stats()
    assert stats["fetched_bytes"] == stats["cache_misses"] * (16 + 80 * (8 + 30)) > 0


def test_only_tables_that_nobody_has_open_make_way(make_corpus):
    old, busy, new = (make_corpus(name, 20, seed) for seed, name in enumerate(["old", "busy", "new"]))
    in_use = busy.open()
    busy.epoch(in_use)
    old.epoch()
    gc.collect()
    data = new.open(cache_size=450_000)
    new.epoch(data)
    assert new.epoch(data)["cache_hits"] == busy.epoch(in_use)["cache_hits"] == 20
    assert old.epoch()["cache_hits"] == 0


def test_the_default_limit_leaves_a_tenth_of_the_disk(corpus, monkeypatch):
    usage = shutil.disk_usage("/")._replace(total=10**9, free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    corpus.epoch()
    assert corpus.file("entries").stat().st_size == 0


def test_the_variables_name_a_cache_for_remote_tables(corpus, monkeypatch):
    monkeypatch.setenv("KIO_CACHE_DIR", str(corpus.cache))
    monkeypatch.setenv("KIO_CACHE_SIZE", "100kB")
    corpus.epoch(kio.Dataset(corpus.url, cache=False))
    corpus.epoch(kio.Dataset(corpus.path))
    assert not corpus.cache.exists()
    corpus.epoch(kio.Dataset(corpus.url))
    assert 0 < corpus.file("entries").stat().st_size <= 100_000


@pytest.mark.parametrize(
    ("folder", "size"), [(True, None), ("", None), ("kio://h/c", None), (None, 1), ("c", "much"), ("c", 0)]
)
def test_bad_arguments_are_refused(folder, size):
    with pytest.raises(kio.UsageError, match="cache"):
        kio.Dataset("unopened", cache=folder, cache_size=size)


def test_a_folder_that_is_not_private_is_refused(corpus, monkeypatch):
    corpus.cache.mkdir()
    corpus.cache.chmod(0o770)
    with pytest.raises(kio.AccessError, match="other users can write"):
        corpus.open()
    corpus.cache.chmod(0o755)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(kio.AccessError, match="another user owns"):
        corpus.open()


def test_the_command_shows_and_clears_only_the_cache(corpus):
    corpus.epoch()
    (corpus.cache / "notes").write_text("mine")
    (corpus.cache / f"kio-v1-indexed-{'0' * 32}").symlink_to(corpus.path)
    run = CliRunner(env={"KIO_CACHE_DIR": str(corpus.cache)}).invoke
    table, total = run(command, ["cache"]).output.splitlines()
    assert table.endswith("train/feats.scp")
    assert total.startswith("1 table, 3")
    assert run(command, ["cache", "--clear"]).output == f"removed {total}\n"
    assert len(list(corpus.cache.iterdir())) == 2
    assert corpus.epoch()["cache_hits"] == 0
