import pickle

import pytest

import kio_client as kio
from tests.support.data_dirs import make_data_dir
from tests.support.indexes import index


class CachedCorpus:
    """An indexed data dir on the shared server, and a cache for it."""

    def __init__(self, server, path, cache, count, seed=0):
        self.path, self.cache, self.count = path, cache, count
        self.url = f"{server.url}/{path.relative_to(server.root)}"
        self.feats = make_data_dir(path, [100] * count, dim=80, seed=seed).feats
        index(path / "feats.scp")

    def open(self, **arguments):
        return kio.Dataset(self.url, ["feats"], cache=self.cache, **arguments)

    def epoch(self, data=None, seed=0, during=lambda: None):
        """Checks every value against kaldi_native_io's, and returns the loader's statistics."""
        loader, seen = (data or self.open()).batches(batch_size=4, seed=seed, prefetch=0), {}
        for batch in loader:
            seen.update(zip(batch.keys, batch["feats"], strict=True))
            during()
        assert sorted(seen) == sorted(self.feats)
        assert all((seen[key] == matrix).all() for key, matrix in self.feats.items())
        return loader.stats()

    def file(self, name):
        [path] = self.cache.glob(f"*/{name}")
        return path

    def pickled(self):
        return pickle.loads(pickle.dumps(self.open()))


@pytest.fixture
def make_corpus(shared_server, root, tmp_path):
    return lambda name, count=40, seed=0: CachedCorpus(
        shared_server, root / name, tmp_path / "cache", count, seed
    )


@pytest.fixture
def corpus(make_corpus):
    return make_corpus("train")
