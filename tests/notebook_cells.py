"""Reaches an experiment's own code: its functions one by one, or all its cells on made-up results."""

import ast
from functools import partial
from types import ModuleType, SimpleNamespace

import nbformat
import pandas as pd
import pytest
from made_up import SPREAD, assert_claims, made_up

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.papers import arora, mehta
from ll_pretrain.reports import claims as judging
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.report import Report
from ll_pretrain.results.results import Results

TOOLS = ["interpolation", "contours", "sharpness", "curvature", "connection"]
SHOWING = {
    Report: "say figure table warn finish",
    Results: "plot",
    llp: "plot_landscape",
    arora: "plot_arms",
    mehta: "plot_starts plot_connection",
}


def code_cells(experiment):
    """The source of each code cell. The first is that of the parameters."""
    cells = nbformat.read(experiments()[experiment].path, as_version=4).cells
    return [cell.source for cell in cells if cell.cell_type == "code"]


def _is_a_definition(statement):
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Name) and target.id[0].isupper() for target in statement.targets)
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)


def definitions(experiment, **variables):
    """The notebook's functions, classes and CONSTANTS, as a module. `variables` are any others that those read."""
    statements = ast.parse("\n".join(code_cells(experiment))).body
    module = ModuleType("__main__")
    vars(module).update(variables)
    exec(compile(ast.Module(list(filter(_is_a_definition, statements)), []), experiment, "exec"), vars(module))
    return module


def nothing(*_, **__):
    return None


@pytest.fixture
def claims_of(monkeypatch, tmp_path):
    """Runs a notebook's smoke grid with its verdicts switched on, and draws nothing.

    `world` gives a run's scores as `made_up` takes them, and `landscape` gives its rows for a tool of the landscape.
    """

    untested = lab.Claim.untested
    monkeypatch.setattr(
        lab.Claim, "untested", lambda claim, why: claim if why == "smoke scale" else untested(claim, why)
    )
    monkeypatch.setattr(judging, "why_not_comparable", nothing)  # every made-up run learns, and the check is slow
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
        names = {}
        for number, source in enumerate(code_cells(name)):
            exec(source, names)
            names |= {name: nothing for name in names if name.startswith("plot_")} | dict(stand_ins)
            if number == 0:
                names |= {"scale": "smoke", "seeds": list(SPREAD), "out": str(tmp_path / "out")} | parameters
        return names["report"].claims

    return run


@pytest.fixture
def answers(monkeypatch):
    """What the notebooks put on their first screens."""
    said = []
    monkeypatch.setattr(Report, "headline", lambda _report, answer, *_: said.append(answer))
    return said


LOST = {"pretrained": 0.1, "shuffled": 0.25, "random": 0.3}


def by_start(run):
    """Replay halves forgetting, and EWC takes off a tenth."""
    return {"lost": LOST[run.init] * {"finetune": 1, "er": 0.5}.get(run.method, 0.9)}


def assert_among(claims, effects):
    assert_claims([claim for claim in claims if claim.claim in effects], effects)


IMAGES_ONLY = {"benchmarks": ["split-cifar50"]}
