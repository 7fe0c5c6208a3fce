"""Questions are read as people save them, and an answer that could mean two choices is refused."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.data.user.answer_keys import Keyed, right_choices
from ll_pretrain.data.user.for_questions import holds_questions, split_questions
from ll_pretrain.deployed.coursework import read_coursework

QUIZ = [
    ("What is ice?", ["a gas", "a solid", "it's wet, and cold"], 1),
    ("Which is a bird?", ["owl", 'the "cat"', "dog", "None"], 0),
    ("Where is Zürich?", ["Peru", "Chad", "Fiji", "Switzerland"], 3),
]
LETTERS = "ABCD"


def rows(choices=lambda texts: {"choices": texts}, answer=lambda texts, k: {"answer": k}):
    return [{"question": question} | choices(texts) | answer(texts, k) for question, texts, k in QUIZ]


def read(source, **options):
    (questions,) = llp.load_questions(source, **options)
    return [(item.text, list(item.choices), item.answer) for item in questions.items]


def in_columns(*names):
    return lambda texts: dict(zip(names, texts, strict=False))


def as_arc(texts):
    return {"choices": {"text": texts, "label": list(LETTERS[: len(texts)])}}


def by_letter(texts, k):
    return {"answer": LETTERS[k]}


CHOICES = {
    "list": lambda texts: {"choices": texts},
    "array": lambda texts: {"options": np.array(texts, object)},
    "letters": in_columns(*LETTERS),
    "options": in_columns("Option A", "Option B", "Option C", "Option D"),
    "numbered": in_columns("choice_1", "choice_2", "choice_3", "choice_4"),
    "alternatives": in_columns("alternative 1", "alternative 2", "alternative 3", "alternative 4"),
    "bars": lambda texts: {"choices": " | ".join(texts)},
    "lines": lambda texts: {"choices": "\n".join(f"{k}) {text}" for k, text in zip("abcd", texts, strict=False))},
    "json": lambda texts: {"choices": json.dumps(texts)},
    "by letter": lambda texts: {"choices": dict(zip(LETTERS, texts, strict=False))},
    "arc": as_arc,
    "arc's arrays": lambda texts: {"choices": {k: np.array(v, object) for k, v in as_arc(texts)["choices"].items()}},
}
ANSWERS = {
    "from 0": lambda texts, k: {"answer": k},
    "from 1": lambda texts, k: {"Correct answer": k + 1},
    "floats": lambda texts, k: {"label": float(k)},
    "letter": by_letter,
    "bracketed": lambda texts, k: {"answer": f" ({LETTERS[k].lower()}) "},
    "letter and text": lambda texts, k: {"answer": f"{LETTERS[k]}. {texts[k]}"},
    "text": lambda texts, k: {"answer": texts[k].upper()},
}


@pytest.mark.parametrize("form", CHOICES)
def test_choices_in_any_form_are_read_from_memory_and_from_csv(tmp_path, form):
    frame = pd.DataFrame(rows(CHOICES[form], by_letter))
    frame.to_csv(tmp_path / "quiz.csv")
    assert read(frame) == read(tmp_path / "quiz.csv") == QUIZ


@pytest.mark.parametrize("form", ANSWERS)
def test_answers_in_any_form_are_read_from_a_workbook_and_from_json(tmp_path, form):
    pd.DataFrame(rows(CHOICES["letters"], ANSWERS[form])).to_excel(tmp_path / "quiz.xlsx", index=False, startrow=2)
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows(answer=ANSWERS[form]))))
    assert read(tmp_path / "quiz.xlsx") == read(tmp_path / "quiz.jsonl") == QUIZ


def test_a_list_of_answers_is_of_choices_only_if_a_column_says_which_is_right():
    def listed(texts):
        return {"answers": texts}

    assert read(rows(listed, lambda texts, k: {"correct": k})) == QUIZ
    assert not holds_questions(rows(listed, lambda texts, k: {}))
    assert not holds_questions(rows(listed, lambda texts, k: {"answer": texts[0]}))


@pytest.mark.parametrize("place", range(3))
def test_learn_and_repair_refuse_questions_to_train_on_check_or_keep(tmp_path, place):
    pd.DataFrame(rows(CHOICES["letters"], by_letter)).to_csv(tmp_path / "quiz.csv", index=False)
    pairs = [{"prompt": f"{k} + 1 =", "completion": f" {k + 1}"} for k in range(30)]
    sources = [pairs, None, None]
    assert len(read_coursework(*sources, 0.2, {}).task.train) == 24
    sources[place] = tmp_path / "quiz.csv"
    with pytest.raises(llp.UserError, match="Multiple-choice questions cannot be learned"):
        read_coursework(*sources, 0.2, {})


def test_a_header_is_found_though_its_letters_recur_below_it(tmp_path):
    lines = ["Which group gives to all?,A,O,O", "Which group has the antigen A?,A,B,A", "Which has B?,A,B,B"]
    (tmp_path / "blood.csv").write_text("\n".join(["question,A,B,answer", *lines]))
    assert holds_questions(tmp_path / "blood.csv")
    assert [answer for _, _, answer in read(tmp_path / "blood.csv")] == [1, 0, 1]


def test_the_public_layouts_are_put_to_the_model_as_the_harness_puts_them():
    numbered = {"text": ["3", "1"], "label": ["1", "2"]}
    listed = [{"text": "x", "label": "A"}, {"text": "y", "label": "B"}]
    layouts = [
        ({"question": "q", "choices": numbered, "answerKey": "1"}, "Question: q\nAnswer:", ("3", "1"), 0),
        ({"question": {"stem": "q", "choices": listed}, "answerKey": "B"}, "Question: q\nAnswer:", ("x", "y"), 1),
        ({"question_stem": "q", "choices": listed, "answerKey": "B"}, "q", ("x", "y"), 1),
        ({"goal": "q", "sol1": "x ", "sol2": "y", "label": 1}, "Question: q\nAnswer:", ("x ", "y"), 1),
        (
            {"passage": "p", "question": "q", "A": "x", "B": "y", "answer": "y"},
            "p\nQuestion: q\nAnswer:",
            ("x", "y"),
            1,
        ),
    ]
    for row, *expected in layouts:
        (item,) = llp.load_questions([row])[0].items
        assert [item.context, item.choices, item.answer] == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"answer": "hawk"}, "has no right choice: its answer is 'hawk'"),
        ({"answer": "E"}, "has no right choice.*read as letters"),
        ({"answer": None}, "has no right choice: its 'answer' is empty"),
        ({"answer": "A, B"}, "has no right choice"),
        ({"answer": "A) dog"}, "has no right choice"),
        ({"answer": ["A", "B"]}, "where one text is needed"),
        ({"choices": ["owl"]}, "has only one choice, 'owl'"),
        ({"choices": "owl, cat"}, "has only one choice"),
        ({"choices": None}, "has no choices"),
        ({"choices": ["owl", "cat", "owl "]}, "has the choice 'owl' twice"),
        ({"choices": ["owl", "", "cat"]}, "choice 2 of 3 is empty"),
        ({"question": " "}, "has no question"),
    ],
)
def test_a_bad_question_is_named_by_its_row(change, words):
    bad = rows(answer=by_letter)
    bad[1] |= change
    with pytest.raises(llp.UserError, match=f"row 2.*{words}"):
        read(bad)


@pytest.mark.parametrize(
    ("choices", "answer", "settled"),
    [
        (["x", "y", "z"], 1, {"answer_from_0": 1, "answer_from_1": 0}),
        ([7, 0, 9], 0, {"answer_from_0": 0, "answer_text": 1}),
        (["B", "A", "O"], "A", {"answer_letter": 0, "answer_text": 1}),
    ],
)
def test_an_ambiguous_answer_is_refused_until_its_column_says_what_it_is(choices, answer, settled):
    with pytest.raises(llp.UserError, match=r"row 1.*is ambiguous") as error:
        read([{"question": "q", "choices": choices, "answer": answer}])
    for column, place in settled.items():
        assert repr(column) in str(error.value)
        assert read([{"question": "q", "choices": choices, column: answer}])[0][2] == place


def test_one_slip_does_not_turn_numbers_into_positions():
    sums = [{"question": "q", "choices": [2, 3, 4, 5], "answer": answer} for answer in (2, 3, 4, 1)]
    with pytest.raises(llp.UserError, match="ambiguous"):
        read(sums)


@given(
    st.lists(st.tuples(st.permutations("01234AB"), st.integers(2, 4), st.integers(0, 3)), min_size=1, max_size=4),
    st.sampled_from(["text", "letter", "0", "1"]),
)
def test_an_answer_is_never_misread(made, way):
    keyed, right = [], []
    for pool, size, place in made:
        right.append(place % size)
        written = {"text": pool[right[-1]], "letter": LETTERS[right[-1]], "0": right[-1], "1": right[-1] + 1}
        keyed.append(Keyed("row", pool[:size], str(written[way])))
    try:
        found, _ = right_choices(keyed)
    except llp.UserError as error:
        assert "ambiguous" in str(error)
    else:
        assert found == right


def test_questions_are_told_from_texts_and_chats():
    pairs = [{"question": "q", "answer": "a"}]
    prompts = [{"prompt": "q", "completion": "a", "options": {"temperature": 1}}]
    (questions,), others = split_questions([pairs, rows(), prompts, "no/such/file.csv"])
    assert len(questions) == 3 and others == [pairs, prompts, "no/such/file.csv"]
    assert split_questions(pairs) == ([], pairs) and split_questions(None) == ([], None)
    assert not holds_questions(rows(), prompt="question", completion="answer")
    with pytest.raises(llp.UserError, match="no column 'answer'"):
        split_questions(rows(answer=lambda texts, k: {}))


def test_a_sample_keeps_its_rows_numbers_and_a_test_split_is_read_alone():
    many = [{"question": f"q{k}", "choices": ["x", "y"], "answer": "x"} for k in range(20)]
    (sample,) = llp.load_questions({"train": rows(), "test": many}, max_rows=5)
    assert len(sample) == 5 and all(item.text == f"q{item.row}" for item in sample.items)


def test_inspect_says_how_questions_are_read(tmp_path, capsys):
    pd.DataFrame(rows(CHOICES["letters"], ANSWERS["from 1"])).to_csv(tmp_path / "quiz.csv", sep=";", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(tmp_path / "quiz.csv")])
    shown = capsys.readouterr().out
    assert "positions that count from 1" in shown and "right  a solid" in shown and "1, 1, 0, 1" in shown


@pytest.mark.corpora
@pytest.mark.parametrize(
    ("name", "size", "chance"),
    [("arc-easy", 2376, 0.25), ("piqa", 1838, 0.5), ("openbookqa", 500, 0.25), ("lambada", 5153, 0)],
)
def test_the_public_tests_have_their_published_sizes(name, size, chance):
    (questions,) = llp.load_questions(name)
    assert (questions.name, len(questions)) == (name, size) and questions.chance == pytest.approx(chance, abs=1e-3)
