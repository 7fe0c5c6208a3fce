"""Everything runs on a device other than the CPU, and gives the CPU's results. The device is a pretend one."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import pretend
import pytest
import torch
from helpers import CLASSIFIER_METHODS, DIALECTS, TEXTS, image_study, language_study, text_study
from torch import nn

import ll_pretrain as llp
from ll_pretrain.models import devices
from ll_pretrain.models.modes import seeded

pytestmark = pytest.mark.skipif(not pretend.SUPPORTED, reason="this torch cannot register a device from Python")
SETTINGS = [*({"method": name} for name in CLASSIFIER_METHODS), {"sam": 0.05}, {"lora": 2}]


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), pretend.install) as pool:
        yield pool


def _on(device, folder, work, *arguments):
    os.environ["LL_PRETRAIN_STORE"] = str(folder / device)
    pretend.calls.clear()
    return list(work(device, *arguments)), set(pretend.calls)


@pytest.fixture
def agree(process, tmp_path):
    """Checks that `work(device, ...)` gives the same numbers on both. Returns what the pretend device was asked."""

    def check(work, *arguments):
        (expected, none), (found, calls) = (
            process.submit(_on, device, tmp_path, work, *arguments).result() for device in ("cpu", pretend.NAME)
        )
        assert calls
        assert not none
        assert expected
        assert found == pytest.approx(expected, rel=2e-3, abs=1e-4)
        return calls

    return check


def net():
    with seeded(0):
        return nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.MaxPool2d(2))


def mixing():
    return torch.ones(2, device=pretend.NAME) + torch.ones(2)


def test_the_device_refuses_a_cpu_s_tensor(process):
    with pytest.raises(RuntimeError, match="two devices"):
        process.submit(mixing).result()


def image_losses(device, setting):
    return image_study(model=net, device=device, lr=0.01, **setting).scores["loss"]


@pytest.mark.parametrize("setting", [*SETTINGS, {"method": "ewc(fisher='exact')"}, {"momentum": 0.9}], ids=str)
def test_every_method_trains_on_images(agree, setting):
    agree(image_losses, setting)


def text_losses(device, model, setting):
    # A CPU draws its dropout in another way.
    with patch("ll_pretrain.models.speedups.padding_free._rate", lambda _: 0.0):
        return text_study(model, TEXTS[:2], device=device, **setting).scores["loss"]


@pytest.mark.parametrize("setting", [{"method": "ewc(rows=8)", "sam": 0.05}, {"method": "derpp", "lora": 2}], ids=str)
def test_a_transformer_trains(agree, bert, setting):
    agree(text_losses, bert, setting)


@pytest.mark.parametrize("model", ["cnn(width=8)", "lstm(width=8)"])
def test_a_word_model_trains(agree, model):
    agree(text_losses, model, {"method": "ewc(rows=8)", "epochs": 2, "patience": 1})


def language_losses(device, model, setting):
    results = language_study(model, device=device, watch=DIALECTS[2], **setting)
    return [*results.scores["loss"], *results.watched["loss"]]


@pytest.mark.parametrize("method", ["kl(samples=4, length=4)", "ewc(rows=2)"])
def test_a_language_model_trains(agree, llama, method):
    agree(language_losses, llama, {"method": method, "max_length": 8})


def landscapes(device):
    tools = image_study(model=net, device=device, lr=0.01).landscapes(16)
    yield from tools.interpolation(points=3)["loss"]
    yield from tools.contours(points=2)["loss"]
    yield from tools.sharpness(1, epsilon=1e-3, dimensions=[5, "full"])["sharpness"]
    yield from tools.sharpness(1, epsilon=1e-3, dimensions="full", optimiser="Frank-Wolfe")["sharpness"]
    yield from tools.curvature().loc[0, ["eigenvalue", "second_order"]]


def test_the_landscape_s_tools(agree):
    agree(landscapes)


def own_landscape(device):
    with seeded(0):
        model = nn.Sequential(net(), nn.Flatten(), nn.Linear(36, 2))
        batch = torch.randn(4, 3, 8, 8), torch.arange(4) % 2
    return llp.Landscape(model.to(device), [batch]).curvature()["eigenvalue"]


def test_the_landscape_of_a_user_s_model(agree):
    agree(own_landscape)


def confidences(device, folder):
    return llp.load_model(folder, device).predict(TEXTS[0].test, TEXTS[0].name)["confidence"]


def test_predict(agree, bert, tmp_path):
    text_study(bert, TEXTS[:2]).save_model(tmp_path / "model")
    agree(confidences, tmp_path / "model")


def as_apple_s(device, work, *arguments):
    with patch.object(devices, "APPLE", pretend.NAME):
        return list(work(device, *arguments))


def test_an_apple_gpu_is_spared_channels_last_batchnorm(agree):
    risky = ("native_batch_norm_backward", False)
    assert risky in agree(image_losses, {"method": "er"})
    assert risky not in agree(as_apple_s, image_losses, {"method": "ewc"})


@pytest.mark.parametrize("bidirectional", [False, True])
def test_an_apple_gpu_is_spared_the_lstm(agree, bidirectional):
    calls = agree(as_apple_s, text_losses, llp.WordLSTM(width=8, layers=2, bidirectional=bidirectional), {})
    assert not [name for name, _ in calls if "lstm" in name or "sigmoid" in name]
