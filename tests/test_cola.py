"""Stopping rules that are replayed on recorded epochs give what the training loop gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from sklearn.metrics import matthews_corrcoef

import ll_pretrain as llp
from ll_pretrain.papers.arora import epochs
from ll_pretrain.papers.arora.cola import Protocol, score_by_epoch, unseen_rows
from ll_pretrain.papers.arora.setting import COLA, Arora
from ll_pretrain.reports.report import Report
from ll_pretrain.testing.tasks import toy_texts

SEEDS = [1, 2, 3]
OURS = Protocol(epochs=9, patience=2, net=llp.WordCNN(width=4, embedding=4))


@pytest.fixture
def arora(tmp_path):
    """With a slow learner's CoLA, whose score goes up and down."""
    arora = Arora(Report("cola", "smoke", tmp_path / "out"), SEEDS)
    arora.tasks[COLA] = replace(toy_texts(COLA, held=60, words=12), metric="mcc")
    return arora


def scored(arora, protocol):
    return score_by_epoch(arora, {"it": protocol}, unseen_rows(arora), SEEDS)


def study(arora, **settings):
    return arora.report.run(arora.study(OURS.net, [(COLA,)], **settings))


def test_our_protocol_is_the_studys(arora):
    table, results = scored(arora, OURS), study(arora, epochs=9, patience=2)
    assert list(table.query("kept")["reported"]) == list(results.scores["score"])
    assert list(2 * table.groupby("seed").size()) == list(results.stages["steps"])  # two steps an epoch
    assert results.stages["steps"].nunique() > 1


def test_last_weights_are_those_of_a_study_that_long(arora):
    table = scored(arora, replace(OURS, epochs=4, patience=9, keep_best=False))
    assert list(table.query("kept")["reported"]) == list(study(arora, epochs=4, patience=None).scores["score"])


def test_stopping_on_the_test_rows_reports_their_best_epoch(arora):
    table = scored(arora, replace(OURS, stop_on="test", patience=9))
    assert list(table.query("kept")["reported"]) == list(table.groupby("seed")["test"].max())
    assert table.query("kept")["reported"].sum() > scored(arora, replace(OURS, patience=9)).query("kept")["test"].sum()


def test_a_mean_over_batches_is_what_is_stopped_on_and_reported(arora, monkeypatch):
    test = arora.tasks[COLA].test
    answers = np.random.default_rng(0).integers(2, size=(3, len(test)))
    found = [{"validation": list(a), "test": list(a), "unseen": list(a[:16])} for a in answers]
    monkeypatch.setattr("ll_pretrain.papers.arora.cola.predictions_by_epoch", lambda *_: found)
    order = sorted(range(len(test)), key=lambda row: test.inputs[row].count(" "))
    batches = [order[start : start + 16] for start in range(0, len(order), 16)]
    means = [np.mean([matthews_corrcoef(test.targets[b], a[b]) for b in batches]) for a in answers]
    table = scored(arora, replace(OURS, epochs=3, stop_on="test", by_batch=True)).query("seed == 1")
    assert list(table["reported"]) == pytest.approx(means)
    assert table.query("kept")["epoch"].item() == 1 + np.argmax(means)


def test_stored_epochs_serve_a_shorter_rule_but_not_a_longer_one_or_other_rows(arora, monkeypatch):
    trainings, fit = [], epochs.fit
    monkeypatch.setattr(epochs, "fit", lambda learner, *rest: trainings.append(learner) or fit(learner, *rest))
    short, long = (replace(OURS, epochs=count, patience=9) for count in (2, 3))
    first = scored(arora, short)
    assert len(scored(arora, long)) == 9
    pd.testing.assert_frame_equal(scored(arora, short), first)
    assert len(trainings) == 6
    scored(arora, replace(short, all_rows=True, stop_on="test"))
    scored(arora, replace(short, unk=True))
    assert [len(learner.context.current) for learner in trainings[6:]] == [32 + 60] * 3 + [32] * 3


def test_the_published_report_starts_from_the_score_that_it_explains():
    ours = pd.read_csv(ROOT / "outputs/cola/cola-epochs.csv").query("protocol == 'Ours' and kept")
    scores = llp.load_results(ROOT / "outputs/lstm-vs-cnn").select(model="cnn").scores
    published = scores.query("stage == 1 and eval_task == 'cola'").groupby("seed")["score"].first()
    assert ours["reported"].mean() == pytest.approx(published.mean(), abs=0.02)
