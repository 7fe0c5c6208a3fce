"""The choice of a device, and what is done or avoided on each kind."""

import json
import shutil

import pytest
import torch
from helpers import image_study
from torch import nn
from torch.overrides import TorchFunctionMode

import ll_pretrain as llp
from ll_pretrain.models import devices
from ll_pretrain.models.devices import computing_on
from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.models.speedups.cpu_layers import convolution_wins


@pytest.fixture
def broken_gpu(monkeypatch):
    """One is counted, as when the driver is too old, but none works."""
    if torch.cuda.is_initialized():
        pytest.skip("this process already has a GPU that works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices._pass_over.cache_clear()


@pytest.mark.usefixtures("broken_gpu")
def test_a_default_study_passes_over_an_unusable_gpu_and_says_so_once(caplog):
    assert image_study().stages["hardware"][0].startswith("CPU")
    devices.find_device()
    assert caplog.text.count("cannot be used, so the work goes to its CPU") == 1


@pytest.mark.usefixtures("broken_gpu")
def test_an_unusable_gpu_that_was_asked_for_is_an_error():
    with pytest.raises(llp.UserError, match="'cuda' cannot be used"):
        image_study(device="cuda")


def tf32():
    """Whether convolutions may use it."""
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


class Witness(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        SEEN.add(("forward", tf32()))
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        SEEN.add(("backward", tf32()))
        return gradient


class Witnessed(nn.Conv2d):
    def forward(self, x):
        return Witness.apply(super().forward(x)) if x.any() and len(x) != 2 else super().forward(x)


SEEN = set()


def test_tf32_is_off_in_every_pass_and_comes_back():
    assert tf32()
    results = image_study(model=lambda: Witnessed(3, 2, 3), method="ewc(rows=3)")
    results.landscapes(8).sharpness(1, dimensions=2)
    assert {("forward", False), ("backward", False)} == SEEN
    assert tf32()


def test_a_user_s_own_precision_of_products_comes_back():
    torch.set_float32_matmul_precision("high")
    try:
        image_study()
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("processor", "capability", "wins"),
    [
        ("AMD EPYC 9R14", "AVX512", True),
        ("AMD64 Family 25 Model 97 Stepping 2, AuthenticAMD", "AVX512", True),
        ("AMD EPYC 7R13 Processor", "AVX2", False),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", "AVX512", False),
        ("Intel64 Family 6 Model 85 Stepping 7, GenuineIntel", "AVX512", False),
        ("", "AVX512", False),
    ],
)
def test_a_linear_layer_is_a_convolution_only_on_amd_with_avx512(processor, capability, wins):
    assert convolution_wins(processor, capability) == wins


class Spy(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.append(func.__name__)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("device", "call"), [("cpu", "max_pool2d"), ("mps", "max_pool2d_with_indices")])
def test_an_apple_gpu_pools_with_indices(device, call):
    x = torch.arange(16.0).view(1, 1, 4, 4)
    with Spy() as spy, computing_on(torch.device(device)):
        pooled = nn.MaxPool2d(2)(x)
    assert spy.names[-1] == call
    assert pooled.flatten().tolist() == [5, 7, 13, 15]


def test_an_lstm_s_dropout_has_its_gradient_on_the_way_round_an_apple_gpu():
    lstm, x = nn.LSTM(2, 2, num_layers=2, dropout=0.5).double(), torch.randn(3, 2, 2).double().requires_grad_()

    def outputs(x):
        torch.manual_seed(0)
        with computing_on(torch.device("mps")):
            return lstm(x)[0]

    with torch.random.fork_rng([]):
        assert torch.autograd.gradcheck(outputs, x)


@pytest.mark.parametrize("init", ["pretrained", "random"])
def test_no_kernel_is_fetched_from_the_hub_even_if_the_config_names_one(bert, tmp_path, init):
    folder = shutil.copytree(bert, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "kernels-community/flash-attn"}
    (folder / "config.json").write_text(json.dumps(config))
    net = find_blueprint(str(folder)).build(init, 0, 16).train().net
    assert not net.use_kernels
    assert net.config._attn_implementation == "sdpa"
