"""The best evidence on a claim, in the scorecard and on a page, from tests whose verdicts are set by hand."""

import runpy
from types import SimpleNamespace

import pytest
from helpers import ROOT

from ll_pretrain.papers import evidence
from ll_pretrain.papers.evidence import (
    CLAIMS,
    QUOTED,
    Evidence,
    best_evidence,
    leading,
    overall,
    published,
    with_best_evidence,
)
from ll_pretrain.reports.claims import FULL, REDUCED, STAND_IN, Claim
from ll_pretrain.reports.report import Report

card = SimpleNamespace(**runpy.run_path(str(ROOT / "tools/scorecard.py")))
OPENS_WITH = {
    "pretraining-vision": "images forget less",
    "pretraining-text": "texts forget less",
    "pretraining-distilbert": "texts forget less",
    "model-comparison": "size",
    "sharpness": "flatter images",
    "loss-contours": "wider",
    "interpolation": "gradual",
    "lstm-vs-cnn": "cnn",
    "pooling": "pooling",
    "capacity": "depth",
    "task-order": "order",
}


def made(verdict, level=REDUCED, topic="cnn", report="report", n=5, **more):
    return Evidence(report, Claim("", "", n=n, verdict=verdict, finding="it helps", topic=topic, level=level, **more))


@pytest.mark.parametrize(
    ("verdicts", "words", "leads"),
    [
        ("supported supported", "Yes", 0),
        ("inconclusive inconclusive", "Unclear", 0),
        ("inconclusive supported inconclusive", "In some cases", 1),
        ("inconclusive contradicted", "No", 1),
        ("supported supported contradicted inconclusive", "Mixed", 0),
    ],
)
def test_a_claim_has_one_verdict(verdicts, words, leads):
    tests = list(map(made, verdicts.split()))
    assert overall(tests) == words
    assert leading(tests) is tests[leads]


def test_the_best_level_with_a_verdict_from_three_seeds_decides():
    tests = [
        made("supported", STAND_IN),
        made("contradicted", n=3),
        made("untested", FULL),
        made("supported", FULL, n=2),
        made("supported", FULL, "other"),
    ]
    assert best_evidence(tests, "cnn") == [tests[1]]
    assert card.row(tests, "none", "A") == "| A | Not tested | | |"


def test_a_row_says_why_it_cannot_tell():
    row = card.row([made("untested", reason="an arm did not learn")], "cnn", "A")
    assert "| **Cannot tell** | No fair test: one side did not learn. |" in row and "it helps" not in row
    row = card.row([made("supported", n=2)], "cnn", "A")
    assert "| **Cannot tell** |" in row and "too few seeds" in row


def test_a_row_names_the_cases_and_hides_no_clear_verdict_of_smaller_runs():
    tests = [made("inconclusive", FULL, case="on texts"), made("supported", FULL, case="on images")]
    assert card.row([*tests, made("contradicted", report="small")], "cnn", "A") == (
        "| A | **In some cases** | On images, it helps. It is unclear on texts. | "
        "[The paper's own setting](report/README.md), 5 seeds. "
        "With [less data or training](small/README.md), it did not hold. |"
    )
    assert "small" not in card.row([*tests, made("inconclusive", report="small")], "cnn", "A")


@pytest.mark.parametrize(
    ("scale", "other", "opens"),
    [
        ("laptop", made("supported", FULL, report="large"), True),
        ("laptop", made("supported", REDUCED, report="large"), False),
        ("laptop", made("supported", FULL, report="large", n=2), False),
        ("laptop", made("supported", FULL, report="example"), False),
        ("smoke", made("supported", FULL, report="large"), False),
    ],
    ids=["a better level", "the same level", "too few seeds", "an earlier copy of itself", "smoke"],
)
def test_a_page_opens_with_another_report_only_if_that_has_better_evidence(monkeypatch, tmp_path, scale, other, opens):
    monkeypatch.setattr(evidence, "published", lambda: [other])
    report = Report("example", scale, tmp_path / "out")
    report.judge(made("contradicted").claim)
    said = with_best_evidence(report, "cnn", "**No.**")
    assert said.endswith("**No.**")
    assert said.startswith("**Yes**, by our best evidence on whether a CNN forgets less" if opens else "**No.**")


@pytest.mark.parametrize(("name", "topic"), OPENS_WITH.items())
def test_a_published_page_opens_with_today_s_best_evidence(name, topic):
    own = [test.claim for test in published() if test.report == name]
    opening = with_best_evidence(SimpleNamespace(experiment=name, scale="laptop", claims=own), topic, "")
    first = (ROOT / "outputs" / name / "README.md").read_text(encoding="utf-8").split("\n\n", 1)[1]
    assert first.startswith(opening), "run `make reports`"
    assert bool(opening) == ("by our best evidence" in first), "run `make reports`"


def test_every_claim_of_the_papers_has_been_tested():
    topics = [topic for claims in evidence.TOPICS.values() for topic in claims]
    assert [topic for topic in topics if card.verdict(published(), topic) == card.NOT_TESTED] == []


def test_every_published_topic_is_known():
    assert {test.claim.topic for test in published()} <= {*CLAIMS, *QUOTED}
