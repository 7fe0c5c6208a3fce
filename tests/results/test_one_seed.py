"""Where seeds give no interval, the test rows do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import DIALECTS, IMAGES, image_study, language_study
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from shared_kernel import command_here
from sklearn.metrics import f1_score, matthews_corrcoef

import ll_pretrain as llp
from ll_pretrain.compare.comparison import forgets
from ll_pretrain.compare.evidence import Evidence, row_intervals
from ll_pretrain.metrics.intervals import interval_over_rows
from ll_pretrain.objectives.classes import class_values
from ll_pretrain.objectives.next_tokens import text_values
from ll_pretrain.testing.tasks import toy_images, toy_vectors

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


@pytest.mark.parametrize("kind", ["accuracy", "mcc", "language"])
def test_the_rows_add_up_to_the_results_own_differences(kind, llama):
    if kind == "language":
        results = language_study(llama, method=["finetune", "er"], watch=DIALECTS[2:], lora=2)
    else:
        tasks = [replace(task, metric=kind) for task in IMAGES[:3]]
        results = image_study(tasks, method=["finetune", "er"], orders=[[0, 1, 2], [2, 0, 1]], lr=0.3)
    a, b = (results.select(method=name) for name in ("finetune", "er"))
    evidence = Evidence(table := row_intervals([a, b]))
    assert table["metric"].nunique() == 3
    for metric in table["metric"].unique():
        found = evidence.difference(a, b, metric)
        assert found.low <= found.mean <= found.high
        assert found.mean == pytest.approx(a.difference(b, metric).mean, abs=1e-6)
        assert evidence.mean(a, metric).mean == pytest.approx(a.per_seed()[metric].item(), abs=1e-6)


def test_seeds_that_differ_keep_their_own_interval():
    results = image_study([toy_images(k, classes=5) for k in range(2)], seeds=3)
    assert Evidence(row_intervals([results])).mean(results, "accuracy").n == 3


def test_seeds_that_all_lose_a_whole_task_are_not_unclear():
    results = llp.run_study([toy_vectors(0), toy_vectors(1)], "mlp", heads="growing", epochs=150, lr=0.01)
    assert list(results.runs["forgetting"]) == [1, 1, 1]
    claim = forgets("It forgets", "these tasks", results, Evidence(row_intervals([results])))
    assert claim.verdict == "supported" and "over test rows" in claim.reason


def write(task, path):
    rows = pd.concat(
        pd.DataFrame(split.inputs).add_prefix("x").assign(label=np.array(task.labels)[split.targets])
        for split in task.splits.values()
    )
    rows.assign(label=rows["label"].str.replace(",", "")).to_csv(path, index=False)
    return path


def test_compare_tells_two_methods_apart_with_one_seed(tmp_path):
    files = [write(toy_vectors(k, rows=120), tmp_path / f"{k}.csv") for k in range(2)]
    words = ["--heads", "growing", "--method", "finetune", "--method", "lda", "--epochs", 30, "--seeds", 1]
    done = command_here("compare", *files, *words, "--out", out := tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "Use lda." in done.stderr and "With one seed" in done.stderr and "over the test rows" in done.stderr
    assert set(pd.read_csv(out / "claims.csv").query("claim.str.contains('finetune')")["verdict"]) == {"supported"}
    page = (out / "README.md").read_text(encoding="utf-8")
    assert "The model forgets." in page
    assert command_here("render", out, "--out", tmp_path / "again").returncode == 0
    assert (tmp_path / "again/README.md").read_text(encoding="utf-8") == page


def test_compare_says_that_a_language_model_forgets_with_one_seed(llama, tmp_path):
    first, second = (tmp_path / name for name in ("old.jsonl", "new.jsonl"))
    for task, path in zip(DIALECTS, (first, second), strict=False):
        path.write_text("\n".join(task.train.inputs))
    language_study(llama, llp.load_texts(first), epochs=20).save_model(tmp_path / "base")
    words = ["--model", tmp_path / "base", "--watch", first, "--method", "finetune", "--lr", 0.01, "--epochs", 10]
    done = command_here("compare", second, *words, "--seeds", 1, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "It forgets." in done.stderr and "paired interval over the test texts" in done.stderr
