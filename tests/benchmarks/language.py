"""A language model's training step, beside Trainer's on the same batches."""

import tempfile
from functools import partial

import torch
from transformers import AutoModelForCausalLM, PrinterCallback, Trainer, TrainingArguments

from benchmarks.measuring import in_fresh_process, show
from benchmarks.steps import DEVICE, learner_for, ours, race
from ll_pretrain.core.digests import derive_seed
from ll_pretrain.data.benchmarks.prose import prose
from ll_pretrain.training.loop import draw_batches

PYTHIA, SMOL = "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = [
    (PYTHIA, "e2e_nlg", 8, 6),
    (PYTHIA, "tiny_shakespeare", 8, 4),
    (SMOL, "e2e_nlg", 4, 3),
]  # with rows a batch, and steps


def padded(windows):
    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    ids = [torch.tensor(window.ids) for window in windows]
    labels = [row.masked_fill(~torch.tensor(window.scored), -100) for row, window in zip(ids, windows, strict=True)]
    mask = pad(list(map(torch.ones_like, ids)))
    return {"input_ids": pad(ids), "attention_mask": mask, "labels": pad(labels, padding_value=-100)}


def with_trainer(name, rows, size):
    """Its defaults are ours: fused AdamW and clipping. It is handed our batches, padded beforehand."""
    batches = [padded(rows.inputs[batch]) for batch in draw_batches(len(rows), size, derive_seed(0, "order", 0))]
    net = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def train():
        with tempfile.TemporaryDirectory() as folder:
            quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": [], "disable_tqdm": True}
            arguments = TrainingArguments(
                folder, per_device_train_batch_size=1, num_train_epochs=1, use_cpu=DEVICE.type == "cpu", **quiet
            )
            trainer = Trainer(net, arguments, lambda one: one[0], batches)
            trainer.remove_callback(PrinterCallback)
            trainer.train()

    return train


def contender(who, name, corpus, size, steps):
    learner = learner_for(name, [prose(corpus, size * steps, 0, 1)], batch_size=size, precision="fp32")
    return ours(learner) if who == "ours" else with_trainer(name, learner.context.current, size)


def once(*arguments):
    contender(*arguments)()


def language():
    rows = []
    for name, corpus, size, steps in CASES:
        pace = race({who: contender(who, name, corpus, size, steps) for who in ("ours", "Trainer")}, steps, rounds=3)
        rows.append(
            {"model": name, "corpus": corpus, "batch": size} | pace | {"times faster": pace["Trainer"] / pace["ours"]}
        )
    show("Seconds a step, in fp32", rows)
    peaks = {
        who: in_fresh_process(once, who, PYTHIA, "tiny_shakespeare", 32, 1)["peak GB"] for who in ("ours", "Trainer")
    }
    show("Peak GB of one step of Pythia-14m on 32 passages", [peaks])
