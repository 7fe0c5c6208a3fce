"""The methods that need no gradients, against scikit-learn's fits on all the data at once; and the stored features."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from helpers import TEXTS, stored, text_study, uncalibrated
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid
from torch import nn
from transformers import AutoModel, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.data.benchmarks.sequences import class_splits
from ll_pretrain.methods.closed_form import add_rows
from ll_pretrain.models.resolver import find_blueprint
from ll_pretrain.models.tallies import upper_triangle
from ll_pretrain.models.transformers import TransformerEncoder
from ll_pretrain.store.eviction import describe_store, evict
from ll_pretrain.store.features import features_in
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.models import tiny_transformer, tiny_vit
from ll_pretrain.testing.tasks import toy_images, toy_texts, toy_vectors

CPU = torch.device("cpu")
TASKS = [
    replace(toy_vectors(k, len(labels), rows), labels=tuple(labels))
    for k, (labels, rows) in enumerate([("abc", 60), ("dc", 25), ("efa", 41)])
]


def pooled(split, tasks=TASKS):
    X = np.concatenate([task.splits[split].inputs for task in tasks]).astype(float)
    return X, np.concatenate([np.array(task.labels)[task.splits[split].targets] for task in tasks])


def fitted(method, tasks=TASKS, **settings):
    """The last weights, the head's rows in the order of their labels, and the results."""
    results = llp.run_study(list(tasks), nn.Identity, heads="growing", method=method, seeds=1, **settings)
    weights, order = stored(results, len(tasks)), np.argsort(list(dict.fromkeys(x for t in tasks for x in t.labels)))
    W, b = (np.concatenate([t for n, t in sorted(weights.items()) if n.endswith(end)]) for end in ("weight", "bias"))
    return weights, W[order], b[order], results


@pytest.mark.parametrize("order", list(permutations(TASKS)))
def test_in_any_order_each_ends_as_its_fit_on_all_the_data(order):
    (X, y), (X_v, y_v), (X_t, _) = map(pooled, ("train", "validation", "test"))
    _, W, b, _ = fitted("ncm", order)
    centroids = NearestCentroid().fit(X, y)
    np.testing.assert_allclose(W, centroids.centroids_, rtol=1e-5)
    assert list(centroids.classes_[(X_t @ W.T + b).argmax(1)]) == list(centroids.predict(X_t))

    _, W, b, _ = fitted("lda(shrinkage=0.2)", order)
    expected = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(X, y).predict_proba(X_t)
    np.testing.assert_allclose(torch.tensor(X_t @ W.T + b).softmax(1), expected, atol=1e-5)

    weights, W, b, _ = fitted("ranpac(features=50)", order)

    def phi(X):
        X = np.c_[X, np.ones(len(X))]
        return np.maximum(X / np.linalg.norm(X, axis=1, keepdims=True) @ weights["expansion.projection"].numpy().T, 0)

    Y, Y_v = (labels[:, None] == np.unique(y) for labels in (y, y_v))
    fits = [Ridge(10.0**power, fit_intercept=False).fit(phi(X), Y) for power in range(-3, 4)]
    best = min(fits, key=lambda fit: np.square(fit.predict(phi(X_v)) - Y_v).sum())
    np.testing.assert_allclose(W / 10, best.coef_, atol=2e-3)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-5, 5), st.integers(-5, 5)), min_size=2), st.data())
def test_sums_do_not_depend_on_where_the_rows_are_cut(rows, data):
    y, X = np.array(rows)[:, 0], np.array(rows, float)[:, 1:]
    cut = data.draw(st.integers(1, len(y) - 1))
    sums = add_rows(add_rows({}, X[:cut], y[:cut], y[:cut].max() + 1), X[cut:], y[cut:], 4)
    assert (upper_triangle(sums) == np.triu(X.T @ X)).all()
    assert (sums["totals"] == np.eye(4)[y].T @ X).all() and (sums["counts"] == np.eye(4)[y].sum(0)).all()


def test_what_is_kept_does_not_grow_with_the_rows():
    for method, size in [("ncm", 2 * 8 + 2 * 6 * 8), ("lda", 2 * 8 + 2 * 6 * 8 + 21 * 8)]:
        for rows in (20, 400):
            results = fitted(method, [toy_vectors(0, rows=rows)])[-1]
            assert (results.stages["kept_bytes"].item(), results.runs["examples_kept"].item()) == (size, 0)
    assert fitted("er(per_class=3)", TASKS[:2])[-1].stages["kept_bytes"].iloc[-1] == 9 * (6 * 4 + 2 * 8)


def test_with_a_head_for_each_task_nothing_is_forgotten():
    results = llp.run_study(TASKS, nn.Identity, method="lda(shrinkage=0)", seeds=1)
    alone = [LinearDiscriminantAnalysis().fit(*pooled("train", [t])).score(*pooled("test", [t])) for t in TASKS]
    assert list(results.scores.query("stage == 3")["score"]) == alone
    assert results.runs["forgetting"].item() == 0


@pytest.mark.parametrize("rows", [2, 3, 40])
@pytest.mark.parametrize("method", ["lda", "lda(shrinkage=0)"])
def test_a_singular_covariance_still_gives_an_answer(method, rows):
    """Repeated and constant columns, and down to one row a class."""
    task = toy_vectors(0, rows=rows)
    wide = {n: replace(s, inputs=np.c_[s.inputs, s.inputs, np.ones(len(s))]) for n, s in task.splits.items()}
    _, W, b, results = fitted(method, [replace(task, **wide)])
    assert np.isfinite(W).all() and np.isfinite(b).all()
    assert results.runs["accuracy"].item() > (0.8 if rows > 3 or method == "lda" else 0.4)


def test_ranpac_says_when_it_has_no_validation_rows():
    bare = [replace(task, validation=task.validation[:0]) for task in TASKS]
    with pytest.raises(llp.UserError, match="chooses its ridge on validation rows, and 'clouds 0' has none"):
        fitted("ranpac", bare)
    assert fitted("ranpac(features=50, ridge=0.1)", bare)[-1].runs["accuracy"].item() > 0.5


@pytest.fixture
def encoded(monkeypatch):
    """The number of rows in each pass of a transformer."""
    counts, forward = [], TransformerEncoder.forward

    def counting(self, parts, device):
        counts.append(sum(map(len, parts)))
        return forward(self, parts, device)

    monkeypatch.setattr(TransformerEncoder, "forward", counting)
    return counts


def test_each_row_is_encoded_once_for_all_seeds_orders_and_methods(bert, encoded):
    tasks = class_splits("cut", toy_texts(0, classes=6, rows=60, held=30), ways=2)
    methods = ["ncm", "lda", "ranpac(features=20)", "finetune", "er-ace", "lwf"]
    orders = [[0, 1, 2], [2, 0]]
    results = text_study(bert, tasks, heads="growing", method=methods, freeze=True, seeds=2, orders=orders)
    assert sum(encoded) == 120 and (results.stages["seconds"] > 0).all()
    features_in.cache_clear()  # as in another process
    text_study(bert, tasks, heads="growing", method="lda", seeds=[3])
    assert sum(encoded) == 120
    for other in ({"pooling": "mean"}, {"prefix": "w3 "}, {"init": "shuffled"}):
        encoded.clear()
        text_study(bert, tasks, heads="growing", method="lda", **other)
        assert sum(encoded) == 120


def test_stored_features_give_the_scores_of_the_encoder_itself(bert):
    class Plain(llp.Method):
        pass

    results = text_study(bert, method=["finetune", Plain()], freeze=True)
    stored_ones, computed = (list(results.select(method=name).scores["loss"]) for name in ("finetune", "plain"))
    assert stored_ones == pytest.approx(computed, rel=1e-4)


def test_features_are_evicted_with_the_weights_and_made_again_if_damaged(bert, encoded):
    first, store = text_study(bert, TEXTS[:1], method="lda"), Store()
    files = sorted(store.folder.glob("features/*/*.safetensors"), key=lambda path: path.stat().st_size)
    assert "MB of frozen encoders' features" in describe_store(store)
    files[-1].write_bytes(files[-1].read_bytes()[:-4] + b"\1\2\3\4")
    features_in.cache_clear()
    second = text_study(bert, TEXTS[:1], method="lda", seeds=[2])
    assert sum(encoded) == 64 + 32 and list(second.scores["loss"]) == list(first.scores["loss"])
    (mine := files[0].with_name("notes.txt")).write_text("mine")
    evict(store, 0)
    assert not list(store.folder.glob("features/*/*.safetensors")) and mine.exists()


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "mpnet"])
def test_mean_pooling_is_that_of_sentence_transformers(family, tmp_path):
    folder, texts = tiny_transformer(tmp_path, family), TEXTS[0].train.inputs
    blueprint = find_blueprint(folder, TEXTS[0]).reading("mean", "w7 ")
    found = blueprint.build("pretrained", 0, 32).eval()([blueprint.prepare(texts, 32)], CPU)
    net, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    alone = [net(tokenizer(f"w7 {text}", return_tensors="pt")["input_ids"]).last_hidden_state.mean(1) for text in texts]
    torch.testing.assert_close(found, torch.cat(alone), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize("family", ["vit", "dinov2"])
def test_a_vision_encoder_gives_its_own_features_and_is_saved(family, pooling, tmp_path):
    folder, task = tiny_vit(tmp_path, family), toy_images(0)
    encoder = find_blueprint(folder, task).reading(pooling, "").build("pretrained", 0, 8).eval()
    pixels = (torch.tensor(task.test.inputs).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    tokens = AutoModel.from_pretrained(folder)(pixels).last_hidden_state
    expected = tokens.mean(1) if pooling == "mean" else tokens[:, 0]
    torch.testing.assert_close(encoder([task.test.inputs], CPU), expected, atol=1e-4, rtol=1e-4)

    results = llp.run_study(task, folder, seeds=1, pooling=pooling, image_size=12, precision="fp32")
    results.save_model(tmp_path / "model")
    said = uncalibrated(tmp_path / "model").predict(task.test)
    right = np.where(
        said["prediction"] == np.array(task.labels)[task.test.targets], said["confidence"], 1 - said["confidence"]
    )
    assert -np.log(right).mean() == pytest.approx(results.scores["loss"].item(), rel=1e-3)


def test_pooling_is_refused_where_it_would_do_nothing():
    with pytest.raises(llp.UserError, match="pooling is for Hugging Face encoders, not for 'cnn'"):
        llp.run_study(TEXTS[0], "cnn", pooling="mean")
