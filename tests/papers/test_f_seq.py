"""Claims by F_Seq and by raw forgetting, on scores that are set by hand."""

import numpy as np
import pytest
from helpers import ROOT, TEXTS, text_study
from made_up import assert_claims, both_worlds, made_up
from notebook_cells import definitions
from scipy import stats

import ll_pretrain as llp
from ll_pretrain.papers.f_seq import forgets_less_by_both, forgets_less_when_stable, what_happens, yes_or_no


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """Makes three seeds of two tasks, the first `learned` and then `lost` by so much. The majority score is 0.5."""
    store = tmp_path_factory.mktemp("store")
    tables = text_study("cnn(width=2)", TEXTS[:2], seeds=3, epochs=1, store=store, device="cpu")._tables

    def make(learned, lost):
        scores = tables["scores"].query("split == 'test'")
        first = np.broadcast_to(learned, 3)
        values = np.stack([first, first - np.array(lost), np.ones(3)], axis=1).ravel()
        return llp.Results(tables | {"scores": scores.assign(score=values, guessing_error=0.01)})

    return make


def test_a_clean_comparison_has_no_caution(arm):
    theirs, raw = forgets_less_by_both("A", "A paper", arm(0.9, [0, 0.01, 0.02]), arm(0.9, [0.2, 0.2, 0.2]))
    assert (theirs.effect, raw.effect) == pytest.approx((0.19 / 0.4, 0.19))
    assert (theirs.outcome, raw.outcome) == ("supported", "supported")
    assert (theirs.source, raw.source) == ("A paper", "A paper; our measure")
    assert theirs.finding.startswith("F_Seq is 0.4")
    assert raw.finding.startswith("it forgets 19.0 points less")


@pytest.mark.parametrize("verdict", ["supported", "contradicted"])
def test_forgetting_less_by_learning_less_is_pointed_out(arm, verdict):
    arms = [arm([0.69, 0.7, 0.71], [0, 0.01, 0.02]), arm(0.9, [0.2, 0.2, 0.2])]
    for claim in forgets_less_by_both("A", "", *(arms if verdict == "supported" else arms[::-1])):
        really = {"supported": "", "contradicted": "in fact "}[verdict]
        assert claim.outcome == f"{verdict} (the one that {really}forgets less also learns 10.0 points less)"


@pytest.mark.parametrize(
    ("lost", "answer", "words"),
    [
        ([0.09, 0.1, 0.11], "Yes", "the CNN forgets 10.0 points less."),
        ([0.29, 0.3, 0.31], "No", "the CNN forgets 10.0 points more."),
        ([0.1, 0.2, 0.3], "Unclear", "the CNN shows no clear difference."),
        ([np.nan] * 3, "Untested", "the CNN could not be judged."),
    ],
)
def test_the_first_screen_follows_the_verdict(arm, lost, answer, words):
    judged = {"CNN": forgets_less_by_both("A", "", arm(0.9, lost), arm(0.9, [0.2] * 3))}
    assert (yes_or_no(judged), what_happens(judged)) == (answer, words)


def test_the_first_screen_says_where_the_measures_disagree(arm):
    pair = forgets_less_by_both("A", "", arm(0.9, [0.09, 0.1, 0.11]), arm(0.6, [0.05] * 3))
    ours, theirs = what_happens({"CNN": pair}).split(" (by the authors' own measure")
    assert ours == "the CNN forgets 5.0 points more"
    assert theirs.endswith("the CNN forgets less).")


def test_an_unstable_run_takes_its_partner_out_of_the_stable_comparison(arm):
    claim = forgets_less_when_stable("A", arm([0.9, 0.51, 0.9], [0, 0.1, 0.04]), arm(0.9, [0.2, 0.4, 0.2]))
    assert (claim.n, claim.effect) == (2, pytest.approx(0.18 / 0.4))
    assert "2 of 3 pairs" in claim.measure
    assert forgets_less_when_stable("A", arm(0.51, [0] * 3), arm(0.9, [0.2] * 3)).verdict == "untested"


def test_the_manual_gives_the_published_runs_stable_comparison():
    results = llp.load_results(ROOT / "outputs/lstm-vs-cnn")
    claim = forgets_less_when_stable("A", results.select(model="cnn"), results.select(model="lstm"))
    manual = (ROOT / "docs/word-models.md").read_text(encoding="utf-8")
    assert f"{claim.effect:.2f} ({claim.ci_low:.2f} to {claim.ci_high:.2f})" in manual


def test_only_f_seq_is_marked_for_unstable_runs(arm):
    theirs, raw = forgets_less_by_both("A", "", arm(0.9, [0, 0.01, 0.02]), arm([0.51, 0.9, 0.9], [0.2, 0.2, 0.2]))
    assert (theirs.outcome, raw.outcome) == ("inconclusive (17% of the runs are unstable)", "supported")


def test_effects_differ_whichever_is_the_larger(arm):
    effects_differ = definitions("capacity").effects_differ
    base, gaps = arm(0.9, [0.1, 0.1, 0.1]), np.array([0.1, 0.11, 0.13])
    large, none = [arm(0.9, 0.1 + gaps), base], [base, base]
    for pairs in ([large, none], [none, large]):
        theirs, raw = effects_differ("A", "", *pairs)
        assert (raw.ci_low, raw.ci_high) == pytest.approx(stats.ttest_1samp(gaps, 0).confidence_interval())
        assert (theirs.effect, theirs.verdict) == (pytest.approx(gaps.mean() / 0.4), "supported")
    assert effects_differ("A", "", [arm(0.9, [0.05, 0.1, 0.2]), base], none)[1].verdict == "inconclusive"


@both_worlds
def test_f_seq_in_stable_runs(sign):
    claim = forgets_less_when_stable("A", made_up({"lost": 0.3 - sign * 0.1}), made_up({"lost": 0.3}))
    assert_claims([claim], {"A, by F_Seq in stable runs": 0.1 / 0.5}, sign)  # of a lead of 0.5
