"""Small data sets in the layouts that users have, and ways to write and read them."""

import gzip
import json

import datasets
import numpy as np
import pandas as pd
from PIL import Image

from ll_pretrain.data.user.examples import open_examples
from ll_pretrain.data.user.options import Options

LABELS = ["bad", "good", "plain"]


ROWS = [(f"The item {k} arrived{', they say' * (k % 2)}", LABELS[k % 3]) for k in range(30)]


def lines(form, rows=ROWS):
    return "".join(form.format(*row) + "\n" for row in rows)


def jsonl(records):
    return "\n".join(map(json.dumps, records))


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, encoding="utf-8")
    return root / next(iter(files)) if len(files) == 1 else root


def read(source, **options):
    """The (input, label) rows, and the notes."""
    found = open_examples("data", source, Options(**options))
    inputs, classes = found.read(found.rows)[0].tolist(), found.classes
    rows = [(x, classes.names[k]) for x, k in zip(inputs, classes.numbers[found.rows], strict=True)]
    return rows, " ".join(found.notes)


def studio(text, *labels, cancelled=()):
    made = [
        {"completed_by": k, "was_cancelled": y in cancelled, "result": [{"from_name": "q", "value": {"choices": [y]}}]}
        for k, y in enumerate(labels)
    ]
    return {"annotations": made, "data": {"text": text}, "updated_by": len(text) % 2}


def chat(text, label, role="role", content="content", user="user", assistant="assistant"):
    return [{role: who, content: said} for who, said in [("System", "Sort it."), (user, text), (assistant, label)]]


ONE_HOT = [(f'"{text}"', *(int(label == name) for name in LABELS)) for text, label in ROWS]


PRODIGY = [{"text": text, "label": label, "answer": "accept", "_task_hash": 7} for text, label in ROWS]


LAYOUTS = {
    "label studio": {"a.json": json.dumps([studio(*row) for row in ROWS])},
    "label studio with disagreement": {
        "a.json": json.dumps(
            [studio("not done"), studio("a tie", "bad", "good"), studio("skipped", "bad", cancelled=["bad"])]
            + [studio(text, "other", label, label) for text, label in ROWS]
        )
    },
    "annotations": {"a.jsonl": jsonl({"text": x, "annotations": [{"label": y, "user": 1}]} for x, y in ROWS)},
    "prodigy": {"a.jsonl": jsonl([*PRODIGY, *(PRODIGY[0] | {"answer": no} for no in ("Reject.", "ignore"))])},
    "prodigy's choices": {"a.jsonl": jsonl({"text": x, "accept": [y], "answer": "accept"} for x, y in ROWS)},
    "no agreed label": {"a.tsv": lines("{}\t{}", [("text", "label"), ("unsure", "-"), *ROWS])},
    "chat": {"a.jsonl": jsonl({"messages": chat(*row)} for row in ROWS)},
    "sharegpt": {"a.json": json.dumps([{"conversations": chat(*r, "from", "value", "human", "gpt")} for r in ROWS])},
    "gemini": {
        "a.jsonl": jsonl(
            {"contents": chat([{"text": x}], [{"text": y}], "role", "parts", "user", "model")} for x, y in ROWS
        )
    },
    "columns by split": {
        "a.json": json.dumps(
            {
                k: pd.DataFrame(v, columns=["text", "label"]).to_dict("list")
                for k, v in [("train", ROWS[:20]), ("test", ROWS[20:])]
            }
        )
    },
    "fasttext": {"a.train": lines("__label__{1} {0}")},
    "fasttext, label last": {"a.txt": lines("{0} __label__{1}")},
    "at": {"a.txt": lines("{}@{}")},
    "colons under a header": {"a.txt": "label::text\n" + lines("{1}::{0}")},
    "three bars": {"a.txt": lines("{} ||| {}")},
    "no suffix": {"collection": lines("{1}\t{0}")},
    "json without a suffix": {"rows": jsonl(PRODIGY)},
    "json lines of lists": {"a.jsonl": jsonl(ROWS)},
    "pandas' split json": {"a.json": pd.DataFrame(ROWS, columns=["text", "label"]).to_json(orient="split")},
    "pairs by split": {"a.json": json.dumps({"test": ROWS[20:], "oos_test": [["x y", "oos"]], "train": ROWS[:20]})},
    "one-hot": {"a.csv": "text,is_bad,is_good,is_plain\n" + lines("{},{},{},{}", ONE_HOT)},
    "one-hot as NumPy saves it": {"a.csv": "text,bad,good,plain\n" + lines("{},{:e},{:e},{:e}", ONE_HOT)},
    "stray columns": {"a.csv": "v1,v2,,\n" + "bad,It came, but late,\n" * 2 + lines('{1},"{0}",,')},
    "remarks beside the labels": {"a.csv": "text,label,\n" + lines('"{}",{},').replace(",\n", ",unsure\n", 2)},
    "text folders": {"README": "about"} | {f"{y}/{k}.txt": x for k, (x, y) in enumerate(ROWS)},
    "text folders by split": {"train/unsup/0.txt": "a b"}
    | {f"{'train' if k < 21 else 'test'}/{y}/{k}": x for k, (x, y) in enumerate(ROWS)},
    "parallel files": {"texts.txt": lines("{0}"), "labels.txt": lines("{1}")},
    "parallel files by split": {"train/seq.in": lines("{0}", ROWS[:20]), "train/label": lines("{1}", ROWS[:20])}
    | {"test/seq.in": lines("{0}", ROWS[20:]), "test/label": lines("{1}", ROWS[20:])},
    "fasttext by split": {
        "a.train": lines("__label__{1} {0}", ROWS[:20]),
        "a.valid": lines("__label__{1} {0}", ROWS[20:]),
    },
}


def picture(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)


def frame(rows=100, labels="ab", start=0, **more):
    texts = [f"row {k}" for k in range(start, start + rows)]
    return pd.DataFrame({"text": texts, "label": [labels[k % len(labels)] for k in range(rows)], **more})


def sizes(task):
    return [len(split) for split in task.splits.values()]


def image_folder(root, classes=("cat", "dog"), count=10, seed=0):
    rng = np.random.default_rng(seed)
    for k, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for n in range(count):
            Image.fromarray(rng.integers(120 * k, 120 * k + 130, (16, 16, 3), np.uint8)).save(root / name / f"{n}.png")
    return root


# Argilla's five exports of one record, and Rasa's training data.
def nested(text, *given):
    responses = {"mood": [{"value": value, "user_id": "u"} for value, status in given if status == "submitted"]}
    return {"id": text, "fields": {"text": text}, "metadata": {}, "suggestions": {"mood": {"value": "odd"}}} | {
        "responses": responses if given else {},
        "status": "completed" if given else "pending",
    }


def flat(text, *given):
    values, states = ([one[k] for one in given] or None for k in (0, 1))
    return {"id": text[-9:], "status": "completed" if given else "pending", "text": text} | {
        "mood.responses": values,
        "mood.responses.status": states,
        "mood.suggestion": "odd",
    }


def first_nested(text, *given):
    responses = [{"values": {"mood": {"value": value}}, "status": status} for value, status in given]
    return {
        "fields": {"text": text},
        "responses": responses,
        "suggestions": [{"question_name": "mood", "value": "odd"}],
    }


def first_flat(text, *given):
    responses = [{"user_id": "u", "value": value, "status": status} for value, status in given]
    return {"text": text, "mood": responses, "mood-suggestion": "odd", "external_id": None}


def oldest(text, *given):
    label = given[0][0] if len(given) > 2 else None
    return {"text": text, "inputs": {"text": text}, "prediction": [{"label": "odd", "score": 1.0}]} | {
        "annotation": label,
        "annotation_agent": "u",
        "status": "Validated" if label else "Default",
    }


def argilla(shape):
    noise = [("odd", "submitted"), ("odd", "discarded"), ("odd", "draft")]
    tie = [("bad", "submitted"), ("good", "submitted")]
    return [shape("not done"), shape("a tie", *tie), *(shape(x, *[(y, "submitted")] * 2, *noise) for x, y in ROWS)]


RASA = """version: "3.1"
nlu:
- intent: no
  examples: |
    - not to [Oslo](city)
    - not [two]{"entity": "count", "value": "2"} (or three)
- synonym: Oslo
  examples: |
    - Christiania
- regex: zip
  examples: |
    - \\d{5}
- intent: faq/hours
  examples:
  - text: |
      open on [Sunday][{"entity": "day"}, {"entity": "date"}]?
    metadata: {mood: calm}
"""


# Rows for a language model, and the files that hold them.
PAIRS = [{"prompt": f'Où est le café "{k}",\nici?', "completion": f" Très près, à côté {k}."} for k in range(12)]


CHATS = [
    {"messages": [{"role": "user", "content": f"q{k}"}, {"role": "assistant", "content": f"a{k}"}]} for k in range(12)
]


WRITERS = {
    "a.jsonl": lambda rows, path: path.write_text(json_lines(rows), encoding="utf-8"),
    "bom.jsonl": lambda rows, path: path.write_text(json_lines(rows) + "\n", encoding="utf-8-sig", newline="\r\n"),
    "a.jsonl.gz": lambda rows, path: path.write_bytes(gzip.compress(json_lines(rows).encode())),
    "a.json": lambda rows, path: path.write_text(json.dumps({"data": rows}, indent=1)),
    "a.parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path),
    "a.csv": lambda rows, path: as_cells(rows).to_csv(path),
    "bare.csv": lambda rows, path: as_cells(rows).to_csv(path, index=False),
    "excel.csv": lambda rows, path: as_cells(rows).to_csv(path, sep=";", index=False, encoding="cp1252"),
    "a.xlsx": lambda rows, path: as_cells(rows).to_excel(path, index=False),
    "saved": lambda rows, path: datasets.Dataset.from_list(rows).save_to_disk(path),
}


def as_cells(rows):
    return pd.DataFrame(rows).map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell))


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
