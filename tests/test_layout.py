import ast
from pathlib import Path

import pytest

import pylbv

PACKAGE = Path(pylbv.__file__).parent
ORDER = [
    "errors",
    "base",
    "kaldi",
    "audio",
    "data",
    "metrics",
    "backends",
    "fusion",
    "systems",
    "evaluation",
    "recogniser",
    "recipe",
    "cli",
]


def find_imported_packages(file):
    """Yield the pylbv packages that `file` imports, including inside functions, where most heavy imports are."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "pylbv" and name[1:] and name[1] in ORDER)


def test_package_order_lists_every_package():
    assert {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("_", "py.typed"))} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_package_imports_only_from_earlier_packages(package):
    later = ORDER[ORDER.index(package) + 1 :]
    files = list((PACKAGE / package).rglob("*.py")) or [PACKAGE / f"{package}.py"]
    assert [(file.name, name) for file in files for name in find_imported_packages(file) if name in later] == []
