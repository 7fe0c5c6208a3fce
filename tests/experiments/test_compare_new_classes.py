"""`compare` sees when tasks are new classes of one problem, and takes them to a model that needs no task."""

from dataclasses import replace

import pandas as pd
import pytest
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.studies.suggestions import suggest_heads
from ll_pretrain.testing.models import tiny_transformer
from ll_pretrain.testing.tasks import own_labels, toy_texts


@pytest.mark.parametrize(
    ("tasks", "heads"),
    [
        ({"2025-01": "bill card", "2025-02": "loan pin"}, "growing"),
        ({"tickets_jan": "bill card", "tickets_February": "loan pin"}, "growing"),
        ({"week 1": "0 1", "week 2": "2 3"}, "growing"),
        ({"old": "bill card", "new": "bill card loan"}, "growing"),
        ({"tickets": "bill card", "reviews": "good bad"}, "per-task"),
        ({"task1": "bill card", "task2": "good bad"}, "per-task"),
        ({"marketing": "bill card", "decisions": "good bad"}, "per-task"),
        ({"tickets": "bill other", "reviews": "good other"}, "per-task"),
        ({"sst2": "0 1", "sst5": "0 1 2 3 4"}, "per-task"),
        ({"2025-01": "bill card loan", "2025-02": "bill card"}, "per-task"),
    ],
)
def test_the_scenario_is_told_from_names_and_labels(tasks, heads):
    made = [own_labels(toy_texts(0, len(labels.split()))) for labels in tasks.values()]
    made = [replace(t, name=name, labels=tuple(tasks[name].split())) for t, name in zip(made, tasks, strict=True)]
    assert suggest_heads(made).value == heads


def test_monthly_files_become_a_recommendation_and_a_model_that_needs_no_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = toy_texts(0, classes=6, rows=240, words=1).train
    rows = pd.DataFrame({"text": whole.inputs, "label": [f"intent {k}" for k in whole.targets]})
    for month in (1, 2, 3):
        rows[whole.targets // 2 == month - 1].to_csv(f"2025-0{month}.csv", index=False)
    rows.to_csv("all.csv", index=False)
    words = ["--model", tiny_transformer(tmp_path), "-p", "pooling", "mean", "--seeds", 1, "--save-model", "model"]
    done = command_here("compare", "2025-01.csv", "2025-02.csv", "2025-03.csv", *words, "--out", "report")
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "report/README.md").read_text(encoding="utf-8")
    assert "one growing head, or output layer, because the tasks are named like a series" in page
    assert "Chance is 16.7%" in page.split("How far to trust it")[0]
    accuracy = llp.load_results("report").runs.set_index("method")["accuracy"]
    assert list(accuracy.index) == ["finetune", "er-ace", "ncm", "lda", "ranpac"]
    assert accuracy["ranpac"] > accuracy["finetune"] + 0.3
    assert command_here("predict", "model", "all.csv", "--out", "said.csv").returncode == 0
    assert pd.read_csv("said.csv").eval("label == prediction").mean() > 0.7


@pytest.mark.corpora
@pytest.mark.parametrize(("name", "tasks", "ways", "test"), [("banking77", 7, 11, 3080), ("clinc150", 10, 15, 4500)])
def test_the_intent_benchmarks(name, tasks, ways, test):
    first, second = map(llp.benchmark(f"split-{name}").sequence, (1, 2))
    assert [len(task.labels) for task in first] == [ways] * tasks
    assert len({label for task in first for label in task.labels} - {"oos"}) == tasks * ways
    assert sum(len(task.test) for task in first) == test and first[0].labels != second[0].labels
