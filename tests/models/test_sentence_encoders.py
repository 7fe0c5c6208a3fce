"""An embedding model gives the features that its own library does, from training to export."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import TEXTS, text_study, uncalibrated
from safetensors.torch import load_file, save_file
from sentence_encoders import dense, with_modules, write
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.deployed.stock import adopt
from ll_pretrain.models.modes import CPU
from ll_pretrain.models.resolver import is_language_model
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_language_model, tiny_transformer
from ll_pretrain.testing.tasks import own_labels, toy_texts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LINES = ["w1", "w2 w3 w4 w5 w6 w7 w8 w9 w10 w11 w12 w13", "w5 w1 w9"]
TASKS = [own_labels(task) for task in TEXTS[:2]]
CHAIN = [dense(16, 12), dense(12, 9, "linear.Identity", bias=False), "Normalize"]


def run_of(model, task=TEXTS[0], **settings):
    return Study(task, model, seeds=1, **settings).runs[0]


def features(model, lines=LINES, **settings):
    """The features that a study's heads start from."""
    arm = run_of(model, **settings).arm
    encoder = arm.blueprint.build("pretrained", 0, arm.input_size).eval()
    return encoder([arm.blueprint.prepare(np.array(lines, object), arm.input_size)], CPU).detach()


def tokens_alone(folder, length=None):
    """Each line's last hidden states by Transformers, with no padding."""
    tokenizer, net = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    ids = [tokenizer(line, truncation=True, max_length=length or 60, return_tensors="pt").input_ids for line in LINES]
    return [net(row).last_hidden_state[0].detach() for row in ids]


def through_the_chain(folder, x):
    first, second = (load_file(folder / f"{k}_Dense/model.safetensors") for k in (2, 3))
    x = torch.tanh(x @ first["linear.weight"].T + first["linear.bias"]) @ second["linear.weight"].T
    return x / x.norm(dim=1, keepdim=True)


def close(found, expected):
    return found.shape == expected.shape and torch.allclose(found, expected, atol=1e-5)


@pytest.fixture
def chained(tmp_path):
    return with_modules(tiny_transformer(tmp_path), "mean_tokens", CHAIN, max_seq_length=8, do_lower_case=True)


@pytest.fixture
def decoder(tmp_path):
    """As Qwen3-Embedding, its config names the causal class."""
    return with_modules(tiny_language_model(tmp_path, "qwen3"), "lasttoken", ["Normalize"])


def test_the_features_are_the_embeddings_at_the_models_own_length(chained):
    means = torch.stack([states.mean(0) for states in tokens_alone(chained, length=8)])
    assert close(features(chained), 9**0.5 * through_the_chain(chained, means))
    assert close(features(chained, pooling="mean"), means)
    whole = torch.stack([states.mean(0) for states in tokens_alone(chained)])
    assert close(features(chained, max_length=30), 9**0.5 * through_the_chain(chained, whole))


def test_the_newer_layout_is_read_alike(chained):
    expected = features(chained)
    listed = json.loads((chained / "modules.json").read_text())
    moved = [entry | {"type": entry["type"].replace(".models.", ".base.modules.some_file.")} for entry in listed]
    write(chained / "modules.json", moved)
    write(chained / "1_Pooling/config.json", {"embedding_dimension": 16, "pooling_mode": ["mean"]})
    assert close(features(chained), expected)


def test_a_decoder_is_read_by_its_last_token(decoder):
    last = torch.stack([states[-1] for states in tokens_alone(decoder)])
    assert not is_language_model(decoder)
    assert close(features(decoder), 16**0.5 * last / last.norm(dim=1, keepdim=True))
    assert close(features(decoder, pooling="last"), last)
    with pytest.raises(llp.UserError, match="first token of the decoder"):
        run_of(decoder, pooling="first")


def test_a_bare_decoder_is_read_by_its_last_token_even_in_an_empty_text(tmp_path):
    folder = tiny_language_model(tmp_path, "llama")
    AutoModel.from_pretrained(folder).save_pretrained(folder)
    write(folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_text()) | {"post_processor": None})
    assert close(features(folder), torch.stack([states[-1] for states in tokens_alone(folder)]))
    assert features(folder, [""]).isfinite().all()


def test_a_classifier_on_a_decoder_is_adopted(tmp_path):
    folder = tiny_language_model(tmp_path, "llama")
    net = AutoModelForSequenceClassification.from_pretrained(folder, id2label=dict(enumerate(TEXTS[0].labels)))
    net.save_pretrained(folder)
    (tmp_path / "ours").mkdir()
    adopt(folder, TEXTS[0], tmp_path / "ours")
    logits = net(AutoTokenizer.from_pretrained(folder)(LINES[1], return_tensors="pt").input_ids).logits
    ours = llp.load_model(tmp_path / "ours").predict(LINES)
    assert ours["confidence"][1] == pytest.approx(logits.softmax(1).max().item(), abs=1e-3)


@pytest.mark.parametrize(("model", "settings"), [("chained", {}), ("decoder", {}), ("decoder", {"pooling": "last"})])
def test_it_is_saved_updated_and_exported_as_it_was_trained(model, settings, request, tmp_path):
    start, saved = request.getfixturevalue(model), tmp_path / "saved"
    results = text_study(start, TASKS[:1], **settings)
    results.save_model(saved)
    shutil.rmtree(start)
    test = TASKS[0].test
    ours = uncalibrated(saved).predict(list(test.inputs))
    is_right = ours["prediction"] == np.array(TASKS[0].labels)[test.targets]
    loss = -np.log(np.where(is_right, ours["confidence"], 1 - ours["confidence"])).mean()
    assert loss == pytest.approx(results.scores.query("split == 'test'")["loss"].item(), abs=2e-3)
    assert json.loads((saved / "ll_pretrain.json").read_text())["format"] == 3

    llp.learn(saved, out=tmp_path / "copy", rename={TASKS[0].labels[0]: TASKS[0].labels[0]})
    assert uncalibrated(tmp_path / "copy").predict(list(test.inputs)).equals(ours)
    with pytest.raises(llp.UserError, match="--to onnx"):
        llp.export(saved, tmp_path / "pipeline")
    if settings:
        return
    llp.learn(saved, TASKS[1], tmp_path / "next", keep=TASKS[0], max_drop=100, limits={"new": 0, "class": 100})
    names = {"texts": LINES}
    exec(llp.export(tmp_path / "next", tmp_path / "onnx", to="onnx", task=TASKS[1].name), names)
    expected = llp.load_model(tmp_path / "next").predict(LINES, TASKS[1].name)
    assert [answer["score"] for answer in names["answers"]] == pytest.approx(list(expected["confidence"]), abs=1e-3)
    with pytest.raises(llp.UserError, match="leave out pooling"):
        run_of(tmp_path / "next", pooling="mean")


@pytest.mark.parametrize("settings", [{"method": "ewc"}, {"lora": 2}], ids=str)
def test_the_dense_layers_are_trained(settings, chained, tmp_path):
    text_study(chained, TASKS, **settings).save_model(tmp_path / "saved")
    before = load_file(chained / "2_Dense/model.safetensors")["linear.weight"]
    after = load_file(tmp_path / "saved/sentence_layers.safetensors")["layers.0.linear.weight"]
    assert 0 < (after - before).abs().max() < 0.2


def test_a_key_changes_with_the_modules_and_only_then(chained, tmp_path):
    own = run_of(chained).last.key
    assert own != run_of(chained, pooling="mean").last.key
    weights = chained / "3_Dense/model.safetensors"
    save_file({name: 2 * w for name, w in load_file(weights).items()}, weights)
    assert run_of(chained).last.key != own
    plain = with_modules(tiny_transformer(tmp_path / "plain"), "mean_tokens", [])
    assert run_of(plain).last.key == run_of(plain, pooling="mean").last.key


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("2_Dense/config.json", dense(16, 12) | {"activation_function": "os.abort"}, "activation 'os.abort'"),
        ("2_Dense/config.json", dense(16, 12) | {"use_residual": True}, "not a plain layer"),
        ("2_Dense/config.json", dense(15, 12), "takes 15 features"),
        ("2_Dense/config.json", dense(16, 12, bias=False), "Dense module is damaged"),
        ("2_Dense/model.safetensors", "no tensors", "Dense module is damaged"),
        ("2_Dense/model.safetensors", None, "pickles are never read"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, r"pools by 'cls\+mean'"),
        (
            "1_Pooling/config.json",
            {"pooling_mode": "mean", "include_prompt": False},
            "without the tokens of its prefix",
        ),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "chat template"),
    ],
)
def test_what_we_cannot_compute_is_refused_before_training(name, content, why, chained):
    (chained / name).unlink()
    if content:
        write(chained / name, content)
    with pytest.raises(llp.UserError, match=f"{why}.*pooling='mean'"):
        run_of(chained, prefix="w1 ")
    assert run_of(chained, pooling="mean").arm.recipe.pooling == "mean"


def test_an_unknown_module_is_refused(tmp_path, bert):
    folder = with_modules(tiny_transformer(tmp_path), "mean_tokens", ["Whitening"])
    with pytest.raises(llp.UserError, match="lacks its module 'Whitening'"):
        run_of(folder)
    write(folder / "modules.json", [{"type": "x", "path": ""}, {"type": "y", "path": ""}])
    with pytest.raises(llp.UserError, match="pools by 'x then y'"):
        run_of(folder)
    write(folder / "modules.json", [{"type": "x", "path": "../elsewhere"}])
    with pytest.raises(llp.UserError, match=r"modules\.json .* is damaged"):
        run_of(folder)
    with pytest.raises(llp.UserError, match="no pooling of its own"):
        run_of(bert, pooling="own")


@pytest.mark.download(MINILM)
def test_minilm_gives_the_similarities_in_its_librarys_manual():
    lines = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    x = features(MINILM, lines) / 384**0.5
    assert (x @ x.T)[np.triu_indices(3)].tolist() == pytest.approx([1, 0.6660, 0.1046, 1, 0.1411, 1], abs=1e-3)
    assert run_of(MINILM, toy_texts(0, words=400)).arm.recipe.max_length == 256
