"""`compare --save-model` trains the winner again on nine tenths of the rows, and says which model each score is of."""

import re

import numpy as np
import pandas as pd
import pytest
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.compare.all_rows import ALL_ROWS, final_accuracies
from ll_pretrain.compare.evidence import row_intervals
from ll_pretrain.compare.refit import with_a_tenth_held_out
from ll_pretrain.data.user.digests import row_digests
from ll_pretrain.models.manifest import read_manifest


def clouds(rows, labels, apart, seed):
    targets = np.arange(rows) % 2
    points = np.random.default_rng(seed).normal(size=(rows, 2)) + [20 * seed, 0] + apart * targets[:, None]
    return pd.DataFrame(points, columns=["x", "y"]).assign(label=np.array(list(labels))[targets])


HARD, EASY = clouds(900, "ab", apart=1, seed=0), clouds(100, "cd", apart=9, seed=1)


def test_the_saved_model_goes_without_a_tenth_at_most_and_the_page_leads_with_all_rows(tmp_path):
    HARD.to_csv(tmp_path / "2025-01.csv", index=False)
    EASY.to_csv(tmp_path / "2025-02.csv", index=False)
    words = ["--method", "lda", "--seeds", 1, "--save-model", "model", "--out", "report"]
    done = command_here("compare", "2025-01.csv", "2025-02.csv", *words, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    page = " ".join((tmp_path / "report/README.md").read_text(encoding="utf-8").split())
    hard, easy = llp.load_results(tmp_path / "report").scores.query("stage == 2")["score"]
    assert easy - hard > 0.15
    assert f"ends at {0.9 * hard + 0.1 * easy:.1%} over all rows" in page.split("How far to trust it")[0]

    table = pd.concat([HARD, EASY], ignore_index=True)
    (head,) = read_manifest(tmp_path / "model").heads
    is_trained = head.record.trained_on(row_digests(table[["x", "y"]].to_numpy()))
    assert is_trained.mean() >= 0.9 and head.sums["counts"].sum() == is_trained.sum() and head.calibration
    said = llp.load_model(tmp_path / "model").predict(table[~is_trained])
    own_score = f"on {is_trained.sum()} rows, and scores {(said['prediction'] == said['label']).mean():.1%} on the"
    assert f"{own_score} {len(said)} that" in page and "Every other score here is of the study" in page
    readme = (tmp_path / "model/README.md").read_text(encoding="utf-8")
    assert re.search(f"each of {is_trained.sum()} training rows.* each of {len(said)} held-out", readme)
    assert "whoever guesses a row can confirm it" in readme and "Labels with one row" not in readme


def test_rows_that_a_later_file_repeats_stay_on_their_side():
    tasks = with_a_tenth_held_out(llp.load_tasks(HARD[:600], HARD[::-1]))
    tested = set(row_digests(np.concatenate([task.test.inputs for task in tasks])))
    trained = set(row_digests(np.concatenate([task.train.inputs for task in tasks])))
    assert not tested & trained and len(tested | trained) == 900 and len(tested) <= 90


def test_a_test_split_of_the_users_is_never_trained_on():
    (task,) = llp.load_tasks({"train": HARD[:600], "test": HARD[600:]})
    assert with_a_tenth_held_out([task])[0].digest == task.digest


def test_the_interval_over_rows_is_around_the_accuracy_over_all_rows():
    results = llp.run_study(llp.load_tasks(HARD, EASY), "mlp", method="lda", heads="growing", seeds=1)
    found = row_intervals([results]).set_index("metric")["mean"]
    assert found[ALL_ROWS] == pytest.approx(final_accuracies(results, "test").item())
    assert found["accuracy"] == pytest.approx(results.runs["accuracy"].item()) and found["accuracy"] > found[ALL_ROWS]
