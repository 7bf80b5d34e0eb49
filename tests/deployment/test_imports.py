import ast
import graphlib
import sys

from tests.support.checkout import ROOT, run

# What these three load for themselves, such as typing_extensions, is their own affair.
NEW_MODULES = """
import sys
import google.protobuf.descriptor_pool, grpc, numpy
before = set(sys.modules)
import kio_client
print(*set(sys.modules) - before)
"""


def test_the_client_loads_no_package_but_numpy_grpc_protobuf_and_xxhash():
    loaded = {module.partition(".")[0] for module in run(sys.executable, "-c", NEW_MODULES).split()}
    assert loaded - sys.stdlib_module_names - {"google", "grpc", "numpy", "xxhash"} == {"kio_client"}


def imported_by(path, modules):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_modules_import_each_other():
    """import-linter finds cycles among siblings, but not those between a package and its own modules."""
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in ("kio_client", "kio_server")
        for path in (ROOT / package).rglob("*.py")
    }
    graph = {name: set(imported_by(path, modules)) & modules.keys() for name, path in modules.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("kio_client.core.errors") < order.index("kio_server.engine.local")
