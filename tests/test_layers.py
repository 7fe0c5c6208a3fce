"""Imports run one way."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "ll_pretrain"
LAYERS = [
    "core",
    "metrics",
    "data",
    "models",
    "landscape",
    "methods",
    "training",
    "testing",
    "store",
    "studies",
    "saved",
    "results",
    "reports",
    "papers",
    "compare",
    "cli",
]
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if not path.name.startswith("_")]


def imported(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            name = [*start, *(node.module or "").split(".")]
            if name[0] == "ll_pretrain" and len(name) > 1:
                yield name[1]


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_a_module_imports_nothing_from_a_later_layer(path):
    layer = path.relative_to(PACKAGE).with_suffix("").parts[0]
    assert set(imported(path)) <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_imports_are_found():
    assert {"store", "core", "reports"} <= set(imported(PACKAGE / "cli" / "experiments.py"))
