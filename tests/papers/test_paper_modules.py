"""A paper's module opens with a table of its names, which is all that a reader of the experiments needs."""

import re

import nbformat
import pytest
from helpers import ROOT
from notebook_cells import code_cells

from ll_pretrain.papers import arora, mehta
from ll_pretrain.reports.catalogue import experiments


@pytest.mark.parametrize(("name", "module"), [("arora", arora), ("mehta", mehta)], ids=["arora", "mehta"])
def test_the_table_lists_just_what_the_experiments_use(name, module):
    opening = nbformat.read(ROOT / f"nbs/papers/{name}.ipynb", as_version=4).cells[0].source
    listed = set(re.findall(r"`(\w+)`", opening.partition("|---|")[2]))
    code = "\n".join(cell for experiment in experiments() for cell in code_cells(experiment))
    assert set(re.findall(rf"\b{name}\.(\w+)", code)) == listed
    assert listed <= set(vars(module))
