"""Which cell is the label, what is no class, and what labelling tools export."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from user_files import (
    LABELS,
    RASA,
    ROWS,
    argilla,
    first_flat,
    first_nested,
    flat,
    jsonl,
    lines,
    nested,
    oldest,
    read,
    write,
)

import ll_pretrain as llp
from ll_pretrain.data.user.for_classes import inspect_source
from ll_pretrain.data.user.for_predicting import new_rows
from ll_pretrain.data.user.options import Options

TEXTS = [text for text, _ in ROWS]


def with_labels(*labels):
    return pd.DataFrame({"text": TEXTS, "label": [labels[k % len(labels)] for k in range(len(TEXTS))]})


def classes(source, **options):
    return {label for _, label in read(source, **options)[0]}


@pytest.mark.parametrize(
    "labels",
    [
        ("bug|bill", "late"),
        ("bug | bill", "bug"),
        *(("bug", "bill", f"bug{mark}bill") for mark in (",", ", ", ";", "; ", "+", "/", " & ", "#", "\n")),
        ("bug;urgent", "bug", "bill"),
        ("a, b", "b, c", "a, c"),
        ("a", "b", "c", "a b", "b c"),
        ("0", "3", "7", "0,3"),
        ("['bug', 'bill']", "['late']"),
        ("[1, 1, 0]", "[0, 0, 1]"),
    ],
)
def test_several_labels_a_row_are_refused(labels):
    with pytest.raises(llp.UserError, match=r"several labels.*--exact-labels"):
        read(with_labels(*labels))
    assert classes(with_labels(*labels), exact_labels=True) == set(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ("R&D", "Sales", "Sci/Tech", "Tech"),
        ("C", "C++", "C#", "C/C++ tools"),
        ("Food, Drink", "Food", "Travel"),
        ("Paris, France", "Lyon, France"),
        ("Yes, often", "Yes, sometimes", "No", "No, never"),
        ("Science", "Fiction", "Science Fiction"),
        ("1", "1,5", "2", "2,5", "5"),
        ("[0, 10)", "[10, 20)"),
        ("-1", "0", "1"),
        ("-2", "-1", "0", "1", "2"),
        ("None", "mild", "unknown"),
    ],
)
def test_real_labels_may_hold_marks(labels):
    assert classes(with_labels(*labels)) == set(labels)


@pytest.mark.parametrize(
    ("mark", "others"),
    [*((mark, ("good", "bad")) for mark in ("NA", "n/a", "NaN", "null", "unlabeled", "#REF!")), ("-1", "012")],
)
def test_a_mark_for_no_label_is_no_class(mark, others):
    assert classes(with_labels(mark, *others)) == set(others)
    assert classes(with_labels(mark, *others), exact_labels=True) == {mark, *others}


@pytest.mark.parametrize("labels", [("NA", "EU", "APAC"), ("missing", "damaged", "late"), ("N/A", "spam")])
def test_a_mark_that_may_be_a_class_is_asked_about(labels):
    with pytest.raises(llp.UserError, match=rf"'{labels[0]}', which may mean .*--exact-labels"):
        read(with_labels(*labels))


@pytest.mark.parametrize("kind", [int, float, bool])
def test_a_one_hot_list_is_its_position(tmp_path, kind):
    targets = np.arange(30) % 3
    hot = np.eye(3, dtype=kind)[targets]
    frame, expected = with_labels(*hot.tolist()), list(zip(TEXTS, map(str, targets), strict=True))
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(label=list(hot)).to_csv(tmp_path / "numpy.csv", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, *tmp_path.iterdir()):
        assert read(source)[0] == expected, source
    X = np.arange(60.0).reshape(30, 2)
    for pair in [(X, hot), (torch.tensor(X), torch.tensor(hot))]:
        assert llp.load_tasks(pair)[0].digest == llp.load_tasks((X, targets))[0].digest


def numbers(*names):
    """A name that ends in ! has few values."""
    return pd.DataFrame(
        {n.rstrip("!"): np.arange(40) % (k + 2) if "!" in n else np.arange(40) / 7 for k, n in enumerate(names)}
    )


@pytest.mark.parametrize(("names", "label"), [("x y z cluster!", "cluster"), ("x1! x2 y!", "y"), ("x z y!", "y")])
def test_y_is_the_label_only_where_it_is_no_coordinate(names, label):
    assert inspect_source(numbers(*names.split()), Options())["label"] == label


@pytest.mark.parametrize(
    ("names", "offer"),
    [
        ("x y! z cluster!", "'y', 'cluster'"),
        ("rating! price churned!", "'rating', 'churned'"),
        ("target price churned!", "'target', 'churned'"),
    ],
)
def test_a_name_that_may_be_a_feature_s_is_asked_about(names, offer):
    with pytest.raises(llp.UserError, match=f"It could be {offer}"):
        read(numbers(*names.split()))


def test_a_model_s_answers_are_not_taken_for_the_label():
    with pytest.raises(llp.UserError, match="cannot tell which column holds the label"):
        read(with_labels("a", "b").rename(columns={"label": "prediction"}))


@pytest.mark.parametrize("shape", [nested, flat, first_nested, first_flat, oldest])
def test_argilla_s_label_is_what_people_answered(tmp_path, shape):
    records = argilla(shape)
    write(tmp_path, {"a.json": json.dumps(records), "a.jsonl": jsonl(records)})
    write(tmp_path, {"columns.json": json.dumps(pd.DataFrame(records).to_dict("list"))})
    write(tmp_path, {"index.json": json.dumps(dict(enumerate(records)))})
    if shape is not nested:  # Parquet cannot hold its empty objects
        pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    if shape in (flat, oldest):
        pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    for source in (*tmp_path.iterdir(), datasets.Dataset.from_list(records), pd.DataFrame(records)):
        assert read(source)[0] == ROWS, source
    assert list(new_rows(tmp_path / "a.json", "text", Options()).shown["text"]) == ["not done", "a tie", *TEXTS]


@pytest.mark.parametrize("shape", [nested, flat, first_flat, oldest])
def test_argilla_s_suggestions_alone_are_no_labels(tmp_path, shape):
    with pytest.raises(llp.UserError, match="is empty"):
        read(write(tmp_path, {"a.jsonl": jsonl(map(shape, TEXTS))}))


def test_one_of_argilla_s_questions_is_chosen(tmp_path):
    records = [flat(x, (y, "submitted")) | {"why.responses": [f"I read {x}"]} for x, y in ROWS]
    assert read(write(tmp_path, {"a.jsonl": jsonl(records)}))[0] == ROWS
    source = write(tmp_path, {"a.jsonl": jsonl(r | {"stars.responses": [k % 2]} for k, r in enumerate(records))})
    with pytest.raises(llp.UserError, match="It could be 'label: mood', 'label: stars'"):
        read(source)
    assert read(source, label="mood")[0] == ROWS


def test_rasa_s_yaml_and_json_give_the_same_rows(tmp_path):
    rows = [("not to Oslo", "no"), ("not two (or three)", "no"), ("open on Sunday?", "faq/hours")]
    examples = [{"text": text, "intent": intent, "entities": []} for text, intent in rows]
    about = {"common_examples": examples, "entity_synonyms": [{"value": "Oslo", "synonyms": ["Christiania"]}]}
    assert read(write(tmp_path, {"a/nlu.yml": RASA}))[0] == read(tmp_path / "a")[0] == rows
    assert read(write(tmp_path, {"nlu.json": json.dumps({"rasa_nlu_data": about}, indent=1)}))[0] == rows
    with pytest.raises(llp.UserError, match="neither Rasa's examples"):
        read(write(tmp_path, {"stories.yml": "version: '3.1'\nrules: none\n"}))


@pytest.mark.parametrize("name", ["new.txt", "new"])
@pytest.mark.parametrize(
    "texts",
    [
        ["Hello, where is my parcel?", "Thanks, but the bill is wrong.", "Sorry, I was charged twice."],
        ["Hi, it is late, thanks", "Hi, it is lost, thanks", "Hi, it broke, thanks", "Hi, it came, thanks"],
        ["Question, where is my parcel?", "Review, it was fine", "one more"],
        ["I paid 1,200 for it", "It weighs 2,5 kg"],
        ["late; again", "lost; for good", '"Wow" he said; twice'],
        ["Refund", "Where is my parcel?", "Question", "It broke in 2024"],
        ["it is late @shop", "it is lost @shop", "it broke @post", "it came @post"],
        ["Hello, one line alone"],
    ],
)
def test_plain_lines_to_label_stay_whole(tmp_path, name, texts):
    rows = new_rows(write(tmp_path, {name: "\n".join(texts)}), "text", Options())
    assert rows.read(np.arange(len(rows.shown)))[0].tolist() == texts


@pytest.mark.parametrize("form", ['"{}",{}', "{1}\t{0}", '{1},"{0}"', "{};{}"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_a_table_to_label_is_still_a_table(tmp_path, name, form):
    rows = new_rows(write(tmp_path, {name: lines(form)}), "text", Options())
    assert rows.read(np.arange(len(rows.shown)))[0].tolist() == TEXTS


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_one_column_to_label_keeps_its_commas(tmp_path, name):
    texts = ["Hello, where is my parcel?", "Thanks, but the bill is wrong.", "Sorry, I was charged twice."]
    for top, header in [([], None), (["Meinung"], True), (["text"], None)]:
        rows = new_rows(write(tmp_path, {name: "\n".join(top + texts)}), "text", Options(header=header))
        assert rows.read(np.arange(len(rows.shown)))[0].tolist() == texts


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_the_column_that_was_trained_on_is_known_as_a_header(tmp_path, name):
    source = write(tmp_path, {name: "Meinung\n" + "".join(f"{label} item came\n" for label in LABELS)})
    assert len(new_rows(source, "text", Options(), ["Meinung"]).shown) == 3
