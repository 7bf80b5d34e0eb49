"""What a user stored with a release opens whole today. The `servers` fixture covers config and tokens."""

import pytest
from google.protobuf.message_factory import GetMessageClass


def test_tables_loader_states_and_checksums_give_what_the_release_gives(today, stored):
    assert stored.contents["checksums"] == {"data dir": 0, "table": 0, "other table": 1}
    reopened = today.run("user", "reopen", cwd=stored.folder)
    for part, expected in stored.contents.items():
        assert reopened[part] == expected, part


@pytest.mark.parametrize(("container", "path"), [(0, b"data/feats.ark"), (1, b"data/feats.scp")])
def test_a_table_version_still_opens_its_table(servers, container, path):
    messages = servers.release.proto.message_types_by_name
    request, reply = (GetMessageClass(messages[name]) for name in ("DescribeRequest", "Description"))

    def describe(server, version):
        call = server.channel.unary_stream(
            "/kio.v1.Tables/Describe", request.SerializeToString, reply.FromString
        )
        table = {"container": container, "path": path, "version": version}
        return list(call(request(table=table, index=True), timeout=30))[-1]

    old = describe(servers.release, b"")
    new = describe(servers.today, old.version)
    assert old.version
    assert (new.version, new.entries) == (old.version, old.entries)


@pytest.mark.heavy
def test_lhotse_cuts_give_the_same_features(release, today, stored, tmp_path):
    pytest.importorskip("lhotse")
    manifest = tmp_path / "cuts.jsonl.gz"
    expected = release.run("cuts", manifest, stored.folder / "data", cwd=stored.folder)
    assert expected
    assert today.run("cuts", manifest, cwd=stored.folder) == expected


@pytest.mark.heavy
def test_a_stateful_dataloaders_state_gives_the_same_batches(release, today, stored, tmp_path):
    pytest.importorskip("torchdata")
    expected = release.run("stateful", tmp_path, stored.folder / "data", cwd=stored.folder)
    assert all(expected)
    assert today.run("stateful", tmp_path, stored.folder / "data", cwd=stored.folder) == expected
