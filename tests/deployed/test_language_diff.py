"""`diff` and the callback, on language models that `transformers.Trainer` tunes."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import DIALECTS, identical
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from scipy import stats
from shared_kernel import command_here
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

import ll_pretrain as llp
from ll_pretrain.deployed.losses import set_scores
from ll_pretrain.testing.models import tiny_language_model

TUNED_ON, OTHER = (
    [json.loads(line)["text"] for line in DIALECTS[0].train.inputs],
    ["w41 w52 w33 w47", "w58 w44 w39", "w50 w51"],
)


def trainer(base, out, callbacks=(), wrap=lambda net: net, **settings):
    tokenizer, net = (
        AutoTokenizer.from_pretrained(base),
        AutoModelForCausalLM.from_pretrained(base, attention_dropout=0.2),
    )
    usual = {"learning_rate": 0.02, "max_steps": 12, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
    return Trainer(
        wrap(net),
        TrainingArguments(out, use_cpu=True, **usual | settings),
        DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [tokenizer(text, return_token_type_ids=False) for text in TUNED_ON],
        callbacks=list(callbacks),
    )


def own_loss(net, base, texts):
    texts = [f"{text} <end>" for text in texts]
    batch = AutoTokenizer.from_pretrained(base)(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    return net.eval()(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss.item()


def write(path, rows):
    path.write_text("".join(json.dumps({"text": row} if isinstance(row, str) else row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def tuned(llama, tmp_path_factory):
    run = trainer(llama, folder := tmp_path_factory.mktemp("tuned"))
    run.train()
    run.model.save_pretrained(folder)  # with no tokenizer
    return folder


def test_the_command_on_a_model_that_trainer_tuned(llama, tuned, tmp_path):
    files = write(tmp_path / "tuned on.jsonl", TUNED_ON), write(tmp_path / "other.jsonl", OTHER)
    done = command_here("diff", llama, tuned, *files, "--json", "--max-drop", 0.1, "--out", tmp_path / "page")
    assert done.returncode == 1
    assert "'other' got worse by more than 0.1 nats a token" in done.stderr
    found = json.loads(done.stdout)
    for task, texts in zip(found["tasks"], (TUNED_ON, OTHER), strict=True):
        expected = [own_loss(AutoModelForCausalLM.from_pretrained(model), llama, texts) for model in (llama, tuned)]
        assert [task["before"], task["after"]] == pytest.approx(expected, rel=1e-5)
        assert (task["metric"], task["rows"]) == ("loss", len(texts))
        assert task["ci_low"] < task["change"] < task["ci_high"]
    assert found["examples"][0]["input"] in OTHER
    assert "has no tokenizer files" in found["notes"][0]
    assert "got worse on 1 of 2" in (tmp_path / "page/README.md").read_text(encoding="utf-8")

    tokenizer, written = AutoTokenizer.from_pretrained(llama), found["completions"][0]
    ids = tokenizer(written["prompt"], return_tensors="pt")["input_ids"]
    greedy = AutoModelForCausalLM.from_pretrained(tuned).generate(ids, max_new_tokens=24)[0, ids.numel() :]
    assert written["after"] == tokenizer.decode(greedy, skip_special_tokens=True)
    shown = command_here("diff", llama, tuned, files[1]).stdout
    assert all(words in shown for words in ("perplexity", "bits a byte", "loss rose most", "How each model goes on"))


def test_before_is_scored_without_the_adapter(llama, tmp_path):
    run = trainer(
        llama,
        tmp_path,
        wrap=lambda net: get_peft_model(net, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")),
    )
    run.train()
    run.model.save_pretrained(adapter := tmp_path / "adapter")
    expected = [own_loss(net, llama, TUNED_ON) for net in (AutoModelForCausalLM.from_pretrained(llama), run.model)]
    assert expected[0] > expected[1] + 0.1
    rows = [{"text": text} for text in TUNED_ON]
    assert llp.diff(llama, adapter, rows).tasks[["before", "after"]].iloc[0].tolist() == pytest.approx(
        expected, rel=1e-4
    )
    assert llp.diff(adapter, llama, rows).tasks[["after", "before"]].iloc[0].tolist() == pytest.approx(
        expected, rel=1e-4
    )
    start = llp.run_study(DIALECTS[1], adapter, watch=llp.load_texts({"test": rows}), seeds=1).watched["loss"].iloc[0]
    assert start == pytest.approx(expected[1], rel=1e-4)

    shutil.copytree(llama, both := tmp_path / "both")
    shutil.copytree(adapter, both, dirs_exist_ok=True)
    config = json.loads((both / "adapter_config.json").read_text()) | {"base_model_name_or_path": str(both)}
    (both / "adapter_config.json").write_text(json.dumps(config))
    with pytest.raises(llp.UserError, match="would be scored with it attached"):
        llp.diff(both, adapter, rows)


@pytest.mark.parametrize(
    "targets", [["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"], ["q_proj"], ["v_proj"]], ids=str
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_on_tied_layers_or_with_a_new_token_scores_as_in_peft(llama, tmp_path, targets):
    net, tokenizer = AutoModelForCausalLM.from_pretrained(llama), AutoTokenizer.from_pretrained(llama)
    if targets == ["q_proj"]:
        tokenizer.add_special_tokens({"pad_token": "[PAD]"})
        net.resize_token_embeddings(len(tokenizer))
    torch.manual_seed(0)
    net = get_peft_model(
        net,
        LoraConfig(
            task_type="CAUSAL_LM",
            r=2,
            target_modules=targets,
            trainable_token_indices=[47, 50] if targets == ["v_proj"] else None,
            init_lora_weights=False,
        ),
    )
    net.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    found = llp.diff(llama, tmp_path, [{"text": text} for text in OTHER]).tasks["after"].item()
    assert found == pytest.approx(own_loss(net, llama, OTHER), rel=1e-4)


def test_adapters_of_other_kinds_are_refused(llama, tmp_path):
    kinds = {
        "not a sequence or image classifier": (AutoModelForSequenceClassification, LoraConfig(task_type="TOKEN_CLS")),
        "tunes a prompt": (AutoModelForCausalLM, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)),
    }
    rows = pd.DataFrame({"text": TUNED_ON[:8], "label": [0, 1] * 4})
    for message, (auto, config) in kinds.items():
        get_peft_model(auto.from_pretrained(llama), config).save_pretrained(folder := tmp_path / message)
        with pytest.raises(llp.UserError, match=message):
            llp.diff(folder, folder, rows)


def test_a_base_borrows_the_chat_template_and_a_folders_texts_name_their_files(llama, tmp_path):
    chat = [{"messages": [{"role": "user", "content": "w1"}, {"role": "assistant", "content": "w2"}]}]
    changes = llp.diff(tiny_language_model(tmp_path, chat=False), llama, chat)
    assert changes.tasks[["metric", "change"]].iloc[0].tolist() == ["loss", 0]
    assert "has no chat template" in changes.notes[0]
    (notes := tmp_path / "notes").mkdir()
    for k, text in enumerate(OTHER):
        (notes / f"{k}.md").write_text(text)
    (notes / "meta.json").write_text("{}")
    examples = llp.diff(llama, llama, notes).examples
    assert dict(zip(examples["input"], examples["file"], strict=True)) == {
        text: f"{k}.md" for k, text in enumerate(OTHER)
    }


def test_two_tokenizers_are_compared_in_bits_a_byte(llama, tmp_path):
    shutil.copytree(llama, other := tmp_path / "other")
    reader = json.loads((other / "tokenizer.json").read_text())
    reader["pre_tokenizer"] = {"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": False}
    vocabulary = reader["model"]["vocab"]
    for k, letter in enumerate("w 0123456789"):
        vocabulary[letter] = vocabulary.pop(f"w{k}")
    (other / "tokenizer.json").write_text(json.dumps(reader))
    changes = llp.diff(llama, other, [{"text": text} for text in OTHER])
    tokens, size = sum(len(text.split()) + 1 for text in OTHER), sum(map(len, OTHER))
    loss = own_loss(AutoModelForCausalLM.from_pretrained(llama), llama, OTHER)
    assert changes.tasks["metric"].item() == "bits_per_byte"
    assert changes.tasks["before"].item() == pytest.approx(loss * tokens / size / np.log(2), rel=1e-5)
    assert changes.texts["tokens_after"].sum() == size + len(OTHER)
    assert "different tokenizers" in repr(changes)


def test_the_interval_is_students_for_equal_texts_and_covers_for_unequal_ones():
    def tasks(rises, tokens):
        sizes = {f"{name}_{when}": tokens for name in ("tokens", "bytes") for when in ("before", "after")}
        texts = pd.DataFrame({"nats_before": 3.0 * tokens, "nats_after": (3 + rises) * tokens} | sizes)
        return set_scores("t", texts, "loss").main

    rng = np.random.default_rng(0)
    row = tasks(rises := rng.normal(size=20), np.full(20, 7))
    assert [row.ci_low, row.ci_high] == pytest.approx(stats.ttest_1samp(rises, 0).confidence_interval())
    rows = [tasks(rng.normal(0.5, 1, 60), rng.integers(2, 200, 60)) for _ in range(200)]
    assert 0.9 <= np.mean([row.ci_low < 0.5 < row.ci_high for row in rows]) <= 0.99


def test_mistakes(llama, bert, tmp_path):
    chats = write(
        tmp_path / "chats.jsonl",
        [{"messages": [{"role": "user", "content": "w1"}, {"role": "assistant", "content": "w2"}]}],
    )
    (tmp_path / "run/checkpoint-90").mkdir(parents=True)
    (tmp_path / "run/checkpoint-100").mkdir()
    for words, message in [
        ([*[tiny_language_model(tmp_path, chat=False)] * 2, chats], "has no chat template"),
        ([llama, llama, write(tmp_path / "empty.jsonl", [{"prompt": "w1", "completion": ""}])], "an empty completion"),
        ([llama, bert, chats], "is a causal language model and"),
        ([llama, tmp_path / "run", chats], "checkpoint-100"),
        ([llama, llama, chats, "--label", "x"], "label is not for language models"),
        ([tmp_path / "tiny-llama"] * 2, "You gave no texts to watch, and the default cannot be had"),
    ]:
        done = command_here("diff", *words)
        assert done.returncode == 2
        assert message in done.stderr


def test_without_texts_the_user_is_told_of_the_default(tmp_path, monkeypatch, caplog):
    llama = tiny_language_model(tmp_path, chat=False)
    (tmp_path / "wikitext2").mkdir()
    for split in ("train", "validation", "test"):
        lines = [" = A heading = \n", "", *(f" {' '.join([text] * 8)} . \n" for text in TUNED_ON[:5])]
        pd.DataFrame({"text": lines}).to_parquet(tmp_path / f"wikitext2/{split}.parquet")
    monkeypatch.setenv("LL_PRETRAIN_DATA", str(tmp_path))
    assert llp.diff(llama, llama).tasks[["name", "rows"]].iloc[0].tolist() == ["wikitext2", 5]
    assert "CC BY-SA" in caplog.text


def test_the_callback_logs_the_loss_and_leaves_no_trace(llama, tmp_path):
    callback, ends = llp.WatchCallback(write(tmp_path / "other.jsonl", OTHER), every=5), []
    for callbacks in ([], [callback]):
        (run := trainer(llama, tmp_path, callbacks)).train()
        ends.append(
            (run.model.state_dict(), [torch.rand(1).item(), np.random.rand(), random.random(), run.model.training])
        )
    assert identical(ends[0][0], ends[1][0])
    assert ends[0][1] == ends[1][1]
    history, expected = (
        callback.history,
        [own_loss(net, llama, OTHER) for net in (AutoModelForCausalLM.from_pretrained(llama), run.model)],
    )
    assert history["step"].tolist() == [0, 5, 10, 12]
    assert history["loss"].iloc[[0, -1]].tolist() == pytest.approx(expected, rel=1e-5)
    assert [entry["watch/other/rise"] for entry in run.state.log_history if "watch/other/rise" in entry] == history[
        "rise"
    ].tolist()


def test_the_callback_stops_at_its_limit_and_resumes_with_its_start(llama, tmp_path):
    file = write(tmp_path / "other.jsonl", OTHER)
    (
        run := trainer(
            llama, tmp_path, [callback := llp.WatchCallback(file, max_rise=0.5, every=1)], save_strategy="steps"
        )
    ).train()
    rises = callback.history["rise"]
    assert rises[:-1].max() <= 0.5 < rises.iloc[-1]
    assert run.state.global_step == len(rises) - 1 < 12
    assert "'other'" in callback.stopped
    trainer(llama, tmp_path, [again := llp.WatchCallback(file, every=1)]).train(resume_from_checkpoint=True)
    assert again.history["step"].tolist() == list(range(13))
    assert again.history["loss"][0] == callback.history["loss"][0]


def test_the_page_shows_its_limit_and_holds_no_more_of_the_texts_than_it_shows(llama, tuned, tmp_path):
    texts = [f"{'w41 w52 ' * 40}{number} secret {'w33 ' * 70}" for number in range(15)]
    for number, text in enumerate(texts):
        (folder := tmp_path / "notes" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number // 2}.md").write_text(text)
    (tmp_path / "notes/other.bin").write_text("not read")
    done = command_here(
        "diff", llama, tuned, tmp_path / "notes", "--max-drop", 0.01, "--out", page := tmp_path / "page"
    )
    assert done.returncode == 1 and "FAILED  max-drop 0.01" in done.stdout
    assert "| FAILED | max-drop 0.01 |" in (page / "README.md").read_text(encoding="utf-8")
    for file in page.iterdir():
        assert b"secret" not in file.read_bytes() and str(tmp_path.parent).encode() not in file.read_bytes(), file.name
    scores = pd.read_csv(page / "examples.csv")
    assert set(scores["file"]) == {f"{number % 2}/{number // 2}.md" for number in range(15)}


def test_nothing_to_score_and_limits_for_classifiers_are_errors(llama):
    for attempt in (lambda: llp.WatchCallback([]), lambda: llp.diff(llama, llama, [], max_drop=1)):
        with pytest.raises(llp.UserError, match="list of texts is empty"):
            attempt()
    with pytest.raises(llp.UserError, match="'class' is not for language models"):
        llp.diff(llama, llama, DIALECTS[0], limits={"class": 5})


def test_a_renamed_file_keeps_its_start_and_other_texts_do_not_take_it(llama, tmp_path):
    def run(callback, steps, resume=True):
        trainer(llama, tmp_path, [callback], save_strategy="steps", save_steps=2, max_steps=steps).train(resume or None)
        return callback.history

    first = run(llp.WatchCallback(write(tmp_path / "a.jsonl", OTHER), every=2), 2, resume=False)
    for steps, name in [(4, "b"), (6, "c")]:
        later = run(llp.WatchCallback(write(tmp_path / f"{name}.jsonl", OTHER), max_rise=100, every=2), steps)
        assert list(later["step"]) == list(range(0, steps + 1, 2)) and set(later["task"]) == {name}
        assert later["rise"].iloc[-1] == later["loss"].iloc[-1] - first["loss"][0]
    edited = write(tmp_path / "a.jsonl", OTHER[1:])
    with pytest.raises(llp.UserError, match="'a' are not those that this training watched"):
        run(llp.WatchCallback(edited, max_rise=100), 8)
    both = run(llp.WatchCallback([edited, tmp_path / "c.jsonl"], max_rise=100, every=2), 8)
    assert both.groupby("task")["step"].min().to_dict() == {"a": 6, "c": 0}


def test_a_great_rise_on_one_text_is_not_called_no_change(llama, tuned):
    assert repr(llp.diff(llama, tuned, [{"text": OTHER[0]}])).startswith("The model may have got worse. On ")
