"""A mixture of experts is trained on the loss that TRL trains it on, and scored without its balancing loss."""

from copy import deepcopy

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from ll_pretrain.data.texts import Texts, text_split
from ll_pretrain.models.language import LanguageModel
from ll_pretrain.models.resolver import find_language_model
from ll_pretrain.testing.models import tiny_language_model
from ll_pretrain.training.loop import evaluate
from ll_pretrain.training.recipe import Recipe

MIXTURES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 8},
    "granitemoe": {"num_local_experts": 4, "logits_scaling": 4.0},  # which the lean loss cannot compute
}
PAIRS = [{"prompt": "w1 w2 w3", "completion": " w4"}, {"prompt": "w9", "completion": " w8 w7 w6 w5 w4 w3 w2 w1"}]


def mixture(parent, family):
    folder = tiny_language_model(parent, family, num_experts_per_tok=2, router_aux_loss_coef=0.5, **MIXTURES[family])
    blueprint, split = find_language_model(folder), text_split(PAIRS)
    rows = blueprint.rows(Texts("t", (), split, split, split), split, 32, 0, split.targets)
    return folder, LanguageModel(blueprint.build("pretrained", 0, 32)).train(), rows


def as_one_batch(rows):
    ids = pad_sequence([torch.tensor(window.ids).long() for window in rows.inputs], batch_first=True)
    scored = pad_sequence([torch.tensor(window.scored) for window in rows.inputs], batch_first=True)
    mask = pad_sequence([torch.ones(len(window.ids), dtype=torch.long) for window in rows.inputs], batch_first=True)
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(~scored, -100)}


@pytest.mark.parametrize("family", MIXTURES)
def test_training_has_transformers_balancing_loss_and_scoring_has_not(family, tmp_path):
    folder, model, rows = mixture(tmp_path, family)
    net = AutoModelForCausalLM.from_pretrained(folder).train()
    theirs = net(**as_one_batch(rows), output_router_logits=True).loss
    ours = model.losses([rows])[0].mean()
    (theirs + ours).backward()
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    for w, reference in zip(model.encoder.net.parameters(), net.parameters(), strict=True):
        assert torch.allclose(w.grad, reference.grad, atol=2e-5, rtol=1e-3)

    plain = net(**as_one_batch(rows)).loss.item()
    assert plain < ours.item() - 0.5
    assert evaluate(model, rows, Recipe()).loss == pytest.approx(plain, abs=1e-5)
    assert model.eval().losses([rows])[0].mean().item() == pytest.approx(plain, abs=1e-5)


def test_a_divergence_from_a_teacher_has_none(tmp_path):
    _, model, rows = mixture(tmp_path, "mixtral")
    own, drift = model.losses([rows, rows], teachers=[None, deepcopy(model).eval()])
    assert torch.allclose(own, model.losses([rows])[0]) and drift.abs().max() < 1e-5
