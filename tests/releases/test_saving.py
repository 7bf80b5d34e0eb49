"""Saved data dirs and a release."""

import pytest

import kio_client as kio
from tests.support.checkout import SAMPLE


def test_a_released_server_refuses_a_save_clearly_and_serves_a_saved_dir(release, tmp_path):
    data = kio.Dataset(SAMPLE)
    data.save(tmp_path / "saved")
    with release.serve(tmp_path, "--writable", "out") as url:
        with pytest.raises(kio.UsageError, match="too old to write the whole folder out/x"):
            data.save(f"{url}/out/x")
        assert (kio.Dataset(f"{url}/saved")[0]["feats"] == data[0]["feats"]).all()
    assert not list(tmp_path.glob("out/*"))
