"""Our numbers beside the paper's, on made-up scores whose answer is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from notebook_cells import definitions
from scipy import stats

from ll_pretrain.papers.published import agreement, table_1
from ll_pretrain.reports.claims import Claim

notebook = definitions("reproduction")
NAN = np.nan


def test_the_authors_forgetting_by_hand():
    # The second task ends at its best, so it adds 0 where Eq. 1 would add -0.05; and the mean is over all three.
    assert notebook.authors_forgetting(np.array([[0.8, NAN, NAN], [0.9, 0.7, NAN], [0.6, 0.75, 0.9]])) == pytest.approx(
        0.1
    )
    assert np.isnan(notebook.authors_forgetting(np.array([[0.8, NAN], [NAN, NAN]])))


@given(st.integers(0, 1000), st.integers(2, 9), st.integers(2, 9))
def test_the_margin_is_scipy_s(seed, n, m):
    a, b = (np.random.default_rng([seed, k]).normal(0, 1 + k, size) for k, size in enumerate((n, m)))
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert notebook.welch_margin(a.std(ddof=1), n, b.std(ddof=1), m) == pytest.approx((high - low) / 2)


def test_the_published_numbers_are_as_printed():
    table = notebook.published_numbers().set_index(["epochs", "method", "init", "metric"]).sort_index()
    assert len(table) == 36
    assert list(table.loc[1, "finetune", "pretrained", "accuracy"]) == [88.57, 1.01]
    assert list(table.loc[5, "er", "random", "learning_accuracy"]) == [66.38, 2.65]
    by_eq_1 = table["paper"].unstack().eval("forgetting = forgetting * 5 / 4")
    whole = table_1().query("benchmark == 'split-cifar50'").set_index(["epochs", "method", "init"])
    assert by_eq_1.to_numpy() == pytest.approx(whole.loc[by_eq_1.index, by_eq_1.columns].to_numpy())


def compared(accuracies):
    """Pre-trained runs of two tasks, which end at these accuracies and forget and learn as the paper's do."""
    cell = {"epochs": 1, "method": "finetune", "init": "pretrained", "learning_accuracy": 0.9159}
    runs = pd.DataFrame({"run": str(k), "accuracy": a / 100} | cell for k, a in enumerate(accuracies))
    matrices = dict.fromkeys(runs["run"], np.array([[0.9604, NAN], [0.9, 0.9]]))
    return notebook.beside_published(SimpleNamespace(runs=runs, matrices=lambda: matrices))


@pytest.mark.parametrize(
    ("accuracies", "outcome", "sentence"),
    [
        ([88, 89, 90], "agrees", "All 3 numbers agree with the paper's, within chance; the largest gap is 0.4 points."),
        (
            [94, 95, 96],
            "higher",
            "2 agree, 1 differs by more than chance. "
            "In our runs, the pre-trained start's final accuracy is 6.4 points higher.",
        ),
        ([79, 80, 81], "lower", "final accuracy is 8.6 points lower"),
        ([60, 80, 100], "unclear", "2 agree, 1 is too noisy to tell."),
        ([88], "untested", "one seed gives no verdict"),
        ([88, 89, NAN], "untested", "cannot be compared"),
    ],
)
def test_the_verdict_has_the_right_direction(accuracies, outcome, sentence):
    table = compared(accuracies)
    assert table.set_index("metric")["outcome"]["accuracy"] == outcome
    assert sentence in agreement(table)


def test_the_brief_sentence_only_counts():
    said = "All 3 numbers are within 8.6 points of the paper's: 2 agree, 1 differs by more than chance."
    assert agreement(compared([79, 80, 81]), brief=True) == said


def test_a_reader_s_row():
    first = notebook.comparison_table(compared([88, 89, 90])).iloc[0]
    assert list(first) == ["pre-trained: final accuracy", "89.00 ± 1.00", "88.57 ± 1.01", "+0.43 ± 1.97", "agrees"]


def test_a_wide_interval_of_a_ratio_does_not_start_at_zero():
    claim = Claim("", "", effect=1, ci_low=-1, ci_high=3).worded_as_ratio("{} sharper", "{} flatter")
    assert claim.finding == "10 times sharper (95% interval 0.10 to 1000)"
