"""Small studies, and ways to look inside them."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import torch

import ll_pretrain as llp
from ll_pretrain.methods.registry import METHODS
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.models import tiny_cnn
from ll_pretrain.testing.tasks import toy_images, toy_language, toy_texts
from ll_pretrain.training.learner import section

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
FORMAT_1 = FIXTURES / "format-1"
RELEASED_REPORT = FIXTURES / "0.1.0/report"  # its quickstart at smoke scale, with 2 seeds
CLASSIFIER_METHODS = {name: kind for name, kind in METHODS.items() if "samples" not in kind.needs}
IMAGES = [toy_images(k) for k in range(4)]
TEXTS = [toy_texts(k) for k in range(4)]
DIALECTS = [toy_language(k) for k in range(4)]
IMAGE_SETTINGS = {"seeds": 1, "lr": 0.1, "batch_size": 8, "image_size": 8, "precision": "fp32"}
TEXT_SETTINGS = {"seeds": 1, "lr": 3e-3, "batch_size": 8, "precision": "fp32"}


def image_study(tasks=IMAGES[:3], model=tiny_cnn, **settings):
    return llp.run_study(tasks, model, **IMAGE_SETTINGS | settings)


def text_study(model, tasks=TEXTS[:3], **settings):
    return llp.run_study(tasks, model, **TEXT_SETTINGS | settings)


def language_study(model, tasks=DIALECTS[:2], **settings):
    return llp.run_study(tasks, model, **{"seeds": 1, "lr": 0.01} | settings)


def stored(results, stage, part="model", store=None):
    """The tensors of a one-run study after `stage`."""
    (key,) = results.stages.query("stage == @stage")["key"]
    return section(Store(store).weights(key, Store(store).record(key).weights_digest), part)


def uncalibrated(folder):
    """The saved model, with the plain softmax of its logits for a confidence."""
    model = llp.load_model(folder)
    manifest = model._model.manifest
    model._model.manifest = replace(manifest, heads=[replace(head, calibration=None) for head in manifest.heads])
    return model


def identical(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def contents(folder):
    """The bytes of each file under the folder, by its name. A folder within it gives False."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def command(*words, **options):
    """Run ll-pretrain as a user does."""
    program = Path(sys.executable).with_name("ll-pretrain")
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True, **options)
