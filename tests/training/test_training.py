from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import IMAGE_SETTINGS, IMAGES, TEXT_SETTINGS, TEXTS, identical, image_study, stored, text_study
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, matthews_corrcoef
from torch import nn

import ll_pretrain as llp
from ll_pretrain.core.digests import derive_seed
from ll_pretrain.models.modes import seeded
from ll_pretrain.store.stages import Store
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_cnn
from ll_pretrain.testing.tasks import toy_images
from ll_pretrain.training.learner import section
from ll_pretrain.training.loop import draw_batches
from ll_pretrain.training.trainer import initial_model, task_rows


def dense_net():
    with seeded(0):
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.Tanh())


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        ({}, lambda w: torch.optim.SGD(w, 0.01)),
        ({"momentum": 0.9, "weight_decay": 0.1}, lambda w: torch.optim.SGD(w, 0.01, 0.9, weight_decay=0.1)),
        ({"optimizer": "adam", "weight_decay": 0.1}, lambda w: torch.optim.Adam(w, 0.01, weight_decay=0.1)),
        ({"optimizer": "adamw", "weight_decay": 0.1}, lambda w: torch.optim.AdamW(w, 0.01, weight_decay=0.1)),
        ({"accumulation": 3}, lambda w: torch.optim.SGD(w, 0.01)),
    ],
)
def test_a_stage_equals_a_plain_pytorch_loop(settings, optimizer):
    settings = IMAGE_SETTINGS | settings | {"lr": 0.01, "epochs": 2, "clip": 1.0, "schedule": "linear"}
    stage = Study(IMAGES[:1], dense_net, **settings).runs[0].last
    model, train = initial_model(stage), IMAGES[0].train
    optimizer = optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=8)
    for epoch in range(2):
        for batch in draw_batches(len(train), 8, derive_seed(stage.random_seed, "order", epoch)):
            optimizer.zero_grad()
            logits = model.heads[0](model.encoder([train.inputs[batch]], model.device))
            nn.functional.cross_entropy(logits, torch.tensor(train.targets[batch])).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    torch.testing.assert_close(stored(image_study(IMAGES[:1], dense_net, **settings), 1), dict(model.state_dict()))


@given(st.integers(1, 200), st.integers(2, 40))
def test_an_epoch_holds_every_row_once_and_no_batch_of_one(rows, batch_size):
    batches = draw_batches(rows, batch_size, seed=1)
    assert sorted(np.concatenate(batches)) == list(range(rows))
    assert min(map(len, batches)) >= min(2, rows)
    assert max(map(len, batches)) <= batch_size + 1


def test_every_arm_sees_the_same_batches(bert):
    runs = Study(TEXTS, bert, init=["pretrained", "random"], method=["finetune", "er"], **TEXT_SETTINGS).runs
    assert len({run.last.key for run in runs}) == 4
    assert len({run.last.random_seed for run in runs}) == 1


@pytest.mark.parametrize("method", ["finetune", "ewc"])
def test_a_frozen_encoder_forgets_exactly_nothing(method):
    tasks = [toy_images(k, classes) for k, classes in enumerate([2, 5, 3])]

    class Negative(llp.Method):
        def before_task(self, context):
            context.model.heads[context.current.head].bias.data -= 50  # a zero for an absent class would now win

    results = image_study(tasks, method=[method, Negative()], freeze=True, epochs=10, optimizer="adam")
    assert list(results.summary()["forgetting"]) == [0, 0]
    assert results.summary()["accuracy"].min() > 0.5
    assert identical(section_of(stored(results.select(method=method), 3), "encoder.net."), tiny_cnn().state_dict())


def section_of(tensors, prefix):
    return {name.removeprefix(prefix): w for name, w in tensors.items() if name.startswith(prefix)}


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize("settings", [{"optimizer": "adam"}, {"optimizer": "adamw"}, {"momentum": 0.9}])
def test_an_old_head_is_left_bit_identical(settings, reset):
    results = image_study(weight_decay=0.1, lr=0.01, reset_optimizer=reset, **settings)
    first, last = stored(results, 1), stored(results, 3)
    assert identical(section_of(first, "heads.0."), section_of(last, "heads.0."))
    assert not identical(section_of(first, "encoder."), section_of(last, "encoder."))


def test_the_optimiser_can_carry_on_across_tasks():
    steps = stored(image_study(optimizer="adam", reset_optimizer=False), 3, "optimizer")
    assert (steps["encoder.net.0.weight/step"], steps["heads.2.weight/step"]) == (12, 4)


@pytest.mark.parametrize("rows", [33, 5])
def test_a_resnet_trains_on_awkward_batches(rows):
    results = image_study([toy_images(0, rows=rows)], "resnet18", init="random", image_size=32, batch_size=32, lr=1e-3)
    assert (results.stages["steps"].item(), results.runs["failure"].item()) == (1, "")


def test_other_evaluations_leave_later_weights_unchanged():
    fewer = [replace(task, validation=task.validation[:0], test=task.test[:3]) for task in IMAGES[:3]]
    for method in ("ewc", "er"):
        assert identical(stored(image_study(method=method), 3), stored(image_study(fewer, method=method), 3))


def test_a_study_leaves_the_caller_s_random_numbers_alone():
    before = torch.get_rng_state()
    image_study(init=["pretrained", "random"])
    assert torch.equal(before, torch.get_rng_state())


def test_a_run_that_diverges_is_reported_and_the_others_go_on():
    class Poison(llp.Method):
        def loss(self, context, batch):
            return super().loss(context, batch) * (torch.nan if context.earlier else 1)

    results = image_study(method=[Poison(), "finetune"], seeds=2)
    summary = results.summary().set_index("method")
    assert list(summary["failed"]) == [2, 0]
    assert list(summary["accuracy"].isna()) == [True, False]
    assert results.runs["failure"][0].startswith("on task 2")
    assert image_study(method=[Poison(), "finetune"], seeds=2).trained == 0


def test_early_stopping_keeps_the_best_epoch_by_validation_loss():
    task = IMAGES[0]
    task = replace(task, validation=replace(task.validation, targets=1 - task.validation.targets))  # only gets worse
    settings = {"optimizer": "adam", "lr": 0.01, "reset_optimizer": False}
    stopped, short = (image_study([task], dense_net, **settings, **more) for more in ({"epochs": 9, "patience": 2}, {}))
    assert stopped.stages["steps"].item() == 3 * 4
    for part in ("model", "optimizer"):
        assert identical(stored(stopped, 1, part), stored(short, 1, part))


def test_a_task_scored_by_correlation_is_stopped_by_it():
    settings = {"model": dense_net, "optimizer": "adam", "lr": 0.01, "epochs": 9, "patience": 2}
    by_loss, by_score = (image_study([replace(IMAGES[0], metric=metric)], **settings) for metric in ("accuracy", "mcc"))
    assert by_score.validation_scores["score"].item() == 1  # nothing can beat that, though the loss keeps falling
    assert by_score.stages["steps"].item() < by_loss.stages["steps"].item() == 9 * 4


def test_scores_are_taken_over_the_whole_split():
    task = toy_images(0, held=150)
    noisy = np.where(np.arange(150) < 50, 1, task.test.targets)  # batches then differ in their classes
    task = replace(task, test=replace(task.test, targets=noisy), metric="mcc")
    results = image_study([task], epochs=5)
    predicted = section(Store().predictions(results.stages["key"].item()), "0")["test"].numpy()
    row = results.scores.iloc[0]
    assert 0 < abs(row["score"]) < 1
    assert row["score"] == pytest.approx(matthews_corrcoef(task.test.targets, predicted))
    assert row["f1"] == pytest.approx(f1_score(task.test.targets, predicted))


def test_stored_losses_are_those_of_the_stored_weights(bert):
    results, stage = text_study(bert), Study(TEXTS[:3], bert, **TEXT_SETTINGS).runs[0].last
    model = initial_model(stage).eval()
    model.load_state_dict(stored(results, 3))
    expected = [model.losses([task_rows(stage, k, "test")])[0].mean().item() for k in range(3)]
    assert list(results.scores.query("stage == 3")["loss"]) == pytest.approx(expected, rel=1e-4)


def test_a_shared_head_answers_every_task():
    assert section_of(stored(image_study(heads="shared", method="er"), 3), "heads.").keys() == {"0.weight", "0.bias"}


@pytest.mark.parametrize("method", ["finetune", "ewc", "er"])
def test_bf16_stays_close_to_fp32(bert, method):
    for results in (
        image_study(method=method, lr=0.02, precision=["fp32", "bf16"]),
        text_study(bert, method=method, lr=1e-3, precision=["fp32", "bf16"]),
    ):
        full, half = (results.select(precision=name).scores["loss"].to_numpy() for name in ("fp32", "bf16"))
        assert 0 < np.abs(full - half).max() < 0.05


def test_running_out_of_memory_gives_advice():
    class Greedy(llp.Method):
        def loss(self, context, batch):
            raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(llp.UserError, match="accumulation=2"):
        image_study(method=Greedy())


@pytest.mark.parametrize("method", ["ewc", "er"])
def test_the_shortcuts_for_large_tensors_change_nothing(bert, tmp_path, monkeypatch, method):
    plain = stored(text_study(bert, method=method, optimizer="sgd", accumulation=2), 3)
    monkeypatch.setattr("ll_pretrain.training.learner.LARGE_TABLE", 1)
    monkeypatch.setattr("ll_pretrain.methods.ewc.PIECE", 40)
    results = text_study(bert, method=method, optimizer="sgd", accumulation=2, store=tmp_path / "b")
    torch.testing.assert_close(stored(results, 3, store=tmp_path / "b"), plain)
