"""The time and memory of a training step over the official small ELMo's shapes. Its weights here are random."""

import json
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch

import ll_pretrain as llp
from benchmarks.measuring import in_fresh_process, show

NAME = "elmo_2x1024_128_2048cnn_1xhighway"
FILTERS = [[1, 32], [2, 32], [3, 64], [4, 128], [5, 256], [6, 512], [7, 1024]]
OPTIONS = {
    "lstm": {
        "use_skip_connections": True,
        "projection_dim": 128,
        "cell_clip": 3,
        "proj_clip": 3,
        "dim": 1024,
        "n_layers": 2,
    },
    "char_cnn": {
        "activation": "relu",
        "filters": FILTERS,
        "n_highway": 1,
        "embedding": {"dim": 16},
        "n_characters": 262,
        "max_characters_per_token": 50,
    },
}


def _shapes():
    """By path in the official file. They are spelled out, so that they owe nothing to the code that reads them."""
    shapes = {"char_embed": (261, 16), "CNN_proj/W_proj": (2048, 128), "CNN_proj/b_proj": (128,)}
    for k, (width, count) in enumerate(FILTERS):
        shapes |= {f"CNN/W_cnn_{k}": (1, width, 16, count), f"CNN/b_cnn_{k}": (count,)}
    for gate in ("carry", "transform"):
        shapes |= {f"CNN_high_0/W_{gate}": (2048, 2048), f"CNN_high_0/b_{gate}": (2048,)}
    for direction, layer in np.ndindex(2, 2):
        cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
        shapes |= {f"{cell}/W_0": (256, 4096), f"{cell}/B": (4096,), f"{cell}/W_P_0": (1024, 128)}
    return shapes


def write_small_elmo(parent):
    """Write the two files, under their official names, into a new folder. Returns the path of the weights."""
    (folder := Path(parent, "random-elmo")).mkdir()
    (folder / f"{NAME}_options.json").write_text(json.dumps(OPTIONS), encoding="utf-8")
    rng = np.random.default_rng(0)
    with h5py.File(weights := folder / f"{NAME}_weights.hdf5", "w") as file:
        for path, shape in _shapes().items():
            file[path] = rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[:-1] or shape) ** 0.5)
    return weights


def _steps(weights, frozen):
    from benchmarks.steps import DEVICE, learner_for, now

    steps = 2 if DEVICE.type == "cpu" else 20
    task = llp.benchmark("subj").sequence(1)[0]
    learner = learner_for(llp.WordCNN(embedding=f"elmo:{weights}", frozen=frozen), [task])
    rows, size = learner.context.current, learner.recipe.batch_size
    lengths = learner.model.encoder.lengths(rows.inputs)
    middle = (len(rows) - (steps + 1) * size) // 2 // size * size
    batches = np.argsort(lengths, kind="stable")[middle:][: (steps + 1) * size].reshape(-1, size)
    learner.model.train()

    def seconds_a_step(batches):
        started = now()
        for batch in batches:
            learner.step(rows[batch], learner.recipe.lr)
        return (now() - started) / len(batches)

    seconds_a_step(batches[:1])  # the first step allocates
    found = {"words a row": lengths[batches].mean(), "s a step, first epoch": seconds_a_step(batches[1:])}
    found["later epochs"] = seconds_a_step(batches[1:])  # a frozen ELMo's layers are now in memory
    return found | ({"GPU GB": torch.cuda.max_memory_allocated() / 1e9} if DEVICE.type == "cuda" else {})


def elmo():
    with tempfile.TemporaryDirectory() as folder:
        weights = write_small_elmo(folder)
        arms = {"frozen": True, "fine-tuned": False}
        rows = [{"ELMo": arm} | in_fresh_process(_steps, weights, frozen) for arm, frozen in arms.items()]
    title = "A CNN over the small ELMo's shapes, SUBJ's sentences of middling length, batch 128"
    show(title, [{name: value for name, value in row.items() if name != "seconds"} for row in rows])
