"""Which model's, and which task's, saved columns a file is read by."""

import numpy as np
import pandas as pd
import pytest

import ll_pretrain as llp
from ll_pretrain.deployed.lessons import Request, read_material
from ll_pretrain.studies.place import Place
from ll_pretrain.testing.models import tiny_classifier
from ll_pretrain.testing.tasks import TOY_WORDS

ANY = {"new": 0, "class": 100}
CLASSES = ["class 0", "class 1"]


def words(numbers):
    return [" ".join(TOY_WORDS[int(digit)] for digit in str(k)) for k in numbers]


def desk(start, teams=CLASSES, labels=CLASSES[::-1], count=40):
    """Two columns of texts and two of labels. The usual names are `text` and `label`."""
    numbers = np.arange(start, start + count)
    columns = {"question": words(numbers), "team": np.resize(teams, count)}
    return pd.DataFrame(columns | {"text": words(numbers + 5000), "label": np.resize(labels, count)})


def assert_read(changes, rows, columns):
    assert changes.answers[["input", "label"]].to_numpy().tolist() == rows[columns].to_numpy().tolist()


@pytest.mark.parametrize("how", [{}, {"epochs": 1}], ids=["solved", "trained"])
def test_diff_reads_by_the_columns_of_whichever_model_has_any(how, tmp_path):
    stock, updated, unseen = tiny_classifier(tmp_path), tmp_path / "updated", desk(300)
    named = {"text": "question", "label": "team", "task": stock.name, "check": desk(200)}
    llp.learn(stock, desk(100), updated, limits=ANY, **named, **how)
    assert_read(llp.diff(stock, updated, unseen), unseen, ["question", "team"])
    assert_read(llp.diff(updated, stock, unseen), unseen, ["question", "team"])


def test_two_models_with_other_columns_need_them_named_unless_the_file_has_only_ones(bert, tmp_path):
    one, other, unseen = tmp_path / "one", tmp_path / "other", desk(300)
    llp.learn(bert, desk(100), one, text="question", label="team", method="lda", limits=ANY)
    llp.learn(bert, desk(100).rename(columns={"text": "body"}), other, text="body", label="team", limits=ANY)
    both = unseen.assign(body=words(range(700, 740)))
    with pytest.raises(llp.UserError, match="two models were trained on different columns"):
        llp.diff(one, other, both)
    assert_read(llp.diff(one, other, both, text="body"), both, ["body", "team"])
    assert_read(llp.diff(other, one, unseen), unseen, ["question", "team"])


def two_tasks(bert, folder, **labels):
    rows = desk(100, **labels)
    llp.learn(bert, rows, folder / "1", task="team", text="question", label="team", method="lda", limits=ANY)
    llp.learn(folder / "1", rows, folder / "2", task="channel", text="text", label="label", limits=ANY)
    return folder / "2"


def test_diff_reads_a_task_that_only_the_later_model_has_by_its_columns(bert, tmp_path):
    old = desk(100, teams=["bill", "card"])[["question", "team"]]
    llp.learn(bert, old, tmp_path / "1", task="team", method="lda", limits=ANY)
    new, unseen = (desk(start, labels=["chat", "phone"]).rename(columns={"question": "asked"}) for start in (200, 300))
    llp.learn(tmp_path / "1", new, tmp_path / "2", task="desk", text="asked", label="team", limits=ANY)
    assert_read(llp.diff(tmp_path / "1", tmp_path / "2", unseen, task="desk"), unseen, ["asked", "team"])


@pytest.mark.parametrize("labels", [["chat", "phone"], CLASSES[::-1]], ids=["other labels", "the same labels"])
def test_the_task_breaks_a_tie_in_files_to_check_and_keep(labels, bert, tmp_path):
    model = two_tasks(bert, tmp_path, labels=labels)
    new, unseen, old = (desk(start, labels=labels) for start in (200, 300, 400))
    changes = llp.learn(model, new, tmp_path / "checked", task="team", check=unseen, limits=ANY)
    inputs = set(changes.answers["input"])
    assert set(unseen["question"]) <= inputs and inputs.isdisjoint(unseen["text"])
    (kept,) = read_material(Request(model, [new], keep=[old], task="team"), Place("cpu").hardware, tmp_path).old
    assert "team" in kept.head.tasks and set(kept.data.rows.inputs) == set(old["question"])


def test_the_task_does_not_claim_a_file_of_another_task(bert, tmp_path):
    model = two_tasks(bert, tmp_path, labels=["chat", "phone"])
    unseen = desk(300).drop(columns="label")
    changes = llp.learn(
        model, desk(200, labels=["chat", "phone"]), tmp_path / "3", task="channel", check=unseen, limits=ANY
    )
    assert set(unseen["question"]) <= set(changes.answers["input"])
