"""From the chats that people have to the tokens that are scored, under small templates that each show one habit."""

import json

import datasets
import pandas as pd
import pytest
from chat_templates import byte_tokenizer, calls, read, says, tool
from transformers import AutoTokenizer
from user_files import json_lines

import ll_pretrain as llp
from ll_pretrain.data.texts import joined, passage_row
from ll_pretrain.data.user.for_language import as_texts
from ll_pretrain.models.windows import cut_notes, opening, windows_of
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_language_model

AS_JSON = "{{ call.function.arguments | tojson }}"
BY_KEY = "{% for key, value in call.function.arguments | items %}{{ key }}={{ value }};{% endfor %}"
AS_GIVEN = "{{ call.function.arguments }}"
JOINED = "{{ '' + call.function.arguments }}"


def template(arguments=AS_JSON, end="<|stop|>"):
    return (
        "{% if tools %}<|open|>tools:{{ tools | tojson }}" + end + "{% endif %}"
        "{% for turn in messages %}<|open|>{{ turn.role }}:"
        "{% if turn.reasoning_content %}({{ turn.reasoning_content }}){% endif %}{{ turn.content }}"
        "{% for call in turn.tool_calls or [] %}{{ call.function.name }} " + arguments + "{% endfor %}" + end
        + "{% endfor %}{% if add_generation_prompt %}<|open|>assistant:{% endif %}"
    )  # fmt: skip


WORDS_ONLY = "{% for turn in messages if turn.role != 'system' %}<|open|>{{ turn.content }}<|stop|>{% endfor %}"
WORDS_ONLY += "{{ '<|open|>' if add_generation_prompt }}"
ASK, YES, NO = says("user", "Ready?"), says("assistant", "Yes."), says("assistant", "No.")


def rows_of(source, **options):
    (task,) = llp.load_texts(source, **options)
    return [json.loads(line) for line in joined(*task.splits.values()).inputs]


def scored(record, source=None):
    (row,) = rows_of([record])
    return read(byte_tokenizer(source or template()), row)[1]


def share_gpt(*turns):
    return [{"from": role, "value": value} for role, value in turns]


@pytest.mark.parametrize("given", [{"dock": "b"}, '{"dock": "b"}'])
@pytest.mark.parametrize("arguments", [AS_JSON, BY_KEY, AS_GIVEN, JOINED])
def test_arguments_are_given_in_the_form_that_the_template_takes(given, arguments):
    written = "dock=b;" if arguments == BY_KEY else '{"dock": "b"}'
    assert scored({"messages": [ASK, calls("moor", given)]}, template(arguments)) == [f"moor {written}<|stop|>"]


def test_a_template_that_takes_both_forms_gets_the_users_spelling():
    either = "{{ call.function.arguments if call.function.arguments is string else call.function.arguments | tojson }}"
    assert scored({"messages": [ASK, calls("moor", '{"a":1}')]}, template(either)) == ['moor {"a":1}<|stop|>']


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [ASK, calls("moor", {})]}, r"a tool call of message 2 \(assistant\) unwritten"),
        ({"messages": [ASK, YES | {"thinking": "Hm."}]}, "the reasoning of message 2"),
        ({"messages": [says("system", "Be kind."), ASK, YES]}, r"the content of message 1 \(system\)"),
        ({"messages": [ASK, YES], "tools": [tool("moor", "dock")]}, "its tools unwritten"),
    ],
)
def test_what_a_template_leaves_unwritten_is_an_error(record, message):
    with pytest.raises(llp.UserError, match=message):
        scored(record, WORDS_ONLY)


def test_share_gpts_tools_and_calls_are_strings():
    call = json.dumps({"name": "moor", "arguments": {"dock": "b"}})
    turns = share_gpt(("human", "Ready?"), ("function_call", call), ("observation", "ok"), ("gpt", "Yes."))
    (row,) = rows_of([{"conversations": turns, "tools": json.dumps([tool("moor", "dock")])}])
    text, spans = read(byte_tokenizer(template()), row)
    assert spans == ['moor {"dock": "b"}<|stop|>', "Yes.<|stop|>"]
    assert "Looks it up." in text


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": [ASK, YES | {"reasoning_content": "Hm."}]}, ["(Hm.)Yes."]),
        ({"messages": [ASK, NO | {"loss_weight": 0.0}, ASK, YES | {"loss_weight": 1.0}]}, ["Yes."]),
        ({"messages": [ASK, NO | {"train": False}, ASK, YES]}, ["Yes."]),
        ({"messages": [ASK, NO | {"weight": 0}, YES]}, ["Yes."]),
        ({"messages": [ASK, NO, YES]}, ["No.", "Yes."]),
        ({"messages": [NO, ASK, YES]}, ["No.", "Yes."]),
        ({"messages": [says("system", "s"), YES]}, ["Yes."]),
        ({"messages": [says("user", ""), YES]}, ["Yes."]),
        ({"messages": [says("user", "assistant:"), says("assistant", "user")]}, ["user"]),
        ({"messages": [ASK, NO, ASK], "chosen": YES, "rejected": NO}, ["Yes."]),
        ({"conversations": share_gpt(("human", "Ready?")), "chosen": share_gpt(("gpt", "Yes."))[0]}, ["Yes."]),
        ({"chosen": [ASK, NO, ASK, YES], "rejected": [ASK, NO, ASK, NO]}, ["Yes."]),
        ({"prompt": "Ready?", "chosen": [ASK, YES], "rejected": [ASK, NO]}, ["Yes."]),
        ({"prompt": [ASK], "chosen": [YES], "rejected": [NO]}, ["Yes."]),
        ({"messages": [ASK, says("assistant", [{"type": "text", "value": "Yes."}])]}, ["Yes."]),
        ({"instruction": "Now?", "input": "", "output": "Yes.", "history": [["Ready?", "No."]]}, ["No.", "Yes."]),
        ({"question": "Ready?", "answer": "Yes."}, ["Yes."]),
        ({"messages": [ASK, says("assistant", None, function_call={"name": "moor", "arguments": "{}"})]}, ["moor {}"]),
    ],
)
def test_the_answers_that_are_scored(record, expected):
    assert scored(record) == [f"{answer}<|stop|>" for answer in expected]


def test_answers_that_are_labelled_false_are_left_out(caplog):
    chats = [{"messages": [ASK, YES], "label": True}, {"messages": [ASK, NO], "label": False}]
    assert rows_of(chats) == [{"messages": [ASK, YES]}]
    assert "labelled false: row 2" in caplog.text
    pairs = [{"prompt": "a", "completion": word, "label": word == "b"} for word in "bc"]
    assert rows_of(pairs) == [{"prompt": "a", "completion": "b"}]
    assert len(rows_of(pairs, prompt="completion", completion="label")) == 2


def test_without_an_end_mark_the_next_roles_mark_is_scored():
    assert scored({"messages": [ASK, NO, ASK, YES]}, template(end="")) == ["No.<|open|>", "Yes.<|open|>"]


def test_the_nulls_that_parquet_adds_are_dropped(tmp_path):
    rows = [
        {"messages": [ASK, calls(name, {argument: "b"})], "tools": [tool(name, argument)]}
        for name, argument in (("moor", "dock"), ("sail", "course"))
    ]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame(rows).to_parquet(tmp_path / "b.parquet")
    for source in (tmp_path / "a.parquet", tmp_path / "b.parquet", pd.read_parquet(tmp_path / "b.parquet")):
        assert rows_of(source) == rows
    meant = {"messages": [ASK, calls("moor", {"dock": None})]}
    assert rows_of([meant]) == [meant]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": "[{"}, "'tools' must be written as JSON"),
        ({"tools": {"name": "moor"}}, "'tools' must hold a list"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "may not set 'chat_template'"),
        ({"messages": [ASK, says("assistant", "", tool_calls=["moor"])]}, "each tool call must be like"),
    ],
)
def test_malformed_rows(fields, message):
    with pytest.raises(llp.UserError, match=f"row 1: .*{message}"):
        llp.load_texts([{"messages": [ASK, YES]} | fields])


def test_a_question_goes_through_the_template_if_there_is_one():
    (row,) = rows_of([{"system": "Be kind.", "question": "Ready?", "answer": "Yes."}])
    tokenizer = byte_tokenizer(template())
    cue = "<|open|>system:Be kind.<|stop|><|open|>user:Ready?<|stop|><|open|>assistant:"
    assert read(tokenizer, row)[0] == cue + "Yes.<|stop|>"
    assert tokenizer.decode(opening(tokenizer, json.dumps(row))[1]) == cue
    assert read(byte_tokenizer(), row) == ("Be kind.\n\nReady?\nYes.</s>", ["Yes.</s>"])
    assert read(byte_tokenizer(WORDS_ONLY), row)[0] == "<|open|>Be kind.\n\nReady?<|stop|><|open|>Yes.<|stop|>"
    assert read(tokenizer, {"question": cue, "answer": " Yes."})[0] == cue + " Yes.</s>"
    assert read(tokenizer, {"prompt": "Ready?", "completion": " Yes."})[0] == "Ready? Yes.</s>"


def test_a_text_has_one_start_and_only_a_passage_has_no_end(tmp_path):
    tokenizer = byte_tokenizer(adds_start=True)
    assert read(tokenizer, {"text": "Ebb."})[0] == read(tokenizer, {"text": "<s>Ebb."})[0] == "<s>Ebb.</s>"
    (tmp_path / "a.txt").write_text("Ebb.")
    assert read(tokenizer, *rows_of(tmp_path / "a.txt"))[0] == "<s>Ebb."


@pytest.mark.parametrize("adds_start", [True, False])
def test_later_windows_have_the_start_token_if_the_first_has(adds_start):
    tokenizer = byte_tokenizer(adds_start=adds_start)
    windows = windows_of(tokenizer, [json.dumps(passage_row("abcdefghij"))], 5)
    expected = ["<s>abcd", "<s>defg", "<s>ghij"] if adds_start else ["abcde", "efghi", "fghij"]
    assert [tokenizer.decode(window.ids) for window in windows] == expected
    assert sum(window.tokens for window in windows) == sum(window.bytes for window in windows) == 9 + adds_start


def test_chats_and_pairs_are_whole_up_to_the_context():
    long = "tide " * 200
    rows = [{"messages": [says("system", long), ASK, YES]}, {"prompt": long, "completion": "out"}, {"text": long}]
    tokenizer, lines = byte_tokenizer(template()), list(map(json.dumps, rows))
    whole = windows_of(tokenizer, lines, None, context=2048)
    assert [(window.text, len(window.ids) > 1000) for window in whole] == [(0, True), (1, True), (2, False), (2, False)]
    assert cut_notes(whole, "a") == []
    for windows in (windows_of(tokenizer, lines, None, context=600), windows_of(tokenizer, lines, 600)):
        assert max(len(window.ids) for window in windows) <= 600
        assert "context: 2." in cut_notes(windows, "a")[0]


def test_a_study_says_how_many_chats_are_cut(llama, tmp_path):
    rows = [{"question": " ".join([f"w{k}"] * (70 if k < 3 else 5)), "answer": "w1"} for k in range(10)]
    results = llp.run_study(llp.load_texts(rows, names=["sums"]), llama, seeds=1, store=tmp_path)
    assert any("'sums'" in note and "context: 3." in note for note in results.notes)


def test_a_study_reads_long_chats_whole_in_smaller_pieces(tmp_path):
    model = tiny_language_model(tmp_path, max_position_embeddings=2048)
    rows = [{"question": " ".join([f"w{k}"] * 1100), "answer": "w1"} for k in range(10)]
    (run,) = Study(llp.load_texts(rows), model, seeds=1).runs
    (task,) = run.last.tasks
    assert min(len(window.ids) for window in run.arm.rows(task, task.train, 0, task.train.targets).inputs) > 1100
    assert run.arm.recipe.accumulation == 3


def test_unknown_tokens_earn_no_bytes(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_language_model(tmp_path))
    rows = [{"text": "ebb and flow"}, {"text": "w1 ebb w22"}, {"question": "w1", "answer": "ebb w22"}]
    assert [window.bytes for window in windows_of(tokenizer, map(json.dumps, rows), None)] == [0, 6, 3]


def test_a_folders_own_splits_beside_the_table_that_they_were_cut_from(tmp_path, caplog):
    rows = [{"prompt": f"Berth {k}:", "completion": " free"} for k in range(12)]
    for name, part in {"all": rows, "train": rows[:9], "valid": rows[9:]}.items():
        (tmp_path / f"{name}.jsonl").write_text(json_lines(part), encoding="utf-8")
    assert rows_of(tmp_path) == rows
    for task in (*llp.load_texts(tmp_path), *as_texts(tmp_path, whole=True)):
        assert list(map(json.loads, task.test.inputs)) == rows[9:]
    assert "not read: 'all.jsonl'" in caplog.text


def uneven_chats():
    """Their messages differ in their keys, and so do their tools' parameters, one of which holds a real null."""
    look = {"name": "look", "parameters": {"properties": {"word": {"type": "string", "default": None}}}}
    add = {"name": "add", "parameters": {"properties": {"number": {"type": "integer"}}}}
    return [
        {"messages": [ASK, YES | {"reasoning_content": "It is."}], "tools": [{"type": "function", "function": look}]},
        {"messages": [ASK, NO], "tools": [{"type": "function", "function": add}]},
    ]


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this version of datasets stores nothing as JSON")
def test_what_datasets_stores_as_json_is_read_as_it_was_written(tmp_path):
    features = datasets.Features({name: datasets.List(datasets.Json()) for name in ("messages", "tools")})
    typed = datasets.Dataset.from_list(uneven_chats(), features=features)
    typed.to_parquet(tmp_path / "chats.parquet")
    assert rows_of(typed) == rows_of(tmp_path / "chats.parquet") == uneven_chats()

    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, uneven_chats())))
    assert rows_of(datasets.Dataset.from_json(str(tmp_path / "chats.jsonl"), cache_dir=tmp_path)) == uneven_chats()


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this version of datasets stores nothing as JSON")
def test_a_classifier_reads_chats_that_are_stored_as_json_too():
    rows = [{"messages": [says("user", f"Is {k} even?"), (YES, NO)[k % 2] | {"weight": 1}]} for k in range(40)]
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    (task,) = llp.load_tasks(datasets.Dataset.from_list(rows, features=features))
    assert sorted(task.labels) == ["No.", "Yes."]
    assert all(text.startswith("Is ") for text in task.train.inputs)


def test_the_assistant_of_a_shared_chat_and_geminis_system_text_are_read():
    shared = [{"from": "human", "value": "Ready?"}, {"from": "chatgpt", "value": "Yes."}]
    assert rows_of([{"conversations": shared}]) == [{"messages": [ASK, YES]}]
    for parts in ([{"text": "Be brief."}], {"text": "Be brief."}):
        record = {"systemInstruction": {"parts": parts}, "contents": [ASK, YES]}
        assert rows_of([record]) == [{"messages": [says("system", "Be brief."), ASK, YES]}]


def test_verdicts_of_0_and_1_and_reasoning_that_is_no_text_are_refused():
    pairs = [{"prompt": "Ready?", "completion": text, "label": k} for k, text in enumerate(["No.", "Yes."])]
    with pytest.raises(llp.UserError, match="'label' holds 0 and 1"):
        rows_of(pairs)
    assert len(rows_of(pairs, prompt="prompt", completion="completion")) == 2
    with pytest.raises(llp.UserError, match="'reasoning_content' must be a text"):
        rows_of([{"messages": [ASK, YES | {"reasoning_content": ["First", "Second"]}]}])
