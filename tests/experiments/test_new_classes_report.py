"""The report on new classes names each arm, and says what it keeps. Its year and its verdicts are as it says."""

import numpy as np
import pandas as pd
import pytest
from notebook_cells import definitions

import ll_pretrain as llp
from ll_pretrain.testing.tasks import toy_vectors


def test_an_arm_is_named_by_its_method_and_coloured_by_what_it_keeps():
    notebook = definitions("new-classes")
    methods = ["finetune", "er(per_class=2)", "ncm"]
    results = llp.run_study([toy_vectors(0), toy_vectors(1)], "mlp", heads="growing", method=methods, seeds=1)
    arms = notebook.arms_of(results)
    assert {name: notebook.what_it_keeps(arm) for name, arm in arms.items()} == {
        "fine-tuning": "keeps nothing",
        "replay": "keeps old rows",
        "nearest mean": "keeps only sums",
    }
    table = notebook.arms_table(arms)
    assert list(table["old rows kept"]) == ["0", "4", "0"]
    assert list(table["bytes kept"][[0, 2]]) == ["none", "224 B"]


@pytest.mark.parametrize("seed", range(3))
def test_the_months_of_the_year_add_up_to_the_rows_of_the_baseline(seed):
    notebook = definitions("new-classes")
    rng = np.random.default_rng(seed)
    labels = np.array([f"label {k}" for k in range(20)])
    train = pd.DataFrame({"text": [f"row {k}" for k in range(400)], "label": np.tile(labels, 20)})
    rows, changes = notebook.with_months(train, labels, rng), notebook.label_changes(labels)
    files = [notebook.file_of(month, rows, changes) for month in range(13)]

    assert [month for month, file in enumerate(files) if file.empty] == [4, 7, 9]
    assert files[3]["label"].nunique() == 1
    assert {"label 0", "label 1", "label 3"} <= set(files[11]["label"])
    as_given = pd.concat(files[:6]).set_index("text")["label"]
    assert all(as_given[text] != label for text, label in files[6].to_numpy())

    names = {"label 0": "label 0 (renamed)", "label 1": "label 2"}
    expected = {text: names.get(label, label) for text, label in train.to_numpy() if label != "label 3"}
    latest = pd.concat(files).drop_duplicates("text", keep="last")
    for found in (notebook.as_of(12, latest, changes), notebook.as_of(12, train, changes)):
        assert dict(found.to_numpy()) == expected


@pytest.mark.parametrize(("sign", "verdict"), [(1, "supported"), (-1, "contradicted")])
def test_each_verdict_on_the_year_turns_at_its_target(sign, verdict):
    notebook = definitions("new-classes")
    room = sign * pd.Series([0.004, 0.005, 0.006])
    ends = {"accuracy": 0.9 + room, "baseline": 0.9, "calibration_error": 0.03 - room, "foreign_rejected": 0.8 + room}
    claims = notebook.year_claims("clinc150", pd.DataFrame(ends))
    claims.append(notebook.tuned_claim("clinc150", "old", pd.DataFrame({"learn": 0.88 + room, "refitted": 0.9})))
    assert [claim.verdict for claim in claims] == 4 * [verdict]
    assert claims[1].finding.startswith(f"it is {3 - sign * 0.5} points")
    assert claims[3].finding.startswith(f"they end {2 - sign * 0.5} points lower")
