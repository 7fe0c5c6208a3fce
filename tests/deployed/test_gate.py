"""Limits and the checks that need none, on answers that are made by hand or simulated."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ll_pretrain as llp
from ll_pretrain.deployed.comparison import MAX_DROP, Measure, SetScores, limits_table
from ll_pretrain.deployed.gate import GrownHead, judge, ruined
from ll_pretrain.deployed.losses import LOSS_LIMITS


def answers(labels, was, now, known=True, taught=False):
    labels = np.asarray(labels).astype(str)
    given = {"before": np.where(was, labels, "wrong"), "after": np.where(now, labels, "wrong")}
    return pd.DataFrame({"task": "t", "label": labels, "known": known, "taught": taught} | given)


def failed(rows, limits):
    return [check.limit for check in judge(rows, limits) if check.failure]


def retrained(rng, classes, size):
    """Two equally good models. Classes and rows differ in how hard they are, and each model has its own luck."""
    labels = np.arange(classes * size) // size
    ease = rng.normal(1.3, 0.7, classes)[labels] + rng.normal(size=len(labels))
    was, now = (ease + rng.normal(0, 0.1, classes)[labels] + rng.normal(0, 0.4, len(labels)) > 0 for _ in range(2))
    return labels, was, now


@pytest.mark.parametrize(("classes", "size"), [(3, 6), (77, 5), (77, 40), (5000, 5), (5000, 10)])
def test_harmless_noise_rarely_fails_and_a_class_from_100_to_0_does(classes, size):
    rng, trials, alarms, caught = np.random.default_rng(0), 20, 0, 0
    for _ in range(trials):
        labels, was, now = retrained(rng, classes, size)
        alarms += len(failed(answers(labels, was, now), {MAX_DROP: 100}))
        caught += failed(answers(labels, was | (labels == 1), now & (labels != 1)), {MAX_DROP: 100}) == ["class"]
    assert alarms <= 1 and caught == trials


def test_the_chance_of_a_fall_is_that_of_fishers_exact_test():
    cases = [(rows, was, now) for rows in (3, 4, 9) for was in range(rows + 1) for now in range(rows + 1)]
    for rows, was, now in cases:
        chance = stats.fisher_exact([[now, rows - now], [was, rows - was]], alternative="less").pvalue
        counts = pd.DataFrame([(rows, was, now), (50, 50, 50)], columns=["rows", "was", "now"])
        assert ruined(counts, lost_share=1)[0] == (now < was / 2 and chance <= 0.025)


def test_exactly_half_holds_and_a_limit_on_classes_takes_the_place_of_the_rule():
    labels, right = np.arange(1000) // 100, np.ones(1000, bool)
    half, more = (answers(labels, right, np.arange(1000) >= lost) for lost in (50, 55))
    assert failed(half, {MAX_DROP: 10}) == [] and failed(more, {MAX_DROP: 10}) == ["class"]
    assert failed(more, {"class": 55}) == [] and failed(half, {"class": 49}) == ["class"]


def test_a_task_of_tiny_classes_that_is_ruined_as_a_whole_fails():
    assert failed(answers(np.arange(100) // 2, True, np.arange(100) < 20), {MAX_DROP: 100}) == ["class"]


def test_gains_on_new_labels_hide_no_fall_of_the_old():
    labels, place = np.arange(200) // 100, np.arange(200)
    rows = answers(labels, labels == 0, place >= 30, known=labels == 0)
    found = limits_table(judge(rows, {"flips": 29, "new": 100, MAX_DROP: 29})).set_index("limit")
    assert found.loc[[MAX_DROP, "flips", "new"], "found"].tolist() == pytest.approx([30, 30, 100])
    assert found["held"].to_dict() == {"class": True, "flips": False, MAX_DROP: False, "new": True}


def test_what_cannot_be_measured_never_passes():
    rows = answers([0, 1] * 5, True, True)
    assert failed(rows.assign(after=None), {MAX_DROP: 100}) == [MAX_DROP]
    assert failed(rows.assign(before=None, known=False), {"new": 0, MAX_DROP: 100}) == [MAX_DROP]
    with pytest.raises(llp.UserError, match="'new' has nothing to check"):
        judge(rows, {"new": 50})
    for change in (math.nan, math.inf, -math.inf):
        scores = SetScores("t", "loss", 2, Measure(1, 1, change))
        assert LOSS_LIMITS[MAX_DROP].check(MAX_DROP, 1e9, "t", scores).failure


@pytest.mark.parametrize(
    ("sizes", "right", "learned"),
    [
        ([1, 1], [1, 1], True),
        ([3, 3], [3, 2], True),
        ([3, 3], [2, 1], False),
        ([6, 6], [4, 4], False),
        ([500, 500], [300, 300], True),
        ([500, 500], [255, 255], False),
        ([95, 5], [95, 0], False),  # 95% right, by always giving one answer
        ([95, 5], [88, 4], True),  # less than that
    ],
)
def test_a_new_task_is_learned_if_it_beats_guessing(sizes, right, learned):
    now = np.concatenate([np.arange(size) < count for size, count in zip(sizes, right, strict=True)])
    rows = answers(np.repeat([0, 1], sizes), False, now, known=False, taught=True).assign(before=None)
    assert failed(rows, {}) == ([] if learned else ["new"]) and failed(rows, {"new": 50}) == []


@pytest.mark.parametrize(("right", "learned"), [(3, False), (7, True)])
def test_new_labels_must_reach_half_of_the_old_ones_accuracy(right, learned):
    labels = np.arange(200) // 10
    rows = answers(labels, labels < 10, (labels < 10) | (np.arange(200) % 10 < right), known=labels < 10, taught=True)
    assert failed(rows, {}) == ([] if learned else ["new"])


@pytest.mark.parametrize(
    ("afters", "fails"),
    [
        ({"a": "nnn", "b": "bbb", "c": "ccc", "d": "ddd", "e": "eee"}, True),
        ({"a": "nna", "b": "nbb", "c": "ncc"}, True),
        ({"a": "nna", "b": "bbb", "c": "ccc"}, False),
        ({"a": "bbb", "b": "bbb"}, False),
    ],
    ids=["one class", "a part of each", "two rows", "no new label"],
)
def test_a_takeover_need_not_be_clear(afters, fails):
    rows = pd.DataFrame([(k, k, said) for k in afters for said in afters[k]], columns=["label", "before", "after"])
    rows, grown = rows.assign(task="t", known=True, taught=False), [GrownHead("head", ["n"], sets=["t"])]
    (takeover,) = [check for check in judge(rows, {}, grown) if check.task == "head"]
    assert bool(takeover.failure) == fails
    assert [check.task for check in judge(rows, {"class": 100}, grown)] == ["t"]
