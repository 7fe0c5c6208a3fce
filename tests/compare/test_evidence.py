"""A report on a user's data judges by its seeds, and where those give no interval, by its test rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import DIALECTS, IMAGES, image_study, language_study
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.compare.evidence import Evidence, row_intervals
from ll_pretrain.testing.tasks import toy_images, toy_vectors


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
    claim = Evidence(row_intervals([results])).forgets("It forgets", "these tasks", results)
    assert claim.verdict == "supported" and "over test rows" in claim.reason
    as_many_rows_as_seeds = Evidence(row_intervals([results]).assign(n=3))
    assert "over test rows" in as_many_rows_as_seeds.forgets("It forgets", "these tasks", results).reason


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
    assert "Use LDA." in done.stderr and "With one seed" in done.stderr and "over the test rows" in done.stderr
    assert set(pd.read_csv(out / "claims.csv").query("claim.str.contains('fine-tuning')")["verdict"]) == {"supported"}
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
