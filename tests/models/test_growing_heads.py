"""One head over all the labels seen so far: what it knows, how it is scored, and that every tool works with it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CLASSIFIER_METHODS, IMAGES, TEXTS, image_study, stored, text_study
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, matthews_corrcoef
from torch import nn

import ll_pretrain as llp
from ll_pretrain.metrics.scores import task_scores
from ll_pretrain.models.classifier import Classifier
from ll_pretrain.models.heads import plan_heads
from ll_pretrain.models.network import Rows
from ll_pretrain.results.run_study import idle_methods
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import Scale
from ll_pretrain.testing.tasks import own_labels, toy_texts, toy_vectors

NEW = [own_labels(task) for task in IMAGES[:3]]
OVERLAPPING = [replace(task, labels=tuple(names)) for task, names in zip(IMAGES, ["ab", "cb", "ca", "de"], strict=True)]
ALL = ["ranpac(features=40)" if name == "ranpac" else name for name in CLASSIFIER_METHODS]


def growing(tasks=NEW, **settings):
    return image_study(tasks, heads="growing", **settings)


@given(st.lists(st.lists(st.sampled_from("abcdef"), min_size=2, max_size=2, unique=True), min_size=1, max_size=6))
def test_the_same_name_is_the_same_class_and_no_class_ever_moves(names):
    tasks = [replace(TEXTS[0], labels=tuple(labels)) for labels in names]
    heads, earlier = plan_heads("growing", tasks), plan_heads("growing", tasks[:-1] or tasks)
    known = heads.labels(heads.of_task[-1])
    assert list(known) == list(dict.fromkeys(label for labels in names for label in labels))
    assert heads.blocks[: len(earlier.blocks)] == earlier.blocks
    for position, labels in enumerate(names):
        numbers = heads.to_head(position, np.arange(2))
        assert [known[k] for k in numbers] == labels
        assert list(heads.to_task(position, numbers)) == [0, 1]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), max_size=30))
def test_another_tasks_label_is_wrong_and_is_no_class_of_this_one(pairs):
    right, said = np.array([(0, 0), (1, 3), (2, 2), *pairs]).T
    scores = task_scores(right, said, 3)
    assert scores["f1"] == pytest.approx(f1_score(right, said, labels=[0, 1, 2], average="macro"))
    assert scores["mcc"] == pytest.approx(matthews_corrcoef(right, said))


def test_scores_are_those_of_one_linear_layer_over_all_labels():
    tasks = [toy_vectors(k) for k in range(3)]
    results = llp.run_study(tasks, nn.Identity, heads="growing", method="er", seeds=1, lr=0.05, precision="fp32")
    weights = stored(results, 3)
    W, b = (torch.cat([weights[f"heads.{k}.{name}"] for k in range(3)]).numpy() for name in ("weight", "bias"))
    expected = [np.mean((t.test.inputs @ W.T + b).argmax(1) == t.test.targets + 2 * k) for k, t in enumerate(tasks)]
    assert list(results.scores.query("stage == 3")["score"]) == expected
    assert "chooses among all 6 labels. Chance is 16.7%" in results.scenario
    assert all(results.scenario in text for text in (repr(results), results._repr_html_(), results.to_latex()))


def test_with_no_new_labels_it_is_a_shared_head():
    scores = [image_study(heads=heads, method=["er", "lwf", "ewc"]).scores["loss"] for heads in ("shared", "growing")]
    assert list(scores[0]) == list(scores[1])


def test_which_labels_are_the_same_is_in_the_key_and_their_spelling_is_not():
    def key(*names):
        tasks = [replace(task, labels=tuple(labels)) for task, labels in zip(TEXTS, names, strict=False)]
        return Study(tasks, "cnn", heads="growing", seeds=1).runs[0].last.key

    assert key("ab", "cd") == key("wx", "yz")
    assert len({key("ab", "cd"), key("ab", "bc"), key("ab", "cb"), key("ab", "ab")}) == 4


@pytest.mark.parametrize("method", ALL)
def test_every_method_and_landscape_works_where_tasks_overlap(method):
    results = growing(OVERLAPPING, method=method, optimizer="adam", lr=0.01, reset_optimizer=False)
    assert list(results.runs["failure"]) == [""]
    assert json.loads(results.runs["labels"].item()) == list("abcde")
    ends = results.landscapes(None).interpolation(points=2).query("alpha == 1")["loss"]
    assert list(ends) == pytest.approx(list(results.scores.query("eval_position == 1 and stage > 1")["loss"]), rel=1e-3)


def test_the_other_landscapes_and_settings_work():
    results = growing(method="er", sam=0.05, lora=2, patience=1)
    landscapes = results.landscapes(None)
    assert np.isfinite(landscapes.contours(points=3)["loss"]).all()
    assert np.isfinite(landscapes.contours(points=3, task=3)["loss"]).all()
    assert (landscapes.sharpness(dimensions=2, iterations=1)["sharpness"] >= 0).all()
    assert np.isfinite(landscapes.curvature(iterations=2)["eigenvalue"]).all()


def test_forgotten_names_other_tasks_labels_also_from_a_folder(tmp_path):
    results = growing(epochs=3)
    lost = results.forgotten()
    assert len(lost) and set(lost["label"]) <= {*NEW[0].labels, *NEW[1].labels}
    assert set(lost["prediction"]) & set(NEW[2].labels)
    (results + image_study(NEW)).save(tmp_path / "tables")
    again = llp.load_results(tmp_path / "tables") + image_study(NEW)
    assert list(again.select(heads="growing").forgotten()["prediction"]) == list(lost["prediction"])


def test_distillation_holds_only_the_old_labels_answers():
    model = Classifier(Scale(), [2, 2], follows=[None, 0])
    old, new = (Rows(1, np.ones((1, 2), np.float32), np.array([target])) for target in (0, 2))
    context = llp.Context(model, [old], new, {}, np.random.default_rng(0), previous=[replace(old, head=0)])
    (method := llp.LwF(temperature=1)).before_task(context)
    p = model.heads[0].bias.detach().softmax(0)

    def drift():
        return (method.loss(context, new) - model.losses([new])[0].mean()).item()

    model.heads[1].bias.data += torch.tensor([3.0, 0])
    assert drift() == pytest.approx(0, abs=1e-6)
    model.heads[0].bias.data += torch.tensor([1.0, 0])
    assert drift() == pytest.approx((p * (p / model.heads[0].bias.softmax(0)).log()).sum().item(), abs=1e-6)


@pytest.mark.parametrize("method", ["er-ace", "lda", "ranpac(features=40)"])
def test_a_saved_model_needs_no_task_and_repeats_the_scores(method, bert, tmp_path):
    tasks = [own_labels(task) for task in TEXTS[:3]]
    results = text_study(bert, tasks, heads="growing", method=method, pooling="mean", prefix="w1 ")
    results.save_model(tmp_path / "model")
    model = llp.load_model(tmp_path / "model")
    for task, score in zip(tasks, results.scores.query("stage == 3")["score"], strict=True):
        assert (model.predict(task.test)["prediction"] == np.array(task.labels)[task.test.targets]).mean() == score


def test_a_saved_head_grows_further(bert, tmp_path):
    first, second, third = (own_labels(task) for task in TEXTS[:3])
    text_study(bert, [first, second], heads="growing", pooling="mean").save_model(tmp_path / "a")
    later = text_study(tmp_path / "a", [third], heads="growing")
    later.save_model(tmp_path / "b")
    assert later.runs["pooling"].item() == "mean"
    everything = first.labels + second.labels + third.labels
    assert llp.load_model(tmp_path / "b").tasks == {task.name: everything for task in (first, second, third)}


def test_a_label_that_only_test_rows_have_is_refused_before_training(tmp_path):
    task = toy_texts(1, classes=3)
    task = own_labels(replace(task, train=task.train[task.train.targets < 2]))
    with pytest.raises(llp.UserError, match="tests the label 'keywords 1, class 2', but neither it nor an earlier"):
        llp.run_study([TEXTS[0], task], "cnn", heads="growing")
    assert not (tmp_path / "store").exists()


def test_two_spellings_of_a_label_are_pointed_out():
    tasks = [replace(TEXTS[0], labels=("Refund", "card")), replace(TEXTS[1], labels=("refund", "loan"))]
    assert "'Refund', 'refund' are different classes" in Study(tasks, "cnn", heads="growing").notes[0]


def test_a_method_that_equals_fine_tuning_gets_a_warning(caplog):
    results = growing(method=["finetune", "ewc(strength=0)", "er"], epochs=3)
    (warning,) = idle_methods(results)
    assert warning.startswith("EWC scores the same as fine-tuning") and "bare 'ewc'" in warning
    assert warning in caplog.text


def test_a_strength_that_scales_itself_ignores_the_size_of_the_fisher_information():
    for size in (1e-12, 1.0, 1e6):
        model = Classifier(Scale(), [2, 2])
        old, new = (Rows(k, size * np.array([[1, 2]], np.float32), np.array([0])) for k in (0, 1))
        model.heads[0].load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
        context = llp.Context(model, [old], new, {}, np.random.default_rng(0), lr=0.01)
        (method := llp.EWC("auto")).before_task(context)
        model.encoder.w.data += 0.01
        model.encoder.w.grad = torch.zeros(2)
        method.adjust_gradients(context)
        assert model.encoder.w.grad.tolist() == pytest.approx([3 / 17**0.5, 12 / 17**0.5], rel=1e-4)
