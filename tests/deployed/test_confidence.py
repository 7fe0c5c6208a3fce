"""A saved model's confidence is a probability, it gives top labels and rejects rows, and so do its exports."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from clouds import TICKETS, clouds
from helpers import FIXTURES, text_study
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.data.task import Split, Task
from ll_pretrain.metrics.calibration import calibration_error
from ll_pretrain.testing.models import tiny_transformer
from ll_pretrain.testing.tasks import own_labels, toy_texts, toy_vectors

MEANS = 0.45 * np.random.default_rng(0).normal(size=(6, 24))
LABELS = np.array(list("abcdef"))


def overlapping(count, seed):
    rng = np.random.default_rng(seed)
    targets = rng.integers(6, size=count)
    return Split(rng.normal(MEANS[targets]).astype(np.float32), targets, np.arange(count))


TASK = Task("letters", tuple(LABELS.tolist()), overlapping(600, 0), overlapping(500, 1), overlapping(1500, 2))
UNSEEN = overlapping(5000, 3)
FAR = 3 * np.random.default_rng(4).normal(size=(50, 24)).astype(np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    llp.run_study(TASK, "mlp", method="ranpac(features=300)", seeds=1, store=folder / "store").save_model(folder / "m")
    return folder / "m"


@pytest.mark.parametrize(
    "settings", [{"method": "ncm"}, {"method": "lda"}, {"method": "ranpac(features=300)"}, {"lr": 0.01, "epochs": 12}]
)
def test_confidence_is_a_probability_under_every_method(settings, tmp_path):
    llp.run_study(TASK, "mlp", seeds=1, **settings).save_model(tmp_path / "model")
    model = llp.load_model(tmp_path / "model")
    table = model.predict(UNSEEN)
    right = table["prediction"] == LABELS[UNSEEN.targets]
    assert 0.5 < right.mean() < 0.9
    assert calibration_error(table["confidence"], right) < 0.03
    assert model.predict(FAR)["confidence"].quantile(0.9) < 0.25


def test_it_stays_true_of_all_labels_after_one_new_label_and_a_merger(tmp_path):
    def table(split):
        return pd.DataFrame(split.inputs).add_prefix("x").assign(label=LABELS[split.targets])

    rows = table(overlapping(12_000, 5))
    llp.learn("mlp", rows.query("label != 'f'"), tmp_path / "first", method="lda")
    llp.learn(tmp_path / "first", rows.query("label == 'f'"), tmp_path / "second")
    llp.learn(tmp_path / "second", [], tmp_path / "third", rename={"a": "b"})
    unseen = table(UNSEEN).replace({"label": {"a": "b"}})
    said = llp.load_model(tmp_path / "third").predict(unseen.drop(columns="label"), reject=0.1)
    assert said["rejected"].mean() == pytest.approx(0.1, abs=0.03)
    said = llp.load_model(tmp_path / "third").predict(unseen.drop(columns="label"))
    assert calibration_error(said["confidence"], said["prediction"] == unseen["label"]) < 0.04


def test_the_top_labels_are_in_order_and_all_of_them_sum_to_one(saved, caplog):
    model = llp.load_model(saved)
    table = model.predict(UNSEEN[:200], top=9)
    assert "only 6 labels" in caplog.text
    confidences, labels = table.filter(like="confidence"), table.filter(like="prediction")
    assert list(table)[-4:] == ["prediction_5", "confidence_5", "prediction_6", "confidence_6"]
    assert list(confidences.sum(axis=1)) == pytest.approx([1] * 200)
    assert (np.diff(confidences) <= 0).all()
    assert (np.sort(labels) == LABELS).all()
    plain = model.predict(UNSEEN[:200])
    assert table[list(plain)].equals(plain)


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_rejecting_costs_the_share_that_was_asked(share, saved):
    model = llp.load_model(saved)
    table = model.predict(UNSEEN, reject=share)
    assert table["rejected"].mean() == pytest.approx(share, rel=0.25)
    assert list(table["prediction"].isna()) == list(table["rejected"])
    assert model.predict(FAR, reject=share)["rejected"].all()


def test_in_the_csv_a_rejected_row_is_not_an_unreadable_one(tmp_path):
    clouds(0, TICKETS, rows=300).to_csv(tmp_path / "tickets.csv", index=False)
    llp.run_study(llp.load_tasks(tmp_path / "tickets.csv"), "mlp", method="lda", seeds=1).save_model(tmp_path / "model")
    rows = clouds(0, TICKETS, seed=1).groupby("label").mean().reset_index(drop=True)
    rows.loc[1], rows.loc[2, "a"] = 40.0, np.nan
    rows.to_csv(tmp_path / "new.csv", index=False)
    words = ["predict", "model", "new.csv", "--top", 2, "--reject"]
    done = command_here(*words, 0.1, cwd=tmp_path)
    known, rejected, unreadable = pd.read_csv(io.StringIO(done.stdout), dtype=str, na_filter=False).values[:, 8:]
    assert (known[0], known[-1]) == ("bill", "False")
    assert all(re.fullmatch(r"[01]\.\d{1,4}", cell) for cell in [*known[[1, 3]], *rejected[[1, 3]]])
    assert list(rejected[[0, 2, 4]]) == ["", "", "True"]
    assert list(unreadable) == [""] * 5
    assert command_here(*words, 0.1, "--out", "out.csv", cwd=tmp_path).returncode == 0
    assert "--overwrite" in command_here(*words, 0.2, "--out", "out.csv", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top must be a whole number of at least 1"),
        ({"reject": 5}, "above 0 and below 1"),
        ({"reject": 0}, "above 0 and below 1"),
        ({"reject": float("nan")}, "above 0 and below 1"),
        ({"reject": 1e-320}, "least share"),
        ({"reject": 0.0001}, "takes 29,999 held-out rows.*ll-pretrain learn"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_any_row_is_read(options, message, saved):
    with pytest.raises(llp.UserError, match=message):
        llp.load_model(saved).predict("no-such-file.csv", **options)


def test_the_least_share_that_a_refusal_names_is_accepted(tmp_path):
    task = toy_vectors(0)
    llp.run_study(task, "mlp", method="ncm", seeds=1).save_model(tmp_path / "model")
    model = llp.load_model(tmp_path / "model")
    with pytest.raises(llp.UserError, match="least share") as refusal:
        model.predict(task.train, reject=0.05)
    least = float(re.findall(r"keep to is (0\.\d+)", str(refusal.value))[0])
    assert "rejected" in model.predict(task.train, reject=least)


@pytest.mark.parametrize("format", ["format-1", "format-2"])
def test_an_older_model_gives_top_labels_and_says_how_to_calibrate_it(format, caplog):
    model = llp.load_model(FIXTURES / format / "model")
    task = next(iter(model.tasks))
    assert "confidence_2" in model.predict(["w1 w2"], task, top=2)
    assert "not calibrated" in caplog.text
    with pytest.raises(llp.UserError, match=r"needs a calibrated model.*ll-pretrain learn"):
        model.predict(["w1 w2"], task, reject=0.05)


def test_an_older_model_is_calibrated_by_doing_as_the_message_says(tmp_path):
    tasks = [own_labels(toy_texts(number, rows=100)) for number in range(2)]
    tables = [pd.DataFrame({"text": t.train.inputs, "label": np.array(t.labels)[t.train.targets]}) for t in tasks]
    rows, unseen = (pd.concat(table[part] for table in tables) for part in (slice(60), slice(60, None)))
    options = {"check": unseen, "exact_labels": True, "limits": {"new": 0, "class": 100}}
    llp.learn(FIXTURES / "format-2/model", rows, tmp_path / "next", **options)
    assert "rejected" in llp.load_model(tmp_path / "next").predict(["w1 w2"], reject=0.05)


def exported_answers(model, out, form, share, **inputs):
    """What the README's two pieces of Python give."""
    llp.export(model, out, to=form)
    for code in re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL):
        exec(code.replace("FOLDER", str(out)).replace('"0.05"', f'"{share}"'), inputs)
    return pd.DataFrame(inputs["answers"]).assign(rejected=inputs["rejected"])


def assert_same(theirs, ours):
    assert 0 < ours["rejected"].mean() < 1
    assert list(theirs["rejected"]) == list(ours["rejected"])
    assert list(theirs["label"][~theirs["rejected"]]) == list(ours["prediction"].dropna())
    assert list(theirs["score"]) == pytest.approx(list(ours["confidence"]), abs=1e-3)


def test_onnxruntime_gives_our_probabilities_and_rejects_our_rows(saved, tmp_path):
    rows = np.concatenate([UNSEEN.inputs[:300], FAR, 1e4 * FAR])
    ours = llp.load_model(saved).predict(rows, reject=0.05)
    assert_same(exported_answers(saved, tmp_path / "out", "onnx", 0.05, vectors=rows), ours)


def test_so_does_a_pipeline(tmp_path):
    text_study(tiny_transformer(tmp_path), [toy_texts(0, classes=6)], method="lda").save_model(tmp_path / "model")
    texts = [*toy_texts(1, classes=6).train.inputs, "w1", "w2 " * 30]
    ours = llp.load_model(tmp_path / "model").predict(texts, reject=0.3)
    assert_same(exported_answers(tmp_path / "model", tmp_path / "out", "transformers", 0.3, texts=texts), ours)
    assert "0.01" not in json.loads((tmp_path / "out/classifier.json").read_text())["reject"]
