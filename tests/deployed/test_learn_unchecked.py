"""Less evidence never lets an update through."""

import pandas as pd
import pytest
from clouds import TICKETS, accuracy, clouds

import ll_pretrain as llp


def saved(rows, folder, name="tickets"):
    settings = {"epochs": 8, "lr": 0.01, "seeds": 1, "store": folder / "store", "device": "cpu"}
    tasks = llp.load_tasks(rows, names=name)
    llp.run_study(tasks, "mlp(width=32)", **settings).save_model(folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(clouds(0, TICKETS), tmp_path_factory.mktemp("tickets"))


def test_a_new_label_that_takes_an_old_one_s_rows_is_not_saved(model, tmp_path):
    usurper = clouds(0, ["loan"], rows=200, seed=1).assign(label="fraud")
    new = pd.concat([usurper, clouds(0, TICKETS, rows=15, seed=2)])
    with pytest.raises(llp.UserError, match=r"too few held-out rows of .*--check"):
        llp.learn(model, new, tmp_path / "next", method="finetune")
    with pytest.raises(llp.UserError, match="'loan'") as error:
        llp.learn(model, new, tmp_path / "next", method="finetune", check=clouds(0, TICKETS, seed=5))
    assert not error.value.changes.limits["held"].all()
    assert not (tmp_path / "next").exists()


@pytest.mark.parametrize("limit", [{"max_drop": 5}, {"limits": {"class": 10}}, {"limits": {"flips": 10}}])
def test_a_limit_does_not_pass_a_label_that_it_never_scored(limit, model, tmp_path):
    new, old = (clouds(0, TICKETS[:2], seed=seed) for seed in (1, 2))
    with pytest.raises(llp.UserError, match="nothing to check for the labels 'loan'"):
        llp.learn(model, new, tmp_path / "next", keep=old, **limit)


@pytest.mark.parametrize(("with_old_rows", "strays"), [(False, 0), (True, 0), (False, 1)])
def test_a_label_without_rows_is_not_pushed_down(with_old_rows, strays, model, tmp_path):
    near_loan = clouds(0, ["loan"], seed=1).assign(label="bill")  # so that only the loss can keep them apart
    new = pd.concat([near_loan, clouds(0, ["card"], seed=1), clouds(0, ["loan"], seed=4)[:strays]])
    keep, unseen = clouds(0, TICKETS[:2], seed=3) if with_old_rows else (), clouds(0, ["loan"], seed=2)
    for method in (None, "finetune"):
        llp.learn(
            model,
            new,
            tmp_path / str(method),
            keep=keep,
            method=method,
            epochs=8,
            task="tickets",
            limits={"new": 0, "class": 100},
        )
    default, plain = (accuracy(tmp_path / name, "tickets", unseen) for name in ("None", "finetune"))
    assert default > 0.8 and plain < 0.2


def test_a_gate_of_diff_drops_no_rows(model):
    rows = clouds(0, TICKETS, seed=1).replace({"loan": "Lending"})
    assert llp.diff(model, model, rows).tasks["after"].item() < 0.7
    with pytest.raises(llp.UserError, match=r"Neither model has .*'Lending'"):
        llp.diff(model, model, rows, max_drop=20)


def test_yes_and_no_go_to_an_old_head_only_if_it_knows_the_task(tmp_path):
    model = saved(clouds(0, ["yes", "no"]), tmp_path, "is urgent")
    more = clouds(0, ["yes", "no"], seed=1)
    other = clouds(0, ["no"], rows=80, seed=2).assign(
        label=lambda t: (t["a"] > t["a"].median()).map({True: "yes", False: "no"})
    )
    with pytest.raises(llp.UserError, match="do not say whether it belongs"):
        llp.learn(model, [more, other], tmp_path / "next")
    with pytest.raises(llp.UserError, match=r"only guesses on its rows.*--task"):
        llp.learn(model, other, tmp_path / "next")
    llp.learn(model, more, tmp_path / "next")
    assert list(llp.load_model(tmp_path / "next").tasks) == ["is urgent"]


def test_a_test_row_in_another_case_or_spacing_is_not_trained_on():
    rows = pd.DataFrame({"text": [f"ticket number {k}" for k in range(40)], "label": ["bill", "card"] * 20})
    copies = rows[:10].assign(text=lambda table: table["text"].str.upper().str.replace(" ", "  "))
    (task,) = llp.load_tasks({"train": rows, "test": copies})
    assert set(task.train.inputs) | set(task.validation.inputs) == set(rows["text"][10:])


def test_another_task_with_the_same_words_for_labels_goes_to_no_old_head(model, tmp_path):
    other = clouds(0, TICKETS, seed=1).replace({"bill": "card", "card": "loan", "loan": "bill"})
    with pytest.raises(llp.UserError, match=r"only guesses on its rows.*--task"):
        llp.learn(model, other, tmp_path / "next")


def test_two_files_for_one_head_need_no_old_rows(model, tmp_path):
    llp.learn(model, [clouds(0, TICKETS, seed=seed) for seed in (1, 2)], tmp_path / "next")
    assert accuracy(tmp_path / "next", "tickets", clouds(0, TICKETS, seed=3)) > 0.9
