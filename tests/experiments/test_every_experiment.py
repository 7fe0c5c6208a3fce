"""Each experiment runs and redraws, and each published report is fit to publish."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, command
from shared_kernel import command_here
from web_pages import ParsedPage

from ll_pretrain.reports import writer
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.pages import notebook_markdown
from ll_pretrain.store.stages import Store


def tables_and_text(folder):
    paths = [*folder.rglob("*.csv"), folder / "README.md", folder / "provenance.json"]
    return {path.relative_to(folder): path.read_text(encoding="utf-8") for path in paths}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all the experiments, as a user has. Many of them ask for the same stages and landscapes."""
    return tmp_path_factory.mktemp("shared") / "s ="


@pytest.mark.parametrize("name", experiments())
def test_every_experiment_runs_at_smoke_scale_and_redraws_the_same(name, store, tmp_path, monkeypatch):
    out = tmp_path / "a b=c"
    run, seeds = (command, [4, 5]) if name == "quickstart" else (command_here, [4])
    done = run("run", name, "--scale", "smoke", "-p", "seeds", seeds, "--out", out, "--store", store)
    assert done.returncode == 0, done.stderr

    files = "report.ipynb report.html README.md provenance.json scores.csv summary.csv claims.csv figure-1.png"
    assert set(files.split()) <= {path.name for path in out.iterdir()}
    page = ParsedPage((out / "report.html").read_text(encoding="utf-8"))
    assert "numbers mean nothing" in page.text
    assert "import " not in page.text
    assert "script" not in page.tags
    assert page.addresses
    assert all(address.startswith("data:") for address in page.addresses)
    assert set(pd.read_csv(out / "claims.csv")["verdict"]) == {"untested"}
    assert set(pd.read_csv(out / "scores.csv")["seed"]) == set(seeds)
    assert json.loads((out / "provenance.json").read_text())["scale"] == "smoke"
    assert not any(str(tmp_path.parent).encode() in path.read_bytes() for path in out.rglob("*.*"))

    numbers = count()  # the redrawn figures are made, but not turned into pixels, which nothing below compares
    monkeypatch.setattr(writer, "_png", lambda _figure: b"figure %d" % next(numbers))
    done = command_here("render", out, "--out", again := tmp_path / "again")
    assert done.returncode == 0, done.stderr
    assert not Store().folder.exists()
    assert tables_and_text(again) == tables_and_text(out)


def test_plain_papermill_runs_an_experiment_with_the_same_guards(tmp_path):
    def papermill(*parameters):
        words = [ROOT / "nbs/experiments/quickstart.ipynb", "out.ipynb", "-p", "scale", "smoke", "-p", *parameters]
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.run(
            ["papermill", *words], cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
        )

    out = shutil.copytree(ROOT / "outputs/quickstart", tmp_path / "outputs" / "runs" / "quickstart")
    assert "Did you mean 'seeds'" in papermill("seedz", "1").stderr
    assert papermill("seeds", "1").returncode == 0
    assert json.loads((out / "provenance.json").read_text())["parameters"] == {"scale": "smoke", "seeds": 1}
    assert sorted(path.name for path in out.glob("*report.*")) == ["earlier-report.ipynb", "report.html"]
    executed = notebook_markdown(nbformat.read(tmp_path / "out.ipynb", as_version=4), lambda _: "figure")
    assert re.sub(r"figure-\d+\.png", "figure", (out / "README.md").read_text(encoding="utf-8")) == executed


@pytest.mark.parametrize(
    "folder", sorted(p.parent for p in ROOT.glob("outputs/*/provenance.json")), ids=lambda p: p.name
)
def test_published_reports_are_current_and_name_no_machine_path(folder):
    from ll_pretrain.training.stage import TRAINING_VERSION

    assert json.loads((folder / "provenance.json").read_text())["training_version"] == TRAINING_VERSION
    has_costly_seeds = folder.name in (
        "reproduction",
        "pretraining-distilbert",
        "model-comparison",
        "pretraining-vision",
    )
    fewest = 3 if has_costly_seeds else 5
    assert pd.read_csv(folder / "summary.csv")["n"].min() >= fewest
    for path in folder.rglob("*.*"):
        if path.suffix != ".png":
            assert not re.search(rf"[ \"'](/tmp/|/home/|{re.escape(sys.prefix)})", path.read_text(encoding="utf-8"))
