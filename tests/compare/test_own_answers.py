"""`compare` watches a chat model on its own answers."""

import json

import pytest
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.models.own_chats import judges


def write_chats(path, questions, answer):
    rows = [[{"role": "user", "content": words}, {"role": "assistant", "content": answer}] for words in questions]
    path.write_text("".join(json.dumps({"messages": turns}) + "\n" for turns in rows))
    return path


def prompts_of(task):
    return [json.loads(line)["messages"][0]["content"] for line in (*task.validation.inputs, *task.test.inputs)]


def test_no_watched_prompt_can_be_trained_on(llama):
    prompts = prompts_of(lab.compare.own_answers(llama))
    assert len(set(prompts)) == len(prompts) > 6 and all(map(judges, prompts))
    rows = [{"question": f" {words.upper()}", "answer": "w1"} for words in prompts[:2]]
    kept = llp.load_texts({"train": rows, "test": [{"question": "w1", "answer": "w2"}]}, validation_share=0)
    assert set(prompts_of(lab.compare.own_answers(llama, kept))) == set(prompts[2:])


def test_chats_are_learned_and_kept_with_no_download(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(lab.compare, "general_text", lambda: pytest.fail("A chat model needs no download."))
    new = write_chats(tmp_path / "new.jsonl", [f"w{k} w{k + 1}" for k in range(30)], "w5 w6")
    old = write_chats(tmp_path / "old.jsonl", [f"w{k} w{k + 2}" for k in range(30)], "w7 w8")
    settings = ["--seeds", 1, "--lr", 0.01, "--out", tmp_path / "report", "--save-model", tmp_path / "best"]
    done = command_here("compare", new, "--model", llama, "--keep", old, *settings)
    assert done.returncode == 0, done.stderr
    results = llp.load_results(tmp_path / "report")
    assert list(results.runs["method"]) == ["finetune", "kl", "er"]
    loss = results.watched.query("stage == 1").pivot_table("loss", "method", "eval_task")
    assert list(loss) == ["old", "own answers"] and (tmp_path / "best/model.safetensors").is_file()
    assert loss.loc["kl", "own answers"] < loss.loc["finetune", "own answers"]
    assert loss.loc["er", "old"] < loss.loc["finetune", "old"]
