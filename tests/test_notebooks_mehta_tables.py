"""The claims of the experiments on Mehta et al.'s tables and on remedies, on made-up results."""

from types import SimpleNamespace

import nbformat
import notebook_cells
import pandas as pd
import pytest
from made_up import SPREAD, both_worlds
from notebook_cells import IMAGES_ONLY, assert_among, by_start

from ll_pretrain.papers.topics import MEHTA, QUOTED, TOPICS
from ll_pretrain.reports.report import Report


@pytest.fixture
def answers(monkeypatch):
    """What the notebooks put on their first screens."""
    said = []
    monkeypatch.setattr(Report, "headline", lambda _report, answer, *_: said.append(answer))
    return said


def topics(claims):
    """The effects that bear on each row of the scorecard, in points."""
    found = {}
    for claim in filter(lambda claim: claim.topic, claims):
        assert claim.topic in [*TOPICS[MEHTA], *QUOTED] and claim.level
        found.setdefault(claim.topic, []).append(round(100 * claim.effect, 1) if claim.n else None)
    return found


def images(run):
    return {"lost": by_start(run)["lost"] * (2 if "5-dataset" in run.benchmark else 1 + 0.5 * (run.epochs > 1))}


def test_pretraining_vision(claims_of, answers):
    claims = claims_of("pretraining-vision", images)
    effects = {
        "On split-cifar50, 3 epochs a task forget more than 1, from a pre-trained start": 0.05,
        "On split-cifar50, 3 epochs a task forget more than 1, from a random start": 0.15,
        "On toy split-cifar50, 3 epochs, a pre-trained start forgets less than a random one": 0.3,
        "On toy split-cifar100, a shuffled start forgets less than a random one (scale)": 0.05,
    }
    assert_among(claims, effects)
    assert topics(claims) == {
        "images forget less": [20, 30, 20, 40],  # each part's fine-tuning
        "images beat methods": [5],
        "diverse images": [10],
        "replay adds little": [5],
    }
    assert [claim.verdict for claim in claims if claim.topic == "replay adds little"] == ["contradicted"]
    assert "**Yes** on diverse tasks (toy 5-dataset): it forgets 40.0 points less" in answers[0]
    assert "3 epochs" not in answers[0] and len(answers[0].split()) <= 75


def test_pretraining_text(claims_of, answers):
    claims = claims_of("pretraining-text", lambda run: {"lost": by_start(run)["lost"] * (1 + ("nlp" in run.benchmark))})
    assert topics(claims) == {
        "texts forget less": [20, 40],
        "texts end higher": [15, 30],
        "texts beat methods": [5, 10],
        "diverse texts": [10],
    }
    assert answers[0].startswith("**Yes** on similar tasks (toy split-yahooqa)")


@both_worlds
def test_model_comparison(claims_of, answers, sign):
    def world(run):
        lost = 0.15 + sign * (0.05 if "distilbert" in run.model else -0.05)
        return {"lost": 2 * lost if "15" in run.benchmark else lost}

    small, large = [[20, 17], [10, 8.5]][::sign]  # more forgetting on the long sequence, and less accuracy
    found = topics(claims_of("model-comparison", world))
    assert found == {
        "size": [sign * 10],
        "corpus": [None],
        "fifteen tasks": [small[0], large[0]],
        "fifteen tasks end lower": [small[1], large[1]],
    }
    assert {1: "Larger models forget less", -1: "a larger model clearly forgets more"}[sign] in answers[0]
    assert "2 of 2 models end clearly less accurate" in answers[0]


def sharper_without_sam(run, **_):
    sharpness = 10 ** SPREAD[run.seed] if pd.isna(run.sam) else 1
    return [{"stage": 1, "loss": 1, "sharpness": sharpness}]


def remedied(run):
    return {"lost": {"finetune": 0.3, "er": 0.2, "joint": 0, "lwf": 0.4}[run.method] * (0.7 if run.sam else 1)}


def test_remedies(claims_of, answers):
    effects = {
        "On toy split-cifar50, SAM forgets less than fine-tuning": 0.09,
        "On toy split-cifar50, replay with SAM forgets less than fine-tuning": 0.16,
        "On toy split-cifar50, SAM lessens replay's forgetting": 0.06,
        "On toy split-cifar50, SAM lowers sharpness": 1,
    }
    wanted = ["er", "sam", "er + sam", "joint"]
    assert_among(claims_of("remedies", remedied, sharper_without_sam, remedies=wanted, **IMAGES_ONLY), effects)
    assert "**replay and flat minima** is the best cheap remedy: it ends 12.0 points more accurate" in answers[0]
    assert answers[0].endswith("ends 22.5 points higher on images.")


def test_a_remedy_that_harms_is_not_recommended(claims_of, answers):
    claims_of("remedies", remedied, remedies=["lwf"], **IMAGES_ONLY)
    assert "**no cheap remedy** ends clearly more accurate" in answers[0]


@pytest.fixture
def copied(claims_of, monkeypatch, tmp_path):
    """Runs code that uses the classes as the notebooks of version 0.1.0 do."""

    def run(code, *worlds):
        start = "from ll_pretrain.reports import mehta, remedies, report, table_one, table_two"
        study = "report = report.Report('copy', scale, out); mehta = mehta.Mehta(report, seeds)"
        cells = [nbformat.v4.new_code_cell(source) for source in (start, study, code)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), path := tmp_path / "copy.ipynb")
        monkeypatch.setattr(notebook_cells, "experiments", lambda: {"copy": SimpleNamespace(path=path)})
        return claims_of("copy", *worlds)

    return run


def test_a_copy_of_the_released_table_one(copied):
    code = """
table = table_one.TableOne(mehta, [("split-cifar50", None), ("5-dataset", None), ("split-cifar50", 2)])
table.show_benchmarks(), table.show_diversity("split-cifar50", "5-dataset"), table.show_lengths(), table.show_tuning()
table.judge_the_paper("ResNet-18")
"""
    effects = {
        "A pre-trained model forgets more on toy 5-dataset than on toy split-cifar50": 0.1,
        "On split-cifar50, 2 epochs a task forget more than 1, from a random start": 0.15,
        "Pre-trained ResNet-18 forgets less than a random one, under each method": 0.1,  # the least, under replay
        "Fine-tuning pre-trained ResNet-18 forgets less than the best method from a random start": 0.05,
        "Pre-trained ResNet-18 forgets more on diverse than on homogeneous tasks": 0.1,
    }
    assert_among(claims := copied(code, images), effects)
    (replay,) = (claim for claim in claims if claim.claim.startswith("Replay adds little"))
    assert (replay.verdict, replay.effect) == ("contradicted", pytest.approx(0.05))


def test_a_copy_of_the_released_remedies(copied):
    code = """
one = remedies.Remedies(mehta, "split-cifar50", ["finetune", "sam", "frozen"])
report.judge(remedies.flatter_claim(one.arms, one.sharpness))
assert table_two.choose_training(mehta, table_two.usual_models(mehta)[0])[0]["lr"] == 3e-5
"""
    effects = {
        "On toy split-cifar50, SAM forgets less than fine-tuning": 0.09,
        "On toy split-cifar50, SAM lowers sharpness": 1,
    }
    assert_among(copied(code, remedied, sharper_without_sam), effects)
