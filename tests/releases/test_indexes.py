"""`kio index` changes nothing for a released client, or for what a release has stored."""

import shutil

import pytest

from tests.support.indexes import flip_bit, index


@pytest.fixture(scope="module")
def indexed(stored, tmp_path_factory):
    """A copy of the release's folder, with indexes of its data dir and of its scripts."""
    folder = shutil.copytree(stored.folder, tmp_path_factory.mktemp("indexed") / "copy")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        index("data", "tables/float_matrix.scp", "tables/compressed_matrix.ark", "tables/wave.scp")
    assert {"feats.scp.index", "segments.index"} < {file.name for file in (folder / "data/.kio").iterdir()}
    return folder


def test_states_of_the_release_resume_strictly_on_indexed_tables(today, stored, indexed):
    assert today.run("user", "reopen", cwd=indexed) == stored.contents


def test_a_released_client_reads_indexed_tables_but_no_rot(release, today, servers, stored, indexed):
    token = {"KIO_TOKEN": servers.release.token}
    expected = release.run("user", "call", servers.release.url, cwd=stored.folder, env=token)
    with today.serve(env={"KIO_CONFIG": str(indexed / "kio.toml")}) as url:
        assert release.run("user", "call", url, cwd=indexed, env=token) == expected
        flip_bit(indexed / "data/feats.ark", 200)
        try:
            with pytest.raises(AssertionError, match=r"StorageError: .*feats\.ark: bytes 0 to"):
                release.run("user", "call", url, cwd=indexed, env=token)
        finally:
            flip_bit(indexed / "data/feats.ark", 200)
