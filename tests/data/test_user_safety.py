"""What must not get through: test rows into training, rows and paths into notes, and huge files into memory."""

import gzip
import json
import re
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from user_files import (
    ROWS,
    frame,
    image_folder,
    jsonl,
    lines,
    picture,
    sizes,
    write,
)

import ll_pretrain as llp
from ll_pretrain.data import images
from ll_pretrain.data.user import files
from ll_pretrain.data.user.for_language import as_texts


@given(*[st.lists(st.integers(0, 30), min_size=1, max_size=12)] * 3)
def test_no_input_is_in_two_splits(train, validation, test):
    def table(numbers):
        return pd.DataFrame({"text": [f"row {k}" for k in numbers], "label": ["ab"[k % 2] for k in numbers]})

    (task,) = llp.load_tasks({"train": table([*train, 98, 99]), "validation": table(validation), "test": table(test)})
    assert list(task.test.inputs) == [f"row {k}" for k in test]
    assert not set(task.validation.inputs) & set(task.test.inputs)
    rest = {f"row {k}" for k in {*train, 98, 99, *validation} - set(test)}
    assert sorted([*set(task.train.inputs), *set(task.validation.inputs)]) == sorted(rest)


def test_overlapping_vectors_images_and_texts_are_not_trained_on(tmp_path):
    X, y = np.arange(60.0).reshape(30, 2), np.arange(30) % 2
    (task,) = llp.load_tasks({"train": (X[:24], y[:24]), "test": (X[20:], y[20:])}, validation_share=0)
    assert task.train.inputs.tolist() == X[:20].tolist()
    for split, levels in {"train": range(12), "test": range(8, 16)}.items():
        for k in levels:
            picture(tmp_path / split / "ab"[k % 2] / f"{k}.png", np.full((4, 4), k, np.uint8))
    (task,) = llp.load_tasks(tmp_path, validation_share=0)
    for split, levels in [(task.train, range(8)), (task.test, range(8, 16))]:
        assert sorted(split.inputs[:, 0, 0, 0]) == list(levels)
        assert list(split.inputs[:, 0, 0, 0] % 2) == list(split.targets)
    rows = [{"text": f"text {k}"} for k in range(20)]
    (task,) = llp.load_texts({"train": rows[:16], "validation": rows[10:14], "test": rows[12:]})
    assert [[json.loads(line) for line in split.inputs] for split in task.splits.values()] == [
        rows[:10],
        rows[10:12],
        rows[12:],
    ]


def test_a_test_split_that_is_the_training_split_is_refused():
    with pytest.raises(llp.UserError, match="every training row of 'a', 'b' is also a test"):
        llp.load_tasks({"train": frame(), "test": frame()})


def test_no_task_trains_on_another_s_test_rows():
    may, june = llp.load_tasks(frame(100), frame(200))
    assert not {*may.train.inputs, *june.train.inputs} & {*may.test.inputs, *june.test.inputs}
    rows = [{"text": f"text {k}"} for k in range(40)]
    may, june = llp.load_texts(rows[:20], rows)
    assert not {*may.train.inputs, *june.train.inputs} & {*may.test.inputs, *june.test.inputs}
    assert [len(task.test) for task in as_texts([rows[:20], rows], whole=True)] == [20, 40]
    other_question = llp.load_tasks(frame(100), frame(100, "aabb"))
    assert [sizes(task) for task in other_question] == [[70, 10, 20]] * 2


def test_tasks_that_hold_nothing_out_train_on_the_rows_that_they_share():
    tasks = llp.load_tasks(frame(40), frame(40, start=20), test_share=0, validation_share=0)
    assert [len(task.train) for task in tasks] == [40, 40]


def test_a_label_has_one_spelling_in_all_the_files():
    sources = frame(labels=["Bill", "bug"]), frame(labels=["bill", "late"], start=100)
    first, second = llp.load_tasks(*sources)
    assert (first.labels, second.labels) == (("Bill", "bug"), ("Bill", "late"))
    exact = llp.load_tasks(*sources, exact_labels=True)[1]
    assert (exact.labels, exact.digest) == (("bill", "late"), second.digest)


def test_no_note_holds_a_row_or_a_path(tmp_path):
    rows = [(f"Geheim {k}: schöne Grüße", label) for k, (_, label) in enumerate(ROWS)]
    (tmp_path / "a.csv").write_text("Geheim title\n" + lines("{},{}", rows), encoding="cp1252")
    for k in range(12):
        picture(tmp_path / f"Geheim{k}.png", np.full((4, 4), k, np.uint8))
    write(tmp_path, {"images.csv": "file,label\n" + lines("Geheim{}.png,{}", [(k, k % 2) for k in range(13)])})
    pairs = [{"prompt": text, "completion": label[4:], "id": 1} for text, label in rows]
    write(tmp_path / "texts", {"train.jsonl": jsonl(pairs[:20]), "test.jsonl": jsonl(pairs[20:]), "a.png": ""})
    texts = llp.load_texts(tmp_path / "texts", tmp_path / "texts" / "test.jsonl")
    for task in [*llp.load_tasks(tmp_path / "a.csv"), *llp.load_tasks(tmp_path / "images.csv"), *texts]:
        stored = str([task.notes, task.columns, getattr(task, "files", ())])
        assert task.notes and "Geheim" not in stored and tmp_path.name not in stored
    assert [name for _, name in texts[0].files] == ["test.jsonl", "train.jsonl"]


def repeated_text(path, text="a" * 100_000):
    """A workbook in which a thousand cells refer to one long text."""
    book = openpyxl.Workbook()
    for row in [("text", "label"), *[("a", "b")] * 1000]:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet, kinds = "xl/worksheets/sheet1.xml", "[Content_Types].xml"
    members[sheet] = re.sub(rb't="inlineStr"><is><t>a</t></is>', b't="s"><v>0</v>', members[sheet])
    if "xl/sharedStrings.xml" not in members:
        entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
        members[kinds] = members[kinds].replace(b"</Types>", entry.encode())
    members["xl/sharedStrings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}">{f"<si><t>{text}</t></si>" * 4}</sst>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def far_cells(path):
    book = openpyxl.Workbook()
    for row in range(1, 200):
        book.active.cell(row, 16_000, "a")
    book.save(path)


def large_member(path):
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", bytes(3_000_000))


def parquet(column):
    return lambda path: pq.write_table(pa.table({"text": column()}), path, store_schema=False)


def long_texts():
    return pa.DictionaryArray.from_arrays([0] * 1000, ["a" * 500_000])


BOMBS = {
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(b"a b,c\n" * 200_000) * 50),
    "repeated.xlsx": repeated_text,
    "far.xlsx": far_cells,
    "member.xlsx": large_member,
    "repeated.parquet": parquet(long_texts),
    "nested.parquet": parquet(
        lambda: pa.ListArray.from_arrays([0, 1000], pa.StructArray.from_arrays([long_texts()], ["a"]))
    ),
    "rows.parquet": parquet(lambda: pa.nulls(2_000_000, pa.int8())),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_file_that_unpacks_past_the_limit_is_refused_in_little_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED", 2_000_000)
    monkeypatch.setattr(files, "MOST_GROWTH", 20)
    BOMBS[name](tmp_path / name)
    for load in (llp.load_tasks, llp.load_texts):
        tracemalloc.start()
        with pytest.raises(llp.UserError, match="unpacks to over"):
            load(tmp_path / name)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20_000_000


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yml", "a: &a [x, x]\nnlu: [*a, *a]\n", "line 2: YAML may have no aliases"),
        ("a.yml", "[" * 100 + "]" * 100, "at most 50 levels"),
        ("a.yml", "nlu:\n- intent: a: b\n", "line 2: this is not valid YAML"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.csv", "text,label" + "," * 50_000 + "\n" + "a b,c\n" * 1000, "not a table"),
        ("a.jsonl", jsonl({f"field {k % 999}": 1} for k in range(20_000)), "not a table"),
    ],
    ids=range(6),
)
def test_other_ways_for_a_small_file_to_grow(tmp_path, name, content, message):
    with pytest.raises(llp.UserError, match=message):
        llp.load_tasks(write(tmp_path, {name: content}))


def test_a_chat_or_a_completion_has_a_limit():
    long, turn = "a" * 1_000_001, {"role": "assistant", "content": "a" * 100_000}
    for row in ({"prompt": "q", "completion": long}, {"prompt": long, "completion": "a"}, {"messages": [turn] * 11}):
        with pytest.raises(llp.UserError, match="row 1: it has over 1,000,000 characters"):
            llp.load_texts([row])
    assert len(llp.load_texts([{"prompt": "q", "completion": long[10:]}])[0].test) == 1


def test_a_container_s_memory_limits_files_and_images(tmp_path, monkeypatch):
    for module in (files, images):
        monkeypatch.setattr(module, "machine_memory", lambda: 2000)
    with pytest.raises(llp.UserError, match="a quarter of this machine's memory"):
        llp.load_tasks(write(tmp_path, {"a.tsv": lines("{}\t{}")}))
    with pytest.raises(llp.UserError, match="Lower --image-size or --max-rows"):
        llp.load_tasks(image_folder(tmp_path / "pets"))
