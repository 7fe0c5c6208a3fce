"""Imports run one way, also those inside a function or for types alone."""

import ast
import re
from graphlib import CycleError, TopologicalSorter

import pytest
from helpers import ROOT

LAYERS = re.findall(r"^      (\w+)/?  ", (ROOT / "docs/development.md").read_text(encoding="utf-8"), re.MULTILINE)


def imported(path, root):
    """Every dotted name that an import in the file may refer to."""
    package = path.relative_to(root).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join(filter(None, [*start, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def imports(root):
    paths = [path for path in (root / "ll_pretrain").rglob("*.py") if not path.name.startswith("_")]
    return {".".join(path.relative_to(root).with_suffix("").parts): set(imported(path, root)) for path in paths}


def circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def upward(graph):
    def height(module):
        return LAYERS.index(module.split(".")[1])

    return [(a, b) for a in graph for b in graph[a] & graph.keys() if height(b) > height(a)]


IMPORTS = imports(ROOT)


def test_no_modules_import_each_other():
    assert circle(IMPORTS) == []


def test_no_module_imports_from_a_later_folder_of_the_layout():
    assert {module.split(".")[1] for module in IMPORTS} == set(LAYERS) - {"experiments"}
    assert upward(IMPORTS) == []


def test_no_import_is_hidden_behind_the_public_api():
    for module, names in IMPORTS.items():
        assert {name.split(".")[1] for name in names if name.startswith("ll_pretrain.")} <= set(LAYERS), module


@pytest.mark.parametrize(
    "back",
    [
        "from ..core.a import x",
        "def later():\n    from ll_pretrain.core.a import x",
        "if TYPE_CHECKING:\n    from ..core import a",
        "import ll_pretrain.core.a",
    ],
)
def test_a_circle_and_an_upward_import_are_caught(back, tmp_path):
    for name, code in {"core/a": "from .b import x", "core/b": "from ..data.c import x", "data/c": back}.items():
        (path := tmp_path / "ll_pretrain" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    assert set(circle(imports(tmp_path))) == {"ll_pretrain.core.a", "ll_pretrain.core.b", "ll_pretrain.data.c"}
    assert upward(imports(tmp_path)) == [("ll_pretrain.core.b", "ll_pretrain.data.c")]
