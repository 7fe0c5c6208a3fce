"""Adapters that were trained elsewhere score as PEFT's own forward pass scores them, or are refused with the cause."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from helpers import TEXTS
from peft import IA3Config, LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.deployed.stock import StockClassifier, adopt
from ll_pretrain.models import checkpoints, hugging_face
from ll_pretrain.models.adapters import add_adapters, merge_adapters
from ll_pretrain.models.resolver import find_language_model, is_language_model
from ll_pretrain.testing.models import tiny_classifier, tiny_language_model, tiny_transformer, tiny_vit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

PAIRS = [{"prompt": "w1 w2", "completion": " w41 w52 w33"}, {"prompt": "w7", "completion": " w58 w44"}]
SENTENCES = list(TEXTS[0].train.inputs)
FOUR_BITS = {"quant_method": "bitsandbytes", "load_in_4bit": True}


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def tuned(net, folder, config=None, **settings):
    """Save an adapter whose every weight has moved, and return PEFT's model."""
    torch.manual_seed(0)
    adapted = get_peft_model(net, config or LoraConfig(r=2, **settings))
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += 0.2 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted.eval()


def tuned_language_model(base, folder, auto=hf.AutoModelForCausalLM, **settings):
    settings = {"task_type": "CAUSAL_LM", "target_modules": "all-linear"} | settings
    return tuned(auto.from_pretrained(base), folder, **settings)


@torch.no_grad()
def loss_of(net, reader, rows=PAIRS):
    tokenizer = hf.AutoTokenizer.from_pretrained(reader)
    nats = []
    for row in rows:
        start = len(tokenizer(row["prompt"])["input_ids"])
        ids = torch.tensor([*tokenizer(row["prompt"] + row["completion"])["input_ids"], tokenizer.eos_token_id])
        logits = net(input_ids=ids[None]).logits[0].float()
        nats += torch.nn.functional.cross_entropy(logits[start - 1 : -1], ids[start:], reduction="none").tolist()
    return np.mean(nats)


def assert_scores_as(net, before, after, rows=PAIRS, reader=None):
    changes = llp.diff(before, after, rows)
    assert changes.tasks["after"].item() == pytest.approx(loss_of(net, reader or before, rows), rel=1e-4)
    assert abs(changes.tasks["change"].item()) > 1e-3
    return changes


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_language_model(tmp_path_factory.mktemp("base"))


def save_qwen_tokenizer(folder):
    """Transformers gives Qwen's own class of tokenizer to any Qwen, and that one reads letters."""
    letters = {letter: k for k, letter in enumerate(["<unknown>", "<start>", "<end>", *"Ġw0123456789"])}
    special = {"eos_token": "<end>", "unk_token": "<unknown>", "pad_token": "<unknown>"}
    hf.Qwen2Tokenizer(vocab=letters, merges=[], **special).save_pretrained(folder)


@pytest.fixture(scope="module")
def qwen(base, tmp_path_factory):
    """A Qwen3.5 as its makers publish it: with a part that reads images."""
    folder = shutil.copytree(base, tmp_path_factory.mktemp("qwen") / "qwen")
    sizes = {"hidden_size": 16, "intermediate_size": 32}
    text = sizes | {"vocab_size": hf.AutoConfig.from_pretrained(base).vocab_size, "initializer_range": 0.2}
    text |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "eos_token_id": 2}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 64}
    text |= {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
    text |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
    vision = sizes | {"depth": 1, "num_heads": 2, "out_hidden_size": 16, "patch_size": 2, "num_position_embeddings": 4}
    torch.manual_seed(0)
    hf.Qwen3_5ForConditionalGeneration(hf.Qwen3_5Config(text_config=text, vision_config=vision)).save_pretrained(folder)
    save_qwen_tokenizer(folder)
    (folder / "preprocessor_config.json").write_text('{"patch_size": 2}')
    return folder


@pytest.mark.parametrize("auto", [hf.AutoModelForImageTextToText, hf.AutoModelForCausalLM])
def test_an_adapter_goes_into_the_class_that_it_was_trained_in(qwen, auto, tmp_path):
    assert_scores_as(tuned_language_model(qwen, tmp_path, auto), qwen, tmp_path)


def trained(model, folder, **settings):
    rows = [{"text": text} for text in SENTENCES[:10]]
    llp.run_study(llp.load_texts(rows), model, seeds=1, epochs=1, lr=1e-2, **settings).save_model(folder)
    return folder


@pytest.mark.parametrize("settings", [{}, {"lora": 2}, {"method": llp.EWC(rows=2), "sam": 0.05}], ids=str)
def test_a_model_that_reads_images_too_is_saved_whole(qwen, settings, tmp_path):
    saved = trained(qwen, tmp_path / "saved", **settings)
    old, new = (load_file(folder / "model.safetensors") for folder in (qwen, saved))
    assert old.keys() == new.keys()
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    assert changed and not any("visual" in name for name in changed)
    assert hf.AutoConfig.from_pretrained(saved).architectures == ["Qwen3_5ForConditionalGeneration"]
    assert (saved / "preprocessor_config.json").read_text() == '{"patch_size": 2}'


@pytest.mark.parametrize("fault", ["it lacks", "there is no place for", "size mismatch"])
def test_an_adapter_that_does_not_fit_is_refused_before_any_weights_are_read(base, fault, tmp_path, monkeypatch):
    tuned_language_model(base, tmp_path)
    weights = load_file(tmp_path / "adapter_model.safetensors")
    name = next(name for name in weights if "layers.1." in name)
    if fault == "it lacks":
        del weights[name]
    elif fault == "size mismatch":
        weights[name] = torch.zeros(2, 5)
    else:
        weights[name.replace("layers.1.", "layers.2.")] = weights[name].clone()
    save_file(weights, tmp_path / "adapter_model.safetensors")
    monkeypatch.delattr(hugging_face, "_load_whole_model")
    with pytest.raises(llp.UserError, match=f"does not fit its base.*{fault}"):
        llp.diff(base, tmp_path, PAIRS)


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(r=2, target_modules=["v_proj"], use_dora=True),
        LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights="pissa"),
        LoraConfig(r=2, target_modules=["v_proj"], modules_to_save=["embed_tokens", "lm_head", "norm"]),
        IA3Config(task_type="CAUSAL_LM"),
    ],
    ids=["dora", "pissa", "whole layers", "ia3"],
)
def test_other_kinds_of_adapter(base, config, tmp_path):
    assert_scores_as(tuned(hf.AutoModelForCausalLM.from_pretrained(base), tmp_path, config), base, tmp_path)


def test_an_adapter_that_waits_for_certain_tokens_is_refused(base, tmp_path):
    tuned_language_model(base, tmp_path, alora_invocation_tokens=[5])
    with pytest.raises(llp.UserError, match="acts only after certain tokens"):
        llp.diff(base, tmp_path, PAIRS)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("whole_layers", [None, ["lm_head"]])
def test_trainable_tokens_that_were_added(tied, whole_layers, tmp_path):
    base = tiny_language_model(tmp_path, tie_word_embeddings=tied)
    net, tokenizer = hf.AutoModelForCausalLM.from_pretrained(base), hf.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<a>", "<b>", "<c>"])
    net.resize_token_embeddings(len(tokenizer))
    indices = [47, *tokenizer.convert_tokens_to_ids(["<a>", "<b>"])]
    settings = {"trainable_token_indices": {"embed_tokens": indices}, "modules_to_save": whole_layers}
    net = tuned(net, adapter := tmp_path / "adapter", task_type="CAUSAL_LM", target_modules=["v_proj"], **settings)
    tokenizer.save_pretrained(adapter)
    if tied and whole_layers:  # PEFT cannot call this layer, and TRL trains it through its weight
        head = net.get_output_embeddings()
        head.forward = lambda states: states @ head.weight.T
    rows = [{"prompt": "w1 <a>", "completion": " w41 <b> w3"}, *PAIRS]
    found = llp.diff(adapter, adapter, rows).tasks["after"].item()
    assert found == pytest.approx(loss_of(net, adapter, rows), rel=1e-4)


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the hub, which serves the folders that a test puts into it."""
    folders = {}

    def download(hub_id, filename):
        is_there = hub_id in folders and (folders[hub_id] / filename).exists()
        if hub_id in folders and not is_there:  # as a mirror, or the cache alone, answers for a file that is not there
            raise checkpoints.DownloadFailed(filename)
        return folders[hub_id] / filename if is_there else None

    monkeypatch.setattr(checkpoints, "_download", download)
    return folders


@pytest.mark.parametrize("named", ["gpt2", "distilbert-base-uncased"])
def test_a_base_whose_id_has_no_owner(named, hub, tmp_path):
    hub[named] = tiny_language_model(tmp_path, "gpt2")
    (hub[named] / "generation_config.json").unlink()
    net = tuned_language_model(hub[named], adapter := tmp_path / "adapter")
    hf.AutoTokenizer.from_pretrained(hub[named]).save_pretrained(adapter)
    edit(adapter / "adapter_config.json", base_model_name_or_path=named)
    found = llp.diff(adapter, adapter, PAIRS).tasks["after"].item()
    assert found == pytest.approx(loss_of(net, adapter), rel=1e-4)


@pytest.mark.parametrize("named", ["/moved/away", "moved", "unsloth/tiny-bnb-4bit", None])
def test_an_adapter_whose_base_is_gone_or_quantised_is_applied_to_the_earlier_model(base, named, hub, tmp_path):
    hub["unsloth/tiny-bnb-4bit"] = shutil.copytree(base, tmp_path / "four")
    edit(tmp_path / "four/config.json", quantization_config=FOUR_BITS)
    net = tuned_language_model(base, adapter := tmp_path / "adapter")
    edit(adapter / "adapter_config.json", base_model_name_or_path=named)
    changes = assert_scores_as(net, base, adapter)
    assert any(f"so it is applied to {str(base)!r}" in note for note in changes.notes)
    with pytest.raises(llp.UserError, match=r"is an adapter over.*Give a plain copy"):
        llp.diff(adapter, base, PAIRS)
    with pytest.raises(llp.UserError, match="does not fit its base"):
        llp.diff(tiny_language_model(tmp_path, intermediate_size=8), adapter, PAIRS)


def test_a_base_that_is_there_is_not_replaced_by_the_earlier_model(base, tmp_path):
    net = tuned_language_model(base, tmp_path / "adapter")
    changes = assert_scores_as(net, tiny_language_model(tmp_path, initializer_range=0.5), tmp_path / "adapter")
    assert any("is scored on that" in note for note in changes.notes)
    assert not any("is an adapter" in note for note in llp.diff(base, tmp_path / "adapter", PAIRS).notes)


def test_a_quantised_checkpoint_is_a_user_s_mistake(base, tmp_path):
    edit(shutil.copytree(base, tmp_path / "four") / "config.json", quantization_config=FOUR_BITS)
    pd.DataFrame(PAIRS * 10).to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    for command in (["diff", base, "four", "rows.jsonl"], ["compare", "rows.jsonl", "--model", "four"]):
        done = command_here(*command, cwd=tmp_path)
        assert done.returncode == 2 and "'four' is quantised (bitsandbytes)" in done.stderr


@torch.no_grad()
def labelled_by(net, reader, names):
    """Return rows whose labels are the net's own answers, and its logits."""
    tokenizer = hf.AutoTokenizer.from_pretrained(reader)
    logits = torch.cat([net(**tokenizer([text], return_tensors="pt")).logits for text in SENTENCES])
    return pd.DataFrame({"text": SENTENCES, "label": np.array(names)[logits.argmax(1)]}), logits


def assert_answers_as(net, before, after, reader, names):
    rows, logits = labelled_by(net, reader, names)
    rows = pd.concat([rows, pd.DataFrame({"text": [f"w{k}" for k in range(len(names))], "label": names})])
    changes = llp.diff(before, after, rows)
    assert list(changes.answers["after"][: len(SENTENCES)]) == list(rows["label"][: len(SENTENCES)])
    ours = StockClassifier(after, "cpu", earlier=StockClassifier(before, "cpu"))
    torch.testing.assert_close(ours.logits(np.array(SENTENCES, object)), logits, atol=1e-4, rtol=1e-4)
    return changes


def tuned_classifier(base, folder, **settings):
    net = hf.AutoModelForSequenceClassification.from_pretrained(base, ignore_mismatched_sizes=True, **settings)
    return tuned(net, folder, task_type="SEQ_CLS", target_modules="all-linear")


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "llama"])
def test_a_classifier_s_adapter_over_a_model_without_a_head(kind, base, tmp_path):
    bare = base if kind == "llama" else tiny_transformer(tmp_path, kind)
    net = tuned_classifier(bare, adapter := tmp_path / "adapter", num_labels=3)
    assert_answers_as(net, adapter, adapter, bare, ["0", "1", "2"])


def test_such_an_adapter_takes_its_labels_names_from_a_config_or_from_the_other_model(tmp_path):
    bare = tiny_transformer(tmp_path)
    earlier = tiny_classifier(tmp_path / "earlier", labels=["a", "b", "c"])
    net = tuned_classifier(bare, adapter := tmp_path / "adapter", id2label=dict(enumerate("cab")))
    changes = assert_answers_as(net, earlier, adapter, bare, ["a", "b", "c"])
    assert any("does not name its labels" in note for note in changes.notes)
    net.config.save_pretrained(adapter)
    assert_answers_as(net, earlier, adapter, bare, ["c", "a", "b"])


def test_such_an_adapter_can_go_on_learning(tmp_path):
    bare = tiny_transformer(tmp_path)
    net = tuned_classifier(bare, adapter := tmp_path / "adapter", num_labels=3)
    (folder := tmp_path / "ours").mkdir()
    adopt(adapter, TEXTS[0], folder)
    rows, logits = labelled_by(net, bare, ["0", "1", "2"])
    said = llp.load_model(folder).predict(SENTENCES)
    assert list(said["prediction"]) == list(rows["label"])
    np.testing.assert_allclose(said["confidence"], logits.softmax(1).max(1).values, atol=1e-3)


def test_an_adapter_that_adds_labels(tmp_path):
    earlier = tiny_classifier(tmp_path, labels=["a", "b"])
    net = tuned_classifier(earlier, adapter := tmp_path / "adapter", id2label=dict(enumerate("abc")))
    changes = assert_answers_as(net, earlier, adapter, earlier, ["a", "b", "2"])
    assert any("adds labels" in note for note in changes.notes)
    net.config.save_pretrained(adapter)
    assert_answers_as(net, earlier, adapter, earlier, ["a", "b", "c"])


def test_an_image_classifier_s_adapter_over_a_bare_encoder(tmp_path):
    bare = tiny_vit(tmp_path)
    net = hf.AutoModelForImageClassification.from_pretrained(bare, num_labels=3)
    net = tuned(net, tmp_path / "adapter", target_modules=r".*\.(query|q_proj)", modules_to_save=["classifier"])
    images = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    expected = net(pixel_values=(torch.tensor(images).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25).logits
    torch.testing.assert_close(StockClassifier(tmp_path / "adapter").logits(images), expected, atol=1e-4, rtol=1e-4)


def test_a_layer_that_neither_the_base_nor_the_adapter_saved_is_refused(tmp_path):
    bare = tiny_transformer(tmp_path)
    weights = load_file(bare / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if "pooler" not in name}
    save_file(kept, (without := shutil.copytree(bare, tmp_path / "without")) / "model.safetensors", {"format": "pt"})
    net = tuned_classifier(without, adapter := tmp_path / "adapter")
    with pytest.raises(llp.UserError, match=r"still lacks.*pooler.*modules_to_save"):
        llp.diff(adapter, adapter, labelled_by(net, bare, ["0", "1"])[0].assign(label=["0", "1"] * 16))


def test_a_classifier_without_a_tokenizer_reads_with_the_other_model_s(tmp_path):
    whole = tiny_classifier(tmp_path)
    net = tuned_classifier(whole, tmp_path / "adapter").merge_and_unload()
    net.save_pretrained(checkpoint := tmp_path / "checkpoint-9")
    changes = assert_answers_as(net, whole, checkpoint, whole, ["class 0", "class 1"])
    assert any("has no tokenizer files" in note for note in changes.notes)
    rows = pd.DataFrame({"text": SENTENCES, "label": ["class 0", "class 1"] * 16})
    assert list(llp.diff(checkpoint, whole, rows).answers["before"]) == list(changes.answers["after"][:32])
    with pytest.raises(llp.UserError, match="has no tokenizer files"):
        llp.diff(checkpoint, checkpoint, rows)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_saved_model_keeps_its_precision_and_its_settings_for_generation(base, dtype, tmp_path):
    start = shutil.copytree(base, tmp_path / "start")
    hf.AutoModelForCausalLM.from_pretrained(base, dtype=dtype).save_pretrained(start)
    edit(start / "generation_config.json", eos_token_id=[2, 4], temperature=0.6)  # without do_sample, as many have it
    saved = trained(start, tmp_path / "saved", precision="fp32")
    assert {weight.dtype for weight in load_file(saved / "model.safetensors").values()} == {dtype}
    assert hf.AutoConfig.from_pretrained(saved).dtype == dtype
    assert (saved / "generation_config.json").read_text() == (start / "generation_config.json").read_text()


def test_a_hub_model_s_settings_for_generation_are_fetched(base, tmp_path, monkeypatch):
    published, cache = shutil.copytree(base, tmp_path / "published"), tmp_path / "revision"
    edit(published / "generation_config.json", eos_token_id=[2, 4])
    cache.mkdir()

    def download(_hub_id, filename):
        return cache / shutil.copy(published / filename, cache) if (published / filename).exists() else None

    monkeypatch.setattr(checkpoints, "_download", download)
    monkeypatch.setattr(
        hugging_face.AutoTokenizer, "from_pretrained", lambda *_, **__: hf.PreTrainedTokenizerFast.from_pretrained(base)
    )
    blueprint = find_language_model("owner/model")
    encoder = blueprint.build("pretrained", 0, 16)
    blueprint.export(encoder, tmp_path / "saved")
    assert encoder.stops == hf.GenerationConfig.from_pretrained(tmp_path / "saved").eos_token_id == [2, 4]


def test_in_bf16_an_adapter_gives_peft_s_own_logits(base, tmp_path):
    start = shutil.copytree(base, tmp_path / "start")
    hf.AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(start)
    theirs = tuned_language_model(start, tmp_path / "adapter")
    blueprint = find_language_model(tmp_path / "adapter")
    ours = blueprint.loaded_in(blueprint.own_precision).build("pretrained", 0, 16).net
    ids = torch.tensor([[1, 9, 20, 31]])
    assert ours.dtype == torch.bfloat16 and torch.equal(ours(input_ids=ids).logits, theirs(input_ids=ids).logits)


def test_an_embedding_model_is_no_language_model(base, tmp_path):
    listed = shutil.copytree(base, tmp_path / "listed")
    (listed / "modules.json").write_text('[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]')
    hf.AutoModel.from_pretrained(base).save_pretrained(bare := shutil.copytree(base, tmp_path / "bare"))
    assert [is_language_model(folder) for folder in (base, listed, bare)] == [True, False, False]
    with pytest.raises(llp.UserError, match="is a text embedding model, which is not a causal"):
        llp.run_study(llp.load_texts([{"text": text} for text in SENTENCES]), listed)


MIXTURES = {
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
}


@pytest.mark.parametrize("kind", MIXTURES)
def test_lora_adapts_as_much_of_a_mixture_as_peft_s_all_linear_does(kind, tmp_path):
    base = tiny_language_model(tmp_path, kind, num_experts_per_tok=2, **MIXTURES[kind])
    if kind == "qwen2_moe":
        save_qwen_tokenizer(base)
    theirs = tuned_language_model(base, tmp_path / "adapter", lora_alpha=4)
    assert_scores_as(theirs, base, tmp_path / "adapter")

    encoder = find_language_model(base).build("pretrained", 0, 16)
    add_adapters(encoder, 2)
    wanted = {name: weight for name, weight in theirs.get_base_model().named_parameters() if weight.requires_grad}
    assert {name for name, weight in encoder.net.named_parameters() if weight.requires_grad} == wanted.keys()
    encoder.net.load_state_dict(wanted, strict=False)
    merge_adapters(encoder)
    assert loss_of(encoder.net, base) == pytest.approx(loss_of(theirs, base), rel=1e-4)

    old, new = (load_file(folder / "model.safetensors") for folder in (base, trained(base, tmp_path / "saved", lora=2)))
    assert old.keys() == new.keys()
    assert any(not torch.equal(old[name], new[name]) for name in old if ".experts." in name)
