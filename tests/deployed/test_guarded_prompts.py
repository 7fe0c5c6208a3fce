"""A file of prompts is never scored as prose: the model answers it, or it is refused. Prose is not taken for one."""

import json

import pytest
import torch
from shared_kernel import command_here
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.data.user.for_answers import is_unanswered, texts_or_prompts
from ll_pretrain.deployed import guarded_prompts, tuning
from ll_pretrain.deployed.coursework import read_coursework
from ll_pretrain.deployed.marks import loaded, loss_of, marks_of, windows_in
from ll_pretrain.models.resolver import find_language_model

PROMPTS = [f"w{k} w{k + 1} ?" for k in range(20)]
PAIRS = [{"question": f"w{k} w{k + 2}", "answer": "w5 w6"} for k in range(30)]


@pytest.fixture
def asked(tmp_path):
    (file := tmp_path / "asked.txt").write_text("\n".join(PROMPTS))
    return file


def rows_of(task):
    return [json.loads(line) for split in task.splits.values() for line in split.inputs]


def greedy(folder, prompt):
    """The first 32 tokens of the answer, by Transformers alone."""
    net, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    turns = [{"role": "user", "content": prompt}]
    given = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    ids = net.generate(given["input_ids"], max_new_tokens=32, do_sample=False)[0, given["input_ids"].shape[1] :]
    return tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("name", ["asked.txt", "asked.csv"])
def test_prompts_to_guard_get_the_models_own_answers(name, llama, asked):
    asked.with_name("asked.csv").write_text("\n".join(["prompt", *PROMPTS]))
    (task,) = lab.compare.texts_to_guard(asked.with_name(name), llama)
    answers = {row["question"]: row["answer"] for row in rows_of(task)}
    assert sorted(answers) == sorted(PROMPTS) and all(len(split) for split in task.splits.values())
    assert answers[PROMPTS[3]] == greedy(llama, PROMPTS[3])


def test_other_sources_are_read_as_ever_and_load_no_model(llama, asked, monkeypatch):
    monkeypatch.setattr(guarded_prompts, "LanguagePredictor", lambda *_: pytest.fail("There are no prompts."))
    guarded = lab.compare.texts_to_guard([PAIRS, asked], llama, lines="text")
    assert [task.digest for task in guarded] == [task.digest for task in llp.load_texts(PAIRS, asked)]


def test_only_so_many_prompts_are_answered(llama, asked, monkeypatch):
    monkeypatch.setattr(guarded_prompts, "MOST_PROMPTS", 8)
    (task,) = lab.compare.texts_to_guard(asked, llama)
    assert len(rows_of(task)) == 8 and "to 8 of its 20 prompts" in task.notes[-1]


def test_learn_keeps_the_answers_to_prompts(llama, asked, tmp_path, monkeypatch):
    studies, train = [], tuning.train
    monkeypatch.setattr(tuning, "train", lambda study, *rest: (studies.append(study), train(study, *rest)))
    settings = {"method": "er", "epochs": 1, "lr": 0.01, "enforce": False}
    changes = llp.learn(llama, PAIRS, tmp_path / "tuned", keep=asked, **settings)
    (kept,) = studies[0].runs[0].arm.kept
    assert sorted(row["question"] for row in rows_of(kept)) == sorted(PROMPTS)
    assert changes.tasks.set_index("name").loc["asked (kept)", "rows"] == 4


def test_compare_watches_the_answers_to_prompts(llama, asked, tmp_path):
    (train := tmp_path / "train.json").write_text(json.dumps(PAIRS))
    settings = ["--method", "finetune", "--seeds", 1, "--epochs", 1, "--out", tmp_path / "report"]
    done = command_here("compare", train, "--model", llama, "--watch", asked, *settings)
    assert done.returncode == 0, done.stderr
    (task,) = lab.compare.texts_to_guard(asked, llama)
    (start,) = llp.load_results(tmp_path / "report").watched.query("stage == 0")["loss"]
    on_answers = llp.diff(llama, llama, task.watched, generate=0).tasks["before"].item()
    assert start == pytest.approx(on_answers, rel=1e-2)


def test_learn_asks_what_doubtful_lines_are(llama, tmp_path):
    (train := tmp_path / "train.json").write_text(json.dumps(PAIRS))
    (old := tmp_path / "old.txt").write_text("how do i w1\nwhat is w2\nw3 w4\n")
    words = ["learn", llama, train, "--keep", old, "--out", tmp_path / "tuned"]
    done = command_here(*words)
    assert done.returncode == 2 and "Give --lines prompts" in done.stderr
    assert "to 3 of its 3 prompts" in command_here(*words, "--lines", "prompts").stderr


@pytest.mark.parametrize("argument", ["watch", "keep"])
def test_a_study_refuses_prompts_alone(argument, llama, asked):
    with pytest.raises(llp.UserError, match="'asked' holds prompts with no answers"):
        llp.run_study(llp.load_texts(PAIRS), llama, method="er", **{argument: asked})


def test_prompts_cannot_check_a_task_of_answers(asked):
    with pytest.raises(llp.UserError, match="Rows to check on need their answers"):
        read_coursework(PAIRS, asked, None, 0.2, {})
    riddles = [{"text": f"w{k} ?"} for k in range(30)]
    assert len(read_coursework(riddles, [{"text": text} for text in PROMPTS], None, 0.2, {}).new[0].test) == 20


@pytest.mark.parametrize(
    "text",
    [
        "When the rain stopped, we went out.\nWhat a day it was!\nThe river had risen.",
        '"Where are you going?" she asked.\nHe did not say.',
        "We came at last to the old mill,\nwhich had stood empty since the year\nwhen the river changed its bed.",
        "When I consider how my light is spent,\nEre half my days, in this dark world and wide,",
        "Name: Ada\nBorn: 1815",
    ],
)
def test_short_prose_needs_no_flag(text, tmp_path):
    (file := tmp_path / "a.txt").write_text(text)
    assert not is_unanswered(*texts_or_prompts(file))


@pytest.mark.parametrize(
    "text",
    [
        "When does the shop open.\nWhere is my card.\nMy card is lost.",
        "Capital of France\nwho wrote hamlet\nhow do i reset my password",
        'Answer this: "Why is the sky blue?"\nMy card is lost.',
    ],
)
def test_loosely_written_prompts_are_not_taken_for_prose(text, tmp_path):
    (file := tmp_path / "a.txt").write_text(text)
    with pytest.raises(llp.UserError, match="--lines prompts"):
        texts_or_prompts(file)


def test_prompts_that_were_copied_from_a_web_page_are_prompts(tmp_path):
    (file := tmp_path / "a.txt").write_text("1. Name one.\n2. Write two.\n".replace(" ", "\xa0"), encoding="utf-8")
    assert [row["question"] for row in rows_of(*texts_or_prompts(file))] == ["Name\xa0one.", "Write\xa0two."]


def test_learn_and_diff_give_the_same_rows_the_same_loss(llama):
    (task,), blueprint = texts_or_prompts(PAIRS), find_language_model(llama)
    marks = marks_of(loaded(blueprint, torch.device("cpu")), windows_in(blueprint, task, task.test, None))
    assert loss_of(marks) == pytest.approx(llp.diff(llama, llama, PAIRS, generate=0).tasks["before"].item(), rel=1e-5)
