"""A program that was written against a release keeps working."""

import inspect
import re
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def accepts_same_calls(old, new):
    """Takes lists of [name, kind, default], where a required parameter has the default None."""
    unmatched = list(new)
    for position, (name, kind, default) in enumerate(old):
        if kind in POSITIONAL:
            candidates = [each for each in new[position : position + 1] if each[1] in (kind, POSITIONAL[1])]
        else:
            kinds = (kind, POSITIONAL[1]) if kind == "KEYWORD_ONLY" else (kind,)
            candidates = [each for each in new if each[1] in kinds]
        if "KEYWORD" in kind and kind != "VAR_KEYWORD":
            candidates = [each for each in candidates if each[0] == name]
        if not candidates or default not in (None, candidates[0][2]):
            return False
        unmatched.remove(candidates[0])
    return all(default is not None or kind.startswith("VAR") for _, kind, default in unmatched)


def incompatibilities(old, new):
    def is_kept(before, after):
        if after and isinstance(before, dict) and "parameters" in before:
            return accepts_same_calls(before["parameters"], after["parameters"])
        return before == after

    return {name: (was, new.get(name)) for name, was in old.items() if not is_kept(was, new.get(name))}


def describe_proto(descriptor):
    file, found = FileDescriptorProto.FromString(descriptor.serialized_pb), {}
    for service in file.service:
        for call in service.method:
            types = call.input_type, call.client_streaming, call.output_type, call.server_streaming
            found[f"{file.package}.{service.name}/{call.name}"] = types
    for message in file.message_type:
        for field in message.field:
            oneof = field.HasField("oneof_index") and message.oneof_decl[field.oneof_index].name
            form = field.number, field.type, field.type_name, field.label, oneof
            found[f"{message.name}.{field.name}"] = form
    for enum in file.enum_type:
        found |= {f"{enum.name}.{value.name}": value.number for value in enum.value}
    return found


@pytest.fixture(scope="session")
def described(release):
    return release.run("surface")


def test_the_release_imports_only_its_own_modules(release, described):
    assert described["files"]
    assert [file for file in described["files"] if not Path(file).is_relative_to(release.tree)] == []


def test_names_signatures_and_flags_are_kept(described, today):
    old = described["surface"]
    assert {"kio_client.Dataset.crop()", "kio_client.adapters.ray.read_table()", "kio verify --sums"} < {*old}
    assert incompatibilities(old, today.run("surface")["surface"]) == {}


def test_the_servers_variables_are_kept(described, today, tmp_path):
    """A server refuses to start with a KIO_ variable that it does not know, even an empty one."""
    flags = re.findall(r"^kio serve --(?!no-)(\S+)$", "\n".join(described["surface"]), re.MULTILINE)
    variables = {f"KIO_{flag.upper().replace('-', '_')}": "" for flag in [*flags, "token", "tls-ca"]}
    assert "KIO_TOKEN_FILE" in variables
    with today.serve(env=variables | {"KIO_ROOT": str(tmp_path)}) as url:
        assert url.startswith("kio://127.0.0.1:")


def test_the_protocol_is_kept(servers):
    old = describe_proto(servers.release.proto)
    assert {"kio.v1.Tables/Read", "Batch.keys", "Kind.KIND_WAVE"} < {*old}
    assert incompatibilities(old, describe_proto(servers.today.proto)) == {}


def test_clients_and_servers_of_both_versions_work_together(release, today, servers, stored):
    def call(client, server):
        return client.run("user", "call", server.url, cwd=stored.folder, env={"KIO_TOKEN": server.token})

    expected = call(release, servers.release)
    assert expected["commands"] == [0, 0]
    assert expected["errors"] == [
        "MissingKeyError",
        "MissingFileError",
        "DataError",
        *["AccessError"] * 4,
        None,
    ]
    assert call(release, servers.today) == expected
    assert call(today, servers.release) == expected


@pytest.mark.heavy
def test_dataloader_arguments_and_tensor_batches_are_used_as_before(release, today, stored, tmp_path):
    pytest.importorskip("torch")
    expected = release.run("tensors", tmp_path, stored.folder / "data", cwd=stored.folder)
    assert expected["arguments"][0] == ["batch_size", "collate_fn", "dataset", "sampler"]
    assert today.run("tensors", tmp_path, stored.folder / "data", cwd=stored.folder) == expected


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a=0, b=1, d=3, *, e=4, c=2: 0, True),
        (lambda a, b=1, c=2: 0, True),
        (lambda a, b=1: 0, False),
        (lambda a, b=5, *, c=2: 0, False),
        (lambda a, b, *, c=2: 0, False),
        (lambda x, b=1, *, c=2: 0, False),
        (lambda a, d=3, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
    ],
)
def test_the_comparison_judges_a_signature(function, compatible):
    def surface(function):
        found = inspect.signature(function).parameters.values()
        rows = [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]
        return {"f()": {"parameters": rows}}

    assert (not incompatibilities(surface(lambda a, b=1, *, c=2: 0), surface(function))) == compatible


def test_the_comparison_finds_what_is_removed_or_changed():
    old, new = {"kept": 0, "removed": True, "changed": 1}, {"kept": 0, "changed": 2, "added": True}
    assert incompatibilities(old, new) == {"removed": (True, None), "changed": (1, 2)}
