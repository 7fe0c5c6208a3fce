"""What users stored with a released version opens whole. No folder under fixtures/ ever changes."""

import shutil

import pandas as pd
import pytest
from helpers import FIXTURES, FORMAT_1, uncalibrated

import ll_pretrain as llp
from ll_pretrain.models.manifest import read_manifest
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.tasks import own_labels, toy_texts
from ll_pretrain.training.stage import TRAINING_VERSION


def stored_study(store):
    tasks = llp.load_tasks(FORMAT_1 / "a.csv", FORMAT_1 / "b.csv")
    return llp.run_study(tasks, "cnn(width=2, embedding=2)", method=["finetune", "er"], seeds=1, lr=0.1, store=store)


def test_a_report_of_format_1_opens_whole():
    results, expected = (
        llp.load_results(FORMAT_1 / "report", FORMAT_1 / "store"),
        pd.read_csv(FORMAT_1 / "report/summary.csv"),
    )
    pd.testing.assert_frame_equal(results.summary()[list(expected)], expected, check_dtype=False)
    assert list(results.measured_landscapes) == ["interpolation"]
    assert set(results.forgotten()["eval_task"]) <= {"a"}


def test_a_store_of_format_1_opens_whole(tmp_path):
    store = Store(shutil.copytree(FORMAT_1 / "store", tmp_path / "copy"))
    keys = [path.name for path in (store.folder / "stages").iterdir()]
    assert len(keys) == 3
    assert all(store.weights(key, store.record(key).weights_digest) and store.predictions(key) for key in keys)
    assert stored_study(store.folder).trained == (0 if TRAINING_VERSION == 1 else 3)


def test_a_saved_model_of_format_1_predicts_as_it_did():
    expected = pd.read_csv(FORMAT_1 / "predictions.csv")
    found = llp.load_model(FORMAT_1 / "model").predict(FORMAT_1 / "a.csv", "a")
    assert list(found["prediction"]) == list(expected["prediction"])
    assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-4)


def test_a_saved_model_of_format_2_predicts_and_learns_as_it_did(tmp_path):
    """It has a growing head, a prefix, RanPAC's sums and some rows."""
    model = FIXTURES / "format-2/model"
    changes = llp.learn(model, own_labels(toy_texts(2)), tmp_path / "next", limits={"new": 0})
    assert list(changes.tasks["name"]) == ["keywords 0 (old)", "keywords 1 (old)", "keywords 2 (new)"]
    for folder, name in [(model, "predictions.csv"), (tmp_path / "next", "predictions-after.csv")]:
        expected = pd.read_csv(FIXTURES / "format-2" / name)
        found = uncalibrated(folder).predict(list(expected["text"]))
        assert list(found["prediction"]) == list(expected["prediction"])
        assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-3)


def test_a_saved_model_of_format_3_predicts_as_it_did():
    """It has a sentence encoder's Dense and Normalize modules, and a calibration."""
    expected = pd.read_csv(FIXTURES / "format-3/predictions.csv")
    found = llp.load_model(FIXTURES / "format-3/model").predict(list(expected["text"]))
    assert list(found["prediction"]) == list(expected["prediction"])
    assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-4)


def test_a_saved_model_of_format_3_knows_its_rows_and_former_labels_and_learns(tmp_path):
    """It learned rows.csv, and then had "class 0" renamed to "first" and "class 2" retired."""
    model, rows = FIXTURES / "format-3/model", FIXTURES / "format-3/rows.csv"
    changes = llp.diff(model, model, rows)
    held_out = pd.read_csv(rows)["text"][pd.read_csv(FIXTURES / "format-3/held-out.csv")["row"]]
    assert set(changes.answers["input"]) == set(held_out)
    assert set(changes.answers["label"]) == {"first", "class 1"}
    llp.learn(model, rows, tmp_path / "again", limits={"new": 0})
    first, again = (read_manifest(folder).heads[0] for folder in (model, tmp_path / "again"))
    assert again.labels == first.labels and again.sums["counts"].equal(first.sums["counts"])
