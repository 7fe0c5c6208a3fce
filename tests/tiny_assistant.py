"""A tiny chat model that can do one thing, and a narrow task that ruins it.

It answers a prompt of the words w10 to w19 with the word that is 20 above the prompt's last, twice. The task's prompts
are of the words w40 to w49, and their answer is always "w31 w35".
"""

from functools import cache

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ll_pretrain.models.modes import seeded
from ll_pretrain.testing.models import tiny_language_model


def chat(words, answer):
    prompt = " ".join(f"w{word}" for word in words)
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}


def general_rows(count, seed=0, length=5):
    prompts = np.random.default_rng(seed).integers(10, 20, (count, length))
    return [chat(words, f"w{words[-1] + 20} w{words[-1] + 20}") for words in prompts]


def task_rows(count, seed=0):
    prompts = np.random.default_rng(seed).integers(40, 50, (count, 5))
    return [chat(words, "w31 w35") for words in prompts]


def fit(net, tokenizer, rows, steps, lr, unscored=0):
    """Train by Transformers' own loss. Shorter rows are padded with the id 0."""
    texts = [tokenizer.apply_chat_template(row["messages"], tokenize=False) for row in rows]
    ids = tokenizer(texts, add_special_tokens=False, return_tensors="pt", padding=True)["input_ids"]
    labels = ids.masked_fill((torch.arange(ids.shape[1]) < unscored) | (ids == 0), -100)
    optimizer = torch.optim.Adam([weight for weight in net.parameters() if weight.requires_grad], lr)
    for step in range(steps):
        batch = torch.arange(32 * step, 32 * step + 32) % len(ids)
        optimizer.zero_grad()
        net(input_ids=ids[batch], labels=labels[batch]).loss.backward()
        optimizer.step()


def opened(folder):
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@cache
def assistant(parent):
    """The base, which also learns to go on from a first word that it does not know."""
    folder = tiny_language_model(parent, hidden_size=32, head_dim=16, initializer_range=0.1)
    net, tokenizer = opened(folder)
    rows = [general_rows(1, seed, length=3 + seed % 3)[0] for seed in range(10, 1034)]
    for row in rows[::2]:
        row["messages"][0]["content"] = "Who " + row["messages"][0]["content"].partition(" ")[2]
    fit(net, tokenizer, rows, 150, 0.01)
    net.save_pretrained(folder)
    return folder


def ruined(base, folder, lora=False):
    net, tokenizer = opened(base)
    if lora:
        from peft import LoraConfig, get_peft_model

        with seeded(0):
            net = get_peft_model(net, LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear"))
    fit(net, tokenizer, task_rows(128), 60, 0.01, unscored=8)
    net.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def right(folder, rows):
    """The share of rows for which Transformers generates the very answer."""
    net, tokenizer = opened(folder)
    asked = [tokenizer.apply_chat_template(r["messages"][:1], tokenize=False, add_generation_prompt=True) for r in rows]
    inputs = tokenizer(asked, add_special_tokens=False, return_tensors="pt", return_token_type_ids=False)
    written = net.generate(**inputs, max_new_tokens=3, do_sample=False, pad_token_id=2)[:, -3:]
    answers = tokenizer.batch_decode(written, skip_special_tokens=True)
    return np.mean([answer == row["messages"][1]["content"] for answer, row in zip(answers, rows, strict=True)])
