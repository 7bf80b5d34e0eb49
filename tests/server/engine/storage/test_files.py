"""A regular file is read at one version, or not at all."""

import gzip

import pytest

from kio_client.core.errors import ChangedError
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.local import LocalSite


@pytest.mark.parametrize("later", [b"other plain text", gzip.compress(b"text")], ids=["plain", "gzip"])
def test_a_change_just_before_the_gzip_test_is_seen_by_the_next_read(later, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"text")
    file = LocalSite(None).file(Filename(str(path)))
    assert file.read(0, 4) == b"text"
    path.write_bytes(later)
    content = file.seekable()
    with pytest.raises(ChangedError):
        content.read(0, 4) if content else file.stream().read(4)
