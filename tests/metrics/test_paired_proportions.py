"""Tango's interval, against its definition, a closed form and exact coverage."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from ll_pretrain.metrics.intervals import paired_proportions

Z = stats.norm.ppf(0.975)


def pearson(gained, lost, same, change):
    """Pearson's statistic at the likeliest chances with this change, which is the score test. No root is used."""
    counts = np.array([gained, lost, same])

    def chances(losing):
        return np.array([losing + change, losing, 1 - 2 * losing - change])

    best = optimize.minimize_scalar(
        lambda losing: -special.xlogy(counts, chances(losing)).sum(),
        bounds=(max(0, -change), (1 - change) / 2),
        options={"xatol": 1e-12},
    )
    expected = counts.sum() * chances(best.x)
    return ((counts - expected) ** 2 / expected).sum()


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 500))
def test_each_end_is_where_the_score_test_rejects(gained, lost, same):
    low, high = paired_proportions(gained, lost, gained + lost + same)
    assert low < (gained - lost) / (gained + lost + same) < high
    assert [pearson(gained, lost, same, end) for end in (low, high)] == pytest.approx([Z**2] * 2, abs=1e-3)


@pytest.mark.parametrize("rows", [1, 6, 1000])
def test_unchanged_rows_and_rows_that_all_changed_have_closed_forms(rows):
    wilson = Z**2 / (rows + Z**2)
    assert paired_proportions(0, 0, rows) == pytest.approx((-wilson, wilson))
    assert paired_proportions(0, rows, rows) == pytest.approx((-1, 2 * wilson - 1))


@pytest.mark.parametrize("rows", [6, 20, 100])
@pytest.mark.parametrize(("gaining", "losing"), [(0.02, 0.02), (0.01, 0.1), (0.3, 0.1)])
def test_it_holds_the_true_change_about_19_times_in_20(rows, gaining, losing):
    outcomes = np.array([(g, lost, rows - g - lost) for g in range(rows + 1) for lost in range(rows + 1 - g)])
    chances = stats.multinomial.pmf(outcomes, rows, [gaining, losing, 1 - gaining - losing])
    low, high = paired_proportions(outcomes[:, 0], outcomes[:, 1], rows)
    assert chances[(low <= gaining - losing) & (gaining - losing <= high)].sum() > 0.93


def test_no_rows_give_no_interval_and_numbers_give_numbers():
    assert np.isnan(paired_proportions(0, 0, 0)).all()
    assert all(isinstance(end, float) for end in paired_proportions(1, 7, 21))
