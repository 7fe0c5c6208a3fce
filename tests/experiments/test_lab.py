"""An experiment imports only what is public: the package, the lab, and its paper's module."""

import ast
import inspect
import re

import pytest
from helpers import ROOT
from notebook_cells import code_cells

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.reports.catalogue import experiments

ALLOWED = re.compile(
    r"ll_pretrain(\.lab|\.papers\.(mehta|arora)|\.compare\.(steps|evidence|trade))?"  # or a name in one of those
)


def private_uses(source):
    """Each import of another module of the package, and each use of a name that the package keeps to itself."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            is_a_package = node.module in ("ll_pretrain", "ll_pretrain.papers", "ll_pretrain.compare")
            names = [f"{node.module}.{alias.name}" for alias in node.names] if is_a_package else [node.module]
        else:
            names = []
        found += [name for name in names if name.startswith("ll_pretrain") and not ALLOWED.fullmatch(name)]

        if isinstance(node, ast.Attribute):
            public = {"lab": lab.__all__, "llp": llp.__all__}.get(ast.unparse(node.value))
            is_underscored = node.attr.startswith("_") and node.attr not in ("_asdict", "_replace", "_fields")
            if is_underscored or (public and node.attr not in public):
                found.append(ast.unparse(node))
    return found


@pytest.mark.parametrize("name", experiments())
def test_an_experiment_uses_only_public_names(name):
    assert private_uses("\n".join(code_cells(name))) == []


@pytest.mark.parametrize(
    "line",
    [
        "from ll_pretrain.reports.claims import judge",
        "import ll_pretrain.core.errors",
        "from ll_pretrain import core",
        "from ll_pretrain.papers import minima",
        "lab.tiny_cnn",
        "llp.reports",
        "report.results._tables",
    ],
)
def test_a_private_name_is_found(line):
    assert len(private_uses(line)) == 1


def test_the_manual_has_a_row_for_each_name_and_for_no_other():
    manual = (ROOT / "docs/experiments.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| `lab\.(\w+)", manual, re.MULTILINE)) == sorted(lab.__all__)


def test_each_function_and_class_has_a_docstring():
    undocumented = [
        name for name in lab.__all__ if callable(getattr(lab, name)) and not inspect.getdoc(getattr(lab, name))
    ]
    assert undocumented == []


def test_each_name_is_used_by_some_experiment():
    source = "\n".join(cell for name in experiments() for cell in code_cells(name))
    assert set(lab.__all__) - set(re.findall(r"\blab\.(\w+)", source)) == set()


def test_an_unknown_toy_is_a_user_s_mistake(tmp_path):
    with pytest.raises(llp.UserError, match="Did you mean 'images'"):
        lab.toy_task("image", 0)
    with pytest.raises(llp.UserError, match="Did you mean 'transformer'"):
        lab.tiny_model("transformers", tmp_path)
