"""Each speed-up that is meant for a CPU, against PyTorch's own way, forward and back, in fp32."""

import time
from copy import deepcopy
from statistics import median
from unittest.mock import patch

import torch
import torchvision
from torch import nn

from benchmarks.measuring import show
from ll_pretrain.core.environment import processor_name
from ll_pretrain.models.speedups import cpu_layers
from ll_pretrain.models.speedups.cpu_layers import dropout, speed_up_small_maps


def _seconds(forward, x):
    started = time.perf_counter()
    (y := forward(x)).backward(torch.ones_like(y))
    return time.perf_counter() - started


def _gain(stock, ours, x):
    """The two take turns. The first turns allocate."""
    return median([_seconds(stock, x) / _seconds(ours, x) for _ in range(12)][2:])


def speedups():
    layer, tokens = nn.Linear(768, 3072), torch.randn(1696, 768, requires_grad=True)
    plain = torchvision.models.resnet18()
    last = deepcopy(plain).to(memory_format=torch.channels_last)
    small = speed_up_small_maps(deepcopy(last))
    with patch.object(cpu_layers, "_ONEDNN", True):
        convolution = _gain(layer, lambda x: cpu_layers.linear(layer, x), tokens)
    gains = {
        f"a linear layer as a convolution ({'taken' if cpu_layers._ONEDNN else 'not taken'} here)": convolution,
        "dropout from 16 bits": _gain(nn.Dropout(0.1), lambda x: dropout(x, 0.1), tokens),
        "small maps as products, ResNet-18 at 32 px": _gain(last, small, torch.randn(32, 3, 32, 32)),
        "channels-last, ResNet-18 at 224 px": _gain(plain, last, torch.randn(4, 3, 224, 224)),
    }
    machine = f"{processor_name()}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    show(f"Speed-ups on {machine}", [{"": name, "x stock": gain} for name, gain in gains.items()])
