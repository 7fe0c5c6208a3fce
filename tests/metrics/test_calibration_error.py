"""The expected calibration error, against cases that are worked by hand."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ll_pretrain.metrics.calibration import calibration_error


def test_a_worked_case():
    # Up to a half: 0.3 claimed and 0.5 right, on two rows. Above: 0.85 claimed and 0.75 right, on four.
    confidence, right = [0.1, 0.5, 0.6, 0.8, 1.0, 1.0], [0, 1, 1, 1, 1, 0]
    assert calibration_error(confidence, right, bins=2) == pytest.approx(2 / 6 * 0.2 + 4 / 6 * 0.1)
    assert calibration_error(confidence, right, bins=1) == pytest.approx(0)
    assert math.isnan(calibration_error([], []))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1), st.integers(1, 20))
def test_it_lies_between_the_gap_of_the_means_and_the_mean_of_the_gaps(rows, bins):
    confidence, right = np.array(rows, float).T
    error = calibration_error(confidence, right, bins)
    assert abs((confidence - right).mean()) - 1e-9 <= error <= abs(confidence - right).mean() + 1e-9
