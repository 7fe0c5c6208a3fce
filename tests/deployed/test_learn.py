"""Teaching a saved model more: it equals the unbroken study, protects what it can, and says what it cannot."""

import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from clouds import REVIEWS, TICKETS, accuracy, clouds
from helpers import FORMAT_1, IMAGES, TEXTS, contents, identical, text_study, uncalibrated
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from shared_kernel import command_here
from transformers import AutoModelForSequenceClassification

import ll_pretrain as llp
from ll_pretrain.core.errors import Unfinished
from ll_pretrain.deployed import learn as learning
from ll_pretrain.deployed.stock import StockClassifier
from ll_pretrain.deployed.teaching import Teacher
from ll_pretrain.methods.registry import find_method
from ll_pretrain.studies import saving
from ll_pretrain.studies.saving import read_rows
from ll_pretrain.testing.models import tiny_classifier
from ll_pretrain.testing.tasks import own_labels, toy_texts, toy_vectors

NEW = [own_labels(task) for task in TEXTS]
CLOUDS = [toy_vectors(k, rows=80, held=60) for k in range(3)]
ANY = {"new": 0, "class": 100}  # for a toy that is trained too little to learn


def weights(folder):
    heads = load_file(folder / "heads.safetensors")
    return load_file(folder / "model.safetensors") | {k: v for k, v in heads.items() if k.endswith(("weight", "bias"))}


def as_file(task, folder):
    rows = pd.concat(
        pd.DataFrame({"text": s.inputs, "label": [task.labels[k] for k in s.targets]}) for s in task.splits.values()
    )
    rows.to_csv(path := folder / f"{task.name}.csv", index=False)
    return path


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    """In it, a model that many tests start from is trained once."""
    return tmp_path_factory.mktemp("store")


class Steps(llp.Method):
    """A user's own, whose state changes the next task."""

    def after_task(self, context):
        context.state["tasks"] = context.state.get("tasks", 0) + torch.tensor(1.0)

    def loss(self, context, batch):
        return super().loss(context, batch) / (1 + context.state.get("tasks", 0))


@pytest.mark.parametrize("heads", ["per-task", "shared", "growing"])
@pytest.mark.parametrize(
    "method",
    [
        "finetune",
        "ewc(strength=100)",
        "ewc(strength=auto, rows=20)",
        "l2sp(strength=1)",
        "lwf",
        "ncm",
        "lda",
        "ranpac(features=30)",
        Steps(),
    ],
)
def test_saving_loading_and_learning_equals_the_unbroken_study(method, heads, bert, shared_store, tmp_path):
    tasks = (TEXTS if heads == "shared" else NEW)[:3]
    settings = {"optimizer": "sgd", "lr": 0.05, "epochs": 2, "seeds": [7], "store": shared_store}
    text_study(bert, tasks, heads=heads, method=method, **settings).save_model(tmp_path / "whole")
    text_study(bert, tasks[:1], heads=heads, method=method, **settings).save_model(tmp_path / "1")
    for k in (1, 2):
        model, out = tmp_path / str(k), tmp_path / str(k + 1)
        if heads == "growing" and find_method(method).takes_steps:  # which learn refuses, for lack of old rows
            llp.run_study(tasks[k], model, heads=heads, method=method, seeds=[7]).save_model(out)
        else:
            llp.learn(model, tasks[k], out, method=method, limits=ANY)
    torch.testing.assert_close(weights(tmp_path / "3"), weights(tmp_path / "whole"), rtol=1e-3, atol=1e-5)
    assert llp.load_model(tmp_path / "3").tasks == llp.load_model(tmp_path / "whole").tasks


@pytest.fixture
def saved(bert, shared_store, tmp_path):
    text_study(bert, NEW[:1], epochs=8, store=shared_store).save_model(tmp_path / "saved")
    return tmp_path / "saved"


def test_from_a_saved_model_each_method_does_its_own_work_or_says_that_it_cannot(saved, tmp_path):
    found = {}
    for method in ("finetune", "ewc", "lwf"):
        results = llp.run_study(NEW[1], saved, method=method, seeds=1)
        results.save_model(tmp_path / method)
        found[method] = weights(tmp_path / method)
    with pytest.raises(llp.UserError, match="it would be plain fine-tuning"):
        llp.run_study(NEW[1], saved, method="er", seeds=1)
    with pytest.raises(llp.UserError, match=r"er rehearses old rows, and there are none.*--keep"):
        llp.learn(saved, NEW[1], tmp_path / "er", method="er")
    llp.learn(saved, NEW[1], tmp_path / "er", keep=NEW[0], limits=ANY)
    found["er"] = weights(tmp_path / "er")
    assert not any(identical(found[a], found[b]) for a in found for b in found if a < b)


def test_an_update_takes_the_models_own_settings(bert, tmp_path):
    settings = {"lr": 0.05, "epochs": 3, "optimizer": "sgd", "momentum": 0.5, "batch_size": 4, "max_length": 7}
    text_study(bert, NEW[:1], **settings).save_model(folder := tmp_path / "saved")
    assert llp.run_study(NEW[1], folder, seeds=1).runs[list(settings)].iloc[0].to_dict() == settings
    llp.learn(folder, NEW[1], tmp_path / "next", epochs=1, optimizer="adam", limits=ANY)
    recipe = json.loads((tmp_path / "next/ll_pretrain.json").read_text())["history"]["recipe"]
    assert recipe.items() >= (settings | {"epochs": 1, "optimizer": "adam", "momentum": 0}).items()


@pytest.mark.parametrize(
    ("trained", "heads", "keep", "chosen"),
    [
        ("finetune", "per-task", False, "lwf"),
        ("ewc(strength=auto)", "per-task", False, "ewc, the Fisher information that was saved"),
        ("ewc", "per-task", True, "er("),
        ("finetune", "growing", True, "lda, from the class means"),
        ("lda", "growing", True, "lda, from the sums"),
    ],
)
def test_the_best_protection_at_hand_is_taken_and_named(trained, heads, keep, chosen, tmp_path):
    llp.run_study(CLOUDS[:2], "mlp(width=16)", heads=heads, method=trained, seeds=1).save_model(tmp_path / "saved")
    changes = llp.learn(tmp_path / "saved", CLOUDS[2], tmp_path / "next", keep=CLOUDS[:2] if keep else (), limits=ANY)
    assert changes.notes[0].startswith(f"Method: {chosen}")
    assert ("for lack of old rows: 'clouds 0' (" in str(changes.notes)) != keep


def test_a_gate_writes_nothing_and_replay_passes_it(tmp_path):
    llp.run_study(CLOUDS[0], "mlp(width=16)", heads="growing", epochs=20, lr=0.01, seeds=1).save_model(
        old := tmp_path / "old"
    )
    before = contents(old)
    with pytest.raises(
        llp.UserError, match=r"'clouds 0 \(old\)' fell by more than 25 points.* Nothing was written"
    ) as error:
        llp.learn(old, CLOUDS[1], tmp_path / "new", keep=CLOUDS[0], method="finetune", max_drop=25)
    assert not (tmp_path / "new").exists() and error.value.changes.tasks["change"][0] < -0.1
    tasks = llp.learn(old, CLOUDS[1], tmp_path / "new", keep=CLOUDS[0], max_drop=25).tasks
    said = llp.load_model(tmp_path / "new").predict(CLOUDS[0].test)["prediction"]
    assert tasks["after"][0] == (said == [CLOUDS[0].labels[k] for k in CLOUDS[0].test.targets]).mean()
    assert tasks["before"][1] == 0 and tasks["after"][1] > 0.8 and contents(old) == before
    with pytest.raises(llp.UserError, match="nothing to check"):
        llp.learn(old, CLOUDS[1], tmp_path / "other", max_drop=1)


def test_one_of_several_heads_gains_rows_and_labels(bert, tmp_path):
    text_study(bert, NEW[:2]).save_model(tmp_path / "0")
    more = replace(toy_texts(5, classes=3), name="more", labels=(*map(str.upper, NEW[0].labels), "brand new"))
    llp.learn(tmp_path / "0", more, tmp_path / "1", limits=ANY)  # it has rows of every old label of its head
    llp.learn(tmp_path / "1", NEW[2], tmp_path / "2", task="keywords 1", keep=NEW[:2], limits=ANY)
    llp.learn(tmp_path / "2", NEW[3], tmp_path / "3", task="fourth", limits=ANY)
    assert llp.load_model(tmp_path / "3").tasks == {
        "keywords 0": (*NEW[0].labels, "brand new"),
        "keywords 1": NEW[1].labels + NEW[2].labels,
        "fourth": NEW[3].labels,
    }


@pytest.mark.parametrize("method", ["er", "derpp", "agem", "joint", "ewc", "lwf"])
def test_rows_are_saved_only_on_request_and_are_passed_on(method, bert, tmp_path):
    results = text_study(bert, NEW[:2], method=method)
    results.save_model(tmp_path / "bare")
    assert "holds none of the rows" in (tmp_path / "bare/README.md").read_text()
    assert not any(
        text.encode() in data for text in NEW[0].train.inputs for data in contents(tmp_path / "bare").values()
    )
    results.save_model(tmp_path / "full", keep_rows=3)
    changes = llp.learn(tmp_path / "full", NEW[2], tmp_path / "next", method=method, limits=ANY)
    assert list(changes.tasks["rows"]) == [6, 6, 16] and "none of the files that you gave now" in changes.notes[-1]
    assert "It holds rows of its data:** up to 3" in (tmp_path / "next/README.md").read_text()
    assert (tmp_path / "next/rows.json").read_bytes() == (tmp_path / "full/rows.json").read_bytes()


def test_new_rows_are_saved_only_where_asked_and_never_in_the_scratch_folder(bert, tmp_path, monkeypatch):
    text_study(bert, NEW[:1]).save_model(tmp_path / "full", keep_rows=3)
    scratch, write = [], learning.write_update

    def looking_first(update, *others):
        scratch.extend(Path(update.start.blueprint.local_folders[0]).parent.rglob("rows.*"))
        write(update, *others)

    monkeypatch.setattr(learning, "write_update", looking_first)
    llp.learn(tmp_path / "full", NEW[1], tmp_path / "more", keep_rows=2, limits=ANY)
    assert [(task.name, len(task.train)) for task in read_rows(tmp_path / "more")] == [(t.name, 4) for t in NEW[:2]]
    llp.learn(tmp_path / "full", NEW[1], tmp_path / "none", keep_rows=0, limits=ANY)
    assert "holds none of the rows" in (tmp_path / "none/README.md").read_text()
    assert not list((tmp_path / "none").glob("rows.*")) and not scratch


def test_a_task_that_gained_labels_does_not_take_the_next_file(saved, tmp_path):
    llp.learn(saved, NEW[1], tmp_path / "1", task="keywords 0", keep=NEW[0], limits=ANY)
    llp.learn(tmp_path / "1", NEW[2], tmp_path / "2", limits=ANY)
    assert llp.load_model(tmp_path / "2").tasks == {
        "keywords 0": NEW[0].labels + NEW[1].labels,
        "keywords 2": NEW[2].labels,
    }


def test_sums_go_on_with_columns_in_any_order_and_not_with_gradients(tmp_path):
    def frame(task):
        return pd.DataFrame(task.train.inputs, columns=list("abcdef")).assign(
            label=[task.labels[k] for k in task.train.targets]
        )

    llp.run_study(llp.load_tasks(frame(CLOUDS[0])), "mlp", heads="growing", method="lda", seeds=1).save_model(
        tmp_path / "0"
    )
    for name, rows in {"same": frame(CLOUDS[1]), "reversed": frame(CLOUDS[1]).iloc[:, ::-1]}.items():
        llp.learn(tmp_path / "0", rows, tmp_path / name)
    assert identical(weights(tmp_path / "same"), weights(tmp_path / "reversed"))
    assert llp.diff(tmp_path / "0", tmp_path / "same", frame(CLOUDS[1])).tasks["before"].item() == 0
    with pytest.raises(llp.UserError, match="solved for by lda, and is on no scale that finetune can train"):
        llp.learn(tmp_path / "0", frame(CLOUDS[1]), tmp_path / "other", method="finetune")


def test_format_1_can_learn(tmp_path):
    fixture = FORMAT_1
    tasks = llp.learn(fixture / "model", NEW[0], tmp_path / "next", check=fixture / "a.csv", lr=1e-9, limits=ANY).tasks
    assert tasks["before"][0] == tasks["after"][0]
    old, new = (uncalibrated(model).predict(fixture / "a.csv", "a") for model in (fixture / "model", tmp_path / "next"))
    assert list(new["confidence"]) == pytest.approx(list(old["confidence"]), abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "vit"])
def test_a_hugging_face_classifier_goes_on_from_its_own_answers(family, tmp_path):
    folder, task = tiny_classifier(tmp_path, family), (IMAGES if family == "vit" else TEXTS)[0]
    expected = StockClassifier(folder, torch.device("cpu")).logits(task.test.inputs).softmax(1).max(1).values
    llp.learn(folder, task, tmp_path / "next", task=folder.name, lr=1e-12, precision="fp32", limits=ANY)
    assert list(uncalibrated(tmp_path / "next").predict(task.test)["confidence"]) == pytest.approx(expected, abs=1e-4)
    llp.export(tmp_path / "next", tmp_path / "back")
    back, stock = (StockClassifier(model, "cpu").logits(task.test.inputs) for model in (tmp_path / "back", folder))
    assert torch.equal(back.argmax(1), stock.argmax(1))


def test_the_command_prints_each_task_and_exits_1_at_its_gate(saved, tmp_path):
    old, new = as_file(NEW[0], tmp_path), as_file(NEW[1], tmp_path)
    words = ["learn", saved, new, "--keep", old, "--out", tmp_path / "next"]
    plainly = ["--task", "keywords 0", "--method", "finetune", "-p", "lr", 0.03]
    done = command_here(*words, *plainly, "--max-drop", 5, "--limit", "class=100")
    assert (done.returncode, "keywords 0 (old)" in done.stdout, (tmp_path / "next").exists()) == (1, True, False)
    done = command_here(*words)
    assert done.returncode == 0 and "as a new task" in done.stderr and "no head" in done.stdout


def test_mistakes_and_an_interruption_leave_every_folder_whole(saved, bert, tmp_path, monkeypatch):
    llp.learn(saved, NEW[1], out := tmp_path / "next", limits=ANY)
    before = contents(saved), contents(out)
    (damaged := shutil.copytree(saved, tmp_path / "damaged")).joinpath("tokenizer.json").write_text("{}")
    for model, target, more, message in [
        (saved, saved, {}, "never changes its model"),
        (saved, saved / "inside", {}, "never changes its model"),
        (saved, bert, {}, "left alone"),
        (damaged, out, {}, "damaged: tokenizer.json"),
        (bert, out, {"keep": NEW[0]}, "is an encoder, which has no labels yet"),
        (saved, out, {"keep": NEW[3]}, "do not fit just one"),
        (saved, out, {"method": "ranpac", "task": "keywords 0"}, "was not saved with those"),
        (saved, out, {"lr": 1e30, "optimizer": "sgd"}, "failed.*Nothing was written"),
    ]:
        with pytest.raises(llp.UserError, match=message):
            llp.learn(model, NEW[2], target, overwrite=True, **more)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(saving.Manifest, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        llp.learn(saved, NEW[2], out, overwrite=True, limits=ANY)
    assert (contents(saved), contents(out)) == before


@pytest.fixture
def desk(shared_store, tmp_path):
    """A model with a head for tickets and one for reviews, beside the files that it learned from."""
    for number, (name, labels) in enumerate({"tickets": TICKETS, "reviews": REVIEWS}.items()):
        clouds(number, labels).to_csv(tmp_path / f"{name}.csv", index=False)
    tasks = llp.load_tasks(tmp_path / "tickets.csv", tmp_path / "reviews.csv")
    results = llp.run_study(tasks, "mlp(width=32)", method="joint", epochs=8, lr=0.01, seeds=1, store=shared_store)
    results.save_model(tmp_path / "model")
    return tmp_path


@pytest.mark.parametrize("order", ["abcd", "dcab"])
def test_each_file_has_its_own_route(order, desk):
    files = {"a": (0, TICKETS), "b": (1, REVIEWS), "c": (0, ["fraud", "card"]), "d": (2, ["spam", "ham"])}
    for name, (number, labels) in files.items():
        clouds(number, labels, seed=1).to_csv(desk / f"{name}.csv", index=False)
    names = [f"{name}.csv" for name in order]
    done = command_here("learn", "model", *names, "--keep", "tickets.csv", "--out", "next", cwd=desk)
    assert done.returncode == 0, done.stderr
    expected = {"tickets": (*TICKETS, "fraud"), "reviews": tuple(REVIEWS), "d": ("ham", "spam")}
    assert llp.load_model(desk / "next").tasks == expected
    for number, (task, labels) in enumerate(expected.items()):
        assert accuracy(desk / "next", task, clouds(number, list(labels), seed=2)) > 0.9
    assert "Not checked" not in done.stdout


def test_numbers_as_labels_do_not_send_two_files_to_one_head(tmp_path):
    llp.run_study(llp.load_tasks(clouds(0, ["0", "1"]), names="a"), "mlp", seeds=1).save_model(tmp_path / "model")
    files = [clouds(0, ["0", "1"], seed=1), clouds(1, ["0", "1"])]
    with pytest.raises(llp.UserError, match=r"do not say whether it belongs to 'a'.*--task"):
        llp.learn(tmp_path / "model", files, tmp_path / "next")


def test_new_labels_by_gradients_need_rows_of_every_old_label_of_their_head(desk, monkeypatch):
    monkeypatch.setattr(Teacher, "teach", lambda *_: pytest.fail("It was not refused before the work."))
    for keep, bare in [
        ((), "'bill', 'card', 'loan'"),
        (desk / "reviews.csv", "'bill'"),
        (clouds(0, TICKETS[:2]), "'loan'"),
    ]:
        for method in ("lwf", "finetune"):
            with pytest.raises(llp.UserError, match=f"no rows of {bare}.*--keep") as error:
                llp.learn(
                    desk / "model", clouds(0, ["x1", "x2"]), desk / "next", task="tickets", keep=keep, method=method
                )
            assert type(error.value) is llp.UserError and not (desk / "next").exists()


def test_a_bad_result_exits_1_and_writes_nothing_without_any_limit(desk):
    clouds(0, ["fraud", "theft"]).to_csv(desk / "labels.csv", index=False)
    clouds(2, ["spam"], rows=400).assign(label=["ham", "spam"] * 200).to_csv(desk / "noise.csv", index=False)
    grow = ["labels.csv", "--task", "tickets", "--keep", "tickets.csv"]
    for words, message in [
        ([*grow, "--method", "finetune", "-p", "epochs", 30], "over half"),
        ([*grow, "-p", "lr", 1e-9], "of the new labels are right. That is not learned"),
        (["noise.csv"], "That is not learned"),
    ]:
        done = command_here("learn", "model", *words, "--out", "next", cwd=desk)
        assert (done.returncode, (desk / "next").exists()) == (1, False) and message in done.stderr, done.stderr
        assert "FAILED" in done.stdout and "Beware" not in done.stdout + done.stderr
    assert command_here("learn", "model", "noise.csv", "--out", "next", "--limit", "new=0", cwd=desk).returncode == 0


def test_a_perfect_score_on_few_rows_is_saved_without_a_warning(desk):
    changes = llp.learn(desk / "model", clouds(2, ["spam", "ham"], rows=20), desk / "next", epochs=20)
    assert changes.tasks[["rows", "after"]].to_numpy().tolist() == [[4, 1]] and changes.limits["held"].all()
    assert "learned" not in repr(changes)


def test_limits_on_learn_cover_every_old_head(desk):
    new, old = clouds(2, ["spam", "ham"]), [desk / "tickets.csv", desk / "reviews.csv"]
    for gate in ({"max_drop": 50}, {"limits": {"flips": 50}}, {"limits": {"class": 50}}):
        with pytest.raises(llp.UserError, match="nothing to check for 'reviews'"):
            llp.learn(desk / "model", new, desk / "next", keep=old[0], **gate)
    with pytest.raises(Unfinished, match="went from right to wrong"):
        llp.learn(desk / "model", new, desk / "next", keep=old, method="finetune", lr=0.3, limits={"flips": 1})
    limits = llp.learn(desk / "model", new, desk / "next", keep=old, limits={"flips": 20, "class": 30}).limits
    assert list(limits["limit"]) == ["flips", "class", "flips", "class", "new"] and limits["held"].all()


def test_a_head_without_rows_is_distilled_beside_the_replay_of_another(desk):
    new, reviews, drift = clouds(2, ["spam", "ham", "scam"]), clouds(1, REVIEWS, seed=2), {}
    for name, method in {"default": None, "replay": "er(per_class=1000)"}.items():
        changes = llp.learn(desk / "model", new, desk / name, keep=desk / "tickets.csv", method=method, lr=0.05)
        assert ("+ lwf" in changes.notes[0]) == (method is None)
        was, now = (llp.load_model(desk / model).predict(new, "reviews")["prediction"] for model in ("model", name))
        drift[name] = (was != now).mean()
    assert drift["default"] < drift["replay"] / 2 and accuracy(desk / "default", "reviews", reviews) > 0.9


def test_exact_labels_keeps_a_spelling_apart_from_the_models(desk):
    rows = pd.concat([clouds(0, TICKETS[1:], seed=1), clouds(5, ["BILL"])])
    llp.learn(desk / "model", rows, desk / "next", keep=desk / "tickets.csv", exact_labels=True)
    assert llp.load_model(desk / "next").tasks["tickets"] == (*TICKETS, "BILL")


def test_another_model_is_replaced_only_on_request_and_an_input_never(desk, monkeypatch):
    first, second = clouds(2, ["spam", "ham"]), clouds(3, ["cat", "dog"])
    llp.learn(desk / "model", first, out := desk / "next")
    before = contents(out)
    llp.learn(desk / "model", first, out)  # the same again
    assert contents(out) == before
    with monkeypatch.context() as patch:
        patch.setattr(Teacher, "teach", lambda *_: pytest.fail("It was not refused before the work."))
        with pytest.raises(llp.UserError, match="--overwrite"):
            llp.learn(desk / "model", second, out)
        with pytest.raises(llp.UserError, match="is an input"):
            llp.learn(desk / "model", second, out, keep=out, overwrite=True)
    second.to_csv(desk / "pets.csv", index=False)
    assert command_here("learn", "model", "pets.csv", "--out", "next", "--overwrite", cwd=desk).returncode == 0
    assert "pets" in llp.load_model(out).tasks


def test_the_base_of_the_adapter_that_is_read_is_never_replaced(saved, tmp_path):
    llp.export(saved, base := tmp_path / "base")
    net = AutoModelForSequenceClassification.from_pretrained(base)
    get_peft_model(net, LoraConfig(task_type="SEQ_CLS", r=2)).save_pretrained(tmp_path / "adapter")
    before = contents(base)
    with pytest.raises(llp.UserError, match="is an input"):
        llp.learn(tmp_path / "adapter", NEW[0], base, overwrite=True)
    assert contents(base) == before


def test_of_two_updates_into_one_folder_only_one_succeeds(desk, monkeypatch):
    teach = Teacher.teach

    def with_a_rival(self, *arguments):
        monkeypatch.setattr(Teacher, "teach", teach)
        with ThreadPoolExecutor(1) as thread, pytest.raises(llp.UserError, match="Another command"):
            thread.submit(llp.learn, desk / "model", clouds(3, ["cat", "dog"]), desk / "next", overwrite=True).result()
        teach(self, *arguments)

    monkeypatch.setattr(Teacher, "teach", with_a_rival)
    llp.learn(desk / "model", clouds(2, ["spam", "ham"]), desk / "next")
    assert llp.load_model(desk / "next").tasks["task 1"] == ("ham", "spam")


def test_old_rows_stay_with_their_head_when_another_gets_the_same_labels(desk):
    old = clouds(1, REVIEWS)
    llp.learn(desk / "model", clouds(4, REVIEWS), desk / "next", task="films", keep=old, keep_rows=10)
    changes = llp.learn(desk / "next", clouds(2, ["spam", "ham"]), desk / "last")
    assert list(changes.tasks["name"][:2]) == ["reviews (old)", "films (old)"] and changes.tasks["after"].min() > 0.9


def test_no_row_that_checks_an_update_is_trained_on_by_it(desk, monkeypatch):
    old, trained, teach = clouds(0, TICKETS), [], Teacher.teach

    def recording(self, study, folder):
        teach(self, study, folder)
        trained.extend(row.tobytes() for task in self.rows for row in task.train.inputs)

    monkeypatch.setattr(Teacher, "teach", recording)
    changes = llp.learn(desk / "model", pd.concat([old, clouds(0, TICKETS, seed=1)]), desk / "next", keep=old, epochs=2)
    assert trained and not {row.tobytes() for row in changes.answers["input"]} & set(trained)


def test_export_prints_its_call_and_replaces_a_model_only_on_request(saved, tmp_path):
    words = ["export", saved, "--to", "transformers", "--out", shutil.copytree(saved, tmp_path / "copy")]
    done = command_here(*words)
    assert done.returncode == 2 and "--overwrite" in done.stderr
    done = command_here(*words, "--overwrite")
    assert done.returncode == 0 and llp.export(saved, tmp_path / "copy") in done.stdout


def test_an_adopted_model_can_be_made_twice_and_holds_no_path(tmp_path):
    model = tiny_classifier(tmp_path)
    for _ in range(2):
        llp.learn(model, TEXTS[0], tmp_path / "next", task=model.name, epochs=1, limits=ANY)
    assert not any(tempfile.gettempdir().encode() in data for data in contents(tmp_path / "next").values())
