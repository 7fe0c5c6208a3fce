"""Where seeds give no interval, the test rows do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score, matthews_corrcoef

from ll_pretrain.metrics.intervals import interval_over_rows
from ll_pretrain.objectives.classes import class_values
from ll_pretrain.objectives.next_tokens import text_values

SEEDS = st.integers(0, 10_000)


@given(SEEDS)
def test_the_interval_is_scipy_s_for_one_task_and_welch_s_for_two(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=rng.integers(2, 30)), 3 * rng.normal(size=rng.integers(2, 30))
    assert interval_over_rows([a])[1:3] == pytest.approx(tuple(stats.ttest_1samp(a, 0).confidence_interval()))
    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert interval_over_rows([a, -b])[1:3] == pytest.approx(tuple(welch))


def jackknife_error(score, *columns):
    n = len(columns[0])
    without = [score(*(np.delete(column, k) for column in columns)) for k in range(n)]
    return np.sqrt((n - 1) * np.var(without))


@pytest.mark.parametrize(("metric", "score"), [("mcc", matthews_corrcoef), ("f1", f1_score)])
def test_a_score_that_is_no_mean_gets_the_jackknife_s_error(metric, score):
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=40)
    said = np.where(rng.random(40) < 0.8, targets, 1 - targets)
    values = class_values(targets, said, 2, metric)
    assert values.mean() == pytest.approx(score(targets, said))
    assert stats.sem(values) == pytest.approx(jackknife_error(score, targets, said))


@given(SEEDS)
def test_so_does_a_loss_in_nats_a_token(seed):
    rng = np.random.default_rng(seed)
    tokens = rng.integers(1, 100, size=12).astype(float)
    values = text_values(nats := tokens * rng.uniform(1, 5, 12), tokens)
    assert values.mean() == pytest.approx(nats.sum() / tokens.sum())
    assert stats.sem(values) == pytest.approx(jackknife_error(lambda a, b: a.sum() / b.sum(), nats, tokens))


@pytest.mark.parametrize("rows", [2, 18, 500])
def test_losing_every_row_has_the_exact_binomial_interval(rows):
    exact = stats.binomtest(rows, rows).proportion_ci()
    assert interval_over_rows([np.ones(rows)])[:3] == pytest.approx((1, exact.low, exact.high))
    assert interval_over_rows([-np.ones(rows)])[:3] == pytest.approx((-1, -exact.high, -exact.low))
