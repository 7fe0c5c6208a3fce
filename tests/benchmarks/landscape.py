"""Time and memory of sharpness and curvature, beside the authors' stored matrix."""

import tempfile

import numpy as np
import torch

import ll_pretrain as llp
from benchmarks.measuring import BERT_TINY, DISTILBERT, in_fresh_process, show
from ll_pretrain.landscape import sharpness

STUDIES = {
    "ResNet-18": ("cifar10", 256, {"model": "resnet18", "image_size": 32, "batch_size": 32}),
    "DistilBERT": ("boolq", 32, {"model": DISTILBERT}),  # nearly all of its rows fill the 128 tokens
    "BERT-tiny": ("ag_news", 256, {"model": BERT_TINY, "lr": 3e-4, "epochs": 5}),
}


class StoredMatrix:
    """The authors' method: all of A in fp32, and a least-squares solve on it."""

    def __init__(self, like, p, _matrix, seed):
        self.A = torch.rand(p, len(like), generator=torch.Generator().manual_seed(seed))
        for column in self.A:
            column /= column.double().norm()

    def times(self, z):
        return torch.from_numpy(z).float() @ self.A

    def transposed_times(self, g):
        return (self.A @ g).double().numpy()

    def least_squares(self, x):
        return torch.linalg.lstsq(self.A.T, x[:, None], driver="gels").solution[:, 0].numpy().astype(np.float64)


def _landscapes(name, store):
    corpus, rows, settings = STUDIES[name]
    tasks = llp.benchmark(corpus, train_size=rows, validation_size=0, test_size=rows)
    return llp.run_study(tasks, seeds=1, precision="fp32", store=store, **settings).landscapes(rows)


def _train(name, store):
    _landscapes(name, store)


def _sharpness(name, store, options):
    options = {"epsilon": 5e-4} | options
    if options.pop("stored", False):
        sharpness.Subspace, options["seed"] = StoredMatrix, 2  # or the other method's result would be read back
    return _landscapes(name, store).sharpness(**options).iloc[0][["passes", "sharpness"]].to_dict()


def _curvature(name, store, options):
    return {"passes": _landscapes(name, store).curvature(**options)["iterations"].item()}


def landscape():
    work = {
        "ResNet-18": [
            (_sharpness, {"stored": True}),
            (_sharpness, {}),
            (_sharpness, {"dimensions": 1000}),
            (_curvature, {}),
        ],
        "DistilBERT": [
            *((_sharpness, {"dimensions": p}) for p in (100, 1000, "full")),
            (_curvature, {"iterations": 2}),
        ],
        "BERT-tiny": [(_sharpness, {"dimensions": "full", "optimiser": name}) for name in sharpness.OPTIMISERS],
    }
    with tempfile.TemporaryDirectory() as store:
        for name, jobs in work.items():
            in_fresh_process(_train, name, store)
            rows = [
                {"tool": tool.__name__[1:], "options": options} | in_fresh_process(tool, name, store, options)
                for tool, options in jobs
            ]
            show(f"The landscape of {name}", rows)
