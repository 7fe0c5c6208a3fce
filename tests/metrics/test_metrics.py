import math

import numpy as np
import pytest
from helpers import image_study
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

import ll_pretrain as llp
from ll_pretrain.metrics.intervals import Interval, mean_interval, paired_interval
from ll_pretrain.metrics.scores import majority_score, task_scores
from ll_pretrain.reports.claims import verdict
from ll_pretrain.testing.tasks import toy_images

matrices = st.integers(2, 7).flatmap(lambda T: arrays(float, (T, T), elements=st.floats(0, 1)))


def test_hand_worked_matrix():
    assert llp.lifelong_metrics([[0.8], [0.9, 0.7], [0.6, 0.75, 0.9]]) == pytest.approx((0.75, 0.125, 0.8, -0.075))


def test_what_is_undefined_is_nan():
    one = llp.lifelong_metrics([[0.8]])
    assert (one.accuracy, math.isnan(one.forgetting), math.isnan(one.backward_transfer)) == (0.8, True, True)
    assert math.isnan(llp.lifelong_metrics([[0.8], [math.nan, 0.7], [0.6, 0.75, 0.9]]).forgetting)


@pytest.mark.parametrize("rows", [[], [[0.8], [0.9]], [["a"]], 3])
def test_malformed_matrices_are_refused(rows):
    with pytest.raises(llp.UserError):
        llp.lifelong_metrics(rows)


@given(matrices)
def test_forgetting_is_equation_1(S):
    T = len(S)
    drops = [max(S[t][i] - S[T - 1][i] for t in range(i, T - 1)) for i in range(T - 1)]
    assert llp.lifelong_metrics(S).forgetting == pytest.approx(sum(drops) / (T - 1))


@given(matrices)
def test_identities_between_the_metrics(S):
    m, T = llp.lifelong_metrics(S), len(S)
    assert m.accuracy == pytest.approx(m.learning_accuracy + m.backward_transfer * (T - 1) / T)
    assert m.forgetting >= -m.backward_transfer - 1e-12
    assert m == llp.lifelong_metrics(np.tril(S))


def test_tasks_weigh_the_same_whatever_their_size():
    results = image_study([toy_images(0, held=10), toy_images(1, classes=5, held=1000)], epochs=3)
    small, large = results.scores.query("stage == 2")["score"]
    assert small != large
    assert results.summary()["accuracy"].item() == pytest.approx((small + large) / 2)


@given(st.tuples(*[st.integers(1, 30)] * 4))
def test_task_scores_from_a_confusion_matrix(counts):
    tp, tn, fp, fn = counts
    scores = task_scores(np.repeat([1, 0, 0, 1], counts), np.repeat([1, 0, 1, 0], counts), 2)
    mcc = (tp * tn - fp * fn) / math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    assert scores == pytest.approx({"accuracy": (tp + tn) / sum(counts), "mcc": mcc, "f1": 2 * tp / (2 * tp + fp + fn)})


@given(st.integers(2, 6), st.integers(2, 40), st.integers(0, 1000))
@pytest.mark.filterwarnings("ignore:A single label")
def test_task_scores_are_scikit_learn_s(classes, rows, seed):
    targets, predictions = np.random.default_rng(seed).integers(classes, size=(2, rows))
    f1 = f1_score(targets, predictions, average="binary" if classes == 2 else "macro", zero_division=0)
    expected = {"accuracy": accuracy_score(targets, predictions), "mcc": matthews_corrcoef(targets, predictions)}
    assert task_scores(targets, predictions, classes) == pytest.approx(expected | {"f1": f1}, abs=1e-12)


def test_the_majority_is_the_training_set_s():
    assert majority_score(np.array([1, 1, 0]), np.array([0, 0, 0, 1]), 2, "accuracy") == 0.25


@given(st.integers(2, 9), st.integers(0, 1000))
def test_paired_interval_is_scipy_s(n, seed):
    a, b = np.random.default_rng(seed).random((2, n))
    assert paired_interval(a, b)[1:3] == pytest.approx(tuple(stats.ttest_rel(a, b).confidence_interval()))


def test_an_interval_hides_no_failure():
    assert math.isnan(mean_interval([1, 2, math.nan]).mean)
    assert math.isnan(mean_interval([1]).low)


@pytest.mark.parametrize(
    ("low", "high", "margin", "expected"),
    [
        (0.1, 0.3, None, "supported"),
        (-0.3, -0.1, None, "contradicted"),
        (-0.1, 0.3, None, "inconclusive"),
        (0.1, 0.1, None, "inconclusive"),
        (math.nan, math.nan, None, "untested"),
        (-0.1, 0.1, 0.2, "supported"),
        (0.3, 0.4, 0.2, "contradicted"),
        (-0.1, 0.3, 0.2, "inconclusive"),
    ],
)
def test_verdicts(low, high, margin, expected):
    assert verdict(Interval((low + high) / 2, low, high, 5), margin) == expected
