"""A task's digest enters the key of every stage that was trained on it, so no reader may change one.

A small source of each layout and format is read here, and compared with what is recorded in
tests/fixtures/task_digests.json. `PYTHONPATH=tests python tests/stored/test_task_digests.py` records a new source, and
leaves the others as they are.
"""

import gzip
import json
import tempfile
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import user_files
from user_files import CHATS, LAYOUTS, PAIRS, RASA, ROWS, WRITERS, argilla, jsonl, lines, picture, write

import ll_pretrain as llp

RECORD = Path(__file__).parent.parent / "fixtures" / "task_digests.json"
TABLE = pd.DataFrame(ROWS, columns=["text", "label"])
MONTHS = TABLE.assign(month=["June", "May"] * 15)
BY_SPLIT = {"train": TABLE[:21], "dev": TABLE[21:24], "test": TABLE[24:]}
MATRIX = np.arange(90.0).reshape(30, 3) / 4
VECTORS = pd.DataFrame(MATRIX, columns=["a", "b", "c"]).assign(label=TABLE["label"])
BOOK = "\n\n".join(f"Paragraph {k}, with a comma and a café. " * (1 + k % 9) for k in range(150))


def files(contents):
    """A maker of the file or the folder with these contents, which are texts or bytes."""

    def make(folder):
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name if len(contents) == 1 else folder

    return make


def saved(name, save):
    """A maker of the file or the folder that `save` writes."""

    def make(folder):
        save(folder / name)
        return folder / name

    return make


def given(source):
    return lambda folder: source


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, rows in sheets.items():
            rows.to_excel(book, sheet_name=name, index=False, startrow=1)


def images(folder, splits=("",), kind=np.uint8):
    for number, split in enumerate(splits):
        for k in range(12):
            values = np.full((4, 4), 20 * k + number, kind)
            picture(folder / split / ["cat", "Dog", "10", "9"][k % 4] / f"{k}.png", values)


def listed_images(folder):
    images(folder / "images")
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*.png"))
    return write(folder, {"labels.csv": "file,label\n" + lines("{},{}", [(path, path.parent.name) for path in paths])})


def numbered_classes():
    rows = datasets.Dataset.from_dict({"text": list(TABLE["text"]), "label": [k % 3 for k in range(30)]})
    return rows.cast_column("label", datasets.ClassLabel(names=["yes", "no", "maybe"]))


def in_parts(text):
    return [{"type": "text", "text": text}, {"type": "text", "text": "Thanks."}]


def from_rows(make_row):
    return files({"a.jsonl": jsonl(make_row(text, label) for text, label in ROWS)})


# Each source has a function from an empty folder to what is loaded, and may have options.
LABELLED = {
    **{name: (files(contents), {}) for name, contents in LAYOUTS.items()},
    **{
        f"argilla, {shape}": (files({"a.json": json.dumps(argilla(getattr(user_files, shape)))}), {})
        for shape in ("nested", "flat", "first_nested", "first_flat", "oldest")
    },
    "rasa": (files({"nlu.yml": RASA}), {"test_share": 0}),
    "csv": (files({"a.csv": TABLE.to_csv(index=False)}), {}),
    "csv with a title and semicolons": (files({"a.csv": "March\n\n" + TABLE.to_csv(sep=";")}), {}),
    "csv without a header": (files({"a.csv": TABLE.to_csv(index=False, header=False)}), {}),
    "utf-16": (files({"a.tsv": TABLE.to_csv(index=False, sep="\t").replace("item", "café").encode("utf-16")}), {}),
    "cp1251": (files({"a.csv": TABLE.to_csv(index=False).replace("item", "посылка").encode("cp1251")}), {}),
    "gzip": (files({"a.csv.gz": gzip.compress(TABLE.to_csv(index=False).encode())}), {}),
    "parquet": (saved("a.parquet", TABLE.to_parquet), {}),
    "workbook": (saved("a.xlsx", lambda path: workbook(path, Data=TABLE)), {}),
    "workbook by split": (saved("a.xlsx", lambda path: workbook(path, **BY_SPLIT)), {}),
    "split files": (files({f"{split}.csv": rows.to_csv() for split, rows in BY_SPLIT.items()}), {}),
    "split folders": (files({f"{split}/rows.csv": rows.to_csv() for split, rows in BY_SPLIT.items()}), {}),
    "shards": (files({f"train-{k}.csv": TABLE[k::2].to_csv() for k in range(2)}), {}),
    "split column": (given(TABLE.assign(split=["train"] * 24 + ["test"] * 6)), {}),
    "frames by split": (given(BY_SPLIT), {}),
    "validation alone": (given({"train": TABLE[:24], "validation": TABLE[24:]}), {}),
    "overlapping splits": (given({"train": TABLE[:26], "test": TABLE[22:]}), {}),
    "dataset": (lambda folder: numbered_classes(), {}),
    "saved dataset": (saved("rows", lambda path: numbered_classes().save_to_disk(path)), {}),
    "pairs of texts": (given(TABLE.assign(hypothesis=TABLE["text"].str.upper())), {}),
    "joined columns": (given(MONTHS), {"text": "month+text", "label": "label"}),
    "natural order": (given(TABLE.assign(label=["10", "2.0", "b", "B", "week 10", "week 9"] * 5)), {}),
    "exact labels": (given(TABLE.assign(label=["b", "B", "NA"] * 10)), {"exact_labels": True}),
    "cut by a column": (given(MONTHS), {"cut_by": "month"}),
    "cut by class": (given(TABLE.assign(label=list("edcba") * 6)), {"cut_classes": 2}),
    "sampled": (given(TABLE), {"max_rows": 20, "seed": 3, "test_share": 0.3}),
    "loaded together": (given([TABLE[:18], TABLE.replace("bad", "Bad")]), {}),
    "chat in parts": (from_rows(lambda x, y: {"messages": user_files.chat(in_parts(x), y)}), {}),
    "chat of two rounds": (from_rows(lambda x, y: {"messages": user_files.chat("a", "b") + user_files.chat(x, y)}), {}),
    "vectors in columns": (files({"a.csv": VECTORS.to_csv(sep=";", decimal=",")}), {}),
    "vectors in lists": (saved("a.parquet", VECTORS[["label"]].assign(embedding=list(MATRIX)).to_parquet), {}),
    "arrays": (given((MATRIX, np.arange(30) % 3)), {}),
    "image folders": (saved("pets", images), {}),
    "image folders by split": (saved("pets", lambda path: images(path, ("test", "train"))), {}),
    "images of 16 bits": (saved("pets", lambda path: images(path, kind=np.uint16)), {}),
    "listed images": (listed_images, {}),
}

CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "sort", "arguments": "{}"}}]}
FOR_LANGUAGE = {
    **{
        f"{kind} in {name}": (saved(name, lambda path, rows=rows, save=save: save(rows, path)), {})
        for kind, rows in {"pairs": PAIRS, "chats": CHATS}.items()
        for name, save in WRITERS.items()
    },
    "plain text": (files({"book.txt": BOOK}), {}),
    "plain files": (files({"a.txt": BOOK, "b.md": "The end.", "list.csv": "text\nunread\n"}), {}),
    "plain files by split": (files({"train/a.txt": BOOK[:9000], "test/a.txt": BOOK[9000:]}), {}),
    "a long cell": (given([{"text": BOOK}]), {}),
    "a column of texts": (files({"a.csv": TABLE.to_csv(index=False)}), {}),
    "joined columns": (given(MONTHS), {"text": "month+text"}),
    "a list of texts": (files({"a.json": json.dumps(list(TABLE["text"]))}), {}),
    "split files": (files({f"{split}.csv": rows.to_csv() for split, rows in BY_SPLIT.items()}), {}),
    "lists by split": (files({"a.json": json.dumps({"test": PAIRS[8:], "train": PAIRS[:9]})}), {}),
    "frames by split": (given(BY_SPLIT), {}),
    "only a test split": (given({"test": PAIRS}), {}),
    "sampled": (given(TABLE), {"max_rows": 20, "seed": 3, "test_share": 0.3}),
    "loaded together": (given([TABLE[:18], TABLE]), {}),
    "named columns": (given(TABLE), {"prompt": "text", "completion": "label"}),
    "alpaca": (from_rows(lambda x, y: {"instruction": "Sort it.", "input": x, "output": y}), {}),
    "sharegpt": (files(LAYOUTS["sharegpt"]), {}),
    "gemini": (files(LAYOUTS["gemini"]), {}),
    "chat in parts": (from_rows(lambda x, y: {"system": "Be brief.", "chat": user_files.chat(in_parts(x), y)}), {}),
    "tool calls": (from_rows(lambda x, y: {"messages": [*user_files.chat(x, y), CALL], "tools": [{"a": 1}]}), {}),
    "two conversations": (from_rows(lambda x, y: {"prompt": user_files.chat(x, "b"), "completion": y}), {}),
    "one conversation": (files({"a.json": json.dumps(CHATS[0]["messages"])}), {}),
}

CASES = {f"classes: {name}": (llp.load_tasks, *case) for name, case in LABELLED.items()}
CASES |= {f"language: {name}": (llp.load_texts, *case) for name, case in FOR_LANGUAGE.items()}


def described(name, folder):
    """For each task that the source gives, one line with its name, its digest, and its classes in their order."""
    load, make, options = CASES[name]
    (folder / "source").mkdir()
    tasks = load(make(folder / "source"), **options)
    return [" | ".join([task.name, task.digest, *task.labels]) for task in tasks]


@pytest.mark.parametrize("name", CASES)
def test_a_source_gives_the_recorded_tasks(name, tmp_path):
    assert described(name, tmp_path) == json.loads(RECORD.read_text(encoding="utf-8"))[name]


def test_split_digits_gives_the_recorded_tasks():
    assert digit_tasks() == json.loads(RECORD.read_text(encoding="utf-8"))["split-digits"]


def digit_tasks():
    return [f"{task.name} | {task.digest}" for task in llp.benchmark("split-digits", train_size=100).sequence(2)]


if __name__ == "__main__":
    recorded = json.loads(RECORD.read_text(encoding="utf-8")) if RECORD.exists() else {}
    recorded.setdefault("split-digits", digit_tasks())
    for case in CASES.keys() - recorded.keys():
        with tempfile.TemporaryDirectory() as scratch:
            recorded[case] = described(case, Path(scratch))
    RECORD.write_text(json.dumps(recorded, indent=1, sort_keys=True) + "\n", encoding="utf-8")
