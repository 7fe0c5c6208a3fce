"""What `kl` and `self-replay` rehearse for a chat model."""

import json

import pytest
from helpers import DIALECTS
from tiny_assistant import assistant, general_rows, right, task_rows

import ll_pretrain as llp
from ll_pretrain.models.generation import Speaker
from ll_pretrain.models.near_prompts import belong_to_task, near_prompts
from ll_pretrain.models.own_chats import judges
from ll_pretrain.models.resolver import find_language_model
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import CHAT_TEMPLATE, tiny_language_model


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return assistant(tmp_path_factory.getbasetemp())


def test_both_keep_the_answers_that_fine_tuning_loses(base, tmp_path):
    methods = ["finetune", "kl", "self-replay"]
    results = llp.run_study(llp.load_texts(task_rows(160)), base, method=methods, lr=0.005, epochs=3, seeds=1)
    for method in methods:
        results.select(method=method).save_model(tmp_path / method)
    plain, *others = (right(tmp_path / method, general_rows(40, seed=1)) for method in methods)
    assert min(others) > plain + 0.4


@pytest.mark.parametrize("refuses", [False, True])
def test_some_prompts_follow_the_tasks_system_turn_if_the_template_takes_it(base, refuses, monkeypatch):
    model = find_language_model(base)
    if refuses:
        refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn.') }}{% endif %}"
        monkeypatch.setattr(model.tokenizer, "chat_template", refusal + CHAT_TEMPLATE)
    questions = [row["messages"][0]["content"] for row in task_rows(30)]
    lines = [json.dumps({"system": "w1", "question": question, "answer": "w50"}) for question in questions]
    chats = [chat["messages"] for chat in near_prompts(Speaker(model.open(True), model.tokenizer), lines, 40)]
    prompts = [messages[-1]["content"] for messages in chats]
    assert {messages[0]["role"] for messages in chats} == ({"user"} if refuses else {"user", "system"})
    assert any(prompt.startswith("w4") for prompt in prompts)
    assert not any(map(judges, prompts)) and not set(prompts) & set(questions)


def test_a_prompt_of_the_task_is_dropped_even_if_there_are_few():
    assert belong_to_task(["Where is my card?", "Where is Oslo?"], ["where is my card?"]).tolist() == [True, False]


@pytest.mark.parametrize("chat", [False, True])
def test_only_a_chat_model_has_new_keys(tmp_path, monkeypatch, chat):
    model = tiny_language_model(tmp_path, chat=chat)

    def keys():
        return [run.last.key for run in Study(DIALECTS[:1], model, method=["finetune", "kl"], seeds=1).runs]

    now = keys()
    monkeypatch.setattr(llp.SelfReplay, "key_parts", llp.Method.key_parts)
    assert [new != old for new, old in zip(now, keys(), strict=True)] == [False, chat]
