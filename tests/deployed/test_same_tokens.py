"""`diff` scores two language models on the same tokens, and in the same precision."""

import json
import math
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from shared_kernel import command_here
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.deployed.language_predictor import LanguagePredictor
from ll_pretrain.models import devices
from ll_pretrain.models.language import CausalEncoder
from ll_pretrain.testing.models import CHAT_TEMPLATE, tiny_language_model

PAIRS = [{"prompt": f"w{k} w{k + 1}", "completion": f" w{k + 2} w{k + 3}"} for k in range(6)]
TEXTS = [{"text": f"w{k} w9 w{k + 1} w7"} for k in range(6)]
QUESTIONS = [{"question": row["prompt"], "answer": row["completion"].strip()} for row in PAIRS]
CHATS = [
    {"messages": [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]}
    for row in QUESTIONS
]


def copy_of(model, folder, change):
    """The same weights, with a tokenizer that `change` has been at. They grow if it has added tokens."""
    tokenizer, net = AutoTokenizer.from_pretrained(model), AutoModelForCausalLM.from_pretrained(model)
    change(tokenizer)
    net.resize_token_embeddings(len(tokenizer))
    net.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def nats(net, tokenizer, context, scored):
    """Transformers' own sum of the losses of the words `scored`, after those of the `context`."""
    ids = torch.tensor([tokenizer.convert_tokens_to_ids(f"{context} {scored}".split())])
    labels = ids.clone()
    labels[0, : len(context.split())] = -100
    return net(ids, labels=labels).loss.item() * len(scored.split())


CHANGES = {
    "end token": lambda tokenizer: setattr(tokenizer, "eos_token", "<system>"),
    "template": lambda tokenizer: setattr(tokenizer, "chat_template", "<system> w50 <end> " + CHAT_TEMPLATE),
    "date": lambda tokenizer: setattr(tokenizer, "chat_template", "w{{ strftime_now('%S') | int }} " + CHAT_TEMPLATE),
    "no template": lambda tokenizer: setattr(tokenizer, "chat_template", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_same_weights_have_not_changed(llama, tmp_path, change):
    other = copy_of(llama, tmp_path, CHANGES[change])
    sets = llp.load_texts(*({"test": rows} for rows in (PAIRS, TEXTS, QUESTIONS, CHATS)), names=list("abcd"))
    for models in ((llama, other), (other, llama)):
        changes = llp.diff(*models, sets, max_drop=0, answer_tokens=4)
        assert changes.tasks[["metric", "change"]].to_numpy().tolist() == [["loss", 0]] * 4
        assert changes.completions["before"].equals(changes.completions["after"])
        assert changes.answers["before"].equals(changes.answers["after"])
        assert len(changes.notes) == 1


def test_chats_are_read_in_the_later_models_template(llama, tmp_path):
    other = copy_of(llama, tmp_path, CHANGES["template"])
    net, tokenizer = AutoModelForCausalLM.from_pretrained(llama), AutoTokenizer.from_pretrained(llama)
    expected = nats(net, tokenizer, "<system> w50 <end> <user> w0 w1 <end> <assistant>", "w2 w3 <end>")
    assert llp.diff(llama, other, CHATS[:1]).texts["nats_before"].item() == pytest.approx(expected, rel=1e-5)


def test_an_end_token_that_was_added_is_not_scored(llama, tmp_path):
    other = copy_of(llama, tmp_path, lambda tokenizer: tokenizer.add_special_tokens({"eos_token": "<stop>"}))
    changes = llp.diff(llama, other, PAIRS[:1])
    tokenizer = AutoTokenizer.from_pretrained(llama)
    nets = map(AutoModelForCausalLM.from_pretrained, (llama, other))
    expected = [nats(net, tokenizer, "<start> w0 w1", "w2 w3") / 2 for net in nets]
    assert changes.tasks[["before", "after"]].iloc[0].tolist() == pytest.approx(expected, rel=1e-5)
    assert "'<stop>' and '<end>', so neither is scored" in changes.notes[0]


def test_a_template_with_new_tokens_gives_way_to_the_earlier_one(llama, tmp_path):
    def change(tokenizer):
        tokenizer.add_tokens(["<new>"])
        tokenizer.chat_template = "<new> " + CHAT_TEMPLATE

    changes = llp.diff(llama, copy_of(llama, tmp_path, change), CHATS)
    assert changes.tasks["metric"].item() == "loss"
    assert changes.tasks["before"].item() == llp.diff(llama, llama, CHATS).tasks["before"].item()
    assert changes.notes[0].endswith("in that of 'tiny-llama'.")


def renamed(model, folder, words):
    """A copy whose tokenizer has lost these words."""
    shutil.copytree(model, folder, dirs_exist_ok=True)
    reader = json.loads((folder / "tokenizer.json").read_text())
    for word in words:
        reader["model"]["vocab"][f"lost-{word}"] = reader["model"]["vocab"].pop(word)
    (folder / "tokenizer.json").write_text(json.dumps(reader))
    return folder


def test_unknown_tokens_earn_no_bytes(llama, tmp_path):
    changes = llp.diff(llama, renamed(llama, tmp_path, ["w9"]), TEXTS[:1])
    text = changes.texts.iloc[0]
    assert (text["bytes_before"], text["bytes_after"]) == (len("w0 w9 w1 w7"), len("w0 w1 w7"))
    assert changes.tasks["after"].item() == pytest.approx(text["nats_after"] / math.log(2) / 8)
    assert any("20% of the tokens" in note for note in changes.notes)


def test_a_model_that_knows_no_word_is_refused(llama, tmp_path):
    ignorant = renamed(llama, tmp_path, [f"w{k}" for k in range(10)])
    for models in ((llama, ignorant), (ignorant, ignorant)):
        for rows in (TEXTS, CHATS):
            with pytest.raises(llp.UserError, match="knows none of its words"):
                llp.diff(*models, rows)


def test_chats_are_read_whole_and_those_that_do_not_fit_are_counted(tmp_path):
    model = tiny_language_model(tmp_path / "long", max_position_embeddings=1024)
    shorter = tiny_language_model(tmp_path / "short", max_position_embeddings=600)
    question = "w1 w2 " * 350
    chats = [{"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "w3"}]}, *CHATS]
    whole = llp.diff(model, model, chats)
    net, tokenizer = AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    expected = nats(net, tokenizer, f"<user> {question} <end> <assistant>", "w3 <end>")
    assert whole.texts["nats_after"][0] == pytest.approx(expected, rel=1e-4)
    assert not whole.notes
    for changes in (llp.diff(model, model, chats, max_length=64), llp.diff(shorter, model, chats)):
        assert changes.tasks["change"].item() == 0
        assert ["context: 1." in note for note in changes.notes] == [True]
    with pytest.raises(llp.UserError, match="between 4 and 600"):
        llp.diff(shorter, model, chats, max_length=700)


def test_a_pass_holds_a_bounded_number_of_tokens(llama, monkeypatch):
    places, states = [], CausalEncoder._scored_states

    def counting(self, windows, device):
        places.append(len(windows) * len(windows[0].ids))
        return states(self, windows, device)

    expected = llp.diff(llama, llama, CHATS, generate=0).texts
    monkeypatch.setattr(CausalEncoder, "_scored_states", counting)
    monkeypatch.setattr(LanguagePredictor, "tokens_at_once", 20)
    found = llp.diff(llama, llama, CHATS, answer_tokens=1).texts
    assert found["nats_after"].tolist() == pytest.approx(list(expected["nats_after"]))
    assert 16 <= max(places) <= 20


def test_an_adapter_whose_base_has_gone_is_put_on_the_earlier_model(llama, tmp_path):
    shutil.copytree(llama, base := tmp_path / "base")
    config = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
    net = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    net.save_pretrained(tmp_path / "adapter")
    shutil.rmtree(base)
    changes = llp.diff(llama, tmp_path / "adapter", PAIRS[:1])
    expected = nats(net, AutoTokenizer.from_pretrained(llama), "<start> w0 w1", "w2 w3 <end>")
    assert changes.texts["nats_after"].item() == pytest.approx(expected, rel=1e-4)
    assert any("adapter" in note and "tiny-llama" in note for note in changes.notes)


@pytest.fixture
def halved(llama, tmp_path):
    shutil.copytree(llama, folder := tmp_path / "halved")
    AutoModelForCausalLM.from_pretrained(llama, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.fixture
def loaded(monkeypatch):
    """The type of the weights of each model that is scored."""
    types, build = [], LanguagePredictor._build

    def recording(self):
        net = build(self)
        types.append(next(net.parameters()).dtype)
        return net

    monkeypatch.setattr(LanguagePredictor, "_build", recording)
    return types


@pytest.mark.parametrize(
    ("hardware", "both_halved", "given", "expected"),
    [
        ("bf16", True, None, torch.bfloat16),
        ("bf16", True, "fp32", torch.float32),
        ("bf16", False, None, torch.float32),
        ("fp16", True, None, torch.float32),
        ("fp32", True, None, torch.float32),
        ("fp32", False, "bf16", torch.bfloat16),
    ],
)
def test_the_precision(llama, halved, loaded, monkeypatch, hardware, both_halved, given, expected):
    monkeypatch.setattr(devices, "_fastest_precision", lambda device: hardware)
    changes = llp.diff(halved, halved if both_halved else llama, PAIRS[:1], precision=given, device="cpu")
    assert loaded == [expected] * 2
    net = AutoModelForCausalLM.from_pretrained(halved, dtype=expected)
    own = nats(net, AutoTokenizer.from_pretrained(llama), "<start> w0 w1", "w2 w3 <end>")
    assert changes.texts["nats_before"].item() == pytest.approx(own, rel=1e-4)
    assert ("scored in it" in str(changes.notes)) == (expected == torch.bfloat16 and not given)


def test_the_command_takes_a_precision(halved, bert, loaded, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_fastest_precision", lambda device: "bf16")
    (file := tmp_path / "pairs.json").write_text(json.dumps(PAIRS))
    assert command_here("diff", halved, halved, file, "--precision", "fp32").returncode == 0
    assert loaded == [torch.float32] * 2
    for models, message in (([halved] * 2, "Unknown precision"), ([bert] * 2, "precision is not for classifiers")):
        done = command_here("diff", *models, file, "--precision", "int4")
        assert done.returncode == 2 and message in done.stderr


def test_a_base_that_lacks_the_tokens_of_the_only_template_is_refused_with_that_cause(tmp_path):
    def give_a_template(tokenizer):
        tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>"]})
        tokenizer.chat_template = "<turn> " + CHAT_TEMPLATE

    base = tiny_language_model(tmp_path / "base", chat=False)
    tuned = copy_of(base, tmp_path / "tuned", give_a_template)
    with pytest.raises(llp.UserError, match="lacks tokens that the template of 'tuned' writes"):
        llp.diff(base, tuned, CHATS)
