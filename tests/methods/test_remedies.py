"""The remedies inside the real loop. Each one's equation is checked by hand in its own notebook."""

import copy

import numpy as np
import pytest
import torch
from helpers import IMAGES, TEXTS, identical, image_study, stored, text_study
from torch import nn

import ll_pretrain as llp
from ll_pretrain.methods.base import Context
from ll_pretrain.methods.rare_labels import ReplayAndLwF
from ll_pretrain.models import adapters
from ll_pretrain.studies import schedule
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import hand_case, tiny_transformer
from ll_pretrain.training.learner import Learner
from ll_pretrain.training.recipe import Recipe
from ll_pretrain.training.trainer import initial_model, task_rows

METHODS = ["joint", "l2sp", "agem", "lwf", "derpp"]


def narrow_net():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 6), nn.ReLU())


def test_each_remedy_lessens_forgetting_of_digits():
    settings = {"init": "random", "seeds": 3, "lr": 0.03, "epochs": 2, "batch_size": 10}
    digits = llp.benchmark("split-digits", length=3)
    plain, *remedied = image_study(
        digits, narrow_net, method=["finetune", "joint", "agem", "lwf", "derpp"], **settings
    ).summary()["forgetting"]
    assert max(remedied) < plain


def test_lwf_adds_nothing_until_the_weights_move():
    study = Study(IMAGES[:2], lambda: nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2)), image_size=8)
    stage, method = study.runs[0].last, llp.LwF()
    first, second = (task_rows(stage, k, "train") for k in range(2))
    method.before_task(context := Context(initial_model(stage).train(), [first], second, {}, np.random.default_rng(0)))
    torch.testing.assert_close(method.loss(context, second), llp.Finetune().loss(context, second))


def test_replay_with_lwf_encodes_its_batch_once_and_adds_nothing_until_the_weights_move():
    study = Study(IMAGES[:2], lambda: nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2)), image_size=8)
    stage = study.runs[0].last
    first, second = (task_rows(stage, k, "train") for k in range(2))
    model = initial_model(stage).train()
    context = Context(model, [first[first.targets == 0]], second, {}, np.random.default_rng(0))
    method = ReplayAndLwF(llp.ER(4))
    method.before_task(context)
    passes = []
    model.encoder.register_forward_hook(lambda *_: passes.append(1))
    loss = method.loss(context, second)
    assert len(passes) == 1
    memory = method.replay.replay(context, 4)  # its one label has no rival, so its loss is 0
    torch.testing.assert_close(loss, model.losses([second, *memory])[0].mean())


def test_l2sp_keeps_the_encoder_nearer_its_start():
    moved = image_study(method=["finetune", "l2sp(strength=5)"], epochs=3).stages.groupby("method")["distance"].sum()
    assert moved["l2sp(strength=5)"] < moved["finetune"] / 3


@pytest.mark.parametrize("settings", [{"method": "l2sp(strength=0)"}, {"method": "lwf(strength=0)"}, {"sam": 1e-12}])
def test_at_no_strength_it_is_fine_tuning(settings):
    """With dropout and BatchNorm, so SAM's second pass must draw as its first did, and leave the statistics alone."""
    torch.testing.assert_close(stored(image_study(**settings), 3), stored(image_study(), 3))


def test_sam_replays_the_same_rows_in_both_passes():
    method = "er(per_class=10)"
    torch.testing.assert_close(stored(image_study(method=method, sam=1e-12), 3), stored(image_study(method=method), 3))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_sam_takes_the_penalty_at_the_worst_point_too(precision):
    """The gradient (-3, 4) and a pull of 2 w, which is nothing at w = 0 and (-0.12, 0.16) at the worst point."""
    context, w = hand_case((6, 8))
    learner = Learner(context, method := llp.L2SP(2), Recipe(optimizer="sgd", sam=0.1, precision=precision))
    method.before_task(context)
    learner.step(context.current, lr=1)
    wrong = np.e / (1 + np.e)
    assert w.tolist() == pytest.approx([6 * wrong + 0.12, -8 * wrong - 0.16], rel=1e-3)


def test_a_gem_leaves_old_heads_and_its_reference_pass_leaves_batchnorm():
    results = image_study(method="agem")
    assert torch.equal(stored(results, 1)["heads.0.weight"], stored(results, 3)["heads.0.weight"])
    assert stored(results, 3)["encoder.net.1.num_batches_tracked"] == results.stages["steps"].sum()


def test_der_keeps_the_logits_of_each_row_from_the_end_of_its_task():
    study = Study(IMAGES[:3], lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 4)), method="derpp", image_size=8)
    stage = study.runs[0].last
    rows, model, method, state = (
        [task_rows(stage, k, "train") for k in range(3)],
        initial_model(stage),
        llp.DERPP(3),
        {},
    )
    snapshots = []
    for task in (1, 2):
        method.before_task(context := Context(model, rows[:task], rows[task], state, np.random.default_rng(task)))
        snapshots.append(copy.deepcopy(model))
        model.encoder.net[1].weight.data += 0.01
    for found, places in method.draw(context, 7):
        drift = method._drift(context, snapshots[found.head]([found])[0], places)
        assert drift.sqrt().max() < 1e-6


@pytest.mark.parametrize("heads", ["per-task", "shared"])
def test_every_method_combines_with_sam_and_lora(bert, heads):
    results = text_study(bert, TEXTS[:2], method=["ewc(rows=4)", "er", *METHODS], sam=0.05, lora=2, heads=heads)
    assert results.summary()["failed"].sum() == 0
    assert results.scores.query("stage == 2 and eval_position == 1")["loss"].nunique() > 4


def test_every_method_forgets_nothing_of_a_frozen_encoder_s_features():
    results = image_study(method=METHODS, freeze=True)
    assert results.stages["distance"].max() == 0


@pytest.mark.parametrize("settings", [*({"method": name} for name in METHODS), {"sam": 0.05}, {"lora": 2}], ids=str)
def test_an_interrupted_stage_resumes_to_the_same_weights(settings, tmp_path, monkeypatch):
    unbroken = stored(image_study(store=tmp_path / "whole", **settings), 3, store=tmp_path / "whole")
    step, steps = Learner.step, iter(range(10**6))

    def dying(*arguments):
        if next(steps) in (2, 7, 12):
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(schedule, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(Learner, "step", dying)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            image_study(**settings)
    assert identical(stored(image_study(**settings), 3), unbroken)


def test_examples_kept_are_counted():
    runs = image_study(method=["finetune", "er(per_class=3)", "agem(per_class=99)", "joint", "lwf"]).runs
    assert list(runs["examples_kept"]) == [0, 12, 64, 64, 0]


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_lora_trains_only_its_adapters_and_the_fast_path_sees_them(kind, tmp_path):
    results = text_study(model := tiny_transformer(tmp_path, kind), lora=2, lr=0.03)
    first, last = stored(results, 1), stored(results, 3)
    changed = {name for name in first if not torch.equal(first[name], last[name])}
    assert changed == {name for name in first if "lora_" in name}

    stage = Study(TEXTS[:3], model, lora=2).runs[0].last
    (net := initial_model(stage).eval()).load_state_dict(last)
    texts = task_rows(stage, 0, "test").inputs
    torch.testing.assert_close(net.encoder([texts], net.device), net.encoder.stock(texts, net.device))


def test_mistakes_get_a_clear_error(monkeypatch):
    for settings, message in [
        ({"method": "sam"}, "is a setting"),
        ({"method": "der++"}, "Did you mean 'derpp'"),
        ({"method": "lwf(temperature=0)"}, "above 0"),
        ({"lora": 2, "freeze": True}, "Choose one"),
        ({"sam": True}, "must be a number"),
        ({"tasks": TEXTS, "model": "cnn", "image_size": None, "lora": 2}, "not for 'cnn'"),
    ]:
        with pytest.raises(llp.UserError, match=message):
            image_study(**settings)
    monkeypatch.setattr(adapters, "find_spec", lambda _name: None)
    with pytest.raises(llp.UserError, match="needs peft"):
        image_study(lora=2)


def test_a_connection_ends_at_both_runs_stored_losses():
    tuned, joint = (image_study(method=name) for name in ("finetune", "joint"))
    path = tuned.landscapes().connection(joint.landscapes(), 2, points=2)
    ends = [
        tuned.scores.query("stage == 2 and eval_position == 2")["loss"].item(),
        joint.scores.query("stage == 3 and eval_position == 2")["loss"].item(),
    ]
    assert list(path["loss"]) == pytest.approx(ends, rel=1e-4)
    with pytest.raises(llp.UserError, match="one finished run"):
        tuned.landscapes().connection(image_study(seeds=[2]).landscapes())
