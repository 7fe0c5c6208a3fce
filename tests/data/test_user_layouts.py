"""Data sets as labelling tools and public releases lay them out."""

import gzip
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import text_study
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from user_files import LABELS, LAYOUTS, ONE_HOT, PRODIGY, ROWS, chat, jsonl, lines, picture, read, studio, write

import ll_pretrain as llp
from ll_pretrain.cli.options import read_parameters
from ll_pretrain.data.images import reorder, rgb_pixels
from ll_pretrain.data.task import with_labels
from ll_pretrain.data.user.for_classes import inspect_source
from ll_pretrain.data.user.for_predicting import new_rows
from ll_pretrain.data.user.options import Options
from ll_pretrain.studies.suggestions import suggest_heads


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(tmp_path, layout):
    source = write(tmp_path, LAYOUTS[layout])
    assert sorted(read(source)[0]) == sorted(ROWS)
    if "by split" in layout:
        assert set(llp.load_tasks(source)[0].test.inputs) >= {text for text, _ in ROWS[21:]}


@pytest.mark.parametrize("layout", ["label studio", "chat", "fasttext", "at", "no suffix"])
def test_predict_reads_the_same_layouts(tmp_path, layout):
    rows = new_rows(write(tmp_path, LAYOUTS[layout]), "text", Options())
    assert rows.read(np.arange(len(rows.shown)))[0].tolist() == [text for text, _ in ROWS]


def test_predict_keeps_every_line_of_a_bare_list_of_texts(tmp_path):
    rows = new_rows(write(tmp_path, {"new.txt": lines("{0}")}), "text", Options())
    assert rows.shown.iloc[:, 0].tolist() == [text for text, _ in ROWS]


def test_a_chat_in_parquet(tmp_path):
    pd.DataFrame({"messages": [chat(*row) for row in ROWS]}).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0] == ROWS


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"a.tsv": lines("{}\t{}", [*ROWS, ("a b", "Unlabeled")])}, "no label but 'Unlabeled'"),
        (LAYOUTS["prodigy"], "2 rows that 'answer' marks as rejected or ignored are left out"),
        (LAYOUTS["no agreed label"], "no label but '-'"),
        (LAYOUTS["stray columns"], "spilling into unnamed columns: 2, the first being row 1"),
    ],
)
def test_what_is_left_out_or_doubtful_is_said(tmp_path, files, note):
    assert note in read(write(tmp_path, files))[1]


@pytest.mark.parametrize(("name", "option"), [("sentiment", None), ("Gold_Label", None), ("verdict", "verdict")])
@pytest.mark.parametrize(
    "nested",
    [
        lambda x: {"text": x, "annotations": [{"worker": 1, "label": x[-1]}]},
        lambda x: {"messages": chat(x, x[-1])},
        lambda x: studio(x, x[-1]),
    ],
)
def test_a_label_column_outranks_annotations_and_answers(tmp_path, nested, name, option):
    source = write(tmp_path, {"a.jsonl": jsonl(nested(x) | {name: y} for x, y in ROWS)})
    assert read(source, label=option)[0] == ROWS


DEVICES = {"is_mobile": [0, 1] * 15, "is_desktop": [1, 0] * 15}


@pytest.mark.parametrize("other", [[y for _, y in ROWS], [0] * 20 + [1] * 10])
def test_one_hot_columns_do_not_beat_another_label_column(other):
    frame = pd.DataFrame({"text": [x for x, _ in ROWS], "department": other} | DEVICES)
    with pytest.raises(llp.UserError, match=r"It could be 'department', 'is_mobile\+is_desktop'"):
        read(frame)
    assert [y for _, y in read(frame, label="department")[0]] == list(map(str, other))
    rows, notes = read(frame, label="is_mobile+is_desktop")
    assert [y for _, y in rows] == ["desktop", "mobile"] * 15
    assert "the label is 'is_mobile+is_desktop'. Other columns: 'department'." in notes


def test_one_hot_columns_beside_a_split_a_cut_or_withheld_labels():
    frame = pd.DataFrame({"text": [x for x, _ in ROWS]} | DEVICES)
    assert len(llp.load_tasks(frame.assign(split=["train"] * 26 + ["test"] * 4))[0].test) == 4
    assert len(llp.load_tasks(frame.assign(month=["May"] * 16 + ["June"] * 14), cut_by="month")) == 2
    assert "test split has no labels" in read({"train": frame, "test": frame[["text"]]})[1]
    with pytest.raises(llp.UserError, match="row 2: several of the one-hot columns"):
        read(frame.assign(is_desktop=1), label="is_mobile+is_desktop")


def test_a_column_s_name_may_hold_a_plus():
    frame = pd.DataFrame(
        {"Q+A": [x for x, _ in ROWS], "C++": [1, 0, 0] * 10, "C": [0, 1, 0] * 10, "Go": [0, 0, 1] * 10}
    )
    for options in ({}, {"text": "q+a", "label": "C+++C+Go"}):
        assert [y for _, y in read(frame, **options)[0]] == ["C++", "C", "Go"] * 10


def test_a_column_called_answer_is_not_enough_to_lose_rows():
    frame = pd.DataFrame(ROWS, columns=["text", "label"]).assign(answer=["accept", "reject"] * 15)
    with pytest.raises(llp.UserError, match=r"marks 15 rows as rejected.*--label 'label'"):
        read(frame)
    assert read(frame, label="label")[0] == ROWS


@pytest.mark.parametrize("header", ["", "text,label\n", "Avis,Note\n"])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.txt", ","), ("a.txt", "\t"), ("a.csv", ", ")])
def test_a_table_whose_texts_hold_fasttext_s_mark_is_a_table(tmp_path, header, name, separator):
    rows = [(f"__label__x item {k} came", y) for k, (_, y) in enumerate(ROWS)]
    assert read(write(tmp_path, {name: (header + lines("{},{}", rows)).replace(",", separator)}))[0] == rows


def test_predict_keeps_fasttext_s_mark_under_a_header(tmp_path):
    rows = new_rows(write(tmp_path, {"a.csv": "text\n" + "__label__x it came\n" * 9}), "text", Options())
    assert rows.shown["text"].tolist() == ["__label__x it came"] * 9


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("column", ["text", "label", "month"])
def test_an_empty_column_is_named(tmp_path, name, column):
    frame = pd.DataFrame(ROWS, columns=["text", "label"]).assign(month="May").assign(**{column: ""})
    (frame.to_csv if name == "a.csv" else frame.to_excel)(tmp_path / name, index=False)
    with pytest.raises(llp.UserError, match=f"the column '{column}' is empty") as caught:
        read(tmp_path / name, cut_by="month")
    assert ("formulas" in str(caught.value)) == (name == "a.xlsx")


def test_a_span_is_no_label(tmp_path):
    rows = ({"text": x, "verdict": y, "annotations": [{"start": 0, "end": 3, "label": x[-1]}]} for x, y in ROWS)
    assert read(write(tmp_path, {"a.jsonl": jsonl(rows)}))[0] == ROWS


def test_a_comma_in_every_text_is_no_separator(tmp_path):
    rows = [(f"The item {k} came , said he .", y) for k, (_, y) in enumerate(ROWS)]
    assert read(write(tmp_path, {"a.txt": lines("{}@{}", rows)}))[0] == rows
    rows = [(f"The item {k} came @{'ab'[k % 2]}", y) for k, (_, y) in enumerate(ROWS)]
    for form in ("{1},{0}", "{1}, {0}"):
        assert read(write(tmp_path, {"a.txt": lines(form, rows)}))[0] == rows


def test_labels_of_two_words_are_not_lists():
    names = ["good", "very good", "very bad", "bad", "Sci/Tech"]
    assert not read(pd.DataFrame({"text": [x for x, _ in ROWS], "label": names * 6}))[1]


def test_files_without_a_suffix_are_known_by_their_bytes(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for data in (frame.to_parquet(), (tmp_path / "a.xlsx").read_bytes(), gzip.compress(jsonl(PRODIGY).encode())):
        (tmp_path / "rows").write_bytes(data)
        assert read(tmp_path / "rows")[0] == ROWS


def test_texts_in_folders_show_what_became_of_their_accents(tmp_path):
    for layout in ("text folders", "parallel files"):
        for name, text in LAYOUTS[layout].items():
            (file := tmp_path / layout / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text.replace("item", "café"), encoding="cp1252")
        assert "with letters such as é" in read(tmp_path / layout)[1]


def test_a_minus_beside_a_plus_is_a_class():
    rows = [(text, "+-0"[k % 3]) for k, (text, _) in enumerate(ROWS)]
    assert read(pd.DataFrame(rows, columns=["text", "label"]))[0] == rows


def test_a_first_row_with_a_rare_number_for_its_label_is_no_header(tmp_path):
    rows = [(text, str(k % 14 or 99)) for k, (text, _) in enumerate(ROWS)]
    assert read(write(tmp_path, {"a.csv": lines('"{}",{}', rows)}))[0] == rows


def test_a_first_row_with_a_rare_word_for_its_label_is_asked_about(tmp_path):
    rows = [("The very first one of them all", "odd"), *ROWS]
    source = write(tmp_path, {"a.csv": lines('"{}",{}', rows)})
    with pytest.raises(llp.UserError, match="--header or --no-header"):
        read(source)
    assert read(source, header=False)[0] == rows


@pytest.mark.parametrize(
    "header", [("How was your stay?", "mood"), ("customer review text", "mood"), ("review_body", "tone")]
)
def test_a_wordy_header_is_still_a_header(tmp_path, header):
    assert read(write(tmp_path, {"a.csv": lines('"{}",{}', [header, *ROWS])}))[0] == ROWS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "text\n" + lines("{0}")}, "only one column"),
        ({"a.csv": "text,a,b,c\n" + lines("{},{},{},{}", [*ONE_HOT, ("Total", 10, 10, 10)])}, "row 31: the one-hot"),
        ({"a.txt": lines("{0}")}, "only one column"),
        ({"a.csv": "x,label\nNA,0\n?,1\n" + lines("{},{}", [(k / 7, k % 2) for k in range(30)])}, "numbers in 'x'"),
        ({"a.csv": "text,label,split\n" + lines('"{}",{},train') + "a b,bad,tset\n"}, "row 31: the column 'split'"),
        ({"X_train.csv": lines('"{0}"'), "y_train.csv": lines("{1}")}, "labels are kept apart, in 'y_train.csv'"),
        ({"a.csv": "x,label\n" + lines("{},{}", [(k / 7, k % 2) for k in range(30)])}, "numbers in 'x', and no text"),
        ({"a.csv": lines("{},{},{}", [(k % 2, k, 3 * k) for k in range(30)])}, "name them with --features"),
        ({"texts.txt": lines("{0}"), "labels.txt": lines("{1}", ROWS[1:])}, "30 lines, but labels.txt has 29"),
        ({"a.csv": "text,updated_by\n" + lines('"{0}",{1}')}, "cannot tell which column holds the label"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(llp.UserError, match=message):
        read(write(tmp_path, files))


@pytest.mark.parametrize("text", ["x€x", "x─★ ab░ x", "<meta charset=windows-1252> café"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, text):
    assert read(write(tmp_path, {"a.csv": f"text,label\n{text},0\nb,1\n"}))[0][0] == (text, "0")


@pytest.mark.parametrize("cell", ["images/{}.png", "images\\{}.png", "{}.png", "{}", "images/{}"])
def test_a_table_of_image_paths(tmp_path, cell):
    for k in range(12):
        picture(tmp_path / f"images/{k}.png", np.full((4, 4), k, np.uint8))
    table = write(tmp_path, {"labels.csv": "file,label\n" + lines(cell + ",{}", [(k, k % 2) for k in range(12)])})
    for source in (table, tmp_path):
        assert [(x[0][0][0], y) for x, y in read(source)[0]] == [(k, str(k % 2)) for k in range(12)]
    rows = new_rows(table, "image", Options(image_size=2))
    assert rows.shown["file"][3].endswith("3.png") and rows.read(np.array([3]))[0].max() == 3


def test_a_list_of_image_paths_with_a_space_before_the_label(tmp_path):
    for k in range(12):
        picture(tmp_path / f"my images/{k}.png", np.full((4, 4), k, np.uint8))
    rows = [(k, str(k % 2)) for k in range(12)]
    listing = write(tmp_path, {"list.txt": lines("my images/{}.png {}", rows)})
    assert [(x[0][0][0], y) for x, y in read(listing)[0]] == rows


@pytest.mark.parametrize("folders", [["bus", "test", "train"], ["control/a", "control/b", "test/a", "test/b"]])
@pytest.mark.parametrize("suffix", [".png", ".txt"])
def test_classes_that_pass_for_splits_are_refused_with_a_cure_that_works(tmp_path, folders, suffix):
    for file in (f"{folder}/{k}{suffix}" for folder in folders for k in range(3)):
        if suffix == ".png":
            picture(tmp_path / file, np.zeros((4, 4), np.uint8))
        else:
            write(tmp_path, {file: "a few words"})
    with pytest.raises(llp.UserError, match=r"If they are classes, .* as to 'tests'"):
        read(tmp_path)
    for split in list(tmp_path.glob("t*")):
        split.rename(f"{split}s")
    assert {label for _, label in read(tmp_path)[0]} == {folder.name for folder in tmp_path.iterdir()}


@pytest.mark.parametrize(("kind", "white"), [(np.uint16, 2**10 - 1), (np.uint16, 2**14 - 1), (np.float32, 2**-7)])
def test_other_depths_keep_their_contrast(tmp_path, kind, white):
    for name, share in [("bright", 1), ("dim", 1 / 3)]:
        picture(tmp_path / name / "0.tif", np.full((4, 4), share * white, kind))
    assert [x[0][0][0] for x, _ in read(tmp_path)[0]] == [255, 85]


def test_a_class_called_train_may_have_subfolders(tmp_path):
    for name in ("bus/city", "bus/school", "train/diesel", "train/steam"):
        picture(tmp_path / name / "0.png", np.zeros((4, 4), np.uint8))
    assert [label for _, label in read(tmp_path)[0]] == ["bus", "bus", "train", "train"]


@pytest.mark.parametrize("kind", [np.float32, np.uint16, np.int32])
def test_images_of_twelve_bits_share_one_range(tmp_path, kind):
    for name, level in [("bright", 3276), ("dim", 200)]:
        picture(tmp_path / name / "0.tif", np.full((4, 4), level, kind))
    assert [x[0][0][0] for x, _ in read(tmp_path)[0]] == [round(3276 / 4095 * 255), round(200 / 4095 * 255)]


def test_a_huge_image_is_converted_in_strips_to_the_same_pixels(monkeypatch):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3000, 2000, 4), np.uint8))
    whole = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    sizes, composite = [], Image.alpha_composite
    monkeypatch.setattr(Image, "alpha_composite", lambda a, b: sizes.append(a.width * a.height) or composite(a, b))
    assert np.array_equal(rgb_pixels(image, 32), whole.resize((32, 32), Image.Resampling.BILINEAR))
    assert max(sizes) <= 2**22


def test_loading_holds_one_copy_of_the_pixels(tmp_path):
    for k in range(200):
        picture(tmp_path / "ab"[k % 2] / f"{k:03}.png", np.full((200, 200), k, np.uint8))
    (tmp_path / "a" / "000.png").write_text("corrupt")
    load = llp.load_tasks
    tracemalloc.start()
    (task,) = load(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 200**3 * 3
    for split in task.splits.values():
        assert split.inputs[:, 0, 0, 0].tolist() == [2 * (row % 100) + row // 100 for row in split.rows]


@given(st.permutations(range(9)))
def test_reordering_in_place_equals_indexing(order):
    values = np.arange(18).reshape(9, 2)
    expected = values[order]
    reorder(values, np.array(order))
    assert np.array_equal(values, expected)


def test_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    try:
        for folder in (name, "tea"):
            picture(tmp_path / "images" / folder / f"{name}.png", np.zeros((4, 4), np.uint8))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only UTF-8 names")
    with (tmp_path / f"{name}.parquet").open("wb") as file:
        file.write(pd.DataFrame(ROWS, columns=["text", "label"]).to_parquet())
    assert llp.load_tasks(tmp_path / f"{name}.parquet")[0].name == r"caf\xe9"
    assert inspect_source(tmp_path / "images", Options())["labels"] == {r"caf\xe9": 1, "tea": 1}
    assert new_rows(tmp_path / "images", "image", Options()).shown["file"][0].endswith(r"caf\xe9.png")


def test_a_lone_surrogate_becomes_a_question_mark(tmp_path):
    source = write(tmp_path, {"a.jsonl": jsonl({"text": x + "\ud83d", "label": y, "\ud83d": 1} for x, y in ROWS)})
    assert read(source)[0] == [(x + "?", y) for x, y in ROWS]
    assert new_rows(["cut \ud83d"], "text", Options()).read(np.array([0]))[0].tolist() == ["cut ?"]


@pytest.mark.parametrize(("share", "trained", "scored"), [(0.1, 27, "validation"), (0, 30, "training")])
def test_a_final_model_needs_no_test_rows(bert, tmp_path, share, trained, scored):
    (task,) = llp.load_tasks(pd.DataFrame(ROWS, columns=["text", "label"]), test_share=0, validation_share=share)
    results = text_study(bert, [task])
    results.save_model(tmp_path / "saved")
    assert len(task.train) == trained
    assert all(f"scores are those of the {scored} rows" in shown for shown in (repr(results), results._repr_html_()))
    rows = task.validation or task.train
    predicted = llp.load_model(tmp_path / "saved").predict(rows)["prediction"]
    assert results.scores["score"].item() == np.mean(predicted == np.array(LABELS)[rows.targets])


def test_a_file_that_lacks_a_label_is_announced_and_can_be_renumbered():
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    full, short = llp.load_tasks(frame, frame[frame["label"] != "good"])
    assert short.notes[-1] == "task 2: It lacks the label 'good', which another task has."  # true of any heads
    assert "lacks the label 'good'; for one head, give --heads shared" in suggest_heads([full, short]).reason
    wide = with_labels(short, full.labels)
    assert [wide.labels[k] for k in wide.train.targets] == [short.labels[k] for k in short.train.targets]


def test_a_saved_shared_head_is_trained_further_by_a_file_that_lacks_a_label(bert, tmp_path):
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    tasks = llp.load_tasks(frame, frame[frame["label"] != "good"])
    text_study(bert, tasks, heads="shared").save_model(tmp_path / "old")
    text_study(tmp_path / "old", tasks[1:], heads="shared").save_model(tmp_path / "new")
    assert llp.load_model(tmp_path / "new").tasks == dict.fromkeys(["task 1", "task 2"], tuple(LABELS))


def test_swedish_in_windows_1252(tmp_path):
    rows = [("Väldigt bra köp för låg kostnad", "bra"), ("Dålig kvalité på lådan", "dålig")] * 5
    (tmp_path / "a.csv").write_text("text,label\n" + lines("{},{}", rows), encoding="cp1252")
    assert read(tmp_path / "a.csv")[0] == rows


def test_parameters_keep_names_as_they_were_typed():
    words = ["-p", "orders", "[[2024-02-01, 2024, no, 01, 1.10], [1, 0]]", "-p", "model", "2024-01-01"]
    found, _ = read_parameters([*words, "-p", "explain", "no", "-p", "label", "null"])
    orders = [["2024-02-01", "2024", "no", "01", "1.10"], [1, 0]]
    assert found == {"orders": orders, "model": "2024-01-01", "explain": False, "label": None}
