"""Runs an experiment's own cells on made-up results, to see that each claim is the right way round."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from made_up import SPREAD, assert_claims, made_up

import ll_pretrain as llp
from ll_pretrain.papers.arora.setting import Arora
from ll_pretrain.reports import claims as judging
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.report import Report
from ll_pretrain.results.results import Results

TOOLS = ["interpolation", "contours", "sharpness", "curvature", "connection"]
SHOWING = {Report: "say figure table warn finish", Arora: "show show_stopping", Results: "plot", llp: "plot_landscape"}


def nothing(*_, **__):
    return None


@pytest.fixture
def claims_of(monkeypatch, tmp_path):
    """Runs a notebook's smoke grid with its verdicts switched on, and draws nothing.

    `world` gives a run's scores as `made_up` takes them, and `landscape` gives its rows for a tool of the landscape.
    """

    def judge(report, *claims, **about):
        report.claims += (entered := [replace(claim, **about) for claim in claims])
        return entered

    paper_claim = Report.paper_claim
    monkeypatch.setattr(Report, "judge", judge)
    monkeypatch.setattr(Report, "paper_claim", lambda *arguments: paper_claim(*arguments[:-1], stand_in=""))
    monkeypatch.setattr(judging, "obstacle", nothing)  # every made-up run learns, and the check is slow
    for owner, names in SHOWING.items():
        for name in names.split():
            monkeypatch.setattr(owner, name, nothing)

    def run(name, world, landscape=None, stand_ins=(), **parameters):
        def train(_report, studies, _caveat):
            runs = {run.description["run"]: run.description for study in studies for run in study.runs}
            return made_up(*(run | world(SimpleNamespace(**run)) for run in runs.values()))

        def landscapes(results, *_):
            def measure(tool, *_, **options):
                runs = results.runs[["run", "benchmark", "init", "seed", "sam"]].itertuples()
                table = pd.DataFrame(run._asdict() | row for run in runs for row in landscape(run, **options))
                results._origin.remember(tool, table)
                return table

            return SimpleNamespace(**{tool: partial(measure, tool) for tool in TOOLS})

        monkeypatch.setattr(Report, "_train", train)
        monkeypatch.setattr(Results, "landscapes", landscapes)
        cells = nbformat.read(experiments()[name].path, as_version=4).cells
        names = {}
        for number, source in enumerate(cell.source for cell in cells if cell.cell_type == "code"):
            exec(source, names)
            names |= {name: nothing for name in names if name.startswith("plot_")} | dict(stand_ins)
            if number == 0:
                names |= {"scale": "smoke", "seeds": list(SPREAD), "out": str(tmp_path / "out")} | parameters
        return names["report"].claims

    return run


LOST = {"pretrained": 0.1, "shuffled": 0.25, "random": 0.3}


def by_start(run):
    """Replay halves forgetting, and EWC takes off a tenth."""
    return {"lost": LOST[run.init] * {"finetune": 1, "er": 0.5}.get(run.method, 0.9)}


def assert_among(claims, effects):
    assert_claims([claim for claim in claims if claim.claim in effects], effects)


IMAGES_ONLY = {"benchmarks": ["split-cifar50"]}
