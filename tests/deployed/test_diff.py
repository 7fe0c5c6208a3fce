"""Two classifiers on the same rows, against the stock pipeline's answers and the paired interval."""

import json
import pickle
import re
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import IMAGES, ROOT, TEXTS, text_study, uncalibrated
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from PIL import Image
from shared_kernel import command_here
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BitImageProcessor, pipeline

import ll_pretrain as llp
from ll_pretrain.deployed.labelled import AnswerChanges, answers_table
from ll_pretrain.deployed.predictor import BLOCK, Answers, Labelled, OwnClassifier
from ll_pretrain.metrics.intervals import paired_proportions
from ll_pretrain.testing.models import tiny_classifier
from ll_pretrain.testing.tasks import own_labels, toy_vectors

ANY = {"new": 0, "class": 100}
ROWS = TEXTS[0].train
FRAME = pd.DataFrame({"text": ROWS.inputs, "label": np.array(TEXTS[0].labels)[ROWS.targets]})


def trained(net, tokenizer, targets):
    """By a plain loop, as someone else would."""
    optimizer = torch.optim.Adam([w for w in net.parameters() if w.requires_grad], 0.01)
    batch = tokenizer(list(ROWS.inputs), padding=True, return_tensors="pt")
    for _ in range(40):
        optimizer.zero_grad()
        net.eval()(**batch, labels=torch.tensor(targets)).loss.backward()
        optimizer.step()
    return net


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A classifier that knows a task, one that was then taught the opposite, and an adapter that was."""
    parent = tmp_path_factory.mktemp("elsewhere")
    start, tokenizer = tiny_classifier(parent), AutoTokenizer.from_pretrained(parent / "tiny-bert")
    net = AutoModelForSequenceClassification.from_pretrained(start)
    for name, targets in {"good": ROWS.targets, "broken": 1 - ROWS.targets}.items():
        trained(net, tokenizer, targets).save_pretrained(parent / name)
        tokenizer.save_pretrained(parent / name)
    good = AutoModelForSequenceClassification.from_pretrained(parent / "good")
    adapted = get_peft_model(good, LoraConfig(task_type="SEQ_CLS", r=4))
    trained(adapted, tokenizer, 1 - ROWS.targets).save_pretrained(parent / "adapter")
    FRAME.to_csv(parent / "old.csv", index=False)
    return parent


@pytest.mark.parametrize("after", ["broken", "adapter"])
def test_two_checkpoints_from_elsewhere_show_the_lost_skill(after, elsewhere):
    done = command_here("diff", "good", after, "old.csv", "--json", "--max-drop", 50, cwd=elsewhere)
    (task,) = json.loads(done.stdout)["tasks"]
    assert list(task) == ["name", "metric", "rows", "before", "after", "change", "ci_low", "ci_high", "measures"]
    assert (done.returncode, task["rows"], task["before"]) == (1, 32, 1) and task["after"] < 0.3
    said = [row["label"] for row in pipeline("text-classification", str(elsewhere / after))(list(ROWS.inputs))]
    assert task["after"] == (FRAME["label"] == said).mean()
    assert len(json.loads(done.stdout)["examples"]) == round(32 * -task["change"])
    assert command_here("diff", after, "good", "old.csv", "--max-drop", 0, cwd=elsewhere).returncode == 0


@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 3), max_size=30))
def test_the_interval_is_the_paired_one_and_the_examples_add_up(rows):
    label, before, after = np.array([("a", "a", "b"), *[("b", "b", "b")] * 9, *rows], object).T
    data = Labelled("t", label, label, np.arange(len(label)))
    changes = AnswerChanges(answers_table([data], [Answers(before, list("abc"))], [Answers(after, list("abc"))]))
    was, now = before == label, after == label
    expected = paired_proportions((now & ~was).sum(), (was & ~now).sum(), len(label))
    (task,) = changes.tasks.itertuples()
    assert (task.ci_low, task.ci_high) == pytest.approx(tuple(expected))
    assert changes.examples["outcome"].map({"lost": -1, "gained": 1}).sum() == round(task.change * task.rows)
    assert changes.classes.eval("change * rows").sum() == pytest.approx(task.change * task.rows)


def test_classes_are_matched_by_name_and_not_by_number(elsewhere, tmp_path):
    net = AutoModelForSequenceClassification.from_pretrained(elsewhere / "good", id2label={0: "CLASS 1", 1: "Class 0"})
    net.classifier.load_state_dict({name: t.flip(0) for name, t in net.classifier.state_dict().items()})
    net.save_pretrained(shutil.copytree(elsewhere / "good", tmp_path / "flipped"))
    changes = llp.diff(elsewhere / "good", tmp_path / "flipped", FRAME, out=tmp_path / "report")
    assert changes.examples.empty and set(changes.line["accuracy"]) == {1} and not changes.layers["change"].any()


def test_the_report_has_the_line_between_them_and_keeps_texts_as_text(elsewhere, tmp_path):
    frame = FRAME.assign(text=["=1+1 <script>$x$ " + text for text in FRAME["text"]])
    changes = llp.diff(elsewhere / "good", elsewhere / "broken", frame, out=tmp_path)
    ends = changes.line.query("alpha in (0, 1)")["accuracy"]
    assert list(ends) == list(changes.tasks.loc[0, ["before", "after"]])
    good, broken = (AutoModelForSequenceClassification.from_pretrained(elsewhere / name) for name in ("good", "broken"))
    good.load_state_dict({name: (t + broken.state_dict()[name]) / 2 for name, t in good.state_dict().items()})
    batch = AutoTokenizer.from_pretrained(elsewhere / "good")(list(frame["text"]), padding=True, return_tensors="pt")
    halfway = good(**batch, labels=torch.tensor(ROWS.targets)).loss.item()
    assert changes.line.query("alpha == 0.5")["loss"].item() == pytest.approx(halfway, rel=1e-4)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "1 of 1 tasks fell" in page and "<script" not in page and "Which layers moved" in page
    assert pd.read_csv(tmp_path / "examples.csv")["input"].str.startswith("'=").all()


def test_our_own_models_by_task_with_one_that_is_new(bert, tmp_path):
    tasks = [own_labels(task) for task in TEXTS[:2]]
    text_study(bert, tasks[:1]).save_model(tmp_path / "first")
    (results := text_study(bert, tasks)).save_model(tmp_path / "last")
    changes = llp.diff(tmp_path / "first", tmp_path / "last", tasks, out=tmp_path / "report")
    (S,) = results.matrices().values()
    np.testing.assert_equal(changes.tasks[["before", "after"]].to_numpy().T, S)
    assert json.loads(changes.to_json())["tasks"][1]["before"] is None and "no head" in repr(changes)
    with pytest.raises(llp.UserError, match="'keywords 1' fell"):
        llp.diff(tmp_path / "last", tmp_path / "first", tasks, max_drop=20)


def test_other_architectures_get_scores_and_no_line(tmp_path):
    a, b = (tiny_classifier(tmp_path, family) for family in ("vit", "dinov2"))
    changes = llp.diff(a, b, IMAGES[0], out=tmp_path / "report")
    assert changes.line is None and "no line is drawn" in (tmp_path / "report/README.md").read_text(encoding="utf-8")
    assert changes.tasks["rows"].item() == 16 and json.loads(changes.to_json())["classes"]


def test_bad_input_exits_2_with_one_message(elsewhere, tmp_path):
    other = tiny_classifier(tmp_path, labels=["spam", "ham"])
    (damaged := shutil.copytree(elsewhere / "good", tmp_path / "damaged")).joinpath("model.safetensors").write_text("x")
    (pickled := shutil.copytree(elsewhere / "adapter", tmp_path / "pickled")).joinpath(
        "adapter_model.safetensors"
    ).unlink()
    FRAME.assign(label=ROWS.targets).to_csv(tmp_path / "numbered.csv", index=False)
    for words, message in [
        ([other, "old.csv"], "no label in common"),
        ([damaged, "old.csv"], "is damaged"),
        ([pickled, "old.csv"], "has no adapter_model.safetensors"),
        (["nowhere", "old.csv"], "is neither"),
        (["broken", tmp_path / "numbered.csv"], "Neither model has a label of 'numbered'"),
        (["broken", "old.csv", "--out", elsewhere / "adapter"], "left alone"),
    ]:
        done = command_here("diff", "good", *words, cwd=elsewhere)
        assert done.returncode == 2 and message in done.stderr, done.stderr


def test_the_terminal_the_json_and_the_page_show_the_limits(elsewhere, tmp_path):
    words = ["diff", "good", "broken", "old.csv", "--limit", "flips=100", "--limit", "class=10"]
    done = command_here(*words, "--out", tmp_path, cwd=elsewhere)
    assert done.returncode == 1 and "fell by more than 10 points" in done.stderr
    assert re.search(r"held +flips 100: .*\n +FAILED +class 10: ", done.stdout) and "Report: " in done.stdout
    page = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "The gate failed: 1 of 2" in page and "| held | flips 100 |" in page and "| FAILED | class 10 |" in page
    assert list(pd.read_csv(tmp_path / "limits.csv")["held"]) == [True, False]
    limits = json.loads(command_here(*words, "--json", cwd=elsewhere).stdout)["limits"]
    assert [(row["limit"], row["allowed"], row["held"]) for row in limits] == [
        ("flips", 100, True),
        ("class", 10, False),
    ]
    for limit, message in {
        "clas=1": "Did you mean 'class'",
        "class": "a name and a number",
        "class=nan": "not nan",
    }.items():
        done = command_here("diff", "good", "broken", "old.csv", "--limit", limit, cwd=elsewhere)
        assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("heads", ["per-task", "growing"])
def test_a_gate_fails_on_data_that_the_earlier_model_has_no_head_for(heads, tmp_path):
    tasks = [toy_vectors(0), toy_vectors(1)]
    for count in (1, 2):
        llp.run_study(tasks[:count], "mlp", heads=heads, method="lda", seeds=1).save_model(tmp_path / str(count))
    for data in (tasks[1], tasks):
        with pytest.raises(llp.UserError, match="'clouds 1' cannot be checked"):
            llp.diff(tmp_path / "1", tmp_path / "2", data, max_drop=100)
    assert llp.diff(tmp_path / "1", tmp_path / "2", tasks, max_drop=50, limits={"new": 50}).limits["held"].all()


def test_a_page_is_drawn_again_but_replaces_no_other_and_holds_no_path_or_escape(elsewhere, tmp_path):
    FRAME.assign(text="\x1b[2J " + FRAME["text"]).to_csv(data := tmp_path / "o\x1b[1mld.csv", index=False)
    words = [
        "diff",
        elsewhere / "good",
        elsewhere / "broken",
        data,
        "--max-drop",
        1,
        "--out",
        page := tmp_path / "page",
    ]
    for _ in range(2):
        done = command_here(*words)
        assert done.returncode == 1 and "\x1b" not in done.stdout + done.stderr
    assert not any(str(tmp_path.parent).encode() in file.read_bytes() for file in page.iterdir())
    words[2] = elsewhere / "good"
    done = command_here(*words)
    assert done.returncode == 2 and "--overwrite" in done.stderr
    assert command_here(*words, "--overwrite").returncode == 0


def test_logits_are_held_a_block_of_rows_at_a_time(tmp_path, monkeypatch):
    task = toy_vectors(0, classes=5, held=2 * BLOCK + 7)
    llp.run_study(task, "mlp", method="ncm", seeds=1).save_model(model := tmp_path / "model")
    expected = llp.load_model(model).predict(task.test)["prediction"]
    sizes, outputs = [], OwnClassifier.outputs

    def counting(self, head, inputs):
        sizes.append(len(inputs))
        return outputs(self, head, inputs)

    monkeypatch.setattr(OwnClassifier, "outputs", counting)
    assert list(llp.diff(model, model, task).answers["after"]) == list(expected)
    assert sizes == [BLOCK, BLOCK, 7] * 2


def test_one_model_is_in_memory_at_a_time(tmp_path, monkeypatch):
    llp.run_study(task := toy_vectors(0), "mlp", method="ncm", seeds=1).save_model(tmp_path / "model")
    nets, most, load = weakref.WeakSet(), 0, OwnClassifier.load

    def counting(self):
        nonlocal most
        nets.add(net := load(self))
        most = max(most, len(nets))
        return net

    monkeypatch.setattr(OwnClassifier, "load", counting)
    comparison = llp.diff(tmp_path / "model", tmp_path / "model", task)
    assert most == 1 and not nets
    assert pickle.loads(pickle.dumps(comparison)).classes.equals(comparison.classes)
    assert "classes" in dir(comparison) and not hasattr(comparison, "completions")


def test_a_stock_classifier_reads_texts_up_to_its_own_limit_and_the_cut_ones_are_counted(tmp_path):
    model = tiny_classifier(tmp_path)
    texts = ["w0 " * (600 if k < 3 else 130) + " ".join([text] * 9) for k, text in enumerate(ROWS.inputs)]
    expected = pipeline("text-classification", str(model))(texts, truncation=True, max_length=512)
    changes = llp.diff(model, model, frame := FRAME.assign(text=texts))
    assert list(changes.answers["after"]) == [row["label"] for row in expected]
    assert changes.notes == ["3 of the 32 texts of 'task 1' are cut: only their first 512 tokens are read."]
    llp.learn(model, frame, tmp_path / "adopted", task=model.name, lr=1e-12, epochs=1, precision="fp32", limits=ANY)
    confidence = uncalibrated(tmp_path / "adopted").predict(texts)["confidence"]
    assert list(confidence) == pytest.approx([row["score"] for row in expected], abs=1e-4)
    unseen = frame.assign(text=["w1 " + text for text in texts])
    assert llp.diff(model, tmp_path / "adopted", unseen).notes == changes.notes


@pytest.fixture
def photographs(tmp_path):
    """A classifier that crops, and wide images in the folders of the labels that its own pipeline gives them."""
    model, rng = tiny_classifier(tmp_path, "vit", labels=list("abcd")), np.random.default_rng(0)
    BitImageProcessor(size={"shortest_edge": 10}, crop_size=8, image_mean=0.5, image_std=0.1).save_pretrained(model)
    classify = pipeline("image-classification", str(model))
    for number in range(60):
        image = Image.fromarray(rng.integers(256, size=(3, 9, 3), dtype=np.uint8)).resize((300 + number, 90))
        (folder := tmp_path / "photos" / classify(image)[0]["label"]).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.png")
    return model, tmp_path / "photos"


def test_a_stock_image_classifier_gives_its_pipelines_answers_on_wide_images(photographs, tmp_path):
    model, photos = photographs
    changes = llp.diff(model, model, photos, out=tmp_path / "page")
    assert changes.tasks[["rows", "before"]].to_numpy().tolist() == [[60, 1]] and set(changes.line["accuracy"]) == {1}
    with pytest.raises(llp.UserError, match="crops its images, and load_tasks has squeezed"):
        llp.diff(model, model, llp.load_tasks(photos))


def test_an_adopted_image_classifier_is_judged_against_itself_as_it_was_used(photographs, tmp_path):
    model, photos = photographs
    unseen = tmp_path / "unseen"
    for file in sorted(photos.glob("*/*.png"))[::2]:
        (unseen / file.parent.name).mkdir(parents=True, exist_ok=True)
        file.rename(unseen / file.relative_to(photos))
    changes = llp.learn(model, photos, tmp_path / "next", check=unseen, task=model.name, lr=1e-12, epochs=1, limits=ANY)
    assert changes.tasks["before"].item() == 1 > changes.tasks["after"].item()
    said = llp.load_model(tmp_path / "next").predict(unseen)["prediction"]
    answers = llp.diff(model, tmp_path / "next", unseen).answers
    assert len(answers) == 30 and list(answers["after"]) == list(said[answers["row"]])


@pytest.mark.parametrize("command", ["learn", "diff"])
def test_every_flag_that_a_message_can_advise_exists(command):
    package = ROOT / "ll_pretrain"
    of_neither = {"repair", "report_card", "exporting", "predicting", "rehearsing"}
    of_learn = {"learn", "routes", "lessons", "tuning", "checking", "relabelling", "solving", "teaching", "updating"}
    of_diff = {"for_language", "text_rows", "for_answers", "answer_changes", "text_sets"}
    files = [*package.glob("data/user/*.py"), *package.glob("deployed/*.py"), package / "data/images.py"]
    files.append(package / "store/folders.py")
    others = of_diff if command == "learn" else of_learn
    code = " ".join(file.read_text(encoding="utf-8") for file in files if file.stem not in of_neither | others)
    advised = set(re.findall(r"--[a-z][a-z-]+", re.sub(r"`ll-pretrain [^`]*`", "", code)))
    if command == "diff":
        advised.remove("--image-size")  # for images that fill the memory, and diff holds only a block of them
        advised.remove("--rename")  # the gate advises it only in learn
    assert advised <= set(re.findall(r"--[a-z][a-z-]+", command_here(command, "--help").stdout))


def test_another_tasks_head_with_the_same_labels_does_not_stand_in_for_a_missing_one(tmp_path):
    tasks = [replace(toy_vectors(k), labels=("0", "1")) for k in range(2)]
    for count in (1, 2):
        llp.run_study(tasks[:count], "mlp", method="ncm", seeds=1).save_model(tmp_path / str(count))
    with pytest.raises(llp.UserError, match="'clouds 1' cannot be checked") as error:
        llp.diff(tmp_path / "1", tmp_path / "2", tasks, max_drop=5, out=tmp_path / "page")
    assert list(error.value.changes.tasks["before"].isna()) == [False, True]
    assert error.value.changes.line.query("alpha == 0 and task == 'clouds 1'")["accuracy"].item() == 0
