"""Claims by F_Seq and by raw forgetting, on scores that are set by hand."""

import numpy as np
import pytest
from helpers import TEXTS, text_study
from scipy import stats

import ll_pretrain as llp
from ll_pretrain.reports.sequence_forgetting import effects_differ, forgets_less_by_both


@pytest.fixture
def arm():
    """Makes three seeds of two tasks, the first `learned` and then `lost` by so much. The majority score is 0.5."""
    tables = text_study("cnn(width=2)", TEXTS[:2], seeds=3, epochs=1)._tables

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


@pytest.mark.parametrize("verdict", ["supported", "contradicted"])
def test_forgetting_less_by_learning_less_is_pointed_out(arm, verdict):
    arms = [arm([0.69, 0.7, 0.71], [0, 0.01, 0.02]), arm(0.9, [0.2, 0.2, 0.2])]
    for claim in forgets_less_by_both("A", "", *(arms if verdict == "supported" else arms[::-1])):
        assert claim.outcome == f"{verdict} (the arm that forgets less also learns 10.0 points less)"


def test_only_f_seq_is_marked_for_unstable_runs(arm):
    theirs, raw = forgets_less_by_both("A", "", arm(0.9, [0, 0.01, 0.02]), arm([0.51, 0.9, 0.9], [0.2, 0.2, 0.2]))
    assert (theirs.outcome, raw.outcome) == ("inconclusive (17% of the runs are unstable)", "supported")


def test_effects_differ_whichever_is_the_larger(arm):
    base, gaps = arm(0.9, [0.1, 0.1, 0.1]), np.array([0.1, 0.11, 0.13])
    large, none = [arm(0.9, 0.1 + gaps), base], [base, base]
    for pairs in ([large, none], [none, large]):
        theirs, raw = effects_differ("A", "", *pairs)
        assert (raw.ci_low, raw.ci_high) == pytest.approx(stats.ttest_1samp(gaps, 0).confidence_interval())
        assert (theirs.effect, theirs.verdict) == (pytest.approx(gaps.mean() / 0.4), "supported")
    assert effects_differ("A", "", [arm(0.9, [0.05, 0.1, 0.2]), base], none)[1].verdict == "inconclusive"
