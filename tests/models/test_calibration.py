"""A head's calibration, on Gaussian classes whose true probabilities are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import expit

from ll_pretrain.metrics.calibration import calibration_error
from ll_pretrain.models.calibrating import calibrate, fit_temperature
from ll_pretrain.models.calibration import Calibration, HeldOut

WIDTH = 48
MEANS = 0.45 * np.random.default_rng(0).normal(size=(150, WIDTH))


def draw(labels, count, seed, means=MEANS):
    rng = np.random.default_rng(seed)
    y = rng.choice(labels, count)
    return means[y] + rng.normal(size=(count, WIDTH)), y


def head(means, scale=1.0):
    """The true logits, times `scale`."""
    mu = torch.tensor(means)
    return lambda x: scale * (x.double() @ mu.T - (mu * mu).sum(1) / 2)


def fitted(means, x, y, scale=1.0, **more):
    return calibrate(head(means, scale), x, y, means, np.eye(WIDTH), np.ones(len(means)), **more)


def probabilities(calibration, means, x, scale=1.0):
    x = torch.tensor(x)
    return calibration.probabilities(head(means, scale)(x), calibration.distances(x)).numpy()


def two_label_rows(margins, targets):
    count = len(margins)
    logits = np.column_stack([margins, np.zeros(count)])
    return HeldOut(np.arange(count), np.array(targets), np.tile([0, 1], (count, 1)), logits, np.zeros(count))


@pytest.mark.parametrize(("right", "wrong"), [(5, 0), (8, 2), (300, 1)])
def test_rows_of_one_margin_get_laplaces_rule(right, wrong):
    rows = two_label_rows(np.ones(right + wrong), [0] * right + [1] * wrong)
    assert fit_temperature(rows, np.ones(len(rows)), 2, 2).temperature == pytest.approx(
        1 / np.log((right + 1) / (wrong + 1)), 1e-3
    )


def test_the_temperature_is_the_root_of_the_likelihood_equation():
    rng = np.random.default_rng(1)
    margins = rng.uniform(0, 2, size=200)
    right = rng.random(200) < expit(3 * margins)
    r = (200 * right + 1) / 202
    expected = 1 / brentq(lambda slope: margins @ (r - expit(slope * margins)), 0.01, 100)
    assert fit_temperature(two_label_rows(margins, 1 - right), np.ones(200), 2, 2).temperature == pytest.approx(
        expected, 1e-3
    )


def test_a_year_of_lopsided_months_ends_true_of_the_whole_model():
    calibration, known = None, 0
    for month, (labels, rows, scale) in enumerate(
        [(20, 500, 90), (80, 1500, 20), (149, 1500, 5), (150, 4, 5), (150, 0, 2)]
    ):
        x, y = draw(range(min(known, 149), labels), rows, month)
        calibration = fitted(MEANS[:labels], x, y, scale, earlier=calibration)
        known = labels
    x, y = draw(150, 6000, 99)
    p = probabilities(calibration, MEANS, x, scale)
    assert 0.3 < (p.argmax(1) == y).mean() < 0.9
    assert calibration_error(p.max(1), p.argmax(1) == y) < 0.03
    assert calibration_error(head(MEANS, scale)(torch.tensor(x)).softmax(1).amax(1), p.argmax(1) == y) > 0.1
    assert (calibration.distances(torch.tensor(x)) > calibration.limit(0.05)).double().mean() == pytest.approx(
        0.05, abs=0.02
    )


def test_a_weak_head_of_many_labels_says_how_weak_it_is():
    means = MEANS / 3
    calibration = fitted(means, *draw(150, 2000, 0, means))
    x, y = draw(150, 4000, 1, means)
    p = probabilities(calibration, means, x)
    assert (p.argmax(1) == y).mean() < 0.1
    assert calibration_error(p.max(1), p.argmax(1) == y) < 0.03


def test_three_labels_and_six_right_rows_give_neither_certainty_nor_faith_in_nonsense():
    means = 5 * MEANS[:3]
    calibration = fitted(means, *draw(3, 6, 0, means))
    x, y = draw(3, 200, 1, means)
    p = probabilities(calibration, means, x)
    assert (p.argmax(1) == y).all()
    assert p.max(1).mean() == pytest.approx(7 / 8, abs=0.04)
    nonsense = means[0] + 3 * np.random.default_rng(2).normal(size=(20, WIDTH))
    assert (head(means)(torch.tensor(nonsense)).softmax(1)[:, 0] > 0.999).all()
    assert probabilities(calibration, means, nonsense).max() < 0.35


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(1, 30), st.floats(0, 1e3), st.floats(0.1, 100))
def test_probabilities_sum_to_one_and_keep_the_likeliest_label(labels, rows, scale, spread):
    means = MEANS[:labels]
    calibration = fitted(means, *draw(labels, rows, rows), scale + 1e-3)
    x = spread * draw(labels, 9, 0)[0]
    p = probabilities(calibration, means, x, scale + 1e-3)
    assert p.sum(1) == pytest.approx(1)
    assert list(p.argmax(1)) == head(means)(torch.tensor(x)).argmax(1).tolist()
    assert calibration.distances(torch.tensor(x)) == pytest.approx(cdist(x, means, "sqeuclidean").min(1), 1e-5)


def test_a_limit_is_an_order_statistic_that_rests_on_three_rows():
    calibration = fitted(MEANS[:2], *draw(2, 99, 0))
    calibration = replace(calibration, held_out=replace(calibration.held_out, distances=np.arange(99.0, 0, -1)))
    assert [calibration.limit(share) for share in (0.029, 0.03, 0.05, 0.29, 0.999)] == [None, 97, 95, 71, 1]


def test_a_row_that_comes_again_counts_once_with_its_last_label():
    x, y = draw(3, 30, 0)
    first = fitted(MEANS[:3], x[:20], y[:20], keys=np.arange(1, 21))
    y[0] = (y[0] + 1) % 3
    again = fitted(MEANS[:3], x, y, keys=np.arange(1, 31), earlier=first)
    assert list(again.held_out.targets) == list(y)
    assert again.temperature == pytest.approx(fitted(MEANS[:3], x, y).temperature)


def test_merged_and_retired_labels_count_as_they_would_for_the_new_head():
    x, y = draw(4, 200, 0)
    logits = head(MEANS[:4])(torch.tensor(x)).numpy()
    rows = fitted(MEANS[:4], x, y).relabelled([0, 0, -1, 1]).held_out
    assert list(rows.right) == list(((logits[:, 3] > logits[:, :2].max(1)) == (y == 3))[y != 2])
    assert (np.isfinite(rows.logits).sum(1) == 2).all()


def test_without_any_held_out_row_there_is_no_calibration():
    assert fitted(MEANS[:3], *draw(3, 0, 0)) is None


def test_it_is_saved_whole_and_without_any_rows_features():
    x, y = draw(3, 30, 0)
    calibration = fitted(MEANS[:3], x, y)
    tensors = calibration.tensors()
    assert [name for name, tensor in tensors.items() if WIDTH in tensor.shape] == ["means"]
    read = Calibration.from_tensors(tensors, 3)
    assert np.array_equal(probabilities(read, MEANS[:3], x), probabilities(calibration, MEANS[:3], x))
    with pytest.raises(ValueError, match="2 classes"):
        Calibration.from_tensors(tensors, 2)
    with pytest.raises(ValueError, match="temperature"):
        Calibration.from_tensors(tensors | {"temperature": torch.tensor(0.0)}, 3)
