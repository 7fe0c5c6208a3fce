"""Rows that are vectors: from tables, arrays and torch Datasets, through an MLP, to a saved model."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from shared_kernel import command_here
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn
from torch.utils.data import TensorDataset

import ll_pretrain as llp
from ll_pretrain.data.user.inputs import read_numbers
from ll_pretrain.data.user.tables import frame_table

X = (np.random.default_rng(0).normal(size=(40, 3)).round(2) + np.arange(40)[:, None] % 2 * 3).astype(np.float32)
y = np.arange(40) % 2
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=y)
LISTS = pd.DataFrame({"embedding": X.tolist(), "label": y})
(EXPECTED,) = llp.load_tasks(FRAME)

FILES = {
    "plain.csv": FRAME.to_csv(index=False),
    "with an index.csv": FRAME.to_csv(),
    "with ids.csv": FRAME.assign(customer_id=[f"c{k}" for k in range(40)], ID=range(40)).to_csv(index=False),
    "with a category.csv": FRAME.assign(colour=["red", "red", "blue", "blue"] * 10).to_csv(index=False),
    "with a remark.csv": FRAME.assign(remark="checked").to_csv(index=False),
    "decimal commas.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "no header.csv": FRAME.to_csv(index=False, header=False),
    "columns.jsonl": FRAME.to_json(orient="records", lines=True),
    "lists.jsonl": LISTS.to_json(orient="records", lines=True),
    "columns.parquet": FRAME.to_parquet(),
    "lists.parquet": LISTS.to_parquet(),
}


def test_the_rows_are_those_that_were_given():
    assert (EXPECTED.kind, EXPECTED.labels, EXPECTED.columns) == ("vector", ("0", "1"), ("a", "b", "c"))
    for split in EXPECTED.splits.values():
        assert (split.inputs == X[split.rows]).all() and (split.targets == y[split.rows]).all()


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_same_task(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode() if isinstance(FILES[name], str) else FILES[name])
    assert llp.load_tasks(tmp_path / name)[0].digest == EXPECTED.digest


@pytest.mark.parametrize(
    "source",
    [
        (X, y),
        (X.tolist(), y.tolist()),
        (torch.tensor(X), torch.tensor(y)),
        (FRAME[["a", "b", "c"]], FRAME["label"]),
        TensorDataset(torch.tensor(X), torch.tensor(y)),
        LISTS,
    ],
)
def test_so_does_every_form_in_python(source):
    assert llp.load_tasks(source)[0].digest == EXPECTED.digest
    assert [task.digest for task in llp.load_tasks([source, source])] == [EXPECTED.digest] * 2


@given(arrays(np.float32, (5, 2), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_a_number_survives_being_written_as_text(matrix):
    cells = pd.read_csv(io.StringIO(pd.DataFrame(matrix, columns=["a", "b"]).to_csv(index=False)), dtype=str)
    assert (read_numbers([frame_table(cells, "cells")], ["a", "b"]) == matrix).all()


@pytest.mark.parametrize("cell", ["3,501.75", "3.501,75", "3 501,75", "3'501.75", "\uff13501.75"])
def test_marks_between_thousands_do_not_lose_a_column(cell):
    (task,) = llp.load_tasks(FRAME.assign(b=cell))
    assert set(task.train.inputs[:, 1]) == {3501.75}


def test_columns_are_matched_by_name_and_can_be_chosen():
    assert llp.load_tasks(FRAME, FRAME[["label", "c", "a", "b"]])[1].digest == EXPECTED.digest
    for features in ("c+a", ["c", "a"]):
        assert (llp.load_tasks(FRAME, features=features)[0].test.inputs == EXPECTED.test.inputs[:, [2, 0]]).all()


def test_rows_that_lack_a_number_are_left_out_with_a_note():
    (task,) = llp.load_tasks(FRAME.astype(str).assign(b=["NA", "", "inf", *map(str, X[3:, 1])]))
    assert sum(map(len, task.splits.values())) == 37
    assert "no number in some column: 3, the first being row 1" in task.notes[0]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (([*X.tolist()[:39], [1, 2]], y), {}, "row 40: its vector has 2 numbers, and most have 3"),
        (LISTS.assign(embedding=[[1.0] * 4, *X.tolist()[1:]]), {}, "row 1: its vector has 4 numbers"),
        ({"train": (X, y), "test": (X[:, :2], y)}, {}, "has vectors of 2 numbers, but .* has 3"),
        (FRAME.assign(label="one"), {}, "a task needs two classes"),
        ((X, y[:30]), {}, "40 vectors and 30 labels"),
        (TensorDataset(torch.zeros(4, 2, 2), torch.zeros(4)), {}, r"shape \(2, 2\). Flatten"),
        (FRAME.assign(b="tall"), {"features": "a+b"}, "row 1: the column 'b' has 'tall', which is no number"),
        (FRAME.assign(b=["about 3", *map(str, X[1:, 1])]), {}, "row 1: the column 'b' has 'about 3'"),
        (FRAME.assign(b="1,250"), {"features": "a+b"}, "could mark thousands or decimals"),
        (FRAME, {"features": "a+label", "label": "label"}, "both a feature and the label"),
    ],
)
def test_bad_vectors_get_a_message(source, options, message):
    with pytest.raises(llp.UserError, match=message):
        llp.load_tasks(source, **options)


def test_tasks_must_have_the_same_columns_and_a_model_for_vectors():
    with pytest.raises(llp.UserError, match="vectors of 'task 2' have 2 numbers, but those of 'task 1' have 3"):
        llp.run_study(llp.load_tasks(FRAME, FRAME.drop(columns="a")), "mlp")
    with pytest.raises(llp.UserError, match="'task 2' has the columns 'z' where 'task 1' has 'b'"):
        llp.run_study(llp.load_tasks(FRAME, FRAME.rename(columns={"b": "z"})), "mlp")
    with pytest.raises(llp.UserError, match="For vectors, the model is 'mlp'"):
        llp.run_study(EXPECTED, "cnn")
    with pytest.raises(llp.UserError, match="must turn a tensor of vectors into a matrix of features"):
        llp.run_study(EXPECTED, lambda: nn.Linear(7, 2))


def test_a_class_of_one_row_is_named():
    (task,) = llp.load_tasks(FRAME.assign(label=["rare", *map(str, y[1:])]))
    assert any("'rare': with one training row and no test row" in note for note in task.notes)


def test_columns_in_any_units_are_learned_and_a_saved_mlp_reads_them_by_name(tmp_path):
    wine = load_wine(as_frame=True).frame
    (task,) = llp.load_tasks(wine)
    results = llp.run_study(task, "mlp(width=32)", method=["finetune", "lda(shrinkage=0)"], epochs=20, lr=0.01, seeds=1)
    assert results.runs["accuracy"].min() > 0.9
    reference = LinearDiscriminantAnalysis().fit(task.train.inputs, task.train.targets)
    for method in ("finetune", "lda"):
        results.select(method=method).save_model(tmp_path / method)
        model = llp.load_model(tmp_path / method)
        said = model.predict(wine[wine.columns[::-1]])["prediction"].astype(int)
        assert (said[task.test.rows] == task.test.targets).mean() == results.select(method=method).runs[
            "accuracy"
        ].item()
        assert list(model.predict(wine.to_numpy()[:, :-1])["prediction"].astype(int)) == list(said)
    assert list(said) == list(reference.predict(wine.to_numpy()[:, :-1]))
    with pytest.raises(llp.UserError, match="reads vectors of 13 numbers, not 3"):
        model.predict(X)


def test_compare_needs_no_options_for_them(tmp_path):
    for month in (1, 2):
        FRAME.assign(label=y + 2 * month, a=FRAME["a"] + 9 * month).to_csv(tmp_path / f"2025-0{month}.csv", index=False)
    done = command_here("compare", "2025-01.csv", "2025-02.csv", "--seeds", 1, "--method", "lda", cwd=tmp_path)
    assert done.returncode == 0 and "model mlp, heads growing" in done.stderr, done.stderr


def test_inspect_describes_them(tmp_path):
    (tmp_path / "a.csv").write_text(FILES["with ids.csv"])
    found = json.loads(command_here("inspect", tmp_path / "a.csv", "--json", "--features", "a+b").stdout)
    assert (found["inputs"], found["first"], found["labels"]) == (["a", "b"], X[0, :2].tolist(), {"0": 20, "1": 20})


def numbers_of(**columns):
    return read_numbers([frame_table(pd.DataFrame(columns), "cells")], list(columns))[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "2.500", "12.000"], [1234.5, 2500, 12000]),
        (["1,234.5", "2,500", "2.500"], [1234.5, 2500, 2.5]),
        (["0,5", "2.500", "1,250"], [0.5, 2500, 1.25]),
        (["1.000.000", "2.500"], [1e6, 2500]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1,23,456", "2,500"], [123456, 2500]),
        (["2.500", "1.125"], [2.5, 1.125]),
        (["1,5", "2.5"], [1.5, 2.5]),
        (["$1,200.50", "-$3", "7"], [1200.5, -3, 7]),
        (["12,5 %", "3%"], [12.5, 3]),
        (["1\u202f234,5", "\u22122"], [1234.5, -2]),
    ],
)
def test_a_column_has_one_way_of_writing_numbers(cells, values):
    assert numbers_of(a=cells) == values


def test_a_column_that_cannot_tell_follows_the_others():
    assert numbers_of(a=["2.500", "750"], b=["0,5", "1"]) == [2500, 750]
    assert numbers_of(a=["2,500", "750"], b=["0.5", "1"]) == [2500, 750]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2.500", "750"], "thousands or decimals"),
        (["1,5", "2.5", "2.500"], "row 3: .* thousands or decimals"),
        (["50%", "0.5"], "row 2: .* one unit"),
        (["$5", "€5"], "row 2: .* one unit"),
    ],
)
def test_numbers_that_could_mean_two_things_are_refused(cells, message):
    with pytest.raises(llp.UserError, match=message):
        numbers_of(a=cells)


@given(st.lists(st.integers(-(10**6), 10**6), max_size=6), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_country_s_marks(quarters, marks):
    values = [0.25, *(count / 4 for count in quarters)]
    cells = [f"{value:,}".removesuffix(".0").translate(str.maketrans(",.", marks)) for value in values]
    assert numbers_of(a=cells) == values


def test_labels_that_count_up_are_no_row_numbers():
    y = np.arange(15_000) % 5000
    (task,) = llp.load_tasks((np.random.default_rng(0).normal(size=(len(y), 2)), y))
    assert len(task.labels) == 5000
