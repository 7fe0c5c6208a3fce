import gc
import os
from functools import cache

import huggingface_hub
import matplotlib
import pytest
import torch
from hypothesis import settings

from ll_pretrain.core.errors import UserError
from ll_pretrain.models.checkpoints import Checkpoint
from ll_pretrain.testing.models import tiny_language_model, tiny_transformer

pytest_plugins = ["notebook_cells"]
matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all of torch and Transformers


@cache
def downloads(model):
    try:
        return bool(Checkpoint(model).weights())
    except UserError:
        return False


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """A test has a store of its own, and only the corpora, network and GPU that its marks ask for."""
    marked = request.node.get_closest_marker
    monkeypatch.setenv("LL_PRETRAIN_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("LL_PRETRAIN_PROGRESS", "off")
    monkeypatch.delenv("LL_PRETRAIN_STORE_GB", raising=False)
    if not marked("corpora"):
        monkeypatch.delenv("LL_PRETRAIN_DATA", raising=False)
    elif not os.environ.get("LL_PRETRAIN_DATA"):
        pytest.skip("LL_PRETRAIN_DATA is not set")
    if not marked("download"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    elif not downloads(model := marked("download").args[0]):
        pytest.skip(f"{model} cannot be downloaded")
    if not marked("cuda"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", cache(lambda: False))  # torch unwraps it
    elif not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny_transformer(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny_language_model(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def talker(tmp_path_factory):
    """A random model that ends some of its answers soon, and others never."""
    from transformers import AutoModelForCausalLM

    folder = tiny_language_model(tmp_path_factory.mktemp("talker"), tie_word_embeddings=False)
    net = AutoModelForCausalLM.from_pretrained(folder)
    net.lm_head.weight.data[2] *= 3
    net.lm_head.weight.data[[0, 1, 3, 4, 5]] = 0
    net.save_pretrained(folder)
    return folder
