"""Multiple choice and last words, beside lm-evaluation-harness on the same rows and the same model."""

import logging
from dataclasses import replace
from importlib.resources import files

import datasets
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from benchmarks.measuring import show
from benchmarks.steps import DEVICE, now
from ll_pretrain.data.benchmarks.knowledge import TESTS, open_test
from ll_pretrain.models.choices import accuracies

PYTHIA, SMOL = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {  # the number of rows of each test
    PYTHIA: {"arc-easy": 60, "piqa": 50, "openbookqa": 50, "lambada": 30},
    SMOL: {"arc-easy": 30},
}
TASK_FILES = {
    "arc-easy": "arc/arc_easy.yaml",
    "piqa": "piqa/piqa.yaml",
    "openbookqa": "openbookqa/openbookqa.yaml",
    "lambada": "lambada/lambada_openai.yaml",
}
BATCH_SIZE = 8  # of the harness, whose default is 1


def harness_task(name, size):
    """The harness's own task, on the first rows of our copy."""
    from lm_eval.api.task import ConfigurableTask

    config = yaml.safe_load(files("lm_eval").joinpath("tasks", TASK_FILES[name]).read_text())
    rows = datasets.Dataset.from_list(open_test(name)[:size].to_pylist())
    splits = {"training_split": None, "validation_split": None, "test_split": "test"}
    return ConfigurableTask(config=config | splits | {"custom_dataset": lambda **_: {"test": rows}})


def with_harness(model, task):
    from lm_eval.evaluator import evaluate

    name = task.config.task
    found = evaluate(model, {name: task}, bootstrap_iters=0, log_samples=False)["results"][name]
    names = {"acc,none": "accuracy", "acc_norm,none": "accuracy_norm"}
    return {ours: found[theirs] for theirs, ours in names.items() if theirs in found}


def measured(net, work, *arguments):
    """The accuracies, the seconds, and the tokens that went through the net."""
    sizes = []
    with net.get_input_embeddings().register_forward_pre_hook(lambda _, given: sizes.append(given[0].numel())):
        started = now()
        return work(*arguments), now() - started, sum(sizes)


def questions():
    from lm_eval.models.huggingface import HFLM

    logging.disable(logging.WARNING)
    sets = dict(zip(TESTS, llp.load_questions(*TESTS), strict=True))
    rows = []
    for model, sizes in CASES.items():
        net = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(DEVICE)
        tokenizer = AutoTokenizer.from_pretrained(model)
        harness = HFLM(net, tokenizer=tokenizer, batch_size=BATCH_SIZE)
        # This reads the weights from disk, and tries whether the net takes a tree, which is done once for a model.
        accuracies(net, tokenizer, replace(sets["piqa"], items=sets["piqa"].items[:1]))
        for name, size in sizes.items():
            first = replace(sets[name], items=sets[name].items[:size])
            theirs, their_seconds, their_tokens = measured(net, with_harness, harness, harness_task(name, size))
            ours, seconds, tokens = measured(net, accuracies, net, tokenizer, first)
            assert ours == theirs, f"{model} on {name}: we find {ours}, and the harness {theirs}"
            about = {"model": model, "test": name, "rows": size, **ours, "tokens": tokens, "its tokens": their_tokens}
            rows.append(about | {"ours": seconds, "harness": their_seconds, "times faster": their_seconds / seconds})
    logging.disable(logging.NOTSET)
    show("Seconds in fp32, with tokenising and without loading; the accuracies are equal", rows)
