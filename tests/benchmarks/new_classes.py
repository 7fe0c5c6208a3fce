"""The methods that need no gradients, beside one pass of their encoder and Avalanche's streaming LDA."""

import tempfile
import time
import warnings

import numpy as np
import torch
from torch import nn

import ll_pretrain as llp
from benchmarks.measuring import show
from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.studies.suggestions import MINILM

CPU = torch.device("cpu")


def _one_pass(tasks):
    """The features of every row, by task and split, in batches of 128 of similar length."""
    blueprint = find_blueprint(MINILM, tasks[0]).reading("mean", "")
    encoder = blueprint.build("pretrained", 0, 128).eval()
    for split in (split for task in tasks for split in task.splits.values()):
        inputs = blueprint.prepare(split.inputs, 128)
        batches = encoder.evaluation_batches(inputs, 32)
        with torch.no_grad():
            yield torch.cat([encoder([inputs[batch]], CPU) for batch in batches])[np.concatenate(batches).argsort()]


def _streaming_lda(tasks, features):
    """Avalanche's, given the features: it learns each task, and answers the validation and test rows so far."""
    with warnings.catch_warnings(action="ignore"):
        from avalanche.training.supervised import StreamingLDA

        ways = len(tasks[0].labels)
        lda = StreamingLDA(nn.Identity(), nn.CrossEntropyLoss(), input_size=384, num_classes=ways * len(tasks))
    for k, task in enumerate(tasks):
        for x, y in zip(features[3 * k], torch.tensor(task.train.targets) + ways * k, strict=True):
            lda.fit(x[None], y[None])
        said = [lda.predict(features[3 * j + split]).argmax(1) for j in range(k + 1) for split in (1, 2)][1::2]
    return np.mean([(said[k].numpy() == task.test.targets + ways * k).mean() for k, task in enumerate(tasks)])


def classes():
    bench, rows = llp.benchmark("split-banking77"), []

    def timed(name, work):
        started = time.perf_counter()
        found = work()
        rows.append({"what": name, "seconds": time.perf_counter() - started})
        return found

    features = timed("one pass of the encoder", lambda: list(_one_pass(bench.sequence(1))))
    accuracy = timed("Avalanche's LDA, 1 seed, given the features", lambda: _streaming_lda(bench.sequence(1), features))
    rows[-1]["accuracy"] = 100 * accuracy
    with tempfile.TemporaryDirectory() as store:
        settings = {"heads": "growing", "pooling": "mean", "precision": "fp32", "device": "cpu", "store": store}
        for method, words in [("ncm", "with the encoding"), ("lda", "features stored"), ("ranpac", "features stored")]:
            results = timed(
                f"{method}, 5 seeds, {words}",
                lambda m=method: llp.run_study(bench, MINILM, method=m, seeds=5, **settings),
            )
            rows[-1]["accuracy"] = 100 * results.runs["accuracy"].mean()
    rows.append({"what": "all three, 5 seeds", "seconds": sum(row["seconds"] for row in rows[2:])})
    show("Split Banking77 on MiniLM-L6", [row | {"passes": row["seconds"] / rows[0]["seconds"]} for row in rows])
