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
from ll_pretrain.data.user import delimited, inputs, tables
from ll_pretrain.data.user.examples import open_examples
from ll_pretrain.data.user.files import encoding_of
from ll_pretrain.data.user.for_classes import inspect_source
from ll_pretrain.data.user.for_predicting import new_rows
from ll_pretrain.data.user.options import Options
from ll_pretrain.models.words.embedding import Vocabulary, read_vectors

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
    "labels", [("3", "7", "100"), ("-1", "1"), ("007", "7"), ("nil", "None", "other"), ("1.1", "1.10"), ("1", "1,000")]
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


def test_guesses_and_marks_for_no_label_are_said(read):
    read(written([(*row, "May") for row in [*ROWS, ("more", "#N/A")]], ("review", "mood", "month")))
    assert "The input is 'review' and the label is 'mood'. Other columns: 'month'" in read.notes
    assert "no label but '#N/A'" in read.notes


def test_dropped_rows_are_counted(read):
    assert read(written([("", "0"), ("lost", ""), ("gone", " "), *ROWS])) == ROWS
    assert "no input: 1, the first being row 1" in read.notes
    assert "no 'label': 2, the first being row 2" in read.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_line_that_the_named_encoding_cannot_read_is_named(read, start, encoding):
    content = start + written([(f"café {k}", k % 2) for k in range(1000)])
    assert read(content, encoding=encoding)[0] == ("café 0", "0")
    with pytest.raises(llp.UserError, match="line 1,002: this is not utf-8"):
        read(content.encode() + b"\xff,1\nlast row,0\n", encoding=encoding)


LANGUAGES = {
    "cp1250": ("Proszę o zwrot pieniędzy za przesyłkę", "Moje hasło nie działa", "płatność"),
    "iso8859-2": ("Proszę o zwrot pieniędzy za przesyłkę", "Nie mogę się zalogować, ślad", "płatność"),
    "cp1251": ("очень хорошо работает", "совсем плохо", "оплата"),
    "koi8-r": ("очень хорошо работает", "совсем плохо", "оплата"),
    "cp1252": ("Größe passt nicht", "Schöne Grüße für Sie", "Rückgabe"),
    "cp1253": ("Πολύ καλό προϊόν", "Δεν λειτουργεί", "πληρωμή"),
    "cp1254": ("Ürün çok güzel, teşekkürler", "Kargo geç geldi", "ödeme"),
    "mac-roman": ("Größe passt nicht", "Schöne Grüße für Sie", "Rückgabe"),
    "shift_jis": ("とても良い商品です", "届きません", "支払い"),
    "gbk": ("这个很好", "质量太差了", "付款"),
    "euc-kr": ("아주 좋아요", "배송이 늦어요", "결제"),
}


@pytest.mark.parametrize("encoding", LANGUAGES)
def test_every_reader_finds_a_code_page_and_says_so(read, tmp_path, caplog, encoding):
    *texts, label = LANGUAGES[encoding]
    rows = [(f"{texts[k % 2]} {k}", [label, "konto"][k % 2]) for k in range(30)]
    assert read(written(rows).encode(encoding)) == rows
    assert "The encoding of data.csv is taken to be" in read.notes and texts[0].split()[0] not in read.notes
    assert list(new_rows(tmp_path / "data.csv", "text", Options()).shown["text"]) == [text for text, _ in rows]
    assert json.loads(llp.load_texts(tmp_path / "data.csv", max_rows=30)[0].test.inputs[0])["text"] in dict(rows)
    assert caplog.text.count("The encoding of data.csv") == 2
    assert read(None, encoding=encoding) == rows and not read.notes


@pytest.mark.parametrize("last", ["é", "😀", "~{abcd~}", "+ZeVnLIqe-", "\x1b[31mred"])
def test_utf8_is_read_however_late_its_first_odd_letter(read, last):
    rows = [*((f"row {k} {'word ' * 200}end", "ab"[k % 2]) for k in range(1500)), (last, "a")]
    assert read(written(rows)) == rows and not read.notes


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=30))
def test_utf8_is_never_misread(text):
    data = f"text,label\n{text},a\n".encode()
    assert data.decode(encoding_of(data)) == data.decode()


REVIEWS = [("nice kettle", "bad")] + [(f"The kettle {k} works", ["good", "bad"][k % 2]) for k in range(30)]
DOUBTFUL = [
    ("Terrible!", "angry"),
    ("Scam", "fraud"),
    ("Parcel 4111 stolen", "fraud"),
    ("Where is it?", "question"),
    ("what our own buyers said", "tone"),
    ("Great review", "rating"),
    ("message", "bad"),
]


@pytest.mark.parametrize("first", DOUBTFUL)
def test_a_doubtful_first_row_is_asked_about(read, tmp_path, first):
    pd.DataFrame([first, *REVIEWS]).to_excel(tmp_path / "a.xlsx", header=False, index=False)
    for content, name in [(written(REVIEWS, first), "a.csv"), (None, "a.xlsx")]:
        with pytest.raises(llp.UserError, match=r"line 1: cannot tell .* --header or --no-header"):
            read(content, name)
        assert read(None, name, header=False) == [first, *REVIEWS] and not read.notes
        assert read(None, name, header=True) == REVIEWS


@pytest.mark.parametrize("first", [("Feedback", "team"), ("Kommentar", "urteil"), ("Meinung", "Urteil"), ("v1", "v2")])
def test_a_clear_header_needs_no_usual_name(read, first):
    assert read(written(REVIEWS, first)) == REVIEWS
    assert read.notes == "Line 1 is the header."


def test_the_flag_and_the_names_settle_a_header(read):
    assert read(written(REVIEWS), header=False) == REVIEWS
    assert read(written(REVIEWS, ("what they said", "tone")), text="what they said", label="tone") == REVIEWS
    rows = [("Late since 2024", "odd"), ("Parcel stolen", "fraud"), *REVIEWS]
    assert read(written(rows, None), header=False) == rows


def test_a_label_may_be_called_text(read):
    rows = [(f"Send me the {k} of them", ["text", "image"][k % 2]) for k in range(12)]
    assert read(written(rows, None)) == rows


def test_a_label_that_recurs_only_late_still_makes_a_first_row(read):
    rows = [("Scam", "fraud"), *((f"{text} {k}", y) for k in range(20) for text, y in REVIEWS), ("a con", "fraud")]
    assert read(written(rows, None)) == rows


phrases = st.lists(st.sampled_from(["my", "Parcel", "late", "bill", "2024", "why?", "Thanks"]), min_size=1, max_size=7)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.lists(st.tuples(phrases.map(" ".join), st.sampled_from(["fraud", "odd", "question", "good"])), max_size=3))
def test_without_a_header_no_row_is_lost(read, firsts):
    rows = [*firsts, *REVIEWS]
    try:
        assert read(written(rows, None)) == rows
    except llp.UserError as error:
        assert "--no-header" in str(error)
    assert read(None, header=False) == rows


def test_a_quoted_cell_that_holds_rows_is_refused(read):
    with pytest.raises(llp.UserError, match="seems to hold other rows"):
        read('text,label\n"a, b",x\n"open,y\nmiddle,x\nshut",y\nlast,x\n')


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "is empty"),
        ("text,label\n", "a.csv", "no rows under its header"),
        ("text,label\nfine,0\nlate, again,1\nok,1\n", "a.csv", "line 3: there are 3 cells"),
        ('text,label\nfine,0\n"never, closed,1\nok,1\n', "a.csv", "line 3: a quoted cell is not closed"),
        (b"PK\x03\x04" + bytes(500), "a.csv", "not a text file"),
        ('{"text": "a", "label": 1}\n{"text": \n', "a.jsonl", "line 2: this is not valid JSON"),
        ('{"text": "a b", "label": ["x", "y"]}\n', "a.jsonl", "cannot have several labels"),
        ("image,label\n0.jpg,cat\n1.jpg,dog\n", "a.csv", "names of images"),
        ("not a table", "a.parquet", "cannot be read"),
        ("not a workbook", "a.xlsx", "cannot be read"),
        ("cos\nsystem\n", "a.pkl", "no kind that can be read"),
        (None, "absent.csv", "no file or folder"),
    ],
)
def test_a_broken_file_gets_a_message_that_names_the_cause(read, content, name, message):
    with pytest.raises(llp.UserError, match=message) as caught:
        read(content, name)
    assert caught.type is llp.UserError  # a notebook's kernel reports only the name of the class


def test_limits(read, monkeypatch):
    long = "word " * 200_000 + "end"
    assert read(written([(long, "0"), *ROWS]))[0] == (long, "0")
    with pytest.raises(llp.UserError, match="30,000 different values, and the limit is 25,000"):
        read(written([("a b", k) for k in range(30_000)]))
    for module in (delimited, tables, inputs):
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_word_vectors_are_decoded_as_tables_are(tmp_path, encoding):
    (tmp_path / "vectors.txt").write_text("café 1 2\r\nthé 3 4\r\n", encoding=encoding, newline="")
    found = read_vectors(tmp_path / "vectors.txt", encoding, Vocabulary(encoding, ("café", "thé")))
    assert [vector.tolist() for vector in found.values()] == [[1, 2], [3, 4]]
