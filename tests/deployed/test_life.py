"""A classifier's whole life under `learn`: its first model, every kind of change, and what each one costs."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from clouds import TICKETS, accuracy, clouds
from helpers import IMAGES, contents
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from shared_kernel import command_here
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

import ll_pretrain as llp
from ll_pretrain.core.errors import Unfinished
from ll_pretrain.data.user.digests import row_digests
from ll_pretrain.deployed.predictor import OwnClassifier
from ll_pretrain.methods.ranpac import SHARPEN
from ll_pretrain.models.manifest import read_manifest
from ll_pretrain.models.modes import CPU
from ll_pretrain.models.transformers import TransformerEncoder
from ll_pretrain.testing.models import tiny_classifier, tiny_vit
from ll_pretrain.testing.tasks import TOY_WORDS

ANY = {"new": 0, "class": 100}
SMALL = "ranpac(features=60)"
POOL = (np.random.default_rng(0).normal(size=(160, 4)) * [1, 5, 0.2, 30]).astype(np.float32)


def head_of(folder):
    (head,) = read_manifest(folder).heads
    return head


def logits(folder, inputs):
    model = OwnClassifier(folder, "cpu")
    return pd.DataFrame(model.outputs(model.heads[0], inputs).logits.numpy(), columns=model.heads[0].labels)


class Owner:
    """Keeps the books by hand: each row's label as it was last sent, and what has become of each name."""

    def __init__(self, home, method):
        self.home, self.method, self.steps = home, method, 0
        self.model, self.sent, self.fates = "mlp", {}, {}

    def today(self, name):
        return self.fates.get(name, name)

    def learn(self, data=(), **changes):
        self.steps += 1
        llp.learn(self.model, data, out := self.home / str(self.steps), method=self.method, limits=ANY, **changes)
        self.model = out

    def send(self, rows):
        self.sent |= rows
        self.learn((POOL[list(rows)], np.array(list(rows.values()))))

    def change(self, old, new):
        self.fates = {name: new if now == old else now for name, now in self.fates.items()} | {old: new}
        self.learn(**({"rename": {old: new}} if new else {"retire": old}))

    def step(self, kind, rng):
        labels = [label for label in head_of(self.model).labels if label not in ("a", "b")]  # those two always stay
        fresh = f"label {self.steps}"
        if kind == "rows":  # some come again, and most of those with another label, which may be a former one
            names = [*labels, *self.fates, "a", "b"]
            self.send({int(row): str(rng.choice(names)) for row in rng.choice(np.arange(40, 160), 30)})
        elif kind == "one label":
            self.send({int(row): fresh for row in rng.choice(np.arange(40, 160), 12)})
        elif kind == "export":
            self.send(dict(self.sent))
        elif labels:
            self.change(str(rng.choice(labels)), {"rename": fresh, "merge": "a", "retire": None}[kind])


def one_fit(method, model, X, y, X_held, y_held):
    """The logits for POOL of one fit by scikit-learn, up to a number for each row."""
    mean, scale = X.mean(0), X.std(0)
    if method == "ncm":
        fit = NearestCentroid().fit((X - mean) / scale, y)
        distances = (((POOL - mean) / scale)[:, None] - fit.centroids_) ** 2
        return pd.DataFrame(-distances.sum(2) / 2, columns=fit.classes_)
    if method == "lda":
        fit = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01).fit((X - mean) / scale, y)
        W = np.linalg.solve(fit.covariance_, fit.means_.T)  # its own has only one column for two classes
        b = np.log(fit.priors_) - (W.T * fit.means_).sum(1) / 2
        return pd.DataFrame((POOL - mean) / scale @ W + b, columns=fit.classes_)
    net = OwnClassifier(model, "cpu").load()  # RanPAC's random layer reads columns on the first file's scale
    phi, phi_held, phi_pool = (net.expansion(net.encoder([x], CPU)).double().numpy() for x in (X, X_held, POOL))
    classes = np.unique(y)
    fits = [Ridge(10.0**power, fit_intercept=False).fit(phi, y[:, None] == classes) for power in range(-4, 9)]
    errors = [np.square(fit.predict(phi_held) - (y_held[:, None] == classes)).sum() for fit in fits]
    best = errors.index(errors[3])
    step = -1 if errors[2] < errors[3] else 1  # the nearest minimum to a ridge of 0.1
    while 0 <= best + step < len(errors) and errors[best + step] < errors[best]:
        best += step
    return pd.DataFrame(SHARPEN * fits[best].predict(phi_pool), columns=classes)


KINDS = st.sampled_from(["rows", "one label", "export", "rename", "merge", "retire"])


@pytest.mark.parametrize("method", ["ncm", "lda", SMALL])
@settings(max_examples=4, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(kinds=st.lists(KINDS, min_size=4, max_size=7), seed=st.integers(0, 99))
def test_any_history_ends_as_one_fit_on_the_final_data(method, kinds, seed):
    with tempfile.TemporaryDirectory() as home:
        owner, rng = Owner(Path(home), method), np.random.default_rng(seed)
        owner.send({row: "ab"[row % 2] if row < 40 else "cde"[row % 3] for row in range(70)})
        for kind in kinds:
            owner.step(kind, rng)
        if method != "ncm" and None in owner.fates.values():  # retired rows leave the products when they come again
            owner.step("export", rng)

        final = {row: owner.today(name) for row, name in owner.sent.items() if owner.today(name)}
        X, y = POOL[list(final)], np.array(list(final.values()))
        is_held = head_of(owner.model).record.holds_out(row_digests(X))
        assert len(head_of(owner.model).record.held) <= len(owner.sent) / 10
        expected = one_fit(method, owner.model, X[~is_held], y[~is_held], X[is_held], y[is_held])
        found = logits(owner.model, POOL)
        assert set(found.idxmax(axis=1)) <= set(expected)
        gaps = found[expected.columns] - expected
        assert gaps.sub(gaps.mean(axis=1), axis=0).abs().max().max() < 0.02


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    llp.learn("mlp", clouds(0, TICKETS), folder := tmp_path_factory.mktemp("life") / "first", method=SMALL)
    return folder


def test_the_commands_make_a_first_model_and_change_its_labels(tmp_path):
    clouds(0, TICKETS).to_csv(tmp_path / "january.csv", index=False)
    clouds(0, ["fraud"], rows=15).to_csv(tmp_path / "one.csv", index=False)
    pd.concat([clouds(0, TICKETS), clouds(0, TICKETS, seed=1)]).to_csv(tmp_path / "export.csv", index=False)
    said = []
    for words in (
        ["mlp", "january.csv", "--method", SMALL, "--out", "1"],
        ["1", "one.csv", "--out", "2"],
        ["2", "--rename", "bill=invoice", "--retire", "loan", "--out", "3"],
        ["3", "export.csv", "--out", "4"],
    ):
        done = command_here("learn", *words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        said.append(" ".join(done.stdout.split()))
    assert "'bill' is now 'invoice'. 'loan' is retired." in said[2] and "Not trained on: " in said[3]
    assert "120 new, 120 known already, 120 left out for a retired label" in said[3]
    assert head_of(tmp_path / "4").labels == ("invoice", "card", "fraud")
    unseen = clouds(0, ["bill", "card", "fraud"], seed=2).replace({"bill": "invoice"})
    assert accuracy(tmp_path / "4", None, unseen) > 0.9


def test_a_model_that_learn_started_keeps_one_head_unless_a_task_is_named(first, tmp_path):
    llp.learn(first, clouds(1, ["spam", "ham"]), tmp_path / "one")
    assert head_of(tmp_path / "one").labels == (*TICKETS, "ham", "spam")
    llp.learn(first, clouds(1, ["spam", "ham"]), tmp_path / "two", task="mail")
    llp.learn(tmp_path / "two", clouds(0, ["fraud"]), tmp_path / "three", retire="card")
    tasks = llp.load_model(tmp_path / "three").tasks
    assert tasks == {"task 1": ("bill", "loan", "fraud"), "mail": ("ham", "spam")}
    assert accuracy(tmp_path / "three", "mail", clouds(1, ["spam", "ham"], seed=1)) > 0.9


@pytest.mark.parametrize("rows", [15, 200])
def test_a_new_label_that_cannot_be_learned_is_not_saved(rows, tmp_path):
    llp.learn("mlp", clouds(0, TICKETS, rows=600), tmp_path / "first", method="lda")
    with pytest.raises(Unfinished, match="not learned"):
        llp.learn(tmp_path / "first", clouds(0, ["bill"], seed=1, rows=rows).assign(label="twin"), tmp_path / "next")
    assert not (tmp_path / "next").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to learn"),
        ({"rename": {"bil": "invoice"}}, "Unknown label 'bil'"),
        ({"rename": {"bill": "card", "card": "bill"}}, "part of two changes"),
        ({"rename": {"bill": " "}}, "renamed to nothing"),
        ({"retire": ["bill", "card"]}, "two labels at least"),
        ({"retire": "bill", "max_drop": 1}, "nothing to check"),
        ({"tasks": clouds(0, TICKETS), "method": "lda"}, "which lda cannot use"),
        ({"tasks": clouds(0, TICKETS).rename(columns={"a": "z"})}, "the columns 'z' where the model has 'a'"),
        ({"tasks": clouds(0, TICKETS, seed=1), "check": clouds(0, TICKETS, seed=1)}, "nothing is left to learn"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(arguments, message, first, tmp_path):
    before = contents(first)
    with pytest.raises(llp.UserError, match=message) as error:
        llp.learn(first, out=tmp_path / "next", **arguments)
    assert not isinstance(error.value, Unfinished) and not (tmp_path / "next").exists() and contents(first) == before


def test_no_check_row_was_ever_trained_on(first, tmp_path):
    export = pd.concat([clouds(0, TICKETS), clouds(0, TICKETS, seed=1)])
    changes = llp.learn(first, export, tmp_path / "next", check=clouds(0, TICKETS, seed=1)[:50])
    checked = row_digests(np.stack(changes.answers["input"]))
    record = head_of(tmp_path / "next").record
    assert len(set(checked)) == len(checked) > 50 and not record.trained_on(checked).any()
    assert len(record.digests) + len(checked) == len(export)


def texts(numbers, labels):
    words = [" ".join(TOY_WORDS[int(digit)] for digit in str(k)) for k in numbers]
    return pd.DataFrame({"text": words, "label": np.resize(labels, len(words))})


def test_each_new_row_passes_the_encoder_once_and_an_old_one_not_again(bert, tmp_path, monkeypatch):
    seen, forward = [], TransformerEncoder.forward

    def counting(self, parts, device):
        seen.append(sum(map(len, parts)))
        return forward(self, parts, device)

    def rows_read(*arguments, **named):
        seen.clear()
        llp.learn(*arguments, limits=None if named else ANY, **named)
        return sum(seen)

    monkeypatch.setattr(TransformerEncoder, "forward", counting)
    monkeypatch.setattr(llp.deployed.comparison.Comparison, "enforce", lambda *_: None)  # its encoder is random
    assert rows_read(bert, texts(range(2400), TICKETS), tmp_path / "1", method="lda") == 2400
    export = texts(range(2700), TICKETS)
    export.loc[:5, "label"] = "fraud"
    assert 300 <= rows_read(tmp_path / "1", export, tmp_path / "2", method="lda") <= 1.5 * 300
    assert rows_read(tmp_path / "2", (), tmp_path / "3", rename={"fraud": "card"}) == 0
    assert not any(export["text"].iloc[-1].encode() in data for data in contents(tmp_path / "3").values())


def test_a_first_model_of_images(tmp_path):
    llp.learn(tiny_vit(tmp_path), IMAGES[0], tmp_path / "1", method=SMALL, limits=ANY)
    llp.learn(tmp_path / "1", IMAGES[0], tmp_path / "2", limits=ANY)
    assert torch.equal(head_of(tmp_path / "1").weight, head_of(tmp_path / "2").weight)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    home = tmp_path_factory.mktemp("tuned")
    tasks = llp.load_tasks(clouds(0, TICKETS), names="tickets")
    llp.run_study(tasks, "mlp(width=32)", epochs=8, lr=0.01, seeds=1, store=home / "store").save_model(home / "model")
    return home / "model"


def test_a_fine_tuned_model_gains_labels_as_lda_on_all_its_rows_would(tuned, tmp_path):
    new = clouds(0, ["fraud"])
    llp.learn(tuned, new, tmp_path / "next")
    assert (tmp_path / "next/model.safetensors").read_bytes() == (tuned / "model.safetensors").read_bytes()
    rows = pd.concat([clouds(0, TICKETS), new])
    X = rows.drop(columns="label").to_numpy(np.float32)
    is_trained = head_of(tmp_path / "next").record.trained_on(row_digests(X))
    features = OwnClassifier(tuned, "cpu").load().encoder([X], CPU).detach().double().numpy()
    fit = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01).fit(features[is_trained], rows["label"][is_trained])
    assert list(logits(tmp_path / "next", X).idxmax(axis=1)) == list(fit.predict(features))
    assert accuracy(tmp_path / "next", "tickets", clouds(0, [*TICKETS, "fraud"], seed=1)) > 0.9


def test_sums_are_dropped_when_the_encoder_moves_and_come_back_from_rows_without_labels(tuned, tmp_path):
    changes = llp.learn(tuned, clouds(2, ["spam", "ham"]), moved := tmp_path / "moved", task="mail")
    assert "will need old rows" in changes.notes[-1] and not read_manifest(moved).heads[0].sums
    with pytest.raises(llp.UserError, match=r"not saved with it.*--keep: they need no labels"):
        llp.learn(moved, clouds(0, ["fraud"]), tmp_path / "next", task="tickets")
    unlabelled = clouds(0, TICKETS, seed=3).drop(columns="label")
    changes = llp.learn(moved, clouds(0, ["fraud"]), tmp_path / "next", task="tickets", keep=unlabelled)
    assert "as the model labels them" in changes.tasks["name"][0]
    assert accuracy(tmp_path / "next", "tickets", clouds(0, [*TICKETS, "fraud"], seed=1)) > 0.9

    llp.learn(tuned, clouds(2, ["spam", "ham"]), kept := tmp_path / "kept", task="mail", keep=clouds(0, TICKETS))
    head, net = read_manifest(kept).heads[0], OwnClassifier(kept, "cpu").load()
    X = clouds(0, TICKETS).drop(columns="label").to_numpy(np.float32)
    X = X[np.isin(row_digests(X), head.sums["digests"])]
    torch.testing.assert_close(head.sums["totals"].sum(0).float(), net.encoder([X], CPU).sum(0), atol=1e-2, rtol=1e-4)


def test_a_model_from_elsewhere_is_renamed_without_rows_and_asks_for_what_else_it_needs(tmp_path):
    stock = tiny_classifier(tmp_path)
    llp.learn(stock, out=tmp_path / "renamed", rename={"class 0": "first"})
    labels = head_of(tmp_path / "renamed").labels
    assert labels[0] == "first"
    with pytest.raises(llp.UserError, match="--keep"):
        llp.learn(stock, texts(range(30), ["bird"]), tmp_path / "next")
    with pytest.raises(llp.UserError, match=r"no record.*--check"):
        llp.learn(tmp_path / "renamed", texts(range(60), labels), tmp_path / "next")
    llp.learn(
        stock,
        texts(range(30), ["bird"]),
        tmp_path / "next",
        keep=texts(range(30, 90), ["class 0", "class 1"]),
        limits=ANY,
    )
    assert head_of(tmp_path / "next").labels[-1] == "bird"
