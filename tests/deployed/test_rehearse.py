"""`rehearse` writes a model's own whole chats, which TRL trains on as they are."""

import json

import pytest
from shared_kernel import command_here
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.data.user.for_answers import texts_or_prompts
from ll_pretrain.data.user.for_language import as_texts
from ll_pretrain.models.generation import Speaker
from ll_pretrain.models.own_chats import judges
from ll_pretrain.testing.models import tiny_language_model


def test_the_chats_are_whole_and_never_judge_and_trl_takes_them(talker, tmp_path):
    task = tmp_path / "train.jsonl"
    task.write_text("".join(json.dumps({"question": f"w{k} w3 w4 w5", "answer": "w9"}) + "\n" for k in range(4)))
    words = ["rehearse", talker, task, "--out", out := tmp_path / "chats.jsonl", "--answer-tokens", 12]
    done = command_here(*words, "--count", 6)
    assert done.returncode == 0, done.stderr
    chats = [json.loads(line) for line in out.read_text(encoding="utf-8").splitlines()]
    assert 2 <= len(chats) <= 6
    tokenizer = AutoTokenizer.from_pretrained(talker)
    net = AutoModelForCausalLM.from_pretrained(talker)
    for chat in chats:
        assert list(chat) == ["messages"]
        asked, answer = chat["messages"]
        assert not judges(asked["content"])
        batch = tokenizer.apply_chat_template([asked], add_generation_prompt=True, return_tensors="pt")
        whole = net.generate(batch["input_ids"], max_new_tokens=12)[0, batch["input_ids"].shape[1] :]
        assert tokenizer.decode(whole) == f"{answer['content']} <end>"
    assert "--overwrite" in command_here(*words, "--count", 3).stderr

    trl = pytest.importorskip("trl")
    from datasets import Dataset

    settings = trl.SFTConfig(tmp_path / "run", use_cpu=True, bf16=False, report_to=[])
    rows = Dataset.from_json(str(out), cache_dir=tmp_path / "cache")
    trainer = trl.SFTTrainer(net, settings, train_dataset=rows, processing_class=tokenizer)
    assert [ids[-1] for ids in trainer.train_dataset["input_ids"]] == [tokenizer.eos_token_id] * len(chats)


@pytest.mark.parametrize("as_lists", [True, False])
def test_beside_prompts_and_completions_the_chats_are_such_too_and_trl_takes_the_mix(talker, tmp_path, as_lists):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    def said(role, words):
        return [{"role": role, "content": words}] if as_lists else words

    rows = [{"prompt": said("user", f"w{k} w3 w4 w5"), "completion": said("assistant", " w9")} for k in range(4)]
    chats = llp.rehearse(talker, rows, count=4, answer_tokens=12)
    assert {tuple(chat) for chat in chats} == {("prompt", "completion")}
    arguments = SFTConfig(tmp_path, use_cpu=True, bf16=False, report_to=[])
    trainer = SFTTrainer(str(talker), arguments, train_dataset=Dataset.from_list(rows + chats))
    assert len(trainer.train_dataset) == len(rows + chats)
    ids = trainer.train_dataset[-1]["input_ids"]
    tokens = trainer.processing_class.convert_ids_to_tokens(ids)
    assert tokens.count("<user>") == tokens.count("<assistant>") == 1
    assert ids.count(trainer.processing_class.bos_token_id) <= 1


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "w1", "completion": " w2"},
        {"prompt": [{"role": "user", "content": "w1"}], "completion": [{"role": "assistant", "content": "w2"}]},
        {"instruction": "w1", "input": "w3", "output": "w2"},
        {"text": "Why?"},
    ],
)
def test_chats_that_are_mixed_into_another_layout_lose_none_of_its_rows(tmp_path, row):
    chat = {"messages": [{"role": "user", "content": "w7"}, {"role": "assistant", "content": "w8"}]}
    (mixed := tmp_path / "mixed.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(chat)}\n")
    apart = [line for own in (row, chat) for line in as_texts([own], whole=True)[0].test.inputs]
    for (task,) in (as_texts(mixed, whole=True), texts_or_prompts(mixed)):
        assert list(task.test.inputs) == apart
        assert not task.notes


def test_a_model_that_never_stops_writes_nothing(talker, tmp_path, monkeypatch):
    monkeypatch.setattr(Speaker, "stops", [])
    with pytest.raises(llp.UserError, match="never stops"):
        llp.rehearse(talker, out=tmp_path / "chats.jsonl", count=16, answer_tokens=4)
    assert not (tmp_path / "chats.jsonl").exists()


def test_mistakes(talker, tmp_path):
    (empty := tmp_path / "empty.jsonl").touch()
    out = ["--out", tmp_path / "chats.jsonl"]
    for words, message in [
        ([tiny_language_model(tmp_path, chat=False), *out], "has no chat template"),
        ([talker, empty, *out], "empty"),
        ([talker, "--out", tmp_path], "is a folder"),
        ([talker, *out, "--count", 0], "count"),
    ]:
        done = command_here("rehearse", *words)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_rows_of_other_columns_among_chats_are_read_by_name_or_refused(tmp_path):
    chat = {"messages": [{"role": "user", "content": "w7"}, {"role": "assistant", "content": "w8"}]}
    (mixed := tmp_path / "mixed.jsonl").write_text(f"{json.dumps({'src': 'w1', 'tgt': 'w2'})}\n{json.dumps(chat)}\n")
    with pytest.raises(llp.UserError, match="mixes chats with rows of 'src'"):
        as_texts(mixed, whole=True)
    (task,) = as_texts(mixed, whole=True, prompt="src", completion="tgt")
    assert list(map(json.loads, task.test.inputs)) == [{"question": "w1", "answer": "w2"}, chat]
