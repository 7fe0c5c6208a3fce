"""`diff` on what two chat models answer: to a user's prompts, to prompts with references, and to their own."""

import json
import shutil

import pandas as pd
import pytest
import torch
from shared_kernel import command_here
from transformers import AutoModelForCausalLM, AutoTokenizer

import ll_pretrain as llp
from ll_pretrain.data.user.for_answers import is_unanswered, texts_or_prompts
from ll_pretrain.deployed import answers
from ll_pretrain.deployed.language_predictor import LanguagePredictor
from ll_pretrain.deployed.losses import texts_to_score
from ll_pretrain.deployed.text_sets import TextSets
from ll_pretrain.models.generation import Speaker
from ll_pretrain.models.own_chats import judges, judging_windows, own_prompts
from ll_pretrain.testing.models import CHAT_TEMPLATE, tiny_language_model

PROMPTS = [f"w{k} w{k + 1}" for k in range(12)]
KEYS = [f"w{k + 20}" for k in range(12)]


def taught(start, folder, replies):
    """Save a model that was trained to give these replies to the prompts."""
    shutil.copytree(start, folder)
    net, tokenizer = AutoModelForCausalLM.from_pretrained(start), AutoTokenizer.from_pretrained(start)
    chats = [f"<user> {prompt} <end> <assistant> {reply}" for prompt, reply in zip(PROMPTS, replies, strict=True)]
    ids = torch.tensor(tokenizer(chats, add_special_tokens=False)["input_ids"])
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(80):
        optimizer.zero_grad()
        net(ids, labels=ids).loss.backward()
        optimizer.step()
    net.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def base(llama, tmp_path_factory):
    return taught(llama, tmp_path_factory.mktemp("chat") / "base", [f"w40 {key} <end>" for key in KEYS])


@pytest.fixture(scope="module")
def ruined(base):
    """It has kept its first three answers, and gives the other prompts one and the same."""
    return taught(base, base.with_name("ruined"), [f"w40 {key} <end>" for key in KEYS[:3]] + ["w50 w51 <end>"] * 9)


@pytest.fixture(scope="module")
def endless(base):
    return taught(base, base.with_name("endless"), [f"w40 {key}" + " w55" * 6 for key in KEYS])


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def user(prompt):
    return {"role": "user", "content": prompt}


def test_references_give_the_match_and_its_limit(base, ruined, tmp_path):
    rows = [{"question": prompt, "answer": ["w59", key]} for prompt, key in zip(PROMPTS, KEYS, strict=True)]
    quiz = write(tmp_path / "quiz.jsonl", rows)
    done = command_here("diff", base, ruined, quiz, "--limit", "match=50", "--limit", "stops=0", "--json")
    assert done.returncode == 1
    assert "the answers that match fell by more than 50 points" in done.stderr
    found = json.loads(done.stdout)
    measures = found["tasks"][0]["measures"]
    assert [measures["match"][key] for key in ("before", "after", "change")] == [1, 0.25, -0.75]
    assert measures["match"]["ci_low"] < -0.75 < measures["match"]["ci_high"] < 0
    assert (measures["stops"]["after"], measures["length"]["after"]) == (1, 2)
    assert [limit["held"] for limit in found["limits"]] == [False, True]
    assert {row["row"] for row in found["answers"][-3:]} == {0, 1, 2}

    shown = command_here("diff", base, ruined, quiz, "--out", tmp_path / "page").stdout
    worst = found["answers"][0]
    assert [worst["before"], "w50 w51"] in [
        [cell.strip() for cell in line.split("|")] for line in shown.split("\n")[:9]
    ]
    page = (tmp_path / "page/report.html").read_text(encoding="utf-8")
    assert page.index("w50 w51") < page.index("<img")
    assert "prompt" not in pd.read_csv(tmp_path / "page/answers.csv")


def test_prompts_alone_are_scored_on_the_bases_answers(base, ruined, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained(base)
    chats = [f"<user> {prompt} <end> <assistant> w40 {key} <end>" for prompt, key in zip(PROMPTS, KEYS, strict=True)]
    ids = torch.tensor(tokenizer(chats, add_special_tokens=False)["input_ids"])
    with torch.no_grad():
        p, q = (AutoModelForCausalLM.from_pretrained(m)(ids).logits[:, 4:-1].log_softmax(2) for m in (base, ruined))
    losses = [-log_p.gather(2, ids[:, 5:, None]).mean().item() for log_p in (p, q)]
    kl = (p.exp() * (p - q)).sum(2).mean().item()
    rows = [{"prompt": prompt} for prompt in PROMPTS]
    (task,) = llp.diff(base, ruined, rows).tasks.to_dict("records")
    assert [task["before"], task["after"], task["kl_after"]] == pytest.approx([*losses, kl], rel=1e-3)
    assert "match_after" not in task
    monkeypatch.setattr(answers, "KEPT_TOKENS", 2)
    assert 0.95 * kl < llp.diff(base, ruined, rows).tasks["kl_after"].item() <= kl
    with pytest.raises(llp.UserError, match="would check nothing"):
        llp.diff(base, ruined, rows, limits={"match": 5})


def test_a_cut_answer_has_no_end_mark_and_earlier_turns_are_not_scored(base):
    rows = [{"messages": [user("w1"), {"role": "assistant", "content": "w2 w3 w4"}, user("w3 w4")]}]
    assert llp.diff(base, base, rows, answer_tokens=1).texts["tokens_before"].item() == 1


def test_the_bare_diff_fails_a_ruined_model_and_passes_the_base(base, ruined, tmp_path, monkeypatch):
    monkeypatch.setenv("LL_PRETRAIN_DATA", str(tmp_path))
    done = command_here("diff", base, ruined, "--max-drop", 0.2, "--json")
    (task,) = json.loads(done.stdout)["tasks"]
    assert (done.returncode, task["name"], task["metric"]) == (1, "own answers", "loss")
    same = llp.diff(base, base, max_drop=0)
    assert all(map(judges, same.answers["prompt"]))
    windows = judging_windows(LanguagePredictor(base).speaker())
    assert [window.tokens for window in windows] == same.texts["tokens_before"].tolist()


def test_prompts_that_train_never_judge(llama):
    speaker = LanguagePredictor(llama).speaker()
    prompts = own_prompts(speaker, 20, seed=1)
    assert len(set(prompts)) == len(prompts) > 5
    assert not any(judges(prompt) or judges(f" {prompt.upper()}?") for prompt in prompts)
    assert prompts == own_prompts(speaker, 20, seed=1) != own_prompts(speaker, 20, seed=2)


def test_a_large_file_is_sampled_and_all_its_references_are_scored(base):
    rows = [{"question": prompt, "answer": key} for prompt, key in zip(PROMPTS, KEYS, strict=True)]
    found = llp.diff(base, base, rows, generate=5)
    assert (len(found.answers), len(found.texts)) == (5, 12)
    assert "a random 5 of the 12 rows" in found.notes[0]
    assert found.answers.equals(llp.diff(base, base, rows, generate=5).answers)
    assert llp.diff(base, base, rows, generate=0).answers.empty


def test_when_brief_only_the_base_writes_and_only_once(base, ruined, monkeypatch):
    writers, continued = [], Speaker.continued

    def counting(self, *arguments):
        writers.append(self.net.name_or_path)
        return continued(self, *arguments)

    monkeypatch.setattr(Speaker, "continued", counting)
    rows = [{"prompt": prompt} for prompt in PROMPTS]
    sets, first, later = TextSets(rows), LanguagePredictor(base), [LanguagePredictor(m) for m in (base, ruined)]
    sets.be_brief(["max-drop"])
    sets.prepare(first, later[0])
    old, changes = sets.score(first), []
    for model in later:
        sets.prepare(first, model)
        changes.append(sets.compare(old, sets.score(model), gated=True).scores[0].main.change)
    assert len(writers) == 1
    assert changes == [0, llp.diff(base, ruined, rows).tasks["change"].item()]


def test_a_model_that_never_stops_is_told_of(base, endless):
    rows = [{"prompt": prompt} for prompt in PROMPTS]
    with pytest.raises(llp.UserError, match="the answers that stop fell by more than 10 points") as error:
        llp.diff(base, endless, rows, limits={"stops": 10}, answer_tokens=7)
    assert "it never stops" in " ".join(repr(error.value.changes).split())
    assert "raise --answer-tokens" in " ".join(repr(llp.diff(endless, endless, rows, answer_tokens=7)).split())


def test_bad_input(base, tmp_path):
    strict = shutil.copytree(base, tmp_path / "strict")
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('Not supported') }}{% endif %}"
    (strict / "chat_template.jinja").write_text(refusal + CHAT_TEMPLATE)
    plain = tiny_language_model(tmp_path, chat=False)
    chats = write(tmp_path / "chats.jsonl", [{"messages": [{"role": "system", "content": "w9"}, user("w1")]}])
    for words, message in [
        ([strict, strict, chats], "It takes no system turn"),
        ([plain, plain, chats], "has no chat template"),
        ([base, base, write(tmp_path / "none.jsonl", [])], "empty"),
        ([base, base, write(tmp_path / "odd.jsonl", [{"prompt": "w1", "gold": "w2"}])], "whether 'gold' holds"),
        ([base, base, chats, "--generate", 0], "raise --generate"),
    ]:
        done = command_here("diff", *words)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", "Why?\r\n\r\nName one.\r\n", {}),
        ("a.txt", "Why?\nName one.", {"lines": "prompts"}),
        ("a.txt", '"Why?"\n"Name one."\n', {}),
        ("a.txt", "1. Why?\n2. Name one.\n", {}),
        ("a.md", "# Mine\n- Why?\n- Name one.\n", {}),
        ("a.json", '["Why?", "Name one."]', {}),
        ("a.json", '{"prompts": ["Why?", "Name one."]}', {}),
        ("a.jsonl", '"Why?"\n"Name one."\n', {}),
        ("a.jsonl", '{"text": "Why?"}\n{"text": "Name one."}\n', {}),
        ("a.csv", "Why?\nName one.\n", {"header": False}),
        ("a.csv", "input\nWhy?\nName one.\n", {}),
        ("a.csv", "Prompts\nWhy?\nName one.\n", {}),
        ("a.csv", "Unnamed: 0,prompt\n0,Why?\n1,Name one.\n", {}),
        ("a.csv", "id,question\n1,Why?\n2,Name one.\n", {}),
        ("a.csv", "ask,gold\nWhy?,x\nName one.,y\n", {"prompt": "ask"}),
        ("a.jsonl", '{"prompt": "Why?"}\n{"prompt": "Name one."}\n', {}),
        ("a.json", json.dumps([{"prompt": [user("Why?")]}, {"prompt": [user("Name one.")]}]), {}),
        ("a.json", json.dumps([{"messages": [user("Why?")]}, {"messages": [user("Name one.")]}]), {}),
    ],
)
def test_prompts_as_users_save_them(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content.encode())
    (task,) = texts_or_prompts(tmp_path / name, **options)
    rows = [json.loads(line) for line in task.test.inputs]
    assert [row.get("question") or row["messages"][0]["content"] for row in rows] == ["Why?", "Name one."]
    assert is_unanswered(task)


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
def test_lines_that_may_be_prompts_stop_until_the_user_says(tmp_path, name):
    lines = ["Who wrote Hamlet? One word.", "how do i reset my password", "My card is lost."]
    (file := tmp_path / name).write_text(json.dumps(lines) if name == "a.json" else "\n".join(lines))
    with pytest.raises(llp.UserError, match=r"2 of its 3 lines are like requests\. Give --lines prompts"):
        texts_or_prompts(file)
    (task,) = texts_or_prompts(file, lines="prompts")
    assert [json.loads(line)["question"] for line in task.test.inputs] == lines
    assert not is_unanswered(*texts_or_prompts(file, lines="text"))


def test_one_question_is_a_prompt_unless_its_column_is_named_as_text():
    assert is_unanswered(*texts_or_prompts([{"text": "Why?"}]))
    assert not is_unanswered(*texts_or_prompts([{"text": "Why?"}], text="text"))


def test_a_chat_model_that_answered_nothing_is_told_of(base, tmp_path):
    rows, plain = [{"text": "w1 w2 w3"}], tiny_language_model(tmp_path, chat=False)
    assert "give --lines prompts" in llp.diff(base, base, rows).notes[0]
    assert not llp.diff(base, base, rows, lines="text").notes
    assert not llp.diff(plain, plain, rows).notes
    assert llp.diff(base, base, rows, lines="prompts").answers["prompt"].item() == "w1 w2 w3"


def test_the_callback_refuses_prompts_alone(tmp_path):
    (file := tmp_path / "asked.txt").write_text("Why?\nName one.\n")
    with pytest.raises(llp.UserError, match="holds prompts with no answers"):
        llp.WatchCallback(file)
    with pytest.raises(llp.UserError, match="Prompts with no answers cannot be read here"):
        llp.WatchCallback([{"prompt": "Why?"}])
    assert len(texts_to_score([{"text": "Why?"}, {"text": "Nobody knew."}])[0].test) == 2


def test_prose_stays_prose_and_listed_answers_are_all_accepted(tmp_path):
    (tmp_path / "a.txt").write_text("Why?\nNobody knew.\nThey went home.\n")
    (tmp_path / "b.txt").write_text("Why?\nWho?\n")
    assert not is_unanswered(*texts_or_prompts(tmp_path / "a.txt"))
    assert not is_unanswered(*texts_or_prompts(tmp_path / "b.txt", lines="text"))
    for cell in (["8", "eight"], '["8", "eight"]', "['8', 'eight']", {"text": [8, "eight"]}):
        (task,) = texts_or_prompts([{"question": "How many?", "answers": cell}])
        assert answers.references_of(json.loads(task.test.inputs[0])) == ["8", "eight"]


@pytest.mark.parametrize("text", ["Name: a writer. " + "She wrote. " * 40, "It went on. " * 40 + "Why?"])
def test_long_texts_are_prose_however_they_open_or_end(text):
    assert not is_unanswered(*texts_or_prompts([{"text": f"{text[:20]}{k}{text[20:]}"} for k in range(3)]))
