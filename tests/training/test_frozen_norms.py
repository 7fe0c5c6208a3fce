"""BatchNorm layers that a user froze keep their statistics."""

from functools import partial

import pytest
import torch
from helpers import IMAGES, image_study, stored
from torch import nn

import ll_pretrain as llp
from ll_pretrain.methods.base import Context
from ll_pretrain.models.custom import CustomNet
from ll_pretrain.studies.plan import Study
from ll_pretrain.training.trainer import initial_model, task_rows


class Loaded(nn.Sequential):
    """Like a Hugging Face model, which is loaded in eval mode."""

    from_pretrained = None


class Holding(nn.Sequential):
    def train(self, mode=True):
        return super().train(False)


def net(freeze, block=nn.Sequential, affine=True):
    made = nn.Sequential(block(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4, affine=affine)), nn.Conv2d(4, 4, 1))
    freeze(made.append(nn.BatchNorm2d(4)))
    return made


def moved(results):
    """Whether the statistics of the first and of the second BatchNorm moved."""
    return [bool(stored(results, 2)[f"encoder.net.{name}.running_mean"].any()) for name in ("0.1", "2")]


FROZEN = {
    "the layer in eval mode": partial(net, lambda n: n[0][1].eval()),
    "its block in eval mode": partial(net, lambda n: n[0].eval()),
    "no gradients": partial(net, lambda n: n[0][1].requires_grad_(False)),
    "no gradients, in a net in eval mode": partial(net, lambda n: n.eval()[0].requires_grad_(False)),
    "no weights, in a block with no gradients": partial(net, lambda n: n[0].requires_grad_(False), affine=False),
}
FREE = {
    "nothing frozen": partial(net, lambda n: n),
    "the whole net in eval mode": partial(net, lambda n: n.eval()),
    "a part that was loaded in eval mode": partial(net, lambda n: n[0].eval(), Loaded),
}


@pytest.mark.parametrize("case", [*FROZEN, *FREE])
def test_only_frozen_layers_keep_their_statistics(case):
    assert moved(image_study(IMAGES[:2], (FROZEN | FREE)[case], method="er")) == [case in FREE, True]


def test_lora_freezes_no_statistics_but_the_user_s():
    assert moved(image_study(IMAGES[:2], FROZEN["no gradients"], lora=2)) == [False, True]


def test_lwf_s_teacher_holds_them_too_so_it_starts_in_agreement():
    stage = Study(IMAGES[:2], FROZEN["no gradients"], image_size=8, seeds=1).runs[0].last
    first, second = (task_rows(stage, k, "train") for k in (0, 1))
    context, lwf = Context(initial_model(stage).train(), [first], second, {}, None), llp.LwF(strength=100)
    lwf.before_task(context)
    torch.testing.assert_close(lwf.loss(context, second), llp.Finetune().loss(context, second), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "freeze", "trained"),
    [
        (FROZEN["no gradients"], False, 2),
        (FROZEN["no gradients"], True, 0),
        (FREE["the whole net in eval mode"], False, 0),
        (partial(net, lambda n: n[0].requires_grad_(False), Holding), False, 0),
    ],
)
def test_only_stored_stages_whose_frozen_statistics_moved_are_trained_again(monkeypatch, model, freeze, trained):
    with monkeypatch.context() as earlier:
        earlier.setattr(CustomNet, "held_layers", [])
        image_study(IMAGES[:2], model, freeze=freeze)
    assert image_study(IMAGES[:2], model, freeze=freeze).trained == trained


def test_a_batch_of_one_row_will_do_if_every_batchnorm_is_frozen():
    frozen = partial(net, lambda n: [layer.eval() for layer in (n[0][1], n[2])])
    assert moved(image_study(IMAGES[:2], frozen, batch_size=1, lr=1e-3)) == [False, False]
