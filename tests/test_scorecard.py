"""The scorecard's row for a claim, from tests whose verdicts are set by hand."""

import runpy
from types import SimpleNamespace

import pytest
from helpers import ROOT

from ll_pretrain.papers.topics import TOPICS
from ll_pretrain.reports.claims import FULL, REDUCED, STAND_IN, Claim

card = SimpleNamespace(**runpy.run_path(str(ROOT / "tools/scorecard.py")))


def made(verdict, level=REDUCED, topic="t"):
    return card.Test("report", Claim("", "", verdict=verdict, topic=topic, level=level))


@pytest.mark.parametrize(
    ("verdicts", "words", "leads"),
    [
        ("supported supported", "Yes", 0),
        ("inconclusive inconclusive", "Unclear", 0),
        ("inconclusive supported inconclusive", "Yes in 1 of 3 tests, unclear in 2", 1),
        ("inconclusive contradicted", "No in 1 of 2 tests, unclear in 1", 1),
        ("supported supported contradicted inconclusive", "Yes in 2 of 4 tests, no in 1, unclear in 1", 0),
    ],
)
def test_a_row_counts_every_test(verdicts, words, leads):
    tests = list(map(made, verdicts.split()))
    assert card.overall(tests) == words
    assert card.leading(tests) is tests[leads]


def test_the_best_level_with_a_verdict_decides():
    tests = [
        made("supported", STAND_IN),
        made("contradicted"),
        made("untested", FULL),
        made("supported", FULL, "other"),
    ]
    assert card.best_evidence(tests, "t") == [tests[1]]
    assert card.overall(card.best_evidence(tests, "none")) == "Untested"


def test_evidence_at_full_size_does_not_hide_another_verdict_at_reduced_size():
    smaller = [made("supported", STAND_IN), made("contradicted")]
    link = "(report/README.md)"
    assert card.evidence(smaller, "t") == f"[{REDUCED}]{link}"
    assert card.evidence([made("supported", FULL), *smaller], "t") == f"[{FULL}]{link}; [{REDUCED}]{link}: no"
    assert card.evidence([made("supported", FULL), smaller[0]], "t") == f"[{FULL}]{link}"


def test_every_published_topic_has_a_row():
    rows = {topic for claims in TOPICS.values() for topic in claims}
    assert {test.claim.topic for test in card.published()} - rows == {""}
