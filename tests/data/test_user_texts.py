"""`load_texts`, on the files that people fine-tune language models with."""

import json

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shared_kernel import command_here
from user_files import CHATS, PAIRS, WRITERS, json_lines

import ll_pretrain as llp
from ll_pretrain.data.benchmarks.prose import PROSE, prose
from ll_pretrain.data.texts import joined, make_texts, passages, text_split


def rows_of(*sources, **options):
    (task,) = llp.load_texts(*sources, **options)
    return [json.loads(line) for line in joined(*task.splits.values()).inputs]


@pytest.mark.parametrize(
    "rows", [PAIRS, CHATS, [{"text": row["prompt"]} for row in PAIRS]], ids=["pairs", "chats", "texts"]
)
def test_every_form_gives_the_same_rows(rows, tmp_path):
    for name, write in WRITERS.items():
        write(rows, tmp_path / name)
        assert rows_of(tmp_path / name) == rows, name
    for source in (rows, pd.DataFrame(rows), datasets.Dataset.from_list(rows)):
        assert rows_of(source) == rows


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ({"Question": "q", "Answer": 4, "id": 1}, {}, {"question": "q", "answer": "4"}),
        ({"instruction": "q", "input": "", "output": "a"}, {}, {"question": "q", "answer": "a"}),
        ({"x": "q", "y": "a"}, {"prompt": "x", "completion": "y"}, {"question": "q", "answer": "a"}),
        ({"title": "t", "body": "b"}, {"text": "title+body"}, {"text": "t b"}),
        ({"question": "q", "context": "c", "answer": "a"}, {}, {"question": "c\n\nq", "answer": "a"}),
        (CHATS[0] | {"system": "s"}, {}, {"messages": [{"role": "system", "content": "s"}, *CHATS[0]["messages"]]}),
        ({"review": "r", "label": 1}, {}, {"text": "r"}),
        ({"conversations": [{"from": "human", "value": "q0"}, {"from": "gpt", "value": "a0"}]}, {}, CHATS[0]),
        (
            {"contents": [{"role": "user", "parts": [{"text": "q0"}]}, {"role": "model", "parts": [{"text": "a0"}]}]},
            {},
            CHATS[0],
        ),
        ({"prompt": CHATS[0]["messages"][:1], "completion": CHATS[0]["messages"][1:]}, {}, CHATS[0]),
        ({"messages": [*CHATS[0]["messages"], {"role": "user", "content": "unanswered"}]}, {}, CHATS[0]),
    ],
)
def test_layouts(row, options, expected):
    assert rows_of([row], **options) == [expected]


def test_an_empty_completion_is_named_and_left_out(caplog):
    assert rows_of([*PAIRS[:2], {"prompt": "q", "completion": " "}, {"prompt": "q"}, *PAIRS[2:]]) == PAIRS
    assert "Left out for an empty completion: row 3, 4." in caplog.text
    assert rows_of([*PAIRS, {"promt": "q", "completion": "a"}]) == PAIRS
    assert rows_of([{"prompt": None, "completion": "a"}, *PAIRS]) == PAIRS
    assert "Left out for no prompt: row 13." in caplog.text
    assert "'promt' are not read" in caplog.text


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([{"a": "x", "b": "y"}], {}, "not clear which to read"),
        ([{"prompt": "x"}], {}, "not clear which to read"),
        (PAIRS, {"text": "promt"}, "Did you mean 'prompt'"),
        (PAIRS, {"prompt": "prompt"}, "a prompt and a completion"),
        ([CHATS[0], {"messages": ["hello"]}], {}, "row 2: each message"),
        ([{"messages": CHATS[0]["messages"][:1]}], {}, "no turn of the assistant"),
        ([{"text": ["a", "b"]}], {}, "holds a list"),
        ("missing.txt", {}, "no file or folder"),
        (["漢" * 300, "字"], {}, "a text goes in as"),
        (3, {}, "not a int"),
    ],
)
def test_mistakes(source, options, message):
    with pytest.raises(llp.UserError, match=message):
        llp.load_texts(source, **options)


def test_plain_files_and_folders_lose_nothing(tmp_path, caplog):
    book = "\n\n".join(f"Paragraph {k}, with a comma and a café. " * (1 + k % 9) for k in range(300))
    (folder := tmp_path / "books").mkdir()
    (folder / "a.txt").write_text(book, encoding="utf-16", newline="\r\n")
    (folder / "b.md").write_text("The end.")
    (folder / "cover.png").write_bytes(b"\x89PNG\0")
    assert "".join(row["text"] for row in rows_of(folder)) == book + "The end."
    assert "cover.png" in caplog.text
    assert sorted(row["text"] for row in rows_of([{"text": book}])) == sorted(passages(book, 2000))
    (task,) = llp.load_texts(folder / "a.txt")
    assert len(task.watched.test) == len(task.train) + len(task.test) > 20


def test_a_folders_own_splits_are_kept(tmp_path):
    for name, rows in {"train": PAIRS[:8], "valid": PAIRS[8:9], "test": PAIRS[9:]}.items():
        (tmp_path / f"{name}.jsonl").write_text(json_lines(rows), encoding="utf-8")
    (task,) = llp.load_texts(tmp_path)
    assert [len(split) for split in task.watched.splits.values()] == [8, 1, 3]


@given(st.text("ab \n", max_size=300), st.integers(4, 50))
def test_passages_are_short_and_keep_every_letter(text, size):
    found = list(passages(text, size))
    assert all(0 < len(passage) <= size for passage in found)
    assert "".join("".join(found).split()) == "".join(text.split())


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.integers(0, 5))
def test_a_prompt_stays_on_one_side(prompts, seed):
    rows = [{"prompt": str(prompt), "completion": str(k)} for k, prompt in enumerate(prompts)]
    splits = make_texts("t", {"train": text_split(rows)}, 0.2, 0.1, seed).splits.values()
    assert sorted(row for split in splits for row in split.rows) == list(range(len(rows)))
    train, _, test = ({prompts[row] for row in split.rows} for split in splits)
    assert len(set(prompts)) == 1 or not train & test


def test_inspect(tmp_path):
    WRITERS["a.jsonl"](CHATS, tmp_path / "a.jsonl")
    assert "the assistant's turns" in command_here("inspect", tmp_path / "a.jsonl", "--texts").stdout
    assert json.loads(command_here("inspect", tmp_path / "a.jsonl", "--texts", "--json").stdout)["first"] == CHATS[0]


@pytest.mark.corpora
@pytest.mark.parametrize("name", PROSE)
def test_the_corpora(name):
    task = prose(name, 20, 5, 10)
    assert [len(split) for split in task.splits.values()] == [20, 5, 10]
    assert "@-@" not in "".join(task.test.inputs)
