"""A language model's loss is Transformers' own, and the right tokens are scored."""

import json
import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.data.texts import Texts, passage_row, text_split
from ll_pretrain.methods.base import Context, Finetune
from ll_pretrain.models.language import LanguageModel
from ll_pretrain.models.resolver import find_language_model
from ll_pretrain.models.speedups import token_losses
from ll_pretrain.models.windows import cut, windows_of
from ll_pretrain.testing.models import tiny_language_model
from ll_pretrain.training.learner import Learner
from ll_pretrain.training.loop import evaluate
from ll_pretrain.training.recipe import Recipe

SMOL, PYTHIA = "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-14m"
KINDS = {
    "llama": {},
    "gpt2": {},
    "gpt_neox": {"tie_word_embeddings": False},
    "phi": {"tie_word_embeddings": False},  # its last layer has a bias
    "gemma2": {"final_logit_softcapping": 2.0},
    "granite": {"logits_scaling": 4.0},
}


def words(count, seed):
    return " ".join(f"w{k}" for k in np.random.default_rng(seed).integers(60, size=count))


PAIRS = [
    {"prompt": words(2 + k % 5, k), "completion": " " + words(n, 99 + k)} for k, n in enumerate([1, 40, 3, 5, 45, 2, 9])
]


def ours(folder, rows, size=64):
    blueprint, split = find_language_model(folder), text_split(rows)
    model = LanguageModel(blueprint.build("pretrained", 0, size)).eval()
    return model, blueprint.rows(Texts("t", (), split, split, split), split, size, 0, split.targets)


def reference(folder, pairs, side):
    """Transformers' loss and gradients on one padded batch, with the prompts' labels masked as TRL masks them."""
    tokenizer, net = (
        AutoTokenizer.from_pretrained(folder, padding_side=side),
        AutoModelForCausalLM.from_pretrained(folder),
    )
    batch = tokenizer([f"{row['prompt']}{row['completion']} <end>" for row in pairs], padding=True, return_tensors="pt")
    positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    prompts = torch.tensor([len(tokenizer(row["prompt"])["input_ids"]) for row in pairs])
    labels = batch["input_ids"].masked_fill((batch["attention_mask"] == 0) | (positions < prompts[:, None]), -100)
    loss = net(batch["input_ids"], attention_mask=batch["attention_mask"], position_ids=positions, labels=labels).loss
    loss.backward()
    return loss.item(), {name: w.grad for name, w in net.named_parameters()}


def close(found, expected):
    return found.keys() == expected.keys() and all(
        torch.allclose(found[n], g, atol=2e-5, rtol=1e-3) for n, g in expected.items()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradient_are_transformers_at_any_batch_size_and_padding_side(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(token_losses, "CPU_LOGITS", 1)  # several chunks
    folder = tiny_language_model(tmp_path, kind, **KINDS[kind])
    model, rows = ours(folder, PAIRS)
    assert model.encoder.lean == (kind not in ("gemma2", "granite"))
    model.losses([rows])[0].mean().backward()
    for side in ("left", "right"):
        loss, gradients = reference(folder, PAIRS, side)
        assert [evaluate(model, rows, Recipe(batch_size=n)).loss for n in (1, 3, 8)] == pytest.approx(
            [loss] * 3, rel=1e-5
        )
        assert close({name: w.grad for name, w in model.encoder.net.named_parameters()}, gradients)


@pytest.mark.parametrize("pieces", [2, 3])
def test_accumulation_weighs_by_tokens(llama, pieces):
    model, rows = ours(llama, PAIRS)
    learner = Learner(Context(model, [], rows, {}, np.random.default_rng(0)), Finetune(), Recipe(accumulation=pieces))
    loss, gradients = reference(llama, PAIRS, "right")
    assert learner.step(rows, lr=0).item() == pytest.approx(loss, rel=1e-5)
    assert close({name: w.grad for name, w in model.encoder.net.named_parameters()}, gradients)


def test_labels_are_shifted(llama):
    """With its layers silenced, a tied model predicts the token that it has just read: unshifted, a perfect score."""
    model, rows = ours(llama, [passage_row("w1 w1 w1 w1 w1"), passage_row("w1 w2 w3 w4 w5")])
    net = model.encoder.net
    with torch.no_grad():
        for w in net.model.layers.parameters():
            w.zero_()
        net.lm_head.weight.copy_(10 * torch.nn.functional.normalize(net.lm_head.weight))
        repeating, changing = model.sums([rows])[0]
        first = -net(torch.tensor([[1]])).logits[0, 0].log_softmax(0)[7]  # of w1, after the start
    assert repeating - first < 0.01
    assert changing - first > 4 * 10


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_the_divergence_and_its_gradient_are_pytorchs(kind, tmp_path):
    model, rows = ours(tiny_language_model(tmp_path, kind, **KINDS[kind]), [{"text": words(9, 0)}])
    teacher, ids = deepcopy(model), torch.tensor(rows.inputs[0].ids[None])
    assert model.losses([rows], [teacher])[0].item() == pytest.approx(0, abs=1e-6)
    with torch.no_grad():
        for w in teacher.parameters():
            w.mul_(1.3)
    log_q, log_p = (m.encoder.net(ids).logits[0, :-1].log_softmax(1) for m in (model, teacher))
    expected = torch.nn.functional.kl_div(log_q, log_p.detach(), reduction="batchmean", log_target=True)
    found, names = model.losses([rows], [teacher])[0].mean(), dict(model.named_parameters())
    assert found.item() == pytest.approx(expected.item(), rel=1e-4)
    assert close(
        *(dict(zip(names, torch.autograd.grad(x, list(names.values())), strict=True)) for x in (found, expected))
    )


def test_a_batchs_logits_are_never_held_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(token_losses, "CPU_LOGITS", 1)
    model, rows = ours(tiny_language_model(tmp_path, vocab_size=5003), [{"text": words(60, k)} for k in range(8)])
    sizes = []

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, _types, arguments=(), options=None):
            answer = function(*arguments, **options or {})
            sizes.extend([answer.numel() // 5003] if getattr(answer, "shape", ())[-1:] == (5003,) else [])
            return answer

    with Spy():
        model.losses([rows])[0].mean().backward()
    assert (rows.weight, max(sizes)) == (488, 64)


@given(st.lists(st.booleans(), min_size=1, max_size=80), st.integers(4, 30), st.integers(0, 1))
def test_windows_score_each_token_once_and_after_its_predecessor(marks, size, room):
    scored, counts = np.array([False, *marks]), np.zeros(len(marks) + 1, int)
    for at, own in cut(scored, size, room):
        assert 2 <= len(own) == at.stop - at.start <= (size - room if at.start else size)
        assert not own[0]
        counts[at] += own
    assert counts.tolist() == scored.astype(int).tolist()


def scored_text(tokenizer, row, size=512):
    return [tokenizer.decode(w.ids[w.scored]) for w in windows_of(tokenizer, [json.dumps(row)], size)]


def chat(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


CHAT = chat(("system", "w1"), ("user", "w2 w3"), ("assistant", "w4"), ("user", "w5"), ("assistant", "w6 w7"))


def test_only_completions_and_the_assistants_turns_are_scored(llama):
    tokenizer = AutoTokenizer.from_pretrained(llama)
    assert scored_text(tokenizer, {"prompt": "w1 w2", "completion": " w3 w4"}) == ["w3 w4 <end>"]
    assert scored_text(tokenizer, CHAT) == ["w4 <end> w6 w7 <end>"]
    muted = deepcopy(CHAT)
    muted["messages"][2]["weight"] = 0
    assert scored_text(tokenizer, muted) == ["w6 w7 <end>"]
    assert " ".join(scored_text(tokenizer, {"text": words(50, 0)}, size=8)) == words(50, 0) + " <end>"
    assert " ".join(scored_text(tokenizer, {"prompt": words(50, 0), "completion": " w1 w2"}, size=8)) == "w1 w2 <end>"


def test_a_template_that_rewrites_earlier_turns(llama):
    tokenizer = AutoTokenizer.from_pretrained(llama)
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "{{ turn.content }}", "{{ turn.content }}{{ ' w9' if loop.last and turn.role == 'assistant' }}"
    )
    assert scored_text(tokenizer, CHAT) == ["w4 <end> w6 w7 w9 <end>"]


@pytest.mark.download(SMOL)
def test_a_real_chat_template():
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    row = chat(("user", "Hi"), ("assistant", "Héllo 🙂"), ("user", "Bye"), ("assistant", "Bye"))
    assert scored_text(tokenizer, row) == ["Héllo 🙂<|im_end|>Bye<|im_end|>"]
    (window,) = windows_of(tokenizer, [json.dumps(row)], 512)
    assert window.bytes == 11 + 3
    assert window.ids.tolist() == tokenizer.apply_chat_template(row["messages"], return_dict=True)["input_ids"][:-1]


@pytest.mark.download(PYTHIA)
def test_a_real_model_scores_as_in_transformers():
    text = "The café opened in 1901, and it has never closed."
    ids = AutoTokenizer.from_pretrained(PYTHIA)(text + "<|endoftext|>", return_tensors="pt")["input_ids"]
    loss = AutoModelForCausalLM.from_pretrained(PYTHIA, dtype=torch.float32)(ids, labels=ids).loss.item()
    row = llp.diff(PYTHIA, PYTHIA, [{"text": text}]).tasks.iloc[0]
    bits = loss * (ids.numel() - 1) / math.log(2) / len(text.removeprefix("The").encode())
    assert [row.before, row.perplexity_before, row.bits_per_byte_before] == pytest.approx(
        [loss, math.exp(loss), bits], rel=1e-3
    )


def test_samples_follow_the_models_own_distribution(llama):
    model, _ = ours(llama, PAIRS)
    model.encoder.net.generation_config.update(do_sample=True, top_k=2, temperature=0.1)  # a chat model's habits
    firsts = [window.ids[1] for window in model.samples(4000, 1, np.random.default_rng(0)).inputs]
    p = model.encoder.net(torch.tensor([[1]])).logits[0, 0].softmax(0).detach().numpy()
    assert (np.abs(np.bincount(firsts, minlength=len(p)) / 4000 - p) < 4 * np.sqrt(p / 4000) + 1e-3).all()
    assert all(2 not in window.ids[:-1] for window in model.samples(100, 40, np.random.default_rng(0)).inputs)
