from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import IMAGES, TEXTS, identical, image_study, text_study
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModel, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.models.modes import CPU, seeded
from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.models.speedups import padding_free
from ll_pretrain.models.speedups.cpu_layers import dropout, linear, speed_up_small_maps
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_transformer

SENTENCES = ["w1 w2 w3", "", "w7", " ".join(f"w{k % 60}" for k in range(90)), "w4 [PAD] w5", "w9 w9 w9 w9 w9 w9"]


def strings(texts):
    return np.array(texts, dtype=object)


def gradients(net, features):
    net.zero_grad()
    (features * torch.linspace(-1, 1, features.numel()).view_as(features)).sum().backward()
    return {name: w.grad.to_dense() for name, w in net.named_parameters() if w.grad is not None}


@pytest.mark.parametrize("overhead", [0, 1e9], ids=["many blocks", "one block"])
@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra"])
def test_features_and_gradients_equal_the_stock_model_s(tmp_path, monkeypatch, model_type, pair, overhead):
    monkeypatch.setattr(padding_free, "BLOCK_OVERHEAD", overhead)
    folder = tiny_transformer(tmp_path, model_type)
    blueprint = find_blueprint(folder, TEXTS[0])
    encoder, stock = blueprint.build("pretrained", 1, 128).eval(), AutoModel.from_pretrained(folder).eval()
    columns = [SENTENCES, SENTENCES[::-1]] if pair else [SENTENCES]
    batch = AutoTokenizer.from_pretrained(folder)(*columns, padding=True, return_tensors="pt")
    if model_type == "distilbert":
        del batch["token_type_ids"]

    inputs = blueprint.prepare(strings(columns).T if pair else strings(SENTENCES), 128)
    ours, theirs = encoder([inputs[:2], inputs[2:]], CPU), stock(**batch).last_hidden_state[:, 0]

    assert encoder.padding_free == (model_type != "electra")
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(gradients(encoder.net, ours), gradients(stock, theirs), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model_type", ["bert", "distilbert"])
def test_dropout_spreads_the_features_as_the_stock_model_s_does(tmp_path, model_type):
    blueprint = find_blueprint(tiny_transformer(tmp_path, model_type), TEXTS[0])
    encoder, texts = (
        blueprint.build("pretrained", 1, 128).train(),
        blueprint.prepare(strings(SENTENCES[:1] * 4000), 128),
    )
    with seeded(0), torch.no_grad():
        ours, theirs = encoder([texts], CPU), encoder.stock(texts, CPU)
    torch.testing.assert_close(ours.mean(0), theirs.mean(0), atol=0.05, rtol=0)
    assert ours.std(0).mean().item() == pytest.approx(theirs.std(0).mean().item(), rel=0.03)


def test_dropout_keeps_the_mean_and_follows_torch_s_seed():
    with seeded(0):
        first, second = dropout(torch.ones(100_001), 0.25), dropout(torch.ones(100_001), 0.25)
    with seeded(0):
        assert torch.equal(first, dropout(torch.ones(100_001), 0.25))
    assert not torch.equal(first, second)
    assert [(first == 0).float().mean(), first.mean()] == pytest.approx([0.25, 1], abs=0.01)


def test_a_text_s_features_do_not_depend_on_its_batch(bert):
    blueprint = find_blueprint(bert, TEXTS[0])
    encoder, texts = blueprint.build("pretrained", 1, 128).eval(), blueprint.prepare(strings(SENTENCES * 11), 128)
    alone = torch.cat([encoder([texts[k : k + 1]], CPU) for k in range(len(SENTENCES))])
    torch.testing.assert_close(encoder([texts], CPU)[: len(SENTENCES)], alone, atol=1e-5, rtol=1e-4)


@given(
    st.sampled_from([(1, 1), (1, 3), (2, 2), (4, 1)]),
    st.sampled_from([(1, 0), (3, 1), (3, 2), (7, 3)]),
    st.integers(1, 3),
)
def test_convolution_of_small_maps_equals_torch_s(shape, kernel, stride):
    with seeded(0):
        stock, x = nn.Conv2d(3, 4, kernel[0], stride, kernel[1]), torch.randn(2, 3, *shape, requires_grad=True)
    ours = speed_up_small_maps(deepcopy(stock))
    assert type(ours) is not nn.Conv2d
    torch.testing.assert_close(ours(x), stock(x))
    torch.testing.assert_close(gradients(ours, ours(x)), gradients(stock, stock(x)))
    torch.testing.assert_close(*(torch.autograd.grad(net(x).square().sum(), x) for net in (ours, stock)))


def test_images_reach_the_net_as_torchvision_would_prepare_them():
    from torchvision.transforms import v2

    encoder, images = find_blueprint("torchvision/resnet18", IMAGES[0]).build("random", 1, 32), IMAGES[0].train.inputs
    stock = torchvision.models.resnet18()
    stock.fc = nn.Identity()
    stock.load_state_dict(encoder.net.state_dict())
    prepare = v2.Compose([v2.Resize(32), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
    expected = stock(prepare(torch.tensor(images).permute(0, 3, 1, 2) / 255))
    torch.testing.assert_close(encoder([images], CPU), expected, atol=2e-3, rtol=1e-3)


def test_a_random_start_keeps_no_tensor_of_the_checkpoint(bert):
    checkpoint = load_file(bert / "model.safetensors")
    blueprint = find_blueprint(bert, TEXTS[0])
    pretrained, random = (blueprint.build(init, 1, 128).net.state_dict() for init in ("pretrained", "random"))
    assert all(torch.equal(w, checkpoint[name]) for name, w in pretrained.items())
    assert {name: w.shape for name, w in random.items()} == {name: w.shape for name, w in pretrained.items()}
    assert not any(torch.equal(w, checkpoint[name]) for name, w in random.items() if w.std() > 0)


def test_a_shuffled_start_has_the_checkpoint_s_values_in_another_order(bert):
    blueprint = find_blueprint(bert, TEXTS[0])
    starts = [("pretrained", 1), ("shuffled", 1), ("shuffled", 1), ("shuffled", 2)]
    pretrained, shuffled, again, other = (blueprint.build(*start, 128).state_dict() for start in starts)
    for name, w in pretrained.items():
        assert torch.equal(w.flatten().sort().values, shuffled[name].flatten().sort().values)
        assert w.std() == 0 or not torch.equal(w, shuffled[name])
    assert identical(shuffled, again)
    assert not identical(shuffled, other)


def test_a_random_resnet_starts_as_torchvision_s_does():
    net = find_blueprint("resnet18", IMAGES[0]).build("random", 1, 32).net
    assert all((layer.weight == 1).all() for layer in net.modules() if isinstance(layer, nn.BatchNorm2d))


@pytest.mark.download("timm/resnet18.a1_in1k")
def test_the_resnet_has_the_hub_s_weights():
    blueprint = find_blueprint("resnet18", IMAGES[0])
    checkpoint = load_file(blueprint.checkpoint.weights()[0])
    ours = blueprint.build("pretrained", 1, 32).net.state_dict()
    assert identical(ours, {name: w for name, w in checkpoint.items() if not name.startswith("fc.")})


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "torchvision/squeezenet1_1"])
def test_other_image_nets_train(name):
    assert image_study(IMAGES[:2], name, init="random", image_size=32, lr=1e-3).runs["failure"].item() == ""


def test_a_pickled_checkpoint_is_never_read(tmp_path):
    folder = tiny_transformer(tmp_path)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(llp.UserError, match="pickles are never read"):
        text_study(folder)


def test_weights_that_cannot_be_downloaded_come_with_advice():
    with pytest.raises(llp.UserError, match=r"could not be downloaded.*hf download timm/resnet10t"):
        image_study(model="resnet10t")


def test_a_user_s_own_text_encoder_learns():
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(60, 16)

        def forward(self, texts):
            return torch.stack([self.table(torch.tensor([int(w[1:]) for w in text.split()])).mean(0) for text in texts])

    assert text_study(Bag, init="random", epochs=15, lr=0.03).summary()["learning_accuracy"].item() > 0.8


def test_the_fast_linear_layer_equals_torch_s(monkeypatch):
    monkeypatch.setattr("ll_pretrain.models.speedups.cpu_layers._ONEDNN", True)  # whatever this processor is
    layer, x = nn.Linear(24, 8), torch.randn(160, 24)
    torch.testing.assert_close(linear(layer, x), layer(x))
    torch.testing.assert_close(gradients(layer, linear(layer, x)), gradients(layer, layer(x)), atol=1e-4, rtol=1e-4)


@pytest.mark.download("distilbert/distilbert-base-uncased")
def test_the_real_distilbert_s_features_equal_the_stock_model_s_in_both_precisions():
    blueprint = find_blueprint("distilbert/distilbert-base-uncased", TEXTS[0])
    encoder, texts = blueprint.build("pretrained", 1, 128).eval(), blueprint.prepare(strings(SENTENCES), 128)
    with torch.no_grad():
        expected = encoder.stock(texts, CPU)
        torch.testing.assert_close(encoder([texts], CPU), expected, atol=1e-4, rtol=1e-3)
        with torch.autocast("cpu"):
            assert torch.cosine_similarity(encoder([texts], CPU), expected).min() > 0.999


@pytest.mark.parametrize(("model_type", "most"), [("bert", 512), ("roberta", 510), ("mpnet", 510), ("ibert", 510)])
def test_the_longest_max_length_that_is_allowed_is_the_longest_that_runs(tmp_path, model_type, most):
    blueprint = find_blueprint(tiny_transformer(tmp_path, model_type), TEXTS[0])
    encoder, text = blueprint.build("random", 1, most), strings(["w1 " * 600])
    assert encoder([blueprint.prepare(text, most)], CPU).shape == (1, 16)
    with pytest.raises((IndexError, RuntimeError)):
        encoder.stock(blueprint.prepare(text, most + 1), CPU)
    with pytest.raises(llp.UserError, match=f"and {most} for"):
        blueprint.build("pretrained", 1, most + 1)


def planned_size(model, **settings):
    return Study(IMAGES[:1], model, init="random", seeds=1, **settings).runs[0].arm.recipe.image_size


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("vit_tiny_patch16_384", 384),
        ("timm/efficientnet_b3.ra2_in1k", 288),
        ("resnet18", 224),
        ("resnet50.tv2_in1k", 224),  # its own is 176
        ("torchvision/resnet18", 224),
    ],
)
def test_a_timm_net_gets_its_own_input_size_and_a_resnet_the_paper_s(name, size):
    assert (planned_size(name), planned_size(name, image_size=64)) == (size, 64)


def test_a_timm_folder_gets_its_own_input_size(tmp_path):
    timm.models.save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    assert planned_size(tmp_path) == 160
