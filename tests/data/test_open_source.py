"""`open_source` serves every reader: a new reader gets every layout, and a new layout reaches every reader."""

import gzip
import json

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from user_files import CHATS, ROWS, chat, jsonl, read, write

import ll_pretrain as llp
from ll_pretrain.data.task import Split
from ll_pretrain.data.user.columns import find_inputs
from ll_pretrain.data.user.for_predicting import new_rows
from ll_pretrain.data.user.inputs import read_numbers, text_reader
from ll_pretrain.data.user.layouts import LAYOUTS
from ll_pretrain.data.user.options import Options, Wanted
from ll_pretrain.data.user.sources import open_source
from ll_pretrain.data.user.splits import divide_rows, given_splits, training_first
from ll_pretrain.data.user.tables import Table

FLATS = pd.DataFrame({"text": [f"A flat, number {k}" for k in range(40)], "price": np.arange(40) + 0.25})


def read_prices(source):
    """A reader for regression: each split's prices, by their texts."""
    options = Options(label="price")
    tables = training_first(open_source(source, options), options)
    read_texts, has_text = text_reader(tables, find_inputs(tables[0], options))
    prices = read_numbers(tables, ["price"])[:, 0]
    rows = np.flatnonzero(has_text)
    given, _ = given_splits(tables, options)
    splits, _ = divide_rows("flats", Split(read_texts(rows)[0], prices[rows], rows), given[rows], options)
    return [dict(zip(split.inputs, split.targets, strict=True)) for split in splits]


def test_a_reader_of_numbers_gets_every_format_and_held_out_rows(tmp_path):
    FLATS.to_csv(tmp_path / "german.csv", sep=";", decimal=",", encoding="utf-16")
    FLATS.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    FLATS.to_parquet(tmp_path / "a.parquet")
    FLATS.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(FLATS.to_csv(index=False).encode()))
    datasets.Dataset.from_pandas(FLATS).save_to_disk(tmp_path / "saved")
    train, validation, test = expected = read_prices(FLATS)
    assert [len(split) for split in expected] == [28, 4, 8]
    assert train | validation | test == dict(FLATS.to_numpy().tolist())
    for source in tmp_path.iterdir():
        assert read_prices(source) == expected, source.name


def test_a_reader_of_numbers_gets_the_given_splits_without_their_overlap(tmp_path):
    write(tmp_path, {"test/rows.csv": FLATS[30:].to_csv(), "train/rows.csv": FLATS[:33].to_csv()})
    by_column = FLATS.assign(split=["train"] * 30 + ["test"] * 10)
    for source in (tmp_path, by_column, {"test": FLATS[30:], "train": FLATS[:33]}):
        train, validation, test = read_prices(source)
        assert list(test) == list(FLATS["text"][30:])
        assert sorted(train | validation) == sorted(FLATS["text"][:30])


def test_one_function_gives_every_reader_a_new_format(tmp_path, monkeypatch):
    def feather_file(source):
        if source.suffix == ".feather":
            return [Table(str(source.path), pa.ipc.open_file(source.path).read_all())]

    monkeypatch.setitem(LAYOUTS, "file", [feather_file, *LAYOUTS["file"]])
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    frame.to_feather(path := tmp_path / "a.feather")
    assert llp.load_tasks(path)[0].digest == llp.load_tasks(frame)[0].digest
    assert llp.load_texts(path)[0].digest == llp.load_texts(frame)[0].digest
    assert list(new_rows(path, "text", Options()).shown["text"]) == list(frame["text"])


def test_nested_rows_come_whole(tmp_path):
    questions = [{"question": f"{k} + 1?", "choices": ["1", str(k + 1)], "answer": 1} for k in range(5)]
    pd.DataFrame(questions).to_parquet(tmp_path / "a.parquet")
    write(tmp_path, {"a.jsonl": jsonl(questions), "a.json": json.dumps({"data": questions})})
    for source in (*tmp_path.iterdir(), questions, pd.DataFrame(questions)):
        (table,) = open_source(source, wanted=Wanted(labelled=False, nested=True))
        assert table.records() == questions


def test_a_file_of_several_splits_among_split_files_is_refused(tmp_path):
    both = json.dumps({"train": ROWS[:10], "validation": ROWS[10:20]})
    with pytest.raises(llp.UserError, match=r"train\.json holds several splits"):
        read(write(tmp_path, {"train.json": both, "test.json": json.dumps(ROWS[20:])}))


def test_a_chat_s_label_may_be_the_number_zero(tmp_path):
    rows = [(text, k % 2) for k, (text, _) in enumerate(ROWS)]
    source = write(tmp_path, {"a.jsonl": jsonl({"messages": chat(*row)} for row in rows)})
    assert read(source)[0] == [(text, str(label)) for text, label in rows]


def test_a_tool_s_result_that_is_an_object_keeps_its_values():
    question, answer = CHATS[0]["messages"]
    (task,) = llp.load_texts([{"messages": [question, {"role": "tool", "content": {"depth": 9}}, answer]}])
    assert json.loads(task.test.inputs[0])["messages"][1] == {"role": "tool", "content": '{"depth": 9}'}
