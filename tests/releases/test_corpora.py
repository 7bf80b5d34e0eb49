import pytest

import kio_client as kio


def test_a_released_server_is_said_to_be_too_old_for_a_manifest(release, tmp_path):
    (tmp_path / "data.list").write_text('{"key": "a", "wav": "a.wav"}\n')
    with release.serve(tmp_path) as url, pytest.raises(kio.UsageError, match="too old to read manifests"):
        kio.Dataset(f"{url}/data.list")
