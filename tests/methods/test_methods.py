from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import IMAGES, identical, image_study, stored, text_study
from torch import nn

import ll_pretrain as llp
from ll_pretrain.methods.ewc import fisher_diagonal
from ll_pretrain.methods.registry import find_method
from ll_pretrain.models.classifier import Classifier
from ll_pretrain.models.modes import evaluating, seeded
from ll_pretrain.models.network import Encoder, Rows
from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.testing.tasks import toy_texts
from ll_pretrain.training.learner import Learner
from ll_pretrain.training.recipe import Recipe


class Linear(Encoder):
    """Features W x, where W starts as the identity."""

    width = 3

    def __init__(self):
        super().__init__()
        self.W = nn.Parameter(torch.eye(3))

    def forward(self, parts, device):
        return torch.from_numpy(np.concatenate(parts)) @ self.W.T


def linear_problem(tasks=3):
    rng = np.random.default_rng(0)
    with seeded(0):
        model = Classifier(Linear(), [2] * tasks)
    return model, [Rows(k, rng.normal(size=(8, 3)).astype("f"), np.arange(8) % 2) for k in range(tasks)]


@pytest.mark.parametrize("kind", ["empirical", "exact", "sampled"])
def test_the_fisher_of_a_logistic_model_equals_its_closed_form(kind):
    model, (rows,) = linear_problem(1)
    x, y, p = torch.tensor(rows.inputs), torch.tensor(rows.targets), model([rows])[0].softmax(1)[:, 1].detach()
    expected = (((y - p) ** 2 if kind == "empirical" else p * (1 - p))[:, None] * x**2).mean(0).expand(2, 3)
    repeated = rows[np.tile(np.arange(8), 200 if kind == "sampled" else 1)]
    F = fisher_diagonal(model, {"w": model.heads[0].weight}, repeated, kind, np.random.default_rng(0))
    torch.testing.assert_close(F["w"], expected, rtol=0.1 if kind == "sampled" else 1e-5, atol=0)


def test_the_fisher_does_not_depend_on_the_batch_size():
    # Too small a step to change a float, so that only the batch size differs.
    fishers = [
        stored(image_study(IMAGES[:2], dense_net, method="ewc", lr=1e-30, batch_size=size), 2, "method")
        for size in (1, 3, 8)
    ]
    assert fishers[0]
    assert identical(fishers[0], fishers[1])
    assert identical(fishers[0], fishers[2])


def dense_net():
    with seeded(0):
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 4))


@pytest.mark.parametrize("kind", ["empirical", "exact"])
def test_a_transformer_s_fisher_is_the_mean_of_its_squared_gradients(bert, kind):
    task = toy_texts(0, classes=3, rows=9, pair=True)
    blueprint = find_blueprint(bert, task)
    model = Classifier(blueprint.build("pretrained", 1, 128), [3])
    rows, weights = Rows(0, blueprint.prepare(task.train.inputs, 128), task.train.targets), model.trainable(0)
    expected = {name: torch.zeros_like(w) for name, w in weights.items()}
    with evaluating(model):
        for text, target in zip(rows.inputs, rows.targets, strict=True):
            log_p = model.heads[0](model.encoder.stock([text], model.device))[0].log_softmax(0)
            for y, q in enumerate(log_p.exp().detach() if kind == "exact" else torch.eye(3)[target]):
                for name, g in zip(
                    weights, torch.autograd.grad(log_p[y], list(weights.values()), retain_graph=True), strict=True
                ):
                    expected[name] += q * g**2 / len(rows)
    F = fisher_diagonal(model, weights, rows, kind, np.random.default_rng(0))
    torch.testing.assert_close(F, expected, rtol=1e-3, atol=1e-7)
    assert model.training


def test_ewc_steps_down_the_sum_of_each_task_s_own_quadratic():
    model, tasks = linear_problem()
    W, ewc, state, terms = model.encoder.W, llp.EWC(strength=7), {}, []
    for k in (1, 2):
        F = fisher_diagonal(model, {"W": W}, tasks[k - 1], "empirical", np.random.default_rng(0))["W"]
        terms.append((F, W.detach().clone()))
        context = llp.Context(model, tasks[:k], tasks[k], state, np.random.default_rng(0))
        ewc.before_task(context)
        W.data += torch.linspace(-k, k, 9).view(3, 3)
    loss = model.losses([tasks[2]])[0].mean() + sum(7 / 2 * (F * (W - old) ** 2).sum() for F, old in terms)
    expected = W - 0.1 * torch.autograd.grad(loss, W)[0]
    Learner(context, ewc, Recipe(optimizer="sgd")).step(tasks[2], lr=0.1)
    torch.testing.assert_close(W, expected)


def test_under_sgd_no_strength_pulls_a_weight_past_its_old_value():
    model, tasks = linear_problem()
    ewc, context = llp.EWC(1e12), llp.Context(model, tasks[:1], tasks[1], {}, np.random.default_rng(0), sgd_lr=0.1)
    ewc.before_task(context)
    W = model.encoder.W
    W.data, W.grad = W.data + 1, torch.zeros(3, 3)
    ewc.adjust_gradients(context)
    torch.testing.assert_close(W - 0.1 * W.grad, torch.eye(3))
    assert image_study(method=llp.EWC(1e12)).runs["failure"].item() == ""


def test_ewc_of_strength_0_is_finetuning(bert):
    for study in (image_study, lambda **settings: text_study(bert, **settings)):
        assert identical(stored(study(method=llp.EWC(strength=0)), 3), stored(study(), 3))


def test_ewc_protects_the_first_task_during_the_second():
    held, free = (
        image_study(method=method, optimizer="adam", lr=0.01, epochs=4) for method in (llp.EWC(1e6), "finetune")
    )
    F = {name.removeprefix("fisher/"): f for name, f in stored(held, 2, "method").items() if name.startswith("fisher/")}

    def drift(results):
        before, after = stored(results, 1), stored(results, 2)
        return sum((F[name] * (after[name] - before[name]) ** 2).sum() for name in F)

    assert drift(held) < drift(free) / 20


@pytest.mark.parametrize("method", ["finetune", "er", "ewc"])
def test_ewc_s_state_and_replay_s_steps_do_not_grow(method):
    results = image_study(IMAGES, method=method)
    assert list(results.stages["steps"]) == [4] * 4
    sizes = [sum(t.numel() for t in stored(results, stage, "method").values()) for stage in (2, 4)]
    assert sizes[1] == sizes[0] * (3 if method == "er" else 1)


def test_replay_keeps_one_row_a_class_a_task():
    memory = stored(image_study(method="er"), 3, "method")["memory"].tolist()
    assert sorted((task, IMAGES[task].train.targets[row]) for task, row in memory) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_each_replayed_row_goes_to_its_own_head():
    model, tasks = linear_problem()
    er, state = llp.ER(per_class=4), {}
    for k in (1, 2):
        er.before_task(context := llp.Context(model, tasks[:k], tasks[k], state, np.random.default_rng(0)))
    first, second, third = (
        nn.functional.cross_entropy(model.heads[t.head](torch.tensor(t.inputs)), torch.tensor(t.targets)) for t in tasks
    )
    torch.testing.assert_close(er.loss(context, tasks[2][np.tile(np.arange(8), 2)]), third + (first + second) / 2)


def test_replay_mixes_short_rows_with_long_pairs_and_a_memory_larger_than_the_task(bert):
    tasks = [toy_texts(0, words=1), toy_texts(1, words=130, pair=True)]
    results = text_study(bert, tasks, method=llp.ER(per_class=1000), max_length=256)
    assert list(results.stages["steps"]) == [4, 4]
    assert len(stored(results, 2, "method")["memory"]) == len(tasks[0].train)


def test_a_user_s_method_gets_its_state_back():
    @dataclass
    class Counting(llp.Method):
        def adjust_gradients(self, context):
            context.state["steps"] = context.state.get("steps", torch.tensor(0)) + 1

    assert stored(image_study(method=Counting()), 3, "method")["steps"] == 12


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"after_task": lambda self, context: setattr(self, "anchor", 1)}, r"context\.state"),
        (
            {"__init__": lambda self: setattr(self, "old", []), "after_task": lambda self, _: self.old.append(1)},
            "self.old",
        ),
        ({"adjust_gradient": lambda self, context: None}, "Did you mean 'adjust_gradients'"),
        ({"loss": lambda self, context, batch: None}, "tensor of one number"),
    ],
)
def test_a_method_that_would_not_do_what_its_author_meant_is_refused(members, message):
    with pytest.raises(llp.UserError, match=message):
        image_study(method=type("Mine", (llp.Method,), members))


def test_a_method_may_use_numpy_s_global_generator(tmp_path):
    class Noisy(llp.Method):
        def loss(self, context, batch):
            return np.random.rand() * super().loss(context, batch)

    assert image_study(method=Noisy()).scores.equals(image_study(method=Noisy(), store=tmp_path / "b").scores)


def test_methods_are_named_with_their_settings():
    assert find_method("EWC(strength=1e3, fisher=exact)") == llp.EWC(1000, fisher="exact")
    assert [find_method(m).label for m in ("ewc", llp.ER(5))] == ["ewc", "er(per_class=5)"]
