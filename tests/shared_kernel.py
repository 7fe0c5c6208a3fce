"""Runs the command line and its notebooks in the tests' own process, which has already waited for torch.

`helpers.command` starts real processes and a real kernel, for the tests that are about those.
"""

import io
import logging
import os
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook
from traitlets.config import Config

from ll_pretrain.cli.main import main
from ll_pretrain.reports import render
from ll_pretrain.reports.catalogue import DRY_RUN, Experiment


@contextmanager
def fresh_shell():
    program = sys.modules["__main__"]
    try:
        yield InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    finally:
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = program


def execute_here(notebook, parameters, environment):
    notebook = parameterize_notebook(load_notebook_node(notebook), parameters, kernel_name="python3")
    with fresh_shell() as shell, patch.dict(os.environ, {DRY_RUN: ""} | environment):
        shell.showtraceback = lambda *_, **__: None  # the error is raised below
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            with capture_output(stdout=False, stderr=False) as shown:
                shell.run_cell(cell.source, store_history=True).raise_error()
            cell.outputs = [new_output("display_data", each.data, metadata=each.metadata) for each in shown.outputs]
    return notebook


def command_here(*words, cwd="."):
    """As `helpers.command`."""
    out, errors, status = io.StringIO(), io.StringIO(), 0
    with (
        patch.object(render, "execute", execute_here),
        patch.object(logging.getLogger("ll_pretrain"), "handlers", [logging.StreamHandler(errors)]),
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        try:
            main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
    return CompletedProcess(words, status, out.getvalue(), errors.getvalue())


def status(*words):
    """The exit status of a command. Any notebook that it runs gets a real kernel."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    return stop.value.code


def experiment(folder, code):
    """An experiment whose notebook has this one cell of code."""
    cells = [new_markdown_cell("# Does it?"), new_code_cell("out = None", metadata={"tags": ["parameters"]})]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(new_notebook(cells=[*cells, new_code_cell(code)], metadata=kernel), folder / "tiny.ipynb")
    return Experiment("tiny", "Does it?", {"out": None}, folder / "tiny.ipynb")
