import io
import tarfile

import pytest

from kio_client.core.errors import DataError
from kio_server.engine.limits import Limits
from kio_server.engine.readers.manifests.tars import Tar
from kio_server.engine.storage.filenames import Filename
from kio_server.engine.storage.sites.local import LocalSite
from tests.support.corpora import write_tar

MEMBERS = [("a.txt", b"one"), ("é/" * 40 + "b.wav", bytes(range(256)) * 4), ("empty.txt", b"")]


def read(path):
    tar = Tar(LocalSite(load_url=None).file(Filename(str(path))), Limits())
    return [(member.name, tar.text(member)) for member in tar.members()]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_in_each_dialect(tmp_path, format):
    folder = tarfile.TarInfo("folder.1")
    folder.type = tarfile.DIRTYPE
    write_tar(tmp_path / "a.tar", [folder, *MEMBERS], format)
    assert read(tmp_path / "a.tar") == MEMBERS


def test_a_cut_damaged_or_doubled_tar_is_refused(tmp_path):
    path = tmp_path / "a.tar"
    write_tar(path, MEMBERS)
    whole = path.read_bytes()
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        last = tar.getmembers()[-1].offset
    flipped, zeroed = whole[:last] + b"E" + whole[last + 1 :], whole[:1024] + bytes(512) + whole[1536:]
    for data in [*(whole[:size] for size in range(0, last + 1024, 128)), flipped, zeroed, whole * 2]:
        path.write_bytes(data)
        with pytest.raises(DataError, match=r"a\.tar, byte [0-9]+: "):
            read(path)
