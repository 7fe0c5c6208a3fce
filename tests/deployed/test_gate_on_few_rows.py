"""With a twelfth of a month's file to check on, the usual checks pass ordinary updates and fail ruined ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from ll_pretrain.deployed.comparison import MAX_DROP
from ll_pretrain.deployed.gate import GrownHead, judge
from ll_pretrain.deployed.labelled import AnswerChanges, answers_table
from ll_pretrain.deployed.predictor import Answers, Labelled
from ll_pretrain.deployed.stand_ins import check_stand_ins
from ll_pretrain.models.manifest import Head
from ll_pretrain.models.tallies import Tally

TRIALS = 30


def month(rng, classes, old_rows, new_rows, before, after, new=0.85, taken=0.01):
    """The held-out rows of a file. Both models find the same rows hard, and the new label takes some old ones."""
    labels = np.concatenate([rng.integers(classes, size=old_rows).astype(str), ["new"] * new_rows]).astype(object)
    known, hardness = labels != "new", rng.random(len(labels))
    again = np.where(rng.random(len(labels)) < 0.1, rng.random(len(labels)), hardness)
    answers = np.where(again < np.where(known, after, new), labels, "wrong")
    if new_rows:
        answers[known & (rng.random(len(labels)) < taken)] = "new"
    rows = {"label": labels, "before": np.where(known & (hardness < before), labels, "wrong"), "after": answers}
    return pd.DataFrame(rows | {"task": "month", "known": known, "taught": True})


def refusals(*sizes, **accuracies):
    rng, grown = np.random.default_rng(0), [GrownHead("head", ["new"], ["month"])]
    months = (month(rng, *sizes, **accuracies) for _ in range(TRIALS))
    return sum(any(check.failure for check in judge(rows, {}, grown)) for rows in months)


@pytest.mark.parametrize("sizes", [(77, 2, 0), (77, 13, 1), (77, 60, 3), (10, 20, 8), (2, 16, 0)])
def test_an_ordinary_month_is_hardly_ever_refused(sizes):
    assert refusals(*sizes, before=0.88, after=0.88) <= 1


@pytest.mark.parametrize(
    ("sizes", "ruin"),
    [
        ((77, 13, 0), {"after": 0.05}),
        ((77, 100, 0), {"after": 0.5}),
        ((77, 20, 5), {"after": 0.9, "taken": 0.7}),
        ((77, 20, 6), {"after": 0.9, "new": 0.03}),
    ],
    ids=["all is lost", "under half is lost", "a takeover", "the new label is not learned"],
)
def test_a_ruined_month_is_hardly_ever_passed(sizes, ruin):
    assert refusals(*sizes, before=0.9, **ruin) >= TRIALS - 1


def test_one_unlearned_label_fails_beside_learned_ones_and_one_wrong_row_does_not():
    labels = np.repeat(list("abcd"), 8)
    rows = pd.DataFrame({"task": "t", "label": labels, "before": "old", "known": False, "taught": True})
    rows["after"] = np.where(labels == "d", "old", labels)
    (check,) = judge(rows, {})
    assert "The label 'd' is not learned" in check.failure
    (check,) = judge(rows[-1:], {})
    assert not check.failure and "too few to tell" in check.finding


def changes_of(sizes_and_right):
    """Sets for one head, all right before. Each has so many rows, of which so many are right after."""
    sets, before, after = [], [], []
    for number, (size, right) in enumerate(sizes_and_right):
        labels = np.array([f"{number}.{k}" for k in range(size)], object)
        sets.append(Labelled(f"file {number}", labels, labels, np.arange(size)))
        before.append(Answers(labels, labels, ["head"]))
        after.append(Answers(np.where(np.arange(size) < right, labels, "wrong"), labels, ["head"]))
    return AnswerChanges(answers_table(sets, before, after))


def test_files_that_are_each_too_small_to_fail_fail_together():
    changes = changes_of([(2, 1)] * 20)
    assert [(check.limit, check.task) for check in changes.judge({}) if check.failure] == [(MAX_DROP, "all rows")]
    assert not any(check.failure for check in changes.judge({MAX_DROP: 50}))


def test_one_head_leads_with_the_accuracy_over_all_rows_and_not_the_mean_over_files():
    changes = changes_of([(90, 27), (30, 21), (10, 8)])
    assert changes.tasks["after"].mean() == pytest.approx(0.6) and changes.overall["after"].item() == 56 / 130
    for opening in (changes.summary()[0], changes.headline().answer):
        assert opening.startswith("Over all rows (130), the accuracy is 43.1%, from 100.0%")


def test_six_unchanged_rows_have_a_wide_interval_and_no_rows_have_no_table():
    changes = changes_of([(6, 6)])
    assert "-39.0 to +39.0" in changes.summary()[0] and changes.overall.empty
    assert changes.scores[0].measures["flips"] == pytest.approx((0, 0, 0, 0, 0.390), abs=1e-3)
    nothing = changes_of([])
    assert nothing.summary() == nothing.judge({"new": 0}) == nothing.scores == []
    assert all(table.empty for table in (nothing.tasks, *nothing.json_tables().values()))


def nearest_mean(features, labels, **past):
    names, targets = np.unique(labels, return_inverse=True)
    tally = Tally.empty(len(names), features.shape[1]).added(features, targets, np.arange(len(targets)))
    means = torch.tensor(tally.statistics().means).float()
    head = Head(("t",), tuple(map(str, names)), "vector", (), None, False, means, -means.square().sum(1) / 2)
    return replace(head, sums=tally.tensors(), **past)


def test_stand_ins_see_a_label_ruined_by_bad_rows_and_let_deliberate_changes_pass():
    rng = np.random.default_rng(0)
    labels = np.repeat(list("abcd"), 30)
    features = rng.normal(size=(120, 4)) + 6 * np.repeat(np.eye(4), 30, axis=0)
    before = nearest_mean(features, labels)

    def failure(more_features, new_labels, **past):
        (check,) = check_stand_ins(before, nearest_mean(np.concatenate([features, *more_features]), new_labels, **past))
        return check.failure

    assert not failure([rng.normal(size=(30, 4)) - 6], [*labels, *"e" * 30])
    assert "'a' of 't' lost over half" in failure([rng.normal(size=(300, 4)) - 20], [*labels, *"a" * 300])
    assert not failure([], np.where(labels == "a", "b", labels), renamed={"a": "b"})
    assert not failure([], [*"e" * 28, *labels[28:]])
    assert check_stand_ins(replace(before, sums={}), before) == []
