"""The Fisher information in batches has the values of its definition, row by row."""

import numpy as np
import pytest
import torch
from helpers import IMAGES, TEXTS
from torch import nn

from ll_pretrain.methods import ewc
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_cnn, tiny_transformer, tiny_vit
from ll_pretrain.testing.tasks import toy_texts, toy_vectors
from ll_pretrain.training.trainer import initial_model, task_rows


class AcrossRows(nn.Linear):
    """Its rows do touch in a batch, so only one row at a time gives the definition."""

    def forward(self, x):
        return super().forward(x + x.mean(0))


CASES = {  # a model, a task, settings, and whether it goes in batches
    "bert": (tiny_transformer, toy_texts(0, classes=3, pair=True), {}, True),
    "distilbert, mean": (lambda p: tiny_transformer(p, "distilbert"), TEXTS[0], {"pooling": "mean"}, True),
    "roberta, lora": (lambda p: tiny_transformer(p, "roberta"), TEXTS[0], {"lora": 2}, True),
    "convolutions": (lambda _: tiny_cnn, IMAGES[0], {"image_size": 8}, True),
    "mlp": (lambda _: "mlp(width=5)", toy_vectors(0), {}, True),
    "a bare weight": (tiny_vit, IMAGES[0], {}, False),
    "lstm": (lambda _: "lstm(width=3, embedding=3)", TEXTS[0], {}, False),
    "rows that touch": (lambda _: lambda: AcrossRows(6, 3), toy_vectors(0), {}, False),
}


@pytest.mark.parametrize("kind", ewc.FISHER_KINDS)
@pytest.mark.parametrize("case", CASES)
def test_it_equals_the_definition(case, kind, tmp_path, monkeypatch):
    make, task, settings, batched = CASES[case]
    stage = Study([task], make(tmp_path), seeds=1, **settings).runs[0].last
    model, rows, rngs = initial_model(stage), task_rows(stage, 0, "train"), [np.random.default_rng(3) for _ in "ab"]
    expected = ewc.fisher_row_by_row(model, model.trainable(0), rows, kind, rngs[0])
    singly, plain = [], ewc.fisher_row_by_row
    monkeypatch.setattr(ewc, "fisher_row_by_row", lambda *given: singly.append(len(given[2])) or plain(*given))
    found = ewc.fisher_diagonal(model, model.trainable(0), rows, kind, rngs[1])
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-6 * max(F.max().item() for F in expected.values()))
    assert (len(rows) not in singly) == batched and rngs[0].random() == rngs[1].random()
