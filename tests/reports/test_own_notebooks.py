"""The command line runs, redraws and extends a user's own notebook, and a page has whatever that shows."""

import json
import shutil

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, command
from matplotlib import pyplot
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from own_notebooks import assert_is_the_copy_s_page, edited_copy
from shared_kernel import command_here
from web_pages import ParsedPage

from ll_pretrain import UserError
from ll_pretrain.reports import catalogue
from ll_pretrain.reports.pages import write_pages
from ll_pretrain.reports.writer import Page


def edit(path, old, new):
    notebook = nbformat.read(path, as_version=4)
    (cell,) = (cell for cell in notebook.cells if old in cell.source)
    cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, path)


def refusal(*words):
    done = command_here(*words)
    assert done.returncode == 2
    return done.stderr


def test_a_copy_is_run_redrawn_and_extended(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    mine, out = edited_copy(tmp_path / "mine.ipynb"), tmp_path / "outputs/runs/mine"
    done = command("run", "mine.ipynb", "-p", "rows", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_is_the_copy_s_page(out)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in out.rglob("*.*"))

    edit(mine, "My own paragraph.", "A better paragraph.")
    edit(mine, "range(1, 3)", "range(1, 9)")  # which must not change what the page says was run
    assert command_here("render", out).returncode == 0
    assert "A better paragraph." in (out / "README.md").read_text(encoding="utf-8")
    assert json.loads((out / "provenance.json").read_text())["parameters"]["seeds"] == [1, 2]

    assert "made by the notebook mine.ipynb" in refusal("run", "quickstart", "--extend", out)
    assert command_here("run", mine, "--extend", out, "-p", "seeds", [3]).returncode == 0
    assert set(pd.read_csv(out / "runs.csv")["seed"]) == {1, 2, 3}

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert "--notebook PATH" in refusal("render", out)
    assert "not of pooling" in refusal("render", out, "--notebook", "pooling")
    for old, new in [('"epochs": 2, "lr": 0.1', '"epochs": 3, "lr": 0.1'), ('init="shuffled", m', 'init="random", m')]:
        edit(changed := shutil.copy(mine, tmp_path / "changed.ipynb"), old, new)
        assert "is not that which made" in refusal("render", out, "--notebook", changed)


def test_a_folder_cannot_name_the_code_that_redraws_it(tmp_path):
    out = shutil.copytree(ROOT / "outputs/quickstart", tmp_path / "out")
    (out / ".ll_pretrain-files.json").unlink()
    provenance = json.loads((out / "provenance.json").read_text())
    (out / "provenance.json").write_text(json.dumps(provenance | {"experiment": str(edited_copy(out / "a.ipynb"))}))
    assert "Unknown experiment" in refusal("render", out, "--out", tmp_path / "again")


def test_scratch_notebooks_and_copies_break_no_experiment(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "nbs/experiments", tmp_path / "experiments")
    names = list(catalogue.experiments())
    monkeypatch.setattr(catalogue, "shipped_folder", lambda _: folder)
    nbformat.write(new_notebook(), folder / "Untitled.ipynb")
    nbformat.write(new_notebook(cells=[new_code_cell()]), folder / "Untitled1.ipynb")
    (folder / "cut.ipynb").write_text('{"cells": [')
    edited_copy(folder / "quickstart-Copy1.ipynb")
    edit(folder / "pooling.ipynb", "seeds = 5", "seeds = list(range(1, 8))")
    assert list(catalogue.experiments()) == names
    assert "is no experiment" in refusal("run", folder / "Untitled.ipynb")
    assert "Cannot read" in refusal("run", folder / "cut.ipynb")
    assert "Did you mean 'cut.ipynb'" in refusal("run", folder / "cutt.ipynb")


def test_a_notebook_of_the_clone_reports_into_its_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "nbs/experiments")
    assert catalogue.default_folder("mine") == ROOT.resolve() / "outputs/runs/mine"
    monkeypatch.chdir(tmp_path)
    assert catalogue.default_folder("mine").resolve() == tmp_path / "outputs/runs/mine"


def test_what_a_cell_prints_or_shows_stays_text(tmp_path):
    hostile = "```\n<script>alert(1)</script>\n# $x$"
    outputs = [
        new_output("stream", text=hostile),
        new_output("stream", name="stderr", text="A warning"),
        new_output("display_data", {"text/plain": hostile}),
        new_output("display_data", {"text/html": hostile, "text/plain": "<IPython.core.display.HTML object>"}),
    ]
    write_pages(new_notebook(cells=[new_markdown_cell("# Title"), new_code_cell(outputs=outputs)]), tmp_path)
    page = ParsedPage((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "math"}
    assert page.text.count(hostile) == 2
    assert "only the notebook can show" in page.text
    assert "A warning" not in page.text


def test_a_figure_needs_no_caption_and_is_shown_once(tmp_path):
    page = Page()
    axes = pd.DataFrame({"loss": [2, 1]}).plot(title="Training", xlabel="epoch")
    page.figure(axes)
    page.write(tmp_path)
    assert "![Training; epoch.](figure-1.png)" in (tmp_path / "README.md").read_text()
    assert not pyplot.fignum_exists(axes.figure.number)
    with pytest.raises(UserError, match="not a NoneType"):
        page.figure(None)


def test_a_small_figure_keeps_the_label_that_lies_beyond_its_edge(tmp_path):
    figure, axes = pyplot.subplots(figsize=(3, 1.5))
    axes.set_xlabel("epoch")
    page = Page()
    page.figure(figure)
    page.write(tmp_path)
    picture = pyplot.imread(tmp_path / "figure-1.png")[..., :3]
    assert picture[-3:].min() > 0.9
    assert picture.shape[0] > 1.5 * 120
