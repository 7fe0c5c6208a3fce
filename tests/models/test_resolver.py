"""From a name or a folder to a blueprint, and what that blueprint says of itself."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import IMAGES, TEXTS
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForSequenceClassification

import ll_pretrain as llp
from ll_pretrain.models import hugging_face, resolver
from ll_pretrain.models.blueprint import Blueprint
from ll_pretrain.models.model_files import read_files
from ll_pretrain.models.resolver import blueprint_of, find_blueprint, is_language_model
from ll_pretrain.models.vectors import VectorEncoder
from ll_pretrain.testing.models import tiny_classifier, tiny_cnn, tiny_vit
from ll_pretrain.testing.tasks import toy_vectors


@dataclass(frozen=True)
class Projection(Blueprint):
    name: str
    width: int
    kind = "vector"

    @classmethod
    def from_files(cls, files):
        return cls(files.name, files.config["projection"])

    def identity(self, pretrained):
        return ["projection", self.width]

    def construct(self, pretrained, size):
        return VectorEncoder(nn.Linear(6, self.width), 6)


def test_a_new_kind_of_model_is_one_class_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(resolver.KINDS, f"{__name__}.Projection", "projection")
    (tmp_path / "config.json").write_text('{"projection": 8}')
    results = llp.run_study([toy_vectors(0)], tmp_path, seeds=1, epochs=10, lr=0.05)
    assert results.runs["model"].item() == tmp_path.name
    assert results.scores["score"].item() > 0.8


def test_each_checkpoint_says_which_objective_it_serves(bert, llama, tmp_path):
    served = [blueprint_of(read_files(folder)).objectives for folder in (bert, tiny_vit(tmp_path), llama)]
    assert served == [("classes",), ("classes",), ("next tokens",)]
    assert is_language_model(llama) and not is_language_model(bert)


@pytest.mark.parametrize("model", ["cnn(width=8)", "resnet18", "timm/resnet18.a1_in1k", tiny_cnn, None])
def test_an_encoder_s_name_is_known_to_be_no_language_model_without_the_hub(model):
    assert not is_language_model(model)


def test_a_folder_of_trainer_s_checkpoints_is_refused_alike_everywhere(tmp_path):
    for step in (900, 1000):
        (tmp_path / f"checkpoint-{step}").mkdir()
    for attempt in (is_language_model, read_files, find_blueprint):
        with pytest.raises(llp.UserError, match=r"has no config\.json.*last checkpoint there is .*checkpoint-1000"):
            attempt(tmp_path)


def test_the_encoder_of_an_adapter_over_a_classifier_has_the_adapter_merged(tmp_path):
    base = tiny_classifier(tmp_path)
    config = LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    tuned = get_peft_model(AutoModelForSequenceClassification.from_pretrained(base), config)
    tuned.save_pretrained(tmp_path / "adapter")
    plain, adapted = (blueprint_of(read_files(folder)) for folder in (base, tmp_path / "adapter"))

    merged = tuned.merge_and_unload().base_model.state_dict()
    ours = adapted.build("pretrained", 0, 16).net.state_dict()
    original = plain.build("pretrained", 0, 16).net.state_dict()
    torch.testing.assert_close(ours, {name: merged[name] for name in ours})
    assert any(not torch.equal(ours[name], original[name]) for name in ours)
    assert adapted.identity(pretrained=True) != plain.identity(pretrained=True)
    assert adapted.local_folders == [str(base.resolve()), str((tmp_path / "adapter").resolve())]


def test_only_the_texts_that_fill_their_room_are_tokenised_again(bert, monkeypatch):
    blueprint = find_blueprint(bert)
    texts = np.array(["w1 " * words for words in (1, 5, 6, 7, 50)], dtype=object)
    assert blueprint.count_cut(texts, 8) == 2  # [CLS] and [SEP] leave room for six words

    again = []
    tokenize = hugging_face.tokenize

    def recording(tokenizer, inputs, *arguments, **options):
        again.extend(inputs)
        return tokenize(tokenizer, inputs, *arguments, **options)

    monkeypatch.setattr(hugging_face, "tokenize", recording)
    prepared, cut = blueprint.prepare_and_count(texts, 8)
    assert ([text.shape[1] for text in prepared], cut) == ([3, 7, 8, 8, 8], 2)
    assert again == list(texts[2:])


@pytest.mark.parametrize(("width", "lr"), [(256, 3e-4), (512, 1e-4), (768, 3e-5)])
def test_a_wider_transformer_suggests_a_lower_rate(bert, tmp_path, width, lr):
    folder = shutil.copytree(bert, tmp_path / "wide")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"hidden_size": width}))
    assert find_blueprint(folder).suggested_lr == (lr, f"usual for a width of {width}")


def test_other_models_suggest_rates_of_their_own():
    assert find_blueprint("resnet18", IMAGES[0]).suggested_lr.lr == 1e-3
    assert find_blueprint("resnet50", IMAGES[0]).suggested_lr == (1e-4, "usual")
    assert find_blueprint("lstm", TEXTS[0]).suggested_lr == (1e-3, "this model's own")
