"""A vision encoder keeps its last normalisation, wherever its family puts it."""

import json

import numpy as np
import pytest
import torch
from helpers import IMAGES, image_study, uncalibrated
from PIL import Image
from safetensors.torch import load_file
from scipy.special import logit
from transformers import AutoConfig, AutoModelForImageClassification

import ll_pretrain as llp
from ll_pretrain.deployed.stock import adopt
from ll_pretrain.models.modes import CPU, seeded
from ll_pretrain.studies.plan import Study

PLAIN = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PLAIN |= {"image_size": 8, "patch_size": 4}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}
FAMILIES = {
    "beit": PLAIN,
    "beit by its token": PLAIN | {"use_mean_pooling": False},
    "data2vec-vision": PLAIN,
    "vit_msn": PLAIN,
    "convnext": STAGES | {"num_stages": 2},
    "swin": {"image_size": 8, "patch_size": 2, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2},
}


def classifier(folder, family, settings):
    """A classifier whose norms are far from their initial values."""
    with seeded(0):
        config = AutoConfig.for_model(family.split()[0], id2label=dict(enumerate(IMAGES[0].labels)), **settings)
        net = AutoModelForImageClassification.from_config(config).eval()
        for weight in net.parameters():
            weight.data.normal_(0, 0.3)
    net.save_pretrained(folder)
    pixels = {"image_processor_type": "ViTImageProcessor", "size": 8, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return net


@pytest.mark.parametrize("family", FAMILIES)
def test_the_features_are_what_the_familys_own_classifier_reads(family, tmp_path):
    net = classifier(tmp_path, family, FAMILIES[family])
    encoder = Study(IMAGES[0], tmp_path, seeds=1).runs[0].arm.blueprint.build("pretrained", 0, 8).eval()
    images = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    assert torch.allclose(net.classifier(encoder([images], CPU)), net(encoder.pixels(images, CPU)).logits, atol=1e-4)


def test_a_family_whose_last_norm_is_in_its_classifier_is_refused(tmp_path):
    sizes = {"num_encoder_blocks": 2, "patch_sizes": [3, 3], "strides": [2, 2], "padding": [1, 1]}
    classifier(tmp_path, "poolformer", STAGES | sizes)
    with pytest.raises(llp.UserError, match="neither a class token nor a pooled output"):
        image_study(IMAGES[:1], tmp_path)


@pytest.mark.parametrize("family", ["beit", "data2vec-vision"])
def test_it_is_saved_exported_and_adopted_with_its_norm(family, tmp_path):
    classifier(tmp_path / family, family, PLAIN)
    image_study(IMAGES[:1], tmp_path / family, lr=0.01).save_model(tmp_path / "saved")
    assert "pooler.layernorm.weight" in load_file(tmp_path / "saved/model.safetensors")
    llp.export(tmp_path / "saved", tmp_path / "stock")  # which checks the stock classifier's answers against ours
    (tmp_path / "adopted").mkdir()
    adopt(tmp_path / "stock", IMAGES[0], tmp_path / "adopted")
    Image.fromarray(IMAGES[0].test.inputs[0]).save(file := tmp_path / "image.png")
    saved, adopted = (logit(uncalibrated(tmp_path / name).predict([file]).confidence) for name in ("saved", "adopted"))
    temperature = float(load_file(tmp_path / "saved/heads.safetensors").get("0.calibration.temperature", 1))
    assert adopted.item() * temperature == pytest.approx(saved.item(), abs=4e-3)


def test_a_beit_that_was_saved_without_its_norm_answers_without_it(tmp_path):
    classifier(tmp_path / "beit", "beit", PLAIN)
    results = image_study(IMAGES[:1], tmp_path / "beit", lr=0.01, pooling="first")
    results.save_model(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/ll_pretrain.json").read_text())["format"] == 3
    assert "pooler.layernorm.weight" not in load_file(tmp_path / "saved/model.safetensors")
    assert Study(IMAGES[0], tmp_path / "saved", seeds=1).runs[0].arm.recipe.pooling == "first"
