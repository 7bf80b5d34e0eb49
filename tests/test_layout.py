"""The rules of the source tree that import-linter cannot hold."""

import ast
from collections import Counter, defaultdict

from tests.support.checkout import ROOT

SOURCES = {
    path.relative_to(ROOT): path.read_text(encoding="utf-8")
    for package in ("kio_client", "kio_server")
    for path in sorted((ROOT / package).rglob("*.py"))
}
# Public names that the released interface has twice.
TWINS = {
    "Reader": ["kio_client/aio.py", "kio_client/tables/reading.py"],
    "Table": ["kio_client/aio.py", "kio_client/tables/lookup.py"],
    "Writer": ["kio_client/aio.py", "kio_client/tables/writing.py"],
}


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path, text in SOURCES.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(str(path))
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == TWINS


def test_no_folder_has_more_than_16_modules():
    counts = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    [(fullest, count)] = counts.most_common(1)
    assert count <= 16, fullest


def test_one_module_registers_the_fork_hooks():
    users = [str(path) for path, text in SOURCES.items() if "register_at_fork" in text]
    assert users == ["kio_client/core/forks.py"]
