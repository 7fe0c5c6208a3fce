"""Stopping rules that are replayed on recorded epochs give what the training loop gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from notebook_cells import definitions
from sklearn.metrics import matthews_corrcoef

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.data.task import Split
from ll_pretrain.metrics.scores import task_scores
from ll_pretrain.papers import arora

SEEDS = [1, 2, 3]
OURS = definitions("cola").Protocol(epochs=9, patience=2, net=llp.WordCNN(width=4, embedding=4))


@pytest.fixture
def cola(tmp_path):
    """The notebook's functions, with a slow learner's CoLA, whose score goes up and down."""
    report = lab.Report("cola", "smoke", tmp_path / "out")
    setting = arora.Setting(report)
    setting.tasks[arora.COLA] = replace(lab.toy_task("texts", arora.COLA, held=60, words=12), metric="mcc")
    return definitions("cola", report=report, setting=setting)


def scored(cola, protocol):
    return cola.score_by_epoch({"it": protocol}, SEEDS)


def study(cola, **settings):
    recipe = cola.setting.recipe | settings
    return llp.run_study(cola.setting.benchmark, OURS.net, orders=[(arora.COLA,)], seeds=SEEDS, **recipe)


def test_the_correlation_is_exactly_the_package_s(cola):
    """Any rounding could break a tie between epochs in another way than the training loop does."""
    rng = np.random.default_rng(0)
    for size in (1, 2, 3, 15, 527) * 10:
        targets, guesses = rng.integers(2, size=(2, size))
        assert cola.mcc(Split(targets, targets, targets), guesses) == task_scores(targets, guesses, 2)["mcc"]


def test_training_stops_after_its_patience_or_at_its_limit(cola):
    assert cola.epochs_run([0.1, 0.3, 0.2, 0.3, 0.9], patience=2, limit=8) == 4  # a tie is no new best
    assert cola.epochs_run([0.1, 0.3, 0.2, 0.3, 0.9], patience=3, limit=8) is None
    assert cola.epochs_run([0.1, 0.3, 0.2], patience=2, limit=2) == 2


def test_short_sentences_are_lengthened_and_a_small_batch_weighs_as_much_as_a_full_one(cola):
    """Eight short sentences are guessed at, and the two long ones happen to be right."""
    rows = Split(np.array(["a long one"] * 2 + ["short"] * 8, dtype=object), np.arange(10) % 2, np.arange(10))
    guesses = np.array([0, 1, 0, 0, 1, 1, 0, 0, 1, 1])
    assert [cola.mean_over_batches(rows, guesses, size) for size in (10, 8)] == pytest.approx([0.2, 0.5])
    assert cola.with_unk(rows).inputs[0] == "a long one UNK UNK UNK UNK UNK UNK"


def test_a_step_s_change_is_paired_by_seed(cola):
    kept = pd.DataFrame(
        {"protocol": ["ours"] * 2 + ["theirs"] * 2, "seed": [1, 2, 2, 1], "reported": [0, 0.1, 0.3, 0.2]}
    )
    table = cola.changes_table(cola.protocol_means(kept.assign(test=0.1, unseen=0.05), {"theirs": "ours"}))
    assert table.to_numpy().tolist() == [["ours", "0.050", ""], ["theirs", "0.250", "+0.200 ± 0.000"]]


def test_our_protocol_is_the_studys(cola):
    table, results = scored(cola, OURS), study(cola, epochs=9, patience=2)
    assert list(table.query("kept")["reported"]) == list(results.scores["score"])
    assert list(2 * table.groupby("seed").size()) == list(results.stages["steps"])  # two steps an epoch
    assert results.stages["steps"].nunique() > 1


def test_last_weights_are_those_of_a_study_that_long(cola):
    table = scored(cola, replace(OURS, epochs=4, patience=9, keep_best=False))
    assert list(table.query("kept")["reported"]) == list(study(cola, epochs=4, patience=None).scores["score"])


def test_stopping_on_the_test_rows_reports_their_best_epoch(cola):
    table = scored(cola, replace(OURS, stop_on="test", patience=9))
    assert list(table.query("kept")["reported"]) == list(table.groupby("seed")["test"].max())
    assert table.query("kept")["reported"].sum() > scored(cola, replace(OURS, patience=9)).query("kept")["test"].sum()


def test_a_mean_over_batches_is_what_is_stopped_on_and_reported(cola, monkeypatch):
    test = cola.setting.tasks[arora.COLA].test
    answers = np.random.default_rng(0).integers(2, size=(3, len(test)))
    found = [{"validation": list(a), "test": list(a), "unseen": list(a[:16])} for a in answers]
    monkeypatch.setattr(arora.Setting, "predictions_by_epoch", lambda *_: found)
    order = sorted(range(len(test)), key=lambda row: test.inputs[row].count(" "))
    batches = [order[start : start + 16] for start in range(0, len(order), 16)]
    means = [np.mean([matthews_corrcoef(test.targets[b], a[b]) for b in batches]) for a in answers]
    table = scored(cola, replace(OURS, epochs=3, stop_on="test", by_batch=True)).query("seed == 1")
    assert list(table["reported"]) == pytest.approx(means)
    assert table.query("kept")["epoch"].item() == 1 + np.argmax(means)


def test_stored_epochs_serve_a_shorter_rule_but_not_a_longer_one_or_other_rows(cola, monkeypatch):
    trainings, fit = [], arora.fit
    monkeypatch.setattr(arora, "fit", lambda learner, *rest: trainings.append(learner) or fit(learner, *rest))
    short, long = (replace(OURS, epochs=count, patience=9) for count in (2, 3))
    first = scored(cola, short)
    assert len(scored(cola, long)) == 9
    pd.testing.assert_frame_equal(scored(cola, short), first)
    assert len(trainings) == 6
    scored(cola, replace(short, all_rows=True, stop_on="test"))
    scored(cola, replace(short, unk=True))
    assert [len(learner.context.current) for learner in trainings[6:]] == [32 + 60] * 3 + [32] * 3


def test_the_published_report_starts_from_the_score_that_it_explains():
    ours = pd.read_csv(ROOT / "outputs/cola/cola-epochs.csv").query("protocol == 'Ours' and kept")
    scores = llp.load_results(ROOT / "outputs/lstm-vs-cnn").select(model="cnn").scores
    published = scores.query("stage == 1 and eval_task == 'cola'").groupby("seed")["score"].first()
    assert ours["reported"].mean() == pytest.approx(published.mean(), abs=0.02)
