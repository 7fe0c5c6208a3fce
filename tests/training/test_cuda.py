"""The CUDA path. These skip without a GPU."""

import shutil

import numpy as np
import pytest
import torch
from helpers import CLASSIFIER_METHODS, IMAGES, TEXTS, image_study, language_study, stored, text_study
from torch import nn

import ll_pretrain as llp
from ll_pretrain.methods.base import Context
from ll_pretrain.methods.registry import find_method
from ll_pretrain.models.devices import computing_on
from ll_pretrain.models.modes import seeded
from ll_pretrain.store.stages import Store
from ll_pretrain.studies import schedule
from ll_pretrain.studies.plan import Study
from ll_pretrain.training.learner import Learner
from ll_pretrain.training.trainer import initial_model, task_rows

pytestmark = pytest.mark.cuda


def without_dropout():
    with seeded(0):
        return nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(60, 8), nn.LSTM(8, 8, batch_first=True)

    def forward(self, texts):
        ids = torch.tensor([[int(word[1:]) for word in text.split()[:4]] for text in texts])
        return self.lstm(self.table(ids.to(self.table.weight.device)))[0][:, -1]


def on_both(study, tmp_path, **settings):
    return (study(device=device, store=tmp_path / device, **settings) for device in ("cpu", "cuda"))


@pytest.mark.parametrize(
    "setting", [*({"method": name} for name in CLASSIFIER_METHODS), {"sam": 0.05}, {"lora": 2}], ids=str
)
def test_the_loop_agrees_with_the_cpu_s(tmp_path, setting):
    cpu, gpu = on_both(image_study, tmp_path, model=without_dropout, lr=0.01, **setting)
    assert list(gpu.scores["loss"]) == pytest.approx(list(cpu.scores["loss"]), abs=1e-3)
    assert gpu.stages["hardware"][0].startswith(torch.cuda.get_device_name())


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_mixed_precision_learns_as_fp32_does(bert, precision):
    results = text_study(bert, TEXTS[:2], method="ewc", epochs=8, seeds=3, precision=["fp32", precision])
    full, mixed = results.summary()["learning_accuracy"]
    assert mixed == pytest.approx(full, abs=0.1)


@pytest.mark.parametrize("method", ["finetune", "kl(samples=4, length=4)"])
def test_a_language_model_agrees_with_the_cpu_s(llama, tmp_path, method):
    cpu, gpu = on_both(language_study, tmp_path, model=llama, method=method)
    assert list(gpu.scores["loss"]) == pytest.approx(list(cpu.scores["loss"]), abs=1e-3)


def test_ewc_works_on_an_lstm(tmp_path):
    cpu, gpu = on_both(text_study, tmp_path, model=Recurrent, init="random", method="ewc")
    expected, found = (stored(r, 2, "method", tmp_path / name) for r, name in [(cpu, "cpu"), (gpu, "cuda")])
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=0.05)
    assert found["fisher/encoder.net.lstm.weight_hh_l0"].sum() > 0


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_interrupted_study_resumes(bert, tmp_path, monkeypatch, precision):
    settings, save, saved = {"method": "er", "precision": precision}, Store.put_snapshot, []

    def save_and_stop(*arguments):
        saved.append(save(*arguments))
        if len(saved) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(schedule, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(Store, "put_snapshot", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        text_study(bert, **settings)
    resumed, unbroken = text_study(bert, **settings), text_study(bert, store=tmp_path / "unbroken", **settings)
    assert resumed.trained == 2
    assert list(resumed.scores["loss"]) == pytest.approx(list(unbroken.scores["loss"]), abs=1e-2)


@pytest.mark.parametrize("kind", ["image", "text"])
def test_a_step_does_not_wait_for_the_device(bert, kind):
    tasks, model, size = (IMAGES, without_dropout, {"image_size": 8}) if kind == "image" else (TEXTS, bert, {})
    stage = Study(tasks[:2], model, precision="fp32", **size).runs[0].last
    first, second = (task_rows(stage, k, "train") for k in range(2))
    context = Context(initial_model(stage).cuda(), [first], second, {}, np.random.default_rng(0))
    learner = Learner(context, find_method("er"), stage.arm.recipe)
    learner.method.before_task(context)
    learner.step(second[:8], 1e-3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = learner.step(second[:8], 1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_landscape_of_an_lstm_agrees_with_the_cpu_s(tmp_path):
    cpu, gpu = (results.landscapes() for results in on_both(text_study, tmp_path, model="lstm(width=8)"))
    for tool, column in [("interpolation", "loss"), ("sharpness", "sharpness"), ("curvature", "eigenvalue")]:
        assert list(getattr(gpu, tool)()[column]) == pytest.approx(list(getattr(cpu, tool)()[column]), rel=0.05)


@pytest.mark.parametrize("layer", ["linear", "conv2d"])
def test_fp32_keeps_all_its_bits(layer, monkeypatch):
    if torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this card has no TF32")
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)  # as many scripts do
    x, w = torch.randn(2, *{"linear": (512, 512), "conv2d": (64, 64, 16, 16)}[layer], device="cuda")
    w, product = w[..., :3, :3] if layer == "conv2d" else w, getattr(nn.functional, layer)

    def error():
        exact = product(x.double(), w.double())
        return float((product(x, w) - exact).norm() / exact.norm())

    with computing_on(x.device):
        assert error() < 1e-5
    assert error() > 1e-4


def test_a_saved_model_answers_as_on_the_cpu(bert, tmp_path):
    text_study(bert).save_model(tmp_path / "model")
    cpu, gpu = (llp.load_model(tmp_path / "model", d).predict(TEXTS[0].test, TEXTS[0].name) for d in ("cpu", "cuda"))
    assert list(gpu["confidence"]) == pytest.approx(list(cpu["confidence"]), abs=1e-4)


def test_a_resnet_s_landscape_agrees_with_the_cpu_s():
    settings = {"model": "torchvision/resnet18", "init": "random", "lr": 1e-4, "image_size": 32}
    image_study(device="cuda", **settings)
    cpu, gpu = (image_study(device=device, **settings).landscapes(16) for device in ("cpu", "cuda"))
    for tool, column in [("interpolation", "loss"), ("contours", "loss"), ("sharpness", "sharpness")]:
        options = {"dimensions": 5, "epsilon": 1e-3} if tool == "sharpness" else {"points": 2}
        found = getattr(gpu, tool)(1, **options)[column]
        shutil.rmtree(Store().folder / "landscapes")  # or the CPU would be served the GPU's answer
        assert list(found) == pytest.approx(list(getattr(cpu, tool)(1, **options)[column]), rel=0.02, abs=1e-3)
