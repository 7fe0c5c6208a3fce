"""What a model remembers from one update to the next: its columns, its former labels, and what it is calibrated on."""

import numpy as np
import pandas as pd
import pytest
import torch
from clouds import TICKETS, accuracy, clouds
from PIL import Image

import ll_pretrain as llp
from ll_pretrain.data.user.digests import row_digests
from ll_pretrain.data.user.options import Options
from ll_pretrain.deployed.arrivals import read_arrival
from ll_pretrain.models.manifest import read_manifest
from ll_pretrain.studies.saving import read_rows
from ll_pretrain.testing.models import tiny_classifier, tiny_transformer
from ll_pretrain.testing.tasks import TOY_WORDS

ANY = {"new": 0, "class": 100}


def head_of(folder):
    return read_manifest(folder).heads[0]


def texts(numbers, labels):
    words = [" ".join(TOY_WORDS[int(digit)] for digit in str(k)) for k in numbers]
    return pd.DataFrame({"text": words, "label": np.resize(labels, len(words))})


def desk(numbers):
    """The usual names, `text` and `label`, are not those of the columns to learn from."""
    rows = texts(numbers, TICKETS).rename(columns={"text": "question", "label": "team"})
    return rows.join(texts([k + 5000 for k in numbers], ["chat", "phone"]))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    llp.learn("mlp", clouds(0, TICKETS), folder := tmp_path_factory.mktemp("first") / "model", method="lda")
    return folder


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    home = tmp_path_factory.mktemp("tuned")
    llp.learn("mlp(width=32)", clouds(0, TICKETS), home / "model", epochs=8, lr=0.01, store=home / "store")
    return home / "model"


@pytest.mark.parametrize("how", [{"method": "lda"}, {"epochs": 1}], ids=["solved", "trained"])
def test_later_files_are_read_by_the_columns_of_the_first(how, bert, tmp_path):
    january, february, unseen = desk(range(60)), desk(range(60, 120)), desk(range(120, 150))
    llp.learn(bert, january, tmp_path / "1", text="question", label="team", limits=ANY, **how)
    changes = llp.learn(tmp_path / "1", february, tmp_path / "2", check=unseen, limits=ANY)
    head, questions = head_of(tmp_path / "2"), pd.concat([january, february])["question"].to_numpy(object)
    assert head.labels == tuple(TICKETS)
    assert {*head.record.digests, *head.record.held} == set(row_digests(questions))
    assert set(unseen["question"]) <= set(changes.answers["input"])
    answers = llp.diff(tmp_path / "1", tmp_path / "2", unseen).answers
    assert answers[["input", "label"]].to_numpy().tolist() == unseen[["question", "team"]].to_numpy().tolist()


def test_a_new_task_and_a_file_without_those_columns_are_read_by_their_own(bert, tmp_path):
    llp.learn(bert, desk(range(60)), tmp_path / "1", text="question", label="team", method="lda", limits=ANY)
    llp.learn(tmp_path / "1", texts(range(60, 90), TICKETS), tmp_path / "2", limits=ANY)
    assert len(head_of(tmp_path / "2").record.digests) > len(head_of(tmp_path / "1").record.digests)
    llp.learn(tmp_path / "1", desk(range(60)), tmp_path / "3", task="channel", limits=ANY)
    assert llp.load_model(tmp_path / "3").tasks["channel"] == ("chat", "phone")


def test_the_features_are_those_of_the_first_file(tmp_path):
    llp.learn("mlp", clouds(0, TICKETS), tmp_path / "1", features=list("abcd"), method="lda")
    changes = llp.learn(tmp_path / "1", clouds(0, TICKETS), tmp_path / "2")
    assert "180 known already" in str(changes.notes)


@pytest.mark.parametrize(
    "changes",
    [
        {"rename": {"bill": "Card", "card": "plastic"}},
        {"rename": {"bill": "Card"}, "retire": "card"},
        {"rename": {"bill": "invoice", "BILL": "fee"}},
        {"rename": {"bill": "invoice"}, "retire": "Bill"},
    ],
)
def test_changes_that_depend_on_each_other_are_refused_in_any_spelling(changes, first, tmp_path):
    with pytest.raises(llp.UserError, match="part of two changes"):
        llp.learn(first, out=tmp_path / "next", **changes)


def test_a_label_comes_back_from_retirement_with_its_former_names(first, tmp_path):
    llp.learn(first, out=tmp_path / "1", rename={"bill": "fee"})
    llp.learn(tmp_path / "1", out=tmp_path / "2", retire="fee")
    unseen = clouds(0, TICKETS, seed=1)
    assert set(llp.diff(first, tmp_path / "2", unseen).answers["label"]) == {"card", "loan"}
    changes = llp.learn(tmp_path / "2", clouds(0, TICKETS), tmp_path / "3", rename={"fee": "fee"})
    assert "no longer retired" in str(changes.notes) and "another label" not in str(changes.notes)
    was, now = (head_of(folder).record.counts() for folder in (first, tmp_path / "3"))
    assert now == {"fee": was["bill"], "card": was["card"], "loan": was["loan"]}
    assert accuracy(tmp_path / "3", None, unseen.replace({"bill": "fee"})) > 0.9


def test_a_saved_row_that_is_corrected_is_not_passed_on(tmp_path):
    llp.learn("mlp", clouds(0, TICKETS), tmp_path / "1", method="lda", keep_rows=3)
    (held,) = read_rows(tmp_path / "1")
    labels = [held.labels[held.train.targets[0] - 1], held.labels[held.train.targets[1]]]  # another, and the same
    llp.learn(
        tmp_path / "1", pd.DataFrame(held.train.inputs[:2], columns=held.columns).assign(label=labels), tmp_path / "2"
    )
    (passed_on,) = read_rows(tmp_path / "2")
    assert np.array_equal(passed_on.train.inputs, held.train.inputs[1:])


def test_a_held_out_row_that_is_corrected_is_counted_so(first, tmp_path):
    rows = clouds(0, TICKETS)
    is_held = head_of(first).record.holds_out(row_digests(rows.drop(columns="label").to_numpy(np.float32)))
    corrected = rows[is_held & (rows["label"] != "card")][:1].assign(label="card")
    changes = llp.learn(first, corrected, tmp_path / "next", limits=ANY)
    assert ": 1 with another label than before." in str(changes.notes)


def test_a_fine_tuned_model_forgets_where_a_retired_label_lay(tuned, tmp_path):
    llp.learn(tuned, out=tmp_path / "next", retire="card")
    torch.testing.assert_close(head_of(tmp_path / "next").calibration.means, head_of(tuned).calibration.means[[0, 2]])


@pytest.mark.parametrize("how", [{}, {"epochs": 1}], ids=["solved", "trained"])
def test_a_model_from_elsewhere_is_not_calibrated_on_a_new_label_alone(how, tmp_path):
    stock, new = tiny_classifier(tmp_path), texts(range(40), ["bird", "newt"] if how else ["bird"])
    old, unseen = (texts(numbers, ["class 0", "class 1"]) for numbers in (range(40, 100), range(100, 120)))
    changes = llp.learn(stock, new, tmp_path / "bare", task=stock.name, keep=old, limits=ANY, **how)
    assert head_of(tmp_path / "bare").calibration is None and "not calibrated" in changes.notes[-1]
    changes = llp.learn(stock, new, tmp_path / "checked", task=stock.name, keep=old, check=unseen, limits=ANY, **how)
    keys = head_of(tmp_path / "checked").calibration.held_out.keys
    assert set(keys) == set(row_digests(changes.answers["input"].to_numpy(object))) and len(keys) == 24


def test_the_rows_to_check_on_calibrate_an_update_by_gradients(tuned, tmp_path):
    unseen = clouds(0, TICKETS, seed=2)
    llp.learn(tuned, clouds(0, TICKETS, seed=1), tmp_path / "next", check=unseen, epochs=1)
    keys = head_of(tmp_path / "next").calibration.held_out.keys
    assert set(row_digests(unseen.drop(columns="label").to_numpy(np.float32))) < set(keys)


@pytest.mark.parametrize("suffix", ["png", "txt"])
def test_a_folder_may_hold_one_class_alone(suffix, tmp_path):
    (folder := tmp_path / "month/seven").mkdir(parents=True)
    for k in range(3):
        if suffix == "png":
            Image.new("L", (8, 8), k).save(folder / f"{k}.png")
        else:
            (folder / f"{k}.txt").write_text(f"A message, number {k}.")
    assert list(read_arrival("month", folder.parent, Options()).answers) == ["seven"] * 3
    with pytest.raises(llp.UserError, match="needs two classes"):
        llp.load_tasks(folder.parent)


def test_gradients_refuse_one_label_alone_and_say_what_to_do(tuned, tmp_path):
    with pytest.raises(llp.UserError, match=r"two labels at least.*no --method"):
        llp.learn(tuned, clouds(0, ["fraud"]), tmp_path / "next", keep=clouds(0, TICKETS), epochs=1)


def test_rows_that_can_check_nothing_are_counted_and_left_out(first, tmp_path, caplog):
    gold = pd.concat([clouds(0, [*TICKETS, "fraud"], seed=2, rows=20), clouds(0, TICKETS)])
    changes = llp.learn(first, clouds(0, TICKETS, seed=1), tmp_path / "next", check=gold, max_drop=10)
    record = head_of(first).record
    assert changes.tasks["rows"][0] == 60 + len(record.held)
    assert "lacks the label 'fraud': 20." in caplog.text and f"trained on them: {len(record.digests)}." in caplog.text


def test_unused_old_rows_and_a_label_that_lost_all_its_rows_are_named(first, tmp_path):
    moved = clouds(0, TICKETS).query("label == 'bill'").assign(label="fee")
    keep = pd.concat([clouds(0, TICKETS), clouds(0, TICKETS, seed=1, rows=10)])
    notes = str(llp.learn(first, moved, tmp_path / "next", keep=keep, limits=ANY).notes)
    assert "are not learned: 30." in notes and "No training row is left of 'bill'." in notes


def test_a_renamed_input_is_not_guessed_among_several_and_the_label_column_stays(tmp_path):
    encoder, given = tiny_transformer(tmp_path), {"method": "lda", "limits": ANY}
    llp.learn(encoder, desk(range(100, 160)), tmp_path / "first", text="question", label="team", **given)
    renamed = desk(range(200, 260)).rename(columns={"question": "asked"})
    with pytest.raises(llp.UserError, match="reads the column 'question'"):
        llp.learn(tmp_path / "first", renamed, tmp_path / "second", limits=ANY)
    llp.learn(tmp_path / "first", texts(range(300, 360), TICKETS), tmp_path / "second", limits=ANY)
    assert head_of(tmp_path / "second").label_column == "team"
