"""An experiment imports only what is public: the package and the lab."""

import ast
import inspect
import re

import nbformat
import pytest
from helpers import ROOT
from notebook_cells import code_cells

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.reports.catalogue import experiments

FAMILIES = {"mehta": "papers/mehta", "arora": "papers/arora", "compare": "compare/steps"}
PUBLIC = {"llp": llp.__all__, "lab": lab.__all__} | {f"lab.{name}": getattr(lab, name).__all__ for name in FAMILIES}


def private_uses(source):
    """Each import of another module of the package, and each use of a name that the package keeps to itself."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = []
        found += [name for name in names if name.startswith("ll_pretrain.") and name != "ll_pretrain.lab"]

        if isinstance(node, ast.Attribute):
            public = PUBLIC.get(ast.unparse(node.value))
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
        "from ll_pretrain.papers import mehta",
        "lab.tiny_cnn",
        "lab.mehta.Report",
        "llp.reports",
        "report.results._tables",
    ],
)
def test_a_private_name_is_found(line):
    assert len(private_uses(line)) == 1


def test_the_lab_s_notebook_has_a_row_for_each_name_and_for_no_other():
    opening = nbformat.read(ROOT / "nbs/lab.ipynb", as_version=4).cells[0].source
    assert sorted(re.findall(r"^\| `lab\.(\w+)", opening, re.MULTILINE)) == sorted(lab.__all__)


@pytest.mark.parametrize(("family", "notebook"), FAMILIES.items())
def test_a_family_s_notebook_opens_with_a_table_of_its_names(family, notebook):
    opening = nbformat.read(ROOT / f"nbs/{notebook}.ipynb", as_version=4).cells[0].source
    assert sorted(re.findall(r"`(\w+)`", opening.partition("|---|")[2])) == sorted(PUBLIC[f"lab.{family}"])


@pytest.mark.parametrize("module", [lab, lab.mehta, lab.arora, lab.compare], ids=lambda module: module.__name__)
def test_each_function_and_class_has_a_docstring(module):
    things = {name: getattr(module, name) for name in module.__all__}
    assert [name for name, thing in things.items() if callable(thing) and not inspect.getdoc(thing)] == []


@pytest.mark.parametrize("module", ["lab", *(f"lab.{family}" for family in FAMILIES)])
def test_each_name_is_used_by_some_experiment(module):
    source = "\n".join(cell for name in experiments() for cell in code_cells(name))
    assert set(PUBLIC[module]) - set(re.findall(rf"\b{module}\.(\w+)", source)) == set()


def test_an_unknown_toy_is_a_user_s_mistake(tmp_path):
    with pytest.raises(llp.UserError, match="Did you mean 'images'"):
        lab.toy_task("image", 0)
    with pytest.raises(llp.UserError, match="Did you mean 'transformer'"):
        lab.tiny_model("transformers", tmp_path)
