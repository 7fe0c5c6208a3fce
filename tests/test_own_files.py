"""Tables as people save them."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ll_pretrain as llp
from ll_pretrain.data.user import columns, grids
from ll_pretrain.data.user.loading import inspect_source, open_examples
from ll_pretrain.data.user.options import Options

TEXTS = ['Café said "no", twice; really', "NA", "null", "None", "007", "two\nlines", "a | b", "it's 5€"]
ROWS = [(text, str(k % 2)) for k, text in enumerate(TEXTS + [f"plain row {k}" for k in range(12)])]


def written(rows=ROWS, header=("text", "label"), **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    """The (input, label) rows of a file with this content."""

    def read(content, name="data.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        examples = open_examples("data", tmp_path / name, Options(**options))
        read.notes, classes = " ".join(examples.notes), examples.classes
        inputs = examples.read(examples.rows)[0].tolist()
        return [(text, classes.names[k]) for text, k in zip(inputs, classes.numbers[examples.rows], strict=True)]

    return read


SPELLINGS = {
    "clean": written(),
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "pipes": written(delimiter="|"),
    "sep line": "sep=;\n" + written(delimiter=";"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "backslashes": written(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "bom": written().encode("utf-8-sig"),
    "utf-16": written(delimiter="\t").encode("utf-16"),
    "utf-16 without bom": written().encode("utf-16-le"),
    "windows-1252": written().encode("cp1252"),
    "crlf": written().replace("\n", "\r\n"),
    "cr": written().replace("\n", "\r"),
    "blank rows": "\n\n" + written([ROWS[0], (), ("", ""), *ROWS[1:], ()]),
    "title": "Tickets of March\n\n" + written(),
    "title with a comma": "Tickets, March 2024\nExported by the help desk,\n" + written(),
    "title over tabs": "Tickets\t\n" + written(delimiter="\t"),
    "title over unusual names": "Export\n" + written(header=("Kundentext", "Note")),
    "dated title over unusual names": "Feedback, March 2024\n" + written(header=("Feedback", "Mood")),
    "narrow title": "Exported on,Monday\n"
    + written([(k, *row) for k, row in enumerate(ROWS)], ("ID", "Feedback", "Mood")),
    "usual names as data": written([(*row, "Question", "Tweet") for row in ROWS], ("Text", "Mood", "Kind", "Via")),
    "qualtrics": written(
        [("What happened?", "Mood?"), ('{"ImportId":"Q1"}', '{"ImportId":"Q2"}'), *ROWS], ("Q1", "Q2")
    ),
    "surveymonkey": written(
        [("", "", "Open-Ended Response", "Response"), *((k, 7, *row) for k, row in enumerate(ROWS))],
        ("Respondent ID", "Collector ID", "Comment", "Rating"),
    ),
    "numbered columns": pd.DataFrame(ROWS).to_csv(index=False),
    "numbered columns and an index": pd.DataFrame(ROWS).to_csv(),
    "header case and spaces": written(header=(" TEXT ", "Label ")),
    "no header": written(header=None),
    "repeated header": written(ROWS[:9]) + written(ROWS[9:]),
    "float labels": written([(text, f"{label}.0") for text, label in ROWS]),
    "decimal commas": written([(text, f"{label},0") for text, label in ROWS], delimiter=";"),
    "exponents": written([(text, f"{int(label):.18e}") for text, label in ROWS]),
    "padded labels": written([(text, f" {label} ") for text, label in ROWS]),
    "pandas index": pd.DataFrame(ROWS, columns=["text", "label"]).to_csv(),
    "trailing separators": written([(*row, "", "") for row in ROWS], ("text", "label", "", "")),
    "other columns": written([(k, *row[::-1], "May") for k, row in enumerate(ROWS)], ("id", "label", "text", "month")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(read, spelling):
    assert read(SPELLINGS[spelling]) == ROWS


def test_other_formats_give_the_same_rows(read, tmp_path):
    frame = pd.DataFrame(ROWS, columns=["text", "label"]).astype({"label": float})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    mixed = [{"text": text, "label": [int, float, str][k % 3](label)} for k, (text, label) in enumerate(ROWS)]
    assert read(None, "a.parquet") == read(None, "a.xlsx") == ROWS
    assert read("\n\n".join(map(json.dumps, mixed)), "a.jsonl") == read(json.dumps(mixed, indent=1), "a.json") == ROWS
    assert (
        read(json.dumps({"version": 1, "data": mixed}, indent=1), "a.json") == read(frame.to_json(), "a.json") == ROWS
    )
    assert read("\n".join(json.dumps({"text": text, "label": [label]}) for text, label in ROWS), "a.jsonl") == ROWS
    assert read(gzip.compress(written().encode()), "a.csv.gz") == ROWS


cells = st.text(st.sampled_from("ab ,;|\t\"'\\\né€漢"), min_size=1).map(lambda text: f"x{text}x")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.lists(cells, min_size=2, max_size=8), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_whatever_the_csv_module_writes_is_read_back(read, texts, separator, encoding):
    rows = [(text, ["yes", "no"][k % 2]) for k, text in enumerate(texts)]
    assert read(written(rows, delimiter=separator).encode(encoding)) == rows


@pytest.mark.parametrize("texts", [['"open', "middle", 'shut"', "last"], ['"Wow" he said', '5" disk', "c", "d"]])
@pytest.mark.parametrize("separator", "\t,")
def test_stray_quotes_swallow_no_rows(read, texts, separator):
    rows = [(text, "ab"[k % 2]) for k, text in enumerate(texts)]
    assert (
        read("Title\n" + "".join(f"{text}{separator}{label}\n" for text, label in [("text", "label"), *rows])) == rows
    )


@pytest.mark.parametrize(
    "labels", [("3", "7", "100"), ("-1", "1"), ("007", "7"), ("NA", "None", "null"), ("1.1", "1.10"), ("1", "1,000")]
)
def test_labels_stay_as_written_in_natural_order(tmp_path, labels):
    (tmp_path / "a.csv").write_text(written([(f"row {k}", labels[-k % len(labels)]) for k in range(60)]))
    (task,) = llp.load_tasks(tmp_path / "a.csv")
    assert task.labels == labels
    assert [task.labels[target] for target in task.test.targets] == [labels[-k % len(labels)] for k in task.test.rows]


def test_labels_that_differ_by_case_or_spaces_get_a_message(read):
    content = written([("a b", "Not spam"), ("c d", "not  spam"), ("e f", "Not spam"), ("g h", "spam")])
    assert [label for _, label in read(content)] == ["Not spam"] * 3 + ["spam"]
    assert "Not spam = not  spam" in read.notes
    assert read(content, exact_labels=True)[1] == ("c d", "not  spam")


def test_guesses_and_doubtful_labels_are_said(read):
    read(written([(*row, "May") for row in [*ROWS, ("more", "#N/A")]], ("review", "mood", "month")))
    assert "The input is 'review' and the label is 'mood'. Other columns: 'month'" in read.notes
    assert "'#N/A' counts as a value" in read.notes


def test_french_punctuation_is_windows_1252(read):
    rows = [("«\xa0été\xa0» …………", "a"), ("plain", "b")]
    assert read(written(rows).encode("cp1252")) == rows


def test_dropped_rows_are_counted(read):
    assert read(written([("", "0"), ("lost", ""), ("gone", " "), *ROWS])) == ROWS
    assert "no input: 1, the first being row 1" in read.notes
    assert "no 'label': 2, the first being row 2" in read.notes


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("word", ["café", "“so”", "Чайник", "\ufffd"])
def test_damaged_utf8_names_its_line(read, word, start, encoding):
    content = start + written([(f"{word} {k}", k % 2) for k in range(1000)])
    with pytest.raises(llp.UserError, match=r"(?i)line 1,002: this is not UTF-8"):
        read(content.encode() + b"\xff,1\nlast row,0\n", encoding=encoding)


@pytest.mark.parametrize(("word", "encoding"), [("Чайник", "cp1251"), ("这个", "gbk")])
def test_what_passes_for_windows_1252_is_shown(read, word, encoding):
    rows = [(f"The kettle broke at once {word if k == 5 else k}", str(k % 2)) for k in range(30)]
    read(written(rows).encode(encoding))
    assert word.encode(encoding).decode("cp1252")[:2] in read.notes and "--encoding" in read.notes
    assert read(None, encoding=encoding) == rows and not read.notes


REVIEWS = [("nice kettle", "bad")] + [(f"The kettle {k} works", ["good", "bad"][k % 2]) for k in range(30)]


@pytest.mark.parametrize(
    "first",
    [("Terrible!", "angry"), ("Where is it?", "question"), ("what they said", "tone"), ("text des kunden", "urteil")],
)
def test_a_doubtful_header_is_quoted_and_can_be_made_data(read, first):
    assert read(written(REVIEWS, first)) == REVIEWS
    assert f"({first[0]!r}, {first[1]!r}) is taken as the header. If it is data, put a header above it" in read.notes
    assert read(written([first, *REVIEWS])) == [first, *REVIEWS] and not read.notes


def test_a_doubtful_first_row_is_quoted_and_can_be_made_the_header(read):
    first = ("what our own buyers said", "tone")
    assert read(written(REVIEWS, first)) == [first, *REVIEWS]
    assert "('what our own buyers said', 'tone') is a header, give its names with --text and --label" in read.notes
    assert read(None, text=first[0], label=first[1]) == REVIEWS and not read.notes


def test_another_encoding_is_asked_for_and_not_guessed(read):
    rows = [("очень хорошо", "да"), ("совсем плохо", "нет")]
    with pytest.raises(llp.UserError, match="--encoding"):
        read(written(rows).encode("cp1251"))
    assert read(None, encoding="cp1251") == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("text,label\n", "a.csv", "no rows under its header"),
        ("text,label\nfine,0\nlate, again,1\nok,1\n", "a.csv", "line 3: there are 3 cells"),
        ('text,label\nfine,0\n"never, closed,1\nok,1\n', "a.csv", "line 3: a quoted cell is not closed"),
        (written().encode() + "é,1\n".encode("cp1252"), "a.csv", "line 23: this is not UTF-8"),
        (b"PK\x03\x04" + bytes(500), "a.csv", "not a text file"),
        ('{"text": "a", "label": 1}\n{"text": \n', "a.jsonl", "line 2: this is not valid JSON"),
        ('{"text": "a b", "label": [1, 2]}\n', "a.jsonl", "one text or number a row"),
        ("image,label\n0.jpg,cat\n1.jpg,dog\n", "a.csv", "names of images"),
        ("not a table", "a.parquet", "cannot be read"),
        ("not a workbook", "a.xlsx", "cannot be read"),
        ("cos\nsystem\n", "a.pkl", "no kind that can be read"),
        (None, "absent.csv", "no file or folder"),
    ],
)
def test_a_broken_file_gets_a_message_that_names_the_cause(read, content, name, message):
    with pytest.raises(llp.UserError, match=message):
        read(content, name)


def test_limits(read, monkeypatch):
    long = "word " * 200_000 + "end"
    assert read(written([(long, "0"), *ROWS]))[0] == (long, "0")
    with pytest.raises(llp.UserError, match="30,000 different values, and the limit is 25,000"):
        read(written([("a b", k) for k in range(30_000)]))
    for module in (grids, columns):
        monkeypatch.setattr(module, "MOST_CHARACTERS", 1000)
    for content, name in [(written([(long, "0")]), "a.csv"), (json.dumps({"text": long, "label": 0}), "a.jsonl")]:
        with pytest.raises(llp.UserError, match="over 1,000 characters"):
            read(content, name)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in [("text", "label"), *cells]:
            sheet.append(row)
    book.save(path)


def test_sheets(read, tmp_path):
    workbook(tmp_path / "one.xlsx", Data=ROWS)
    workbook(tmp_path / "two.xlsx", May=ROWS[:4], June=ROWS[4:])
    workbook(tmp_path / "split.xlsx", Test=ROWS[:4], Train=ROWS[4:])
    assert read(None, "one.xlsx") == ROWS
    assert read(None, "two.xlsx", sheet="June") == ROWS[4:]
    assert list(llp.load_tasks(tmp_path / "split.xlsx")[0].test.inputs) == TEXTS[:4]
    with pytest.raises(llp.UserError, match=r"'May', 'June'.*--sheet"):
        read(None, "two.xlsx")


def table(*names):
    made = {"text": [f"some words {k}" for k in range(20)], "short": [f"a b{k}" for k in range(20)]}
    made |= {"label": ["x", "y"] * 10, "id": list(range(20))}
    return pd.DataFrame({name.split(":")[0]: made[name.split(":")[1]] for name in names})


@pytest.mark.parametrize(
    ("columns", "options", "inputs", "label"),
    [
        ("no:id Avis:text Note:label", {}, ["Avis"], "Note"),
        ("author:short Review:text month:label Sentiment:label", {}, ["Review"], "Sentiment"),
        ("premise:text hypothesis:text label:label label_text:label", {}, ["premise", "hypothesis"], "label"),
        ("a:text b:text c:label d:label", {"text": ["B", "a"], "label": "z|D"}, ["b", "a"], "d"),
        ("title:short body:text y:label", {"text": "title+body"}, ["title+body"], "y"),
    ],
)
def test_columns_are_found_or_named(columns, options, inputs, label):
    found = inspect_source(table(*columns.split()), Options(**options))
    assert (found["inputs"], found["label"]) == (inputs, label)
    assert found["first"] == {"title+body": "a b0 some words 0"}.get(
        inputs[0], ["some words 0"] * 2 if len(inputs) == 2 else "some words 0"
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("title:short body:text label:label", {}, "text. It could be 'title', 'body'"),
        ("subject:short email:text label:label", {}, "text. It could be 'subject', 'email'"),
        ("text:text topic:label sentiment:label", {}, "label. It could be 'topic', 'sentiment'"),
        ("text:text no:id", {}, "label. The columns are 'text', 'no'"),
        ("text:text label:label", {"label": "lable"}, "Did you mean 'label'"),
        ("text:text label:label", {"text": "label", "label": "label"}, "both the text and the label"),
    ],
)
def test_ambiguous_columns_are_listed(columns, options, message):
    with pytest.raises(llp.UserError, match=message):
        llp.load_tasks(table(*columns.split()), **options)
