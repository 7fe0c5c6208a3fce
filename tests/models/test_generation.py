"""Batched answers are those that Transformers' `generate` gives each prompt alone, for less work."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ll_pretrain.core.errors import UserError
from ll_pretrain.models import generation
from ll_pretrain.models.generation import Sampling, Speaker
from ll_pretrain.testing.models import tiny_language_model

SHARED = [1, 3, 9, 10, 11, 2, 4]
PROMPTS = [[*SHARED, *range(12 + k, 12 + k + length), 5] for k, length in enumerate([1, 9, 3, 3, 0, 6])]
STOPS = list(range(6, 60, 7))


def speaker_of(folder, model_type="llama", **settings):
    path = tiny_language_model(folder, model_type, tie_word_embeddings=False, **settings)
    return Speaker(AutoModelForCausalLM.from_pretrained(path), AutoTokenizer.from_pretrained(path))


def alone(net, prompt, length):
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": length, "do_sample": False, "eos_token_id": [2, *STOPS], "pad_token_id": 0}
    return net.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("model_type", "settings", "own_loop"),
    [
        ("llama", {}, True),
        ("gpt2", {}, True),
        ("mistral", {"sliding_window": 4}, True),
        ("gemma2", {"sliding_window": 10}, True),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("bloom", {}, False),
        ("mamba", {}, False),
    ],
)
def test_a_batch_gets_the_tokens_of_generate(tmp_path, model_type, settings, own_loop):
    speaker = speaker_of(tmp_path, model_type, **settings)
    limits = [12, 12, 5, 12, 12, 12]
    answers = speaker.continued(PROMPTS, limits, also_stop=STOPS)
    expected = [alone(speaker.net, prompt, limit) for prompt, limit in zip(PROMPTS, limits, strict=True)]
    assert [answer.ids for answer in answers] == expected
    assert [answer.stopped for answer in answers] == [ids[-1] in [2, *STOPS] for ids in expected]
    assert generation._suits_own_loop(speaker.net, torch.device("cpu")) == own_loop


@pytest.mark.parametrize("kind", ["lora", "prompt"])
def test_an_adapter_gets_the_tokens_of_generate(tmp_path, kind):
    peft = pytest.importorskip("peft")
    base = speaker_of(tmp_path)
    configs = {
        "lora": peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    }
    net = peft.get_peft_model(base.net, configs[kind]).train()
    answers = Speaker(net, base.tokenizer).continued(PROMPTS, 8, also_stop=STOPS)
    assert net.training
    assert [answer.ids for answer in answers] == [alone(net.eval(), prompt, 8) for prompt in PROMPTS]


def test_what_is_shared_is_read_once_and_finished_rows_cost_nothing(tmp_path):
    speaker = speaker_of(tmp_path)
    read, scored = [], []
    speaker.net.get_input_embeddings().register_forward_hook(lambda _, ids, out: read.append(ids[0].numel()))
    speaker.net.lm_head.register_forward_hook(lambda _, states, out: scored.append(out.shape[1]))
    answers = speaker.continued(PROMPTS, 20, also_stop=STOPS)
    lengths = [len(answer.ids) for answer in answers]
    assert len(set(lengths)) > 1
    own_columns = max(map(len, PROMPTS)) - len(SHARED)
    assert sum(read) == 1 + len(SHARED) + len(PROMPTS) * own_columns + sum(lengths) - len(PROMPTS)
    assert set(scored) == {1}


def test_draws_depend_on_the_seed_and_not_on_the_batch_or_the_loop(tmp_path, monkeypatch):
    speaker = speaker_of(tmp_path)
    state = torch.get_rng_state()
    drawn = speaker.continued(PROMPTS, 8, Sampling(0))
    assert torch.equal(state, torch.get_rng_state())
    assert drawn != speaker.continued(PROMPTS, 8, Sampling(1))
    assert speaker.continued(PROMPTS, 8, Sampling(0, min_p=1)) == speaker.continued(PROMPTS, 8)
    monkeypatch.setattr(generation, "MOST_ROWS", 2)
    assert drawn == speaker.continued(PROMPTS, 8, Sampling(0))
    monkeypatch.setattr(generation, "_suits_own_loop", lambda *_: False)
    assert drawn == speaker.continued(PROMPTS, 8, Sampling(0))


def test_tokens_are_drawn_as_often_as_they_are_likely():
    logits = torch.tensor([0.6, 0.3, 0.1]).log().expand(4000, 3)
    tokens = generation._chooser(Sampling(0, min_p=0.2), 4000, 1)(logits, np.arange(4000), 0)
    assert np.bincount(tokens, minlength=3) / 4000 == pytest.approx([2 / 3, 1 / 3, 0], abs=0.02)


def test_an_answer_ends_with_the_context_and_only_it_is_scored(tmp_path):
    speaker = speaker_of(tmp_path, "gpt2")
    speaker.stops = []
    long, short = speaker.continued([[7] * 60, [7] * 3], 10)
    assert (len(long.ids), len(short.ids), long.stopped) == (4, 10, False)
    assert short.window().ids[short.window().scored].tolist() == short.ids
    with pytest.raises(UserError, match="no room for an answer"):
        speaker.continued([[7] * 64], 10)
