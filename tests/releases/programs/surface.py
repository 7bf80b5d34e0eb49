"""Prints the public names and the commands as {name: description}, and the files that were imported."""

import ast
import enum
import importlib
import inspect
import json
import re
import sys
from pathlib import Path
from unittest import mock

import click
import command

import kio_client

MODULES = ["kio_client", "kio_client.aio", "kio_client.transforms", "kio_client.training"]
PRIVATE_CONSTRUCTORS = ["Reader", "Table", "Writer", "Loader"]
PROTOCOLS = "aenter aexit aiter anext await bool call contains enter exit getitem iter len next setitem"


def signature(function):
    def default(value):
        if value is inspect.Parameter.empty:
            return None
        return "a sentinel" if " at 0x" in repr(value) else repr(value)

    parameters = inspect.signature(function).parameters.values()
    return {"parameters": [[each.name, each.kind.name, default(each.default)] for each in parameters]}


def describe_class(name, cls):
    for base in cls.__mro__[1:]:
        if not base.__module__.startswith("kio_") or base.__name__ in kio_client.__all__:
            yield f"{name} is a {base.__name__}", True
    if issubclass(cls, enum.Enum):
        yield from ((f"{name}.{member.name}", member.value) for member in cls)
        return
    constructed_in_python = inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__)
    if constructed_in_python and name.rpartition(".")[2] not in PRIVATE_CONSTRUCTORS:
        yield f"{name}()", signature(cls)
    for member in {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}:
        if not member.startswith("_") or member in [f"__{each}__" for each in PROTOCOLS.split()]:
            yield f"{name}.{member}", True
            value = getattr(cls, member, None)
            if not member.startswith("_") and (inspect.isfunction(value) or inspect.ismethod(value)):
                yield f"{name}.{member}()", signature(value)


def describe_module(module):
    for member in module.__all__:
        name, value = f"{module.__name__}.{member}", getattr(module, member)
        yield name, True
        if inspect.isclass(value):
            yield from describe_class(name, value)
        elif callable(value):
            yield f"{name}()", signature(value)


def signature_in_source(node):
    arguments = node.args
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    return signature(eval(f"lambda {ast.unparse(arguments)}: None"))


def describe_adapter(path):
    """Reads the source, since importing an adapter takes its framework."""
    name, body = f"kio_client.adapters.{path.stem}", ast.parse(path.read_text()).body
    declared = [node for node in body if ast.unparse(node).startswith("__all__")]
    public = ast.literal_eval(declared[0].value) if declared else []
    yield name, True
    yield from ((f"{name}.{member}", True) for member in public)
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name in public:
            yield f"{name}.{node.name}()", signature_in_source(node)
        elif isinstance(node, ast.ClassDef) and node.name in public:
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and re.match("[a-z]|__init__", method.name):
                    yield f"{name}.{node.name}.{method.name}()", signature_in_source(method)


def describe_commands():
    with mock.patch.object(click.Group, "main", autospec=True) as started:
        command.main()
    group = started.call_args.args[0]
    for name, each in {"kio": group, **{f"kio {key}": sub for key, sub in group.commands.items()}}.items():
        parameters = [parameter.to_info_dict() for parameter in each.params]
        arguments = [info["name"] for info in parameters if info["param_type_name"] == "argument"]
        yield name, {"required": sum(info["required"] for info in parameters)}
        for info in parameters:
            form = {key: repr(info.get(key)) for key in ("nargs", "multiple", "is_flag", "default", "envvar")}
            form["default in help"] = re.findall(r"\[default: (.*)\]", info.get("help") or "")
            is_argument = info["name"] in arguments
            flags = info["opts"] + info["secondary_opts"]
            for label in [f"argument {arguments.index(info['name'])}"] if is_argument else flags:
                yield f"{name} {label}", form
                yield from ((f"{name} {label} {choice}", True) for choice in info["type"].get("choices", ()))


if __name__ == "__main__":
    surface = dict(describe_commands())
    for module in MODULES:
        surface.update(describe_module(importlib.import_module(module)))
    for adapter in Path(kio_client.__file__).parent.glob("adapters/[a-z]*.py"):
        surface.update(describe_adapter(adapter))
    files = [module.__file__ for name, module in sys.modules.items() if name.startswith("kio_")]
    print(json.dumps({"surface": surface, "files": files}))
