"""Every public name of kaldi_native_io is here, with its parameters, at run time and for type checkers."""

import ast
import inspect
from pathlib import Path

import kaldi_native_io as library
import pytest

import kio_client as kio
from kio_client.compat import classes

NAMES = [name for name in dir(library) if name[0] != "_" and name not in ("List", "lib", "table_types")]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_has_every_member_and_parameter(name):
    assert name in kio.__all__
    ours, theirs = getattr(kio, name), getattr(library, name)
    if name.startswith("read_"):
        assert list(inspect.signature(ours).parameters) == ["rxfilename"]
        return
    specimen = ours(1) if name == "CompressionMethod" else ours() if name == "HtkHeader" else ours
    for member, original in inspect.getmembers(theirs):
        if inspect.isfunction(original) and member != "__del__" and member != "__exit__":
            parameters = inspect.signature(getattr(ours, member)).parameters
            assert list(parameters) == list(inspect.signature(original).parameters)
        elif member[0] != "_":
            assert isinstance(original, property) != callable(getattr(specimen, member)) or member[0] == "k"


def test_the_stub_declares_each_class_with_its_real_base():
    tree = ast.parse(Path(classes.__file__).with_suffix(".pyi").read_text())
    declared = {
        node.name: ast.unparse(node.bases[0]).partition("[")[0]
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }
    assert declared == {name: getattr(kio, name).__base__.__name__ for name in classes.__all__}
    assert sorted(declared) == [name for name in NAMES if name.endswith(("Reader", "Writer"))]
