"""A subclass of any method has its hooks called on every task."""

import pytest
import torch
from helpers import CLASSIFIER_METHODS, IMAGES, identical, image_study, stored

import ll_pretrain as llp
from ll_pretrain.methods.base import HOOKS


def noting(parent, hooks=HOOKS, **members):
    """A subclass that does as its parent, and notes in its state which hook ran on which task."""

    def make(hook):
        def call(self, context, *batch):
            context.state[f"seen/{hook}/{len(context.earlier)}"] = torch.ones(1)
            return getattr(parent, hook)(self, context, *batch)

        return call

    return type("Noting", (parent,), {hook: make(hook) for hook in hooks} | members)


def seen(results):
    return {name.removeprefix("seen/") for name in stored(results, 2, "method") if name.startswith("seen/")}


@pytest.mark.parametrize("parent", CLASSIFIER_METHODS.values())
def test_every_hook_is_called_on_every_task_and_the_parent_trains_as_ever(parent, caplog):
    results = image_study(IMAGES[:2], method=noting(parent))
    hooks = HOOKS if parent.takes_steps else ("before_task", "after_task")
    assert seen(results) == {f"{hook}/{task}" for hook in hooks for task in (0, 1)}
    assert identical(stored(results, 2), stored(image_study(IMAGES[:2], method=parent), 2))
    assert not caplog.messages


@pytest.mark.parametrize("hook", HOOKS)
def test_one_hook_is_enough_also_from_a_grandparent(hook):
    grandchild = type("Grandchild", (noting(llp.ER, [hook]),), {})
    assert seen(image_study(IMAGES[:2], method=grandchild)) == {f"{hook}/0", f"{hook}/1"}


def test_a_class_that_opts_out_or_adds_no_hook_shares_the_first_stage():
    image_study(IMAGES[:2])
    results = image_study(IMAGES[:2], method=noting(llp.ER, acts_on_first_task=False))
    assert (results.trained, seen(results)) == (1, {f"{hook}/1" for hook in HOOKS})
    assert image_study(IMAGES[:2], method=noting(llp.ER, [])).trained == 1
    assert image_study(IMAGES[:2], method=["agem", "derpp"]).trained == 2


def test_a_stored_run_that_missed_its_first_hook_is_trained_again(monkeypatch):
    method = noting(llp.ER, ["after_task"])
    with monkeypatch.context() as earlier:
        earlier.setattr("ll_pretrain.training.stage.added_hooks", lambda _: [])
        assert seen(image_study(IMAGES[:2], method=method)) == {"after_task/1"}
    assert seen(image_study(IMAGES[:2], method=method)) == {"after_task/0", "after_task/1"}


def test_hooks_that_count_on_an_earlier_task_train_as_if_the_class_had_opted_out(caplog):
    class Needy(llp.ER):
        def before_task(self, context):
            context.state["half done"] = torch.ones(1)
            super().before_task(context)
            self.last = context.earlier[-1]

        def loss(self, context, batch):
            now = context.model.losses([batch])[0].mean()  # moves BatchNorm's statistics, and draws for dropout
            return now + torch.cat(context.model.losses(self.replay(context, 4))).mean()

        def adjust_gradients(self, context):
            for weight in context.model.encoder.parameters():
                weight.grad *= 0.5
                weight.grad /= 1 / len(context.earlier)

    results, opted_out = (image_study(method=m) for m in (Needy, type("Out", (Needy,), {"acts_on_first_task": False})))
    assert identical(stored(results, 3), stored(opted_out, 3))
    assert not stored(results, 1, "method")
    assert [message.split()[0] for message in caplog.messages] == [f"Needy.{hook}" for hook in HOOKS[:3]]


@pytest.mark.parametrize(
    ("error", "tasks", "raised"), [(KeyError("a slip"), 2, KeyError), (RuntimeError("out of memory"), 1, llp.UserError)]
)
def test_a_real_failure_in_a_hook_is_not_hidden(error, tasks, raised):
    class Broken(llp.ER):
        def loss(self, context, batch):
            raise error

    with pytest.raises(raised):
        image_study(IMAGES[:tasks], method=Broken)


@pytest.mark.parametrize("sam", [None, 0.05])
def test_after_step_sees_each_step_once_with_the_moved_weights_and_their_gradient(sam):
    class Stepwise(llp.Method):
        def before_task(self, context):
            self.weight = context.model.heads[0].weight
            context.state |= {"expected": self.weight.detach().clone(), "steps": torch.zeros(())}

        def after_step(self, context):
            context.state["expected"] -= 0.1 * self.weight.grad
            context.state["steps"] += 1
            torch.testing.assert_close(self.weight.detach(), context.state["expected"])

    assert stored(image_study(IMAGES[:1], method=Stepwise, sam=sam, accumulation=2), 1, "method")["steps"] == 4


def test_after_step_can_change_the_weights():
    class Clipped(llp.Method):
        @torch.no_grad()
        def after_step(self, context):
            for weight in context.model.parameters():
                weight.clamp_(-0.01, 0.01)

    assert stored(image_study(IMAGES[:1], method=Clipped), 1)["heads.0.weight"].abs().max() == 0.01
