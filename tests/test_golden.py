"""A stored stage stands for as long as TRAINING_VERSION does, so training must not change under one version.

If this fails after a deliberate change: raise TRAINING_VERSION, and run this file to print the new values.
"""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import image_study, text_study
from safetensors.torch import load_file, save_file
from torch import nn

from ll_pretrain.models.tiny import tiny_transformer
from ll_pretrain.training.stage import TRAINING_VERSION

GOLDEN = {1: {"image": [0.18833, 0.187806, 0.097587], "text": [0.716212, 0.713318, 0.679474]}}


def fixed(tensors):
    """Values that do not depend on how a library's release initialises its layers."""
    rng = np.random.default_rng(0)
    return {
        name: torch.tensor(rng.normal(w.ndim == 1 and name.endswith("weight"), 0.2, w.shape), dtype=w.dtype)
        for name, w in sorted(tensors.items())
    }


def image_net():
    net = nn.Sequential(nn.Conv2d(3, 4, 3, 2, bias=False), nn.BatchNorm2d(4), nn.Tanh())
    net.load_state_dict(fixed(dict(net.named_parameters())), strict=False)
    return net


def final_losses(folder):
    model = tiny_transformer(folder)
    save_file(fixed(load_file(model / "model.safetensors")), model / "model.safetensors", {"format": "pt"})
    grid = {"method": ["finetune", "ewc(strength=10)", "er"], "store": folder / "store"}
    studies = {"image": image_study(model=image_net, **grid), "text": text_study(model, **grid)}
    return {
        name: list(found.scores.query("stage == 3 and eval_position == 1")["loss"]) for name, found in studies.items()
    }


def test_training_has_not_changed_within_its_version(tmp_path):
    assert final_losses(tmp_path) == {name: pytest.approx(v, rel=1e-3) for name, v in GOLDEN[TRAINING_VERSION].items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print({TRAINING_VERSION: {kind: np.round(v, 6).tolist() for kind, v in final_losses(Path(name)).items()}})
