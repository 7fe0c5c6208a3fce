"""A stored stage stands for as long as TRAINING_VERSION does, so training must not change under one version.

After adding a method or a setting, add a case and run this file, which records the values that are missing.
After a deliberate change to training, raise TRAINING_VERSION and run it. It never replaces a value.

    PYTHONPATH=tests python tests/stored/test_golden.py
"""

import inspect
import json
import shutil
import tempfile
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
import torch
from helpers import DIALECTS, FIXTURES, IMAGES, image_study, language_study, text_study
from safetensors.torch import load_file, save_file
from sentence_encoders import with_modules
from torch import nn

import ll_pretrain as llp
from ll_pretrain.methods.ewc import FISHER_KINDS
from ll_pretrain.methods.registry import METHODS, find_method
from ll_pretrain.models.blueprint import INITS
from ll_pretrain.testing.models import tiny_language_model, tiny_transformer
from ll_pretrain.testing.tasks import own_labels
from ll_pretrain.training import recipe
from ll_pretrain.training.stage import TRAINING_VERSION

GOLDEN = FIXTURES / "golden.json"
TOLERANCE = 2e-4  # relative. The nets are smooth and the runs short, so rounding stays far below it.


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


def pooled_net():
    return nn.Sequential(image_net(), nn.AdaptiveAvgPool2d(2))


class PrecisionProbe(nn.Module):
    """Half precision rounds differently on each processor. This net computes in full, and shows what was asked for."""

    def __init__(self):
        super().__init__()
        self.net = image_net()

    def forward(self, x):
        asked = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        with torch.autocast("cpu", enabled=False):
            return self.net(x) * {torch.float32: 1.0, torch.bfloat16: 0.8, torch.float16: 0.6}[asked]


def contradicted(task):
    """The validation loss rises as the task is learned."""
    return replace(task, validation=replace(task.validation, targets=1 - task.validation.targets))


# A case is an earlier case, and the one thing that it changes.
ROOTS = {
    "image": {"model": image_net},
    "pooled": {"model": pooled_net},
    "probe": {"model": PrecisionProbe},
    "new labels": {"model": image_net, "tasks": [own_labels(task) for task in IMAGES[:3]]},
    "overfitting": {"model": image_net, "tasks": [contradicted(task) for task in IMAGES[:3]], "epochs": 3},
    "text": {"model": "transformer"},
    "language": {"model": "language model", "lr": 0.02},
    "words": {"model": "cnn(width=4, embedding=4)", "lr": 0.03, "epochs": 1, "precision": "fp32"},
}
CHANGES = {
    "ewc": ("image", {"method": "ewc(strength=10)"}),
    "ewc strength": ("ewc", {"method": "ewc(strength=1000)"}),
    "ewc rows": ("ewc strength", {"method": "ewc(strength=1000, rows=2)"}),
    "ewc sampled": ("ewc strength", {"method": "ewc(strength=1000, fisher=sampled)"}),
    "ewc exact": ("ewc strength", {"method": "ewc(strength=1000, fisher=exact)"}),
    "er": ("image", {"method": "er"}),
    "er per_class": ("er", {"method": "er(per_class=5)"}),
    "joint": ("image", {"method": "joint"}),
    "l2sp": ("image", {"method": "l2sp(strength=0.5)"}),
    "l2sp strength": ("l2sp", {"method": "l2sp(strength=100)"}),
    "agem": ("image", {"method": "agem"}),
    "agem per_class": ("agem", {"method": "agem(per_class=5)"}),
    "agem rows": ("agem", {"method": "agem(rows=1)"}),
    "lwf": ("image", {"method": "lwf"}),
    "lwf strength": ("lwf", {"method": "lwf(strength=10)"}),
    "lwf temperature": ("lwf strength", {"method": "lwf(strength=10, temperature=0.3)"}),
    "derpp": ("image", {"method": "derpp"}),
    "derpp per_class": ("derpp", {"method": "derpp(per_class=5)"}),
    "derpp alpha": ("derpp", {"method": "derpp(alpha=1)"}),
    "derpp beta": ("derpp", {"method": "derpp(beta=2)"}),
    "random": ("image", {"init": "random"}),
    "shuffled": ("image", {"init": "shuffled"}),
    "shared head": ("image", {"heads": "shared"}),
    "lwf on a shared head": ("shared head", {"method": "lwf"}),
    "growing head": ("new labels", {"heads": "growing"}),
    **{f"{name} on a growing head": ("growing head", {"method": name}) for name in ("er", "derpp", "lwf", "er-ace")},
    "ewc auto": ("growing head", {"method": "ewc(strength=auto)"}),
    "er-ace per_class": ("er-ace on a growing head", {"method": "er-ace(per_class=1)"}),
    "ncm": ("growing head", {"method": "ncm"}),
    "lda": ("growing head", {"method": "lda(shrinkage=0.9)"}),
    "lda shrinkage": ("lda", {"method": "lda(shrinkage=0.5)"}),
    "ranpac": ("growing head", {"method": "ranpac(features=8)"}),
    "ranpac features": ("ranpac", {"method": "ranpac(features=12)"}),
    "ranpac ridge": ("ranpac", {"method": "ranpac(features=8, ridge=5)"}),
    "average": ("image", {"method": "average"}),
    "average share": ("average", {"method": "average(share=0.2)"}),
    **{f"language {name}": ("language", {"method": name}) for name in ("er", "ewc(strength=auto, rows=8)")},
    **{name: ("language", {"method": f"{name}(strength=5, samples=16, length=8)"}) for name in ("kl", "self-replay")},
    **{
        f"{name} {setting}": (name, {"method": f"{name}(strength={strength}, samples={samples}, length={length})"})
        for name in ("kl", "self-replay")
        for setting, (strength, samples, length) in {
            "strength": (0.5, 16, 8),
            "samples": (5, 1, 8),
            "length": (5, 16, 1),
        }.items()
    },
    "pooling": ("text", {"pooling": "mean"}),
    "pooling last": ("text", {"pooling": "last"}),
    "pooling own": ("pooling", {"pooling": "own"}),
    "prefix": ("text", {"prefix": "w1 w2 "}),
    "epochs": ("image", {"epochs": 2}),
    "lr": ("image", {"lr": 0.03}),
    "batch_size": ("image", {"batch_size": 5}),
    "momentum": ("image", {"momentum": 0.5}),
    "weight_decay": ("lr", {"weight_decay": 0.5}),
    "adam": ("weight_decay", {"optimizer": "adam"}),
    "adamw": ("adam", {"optimizer": "adamw"}),
    "reset_optimizer": ("adamw", {"reset_optimizer": False}),
    "schedule": ("image", {"schedule": "linear"}),
    "clip": ("image", {"clip": 0.3}),
    "freeze": ("image", {"freeze": True}),
    "accumulation": ("image", {"accumulation": 4}),
    "sam": ("image", {"sam": 0.3}),
    "sam with replay": ("sam", {"method": "er"}),
    "lora": ("image", {"lora": 2}),
    "lora rank": ("lora", {"lora": 3}),
    "image_size": ("pooled", {"image_size": 12}),
    "bf16": ("probe", {"precision": "bf16"}),
    "fp16": ("probe", {"precision": "fp16"}),
    "text ewc": ("text", {"method": "ewc(strength=10)"}),
    "text er": ("text", {"method": "er"}),
    "text lwf": ("text", {"method": "lwf(strength=10)"}),
    "text sam": ("text", {"sam": 0.3}),
    "text lora": ("text", {"lora": 2}),
    "text sgd": ("text", {"optimizer": "sgd"}),
    "max_length": ("text", {"max_length": 6}),
    "bucket": ("text", {"bucket": True}),
    "embedding_lr": ("words", {"embedding_lr": 0.1}),
    "patience": ("overfitting", {"patience": 1}),
    "keep_best": ("patience", {"keep_best": False}),
}


def arguments(case):
    return ROOTS[case] if case in ROOTS else arguments(CHANGES[case][0]) | CHANGES[case][1]


def fixed_transformer(folder):
    model = tiny_transformer(folder)
    save_file(fixed(load_file(model / "model.safetensors")), model / "model.safetensors", {"format": "pt"})
    return model


@cache
def normalising(transformer):
    return with_modules(shutil.copytree(transformer, transformer.parent / "normalising"), "mean_tokens", ["Normalize"])


@cache
def fixed_language_model(folder):
    model = tiny_language_model(folder, chat=False)
    save_file(fixed(load_file(model / "model.safetensors")), model / "model.safetensors", {"format": "pt"})
    return model


def measure(case, transformer, store):
    """Each task's test loss after the last, and how far the last moved the encoder."""
    given = arguments(case) | {"store": store}
    if given["model"] == "language model":
        results = language_study(tasks=DIALECTS[:3], **given | {"model": fixed_language_model(transformer.parent)})
        return list(results.scores.query("stage == 3")["loss"])
    if given["model"] == "transformer":
        given["model"] = normalising(transformer) if given.get("pooling") == "own" else transformer
    results = text_study(**given) if isinstance(given["model"], str | Path) else image_study(**given)
    losses, distance = results.scores.query("stage == 3")["loss"], results.stages.query("stage == 3")["distance"]
    # The bias of attention's keys has no gradient but rounding errors, which Adam turns into steps.
    return list(losses) if isinstance(given["model"], Path) else [*losses, *distance]


def recorded():
    return json.loads(GOLDEN.read_text())[str(TRAINING_VERSION)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("golden")


@pytest.fixture(scope="module")
def transformer(folder):
    return fixed_transformer(folder)


@pytest.mark.parametrize("case", [*ROOTS, *CHANGES])
def test_training_has_not_changed_within_its_version(case, transformer, folder):
    assert measure(case, transformer, folder / "store") == pytest.approx(recorded()[case], rel=TOLERANCE)


@pytest.mark.parametrize("case", CHANGES)
def test_a_case_would_fail_if_its_change_were_ignored(case):
    plain, change = CHANGES[case]
    assert len(change) == 1
    assert recorded()[plain] != pytest.approx(recorded()[case], rel=20 * TOLERANCE)


def test_every_setting_and_each_of_its_choices_has_a_case():
    changed = [pair for _, change in CHANGES.values() for pair in change.items()]
    assert set(recipe.SETTINGS) <= {name for name, _ in changed}
    literals = [field for field in fields(recipe.Recipe) if get_origin(field.type) is Literal]
    choices = {field.name: get_args(field.type) for field in literals} | {"init": INITS}
    assert {"optimizer", "schedule", "precision", "pooling"} <= choices.keys()
    usual = {("schedule", "constant"), ("precision", "fp32"), ("init", "pretrained"), ("pooling", "first")}
    assert {(name, value) for name, values in choices.items() for value in values} <= {*changed, *usual}


def test_every_method_and_each_of_its_settings_has_a_case():
    steps = [
        [find_method(arguments(name).get("method", "finetune")) for name in (plain, case)]
        for case, (plain, _) in CHANGES.items()
    ]
    public = {kind for kind in (getattr(llp, name) for name in llp.__all__) if inspect.isclass(kind)}
    kinds = {*METHODS.values(), *(kind for kind in public if issubclass(kind, llp.Method))} - {llp.Method, llp.Finetune}
    assert kinds <= {type(after) for before, after in steps if before == llp.Finetune()}

    varied = set()
    for before, after in (step for step in steps if type(step[0]) is type(step[1])):
        names = [name for name in inspect.signature(type(after)).parameters if vars(before)[name] != vars(after)[name]]
        varied |= {(type(after), *names)}
    assert {(kind, name) for kind in kinds for name in inspect.signature(kind).parameters} <= varied
    assert set(FISHER_KINDS) <= {after.fisher for _, after in steps if isinstance(after, llp.EWC)}


if __name__ == "__main__":
    versions = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    values = versions.setdefault(str(TRAINING_VERSION), {})
    with tempfile.TemporaryDirectory() as name:
        model = fixed_transformer(Path(name))
        for case in (case for case in (*ROOTS, *CHANGES) if case not in values):
            values[case] = [float(f"{value:.7g}") for value in measure(case, model, Path(name, "store"))]
    GOLDEN.write_text(json.dumps(versions).replace("], ", "],\n") + "\n")
