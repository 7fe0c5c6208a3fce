"""`repair` and `learn` on a tiny chat model, judged by what Transformers generates from the saved folders."""

import json
import shutil

import pytest
from helpers import DIALECTS, contents
from tiny_assistant import assistant, general_rows, right, ruined, task_rows

import ll_pretrain as llp
from ll_pretrain.cli.main import main
from ll_pretrain.deployed.comparison import GateFailed
from ll_pretrain.deployed.coursework import read_coursework
from ll_pretrain.models import causal
from ll_pretrain.testing.models import tiny_language_model

GENERAL, TRAIN, UNSEEN = general_rows(40, seed=1), task_rows(128), task_rows(40, seed=1)
FAST = {"lr": 0.01, "batch_size": 8}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return assistant(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    return ruined(base, tmp_path_factory.mktemp("tuned"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def status(*words):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    return stop.value.code


def test_a_repair_gives_the_answers_back_and_keeps_the_task(base, tuned, out, tmp_path, capsys):
    assert right(base, GENERAL) > 0.9 > 0.2 > right(tuned, GENERAL)
    before, rows = contents(tuned), written(tmp_path / "train.jsonl", TRAIN)
    assert not status("repair", base, tuned, rows, "--out", out, "-p", "lr", 0.01, "-p", "batch_size", 8)
    assert right(out, GENERAL) > 0.8 and right(out, UNSEEN) > 0.9
    assert contents(tuned) == before
    assert "give --check" in " ".join(capsys.readouterr().out.split())
    assert status("repair", base, tuned, rows, "--out", out) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_an_adapter_stays_an_adapter(base, out, tmp_path):
    pytest.importorskip("peft")
    adapter = ruined(base, tmp_path / "adapter", lora=True)
    result = llp.repair(base, adapter, TRAIN, out, check=UNSEEN, **FAST)
    assert not (out / "config.json").exists()
    assert (out / "adapter_config.json").read_bytes() == (adapter / "adapter_config.json").read_bytes()
    assert right(out, GENERAL) > right(adapter, GENERAL) + 0.5
    assert result.tasks["match_after"][0] == pytest.approx(right(out, UNSEEN))
    assert result.tasks["match_before"][0] == pytest.approx(right(adapter, UNSEEN))


def test_a_repair_that_does_not_help_writes_nothing(base, tuned, out, monkeypatch):
    monkeypatch.setattr("ll_pretrain.deployed.repair.SHARES", ())
    with pytest.raises(GateFailed, match="did not help"):
        llp.repair(base, tuned, TRAIN, out, steps=1, lr=1e-6)
    assert not out.exists()
    assert not llp.repair(base, tuned, TRAIN, out, steps=1, lr=1e-6, enforce=False).limits["held"].all()
    assert (out / "model.safetensors").exists()


def test_a_repair_that_loses_the_task_writes_nothing(base, tuned, out):
    with pytest.raises(GateFailed, match="lost some of the task"):
        llp.repair(base, tuned, TRAIN, out, steps=2, lr=0.5)
    assert not out.exists()


def test_a_larger_file_costs_a_repair_no_more_tokenising(base, tuned, out, monkeypatch):
    counts = []
    windows_of = causal.windows_of

    def counting(tokenizer, lines, *sizes):
        counts.append(len(lines))
        return windows_of(tokenizer, lines, *sizes)

    monkeypatch.setattr(causal, "windows_of", counting)
    llp.repair(base, tuned, task_rows(3000), out, steps=2, enforce=False)
    assert 0 < max(counts) <= 65


def test_a_pair_that_cannot_be_repaired_is_refused(base, tuned, llama, bert, out, tmp_path, monkeypatch):
    copy = shutil.copytree(base, tmp_path / "copy")
    retokenised = shutil.copytree(tuned, tmp_path / "retokenised")
    (retokenised / "tokenizer.json").write_text((tuned / "tokenizer.json").read_text().replace('"w59"', '"other"'))
    cases = [
        (base, base, "the same model"),
        (base, copy, "nothing to repair"),
        (tuned, base, "Give the base first"),
        (llama, tuned, "different architectures"),
        (base, retokenised, "different tokenizers"),
        (bert, tuned, "for causal language models"),
    ]
    for old, new, words in cases:
        with pytest.raises(llp.UserError, match=words):
            llp.repair(old, new, TRAIN, out)
    with pytest.raises(llp.UserError, match="too few"):
        llp.repair(base, tuned, TRAIN[:10], out)
    with pytest.raises(llp.UserError, match="not among the training rows"):
        llp.repair(base, tuned, TRAIN, out, check=TRAIN[:20])
    with pytest.raises(llp.UserError, match="a folder outside them"):
        llp.repair(base, tuned, TRAIN, tuned / "repaired", overwrite=True)
    monkeypatch.setattr(causal, "machine_memory", lambda: 1000)
    with pytest.raises(llp.UserError, match="GB of memory"):
        llp.repair(base, tuned, TRAIN, out)
    assert not out.exists()


def test_learn_learns_and_keeps_so_that_there_is_nothing_to_repair(base, out, tmp_path, monkeypatch):
    rows = written(tmp_path / "train.jsonl", TRAIN)
    assert not status("learn", base, rows, "--out", out, "-p", "lr", 0.005, "--limit", "new=80")
    assert right(out, GENERAL) > 0.8 and right(out, UNSEEN) > 0.9
    monkeypatch.setattr("ll_pretrain.deployed.repair.LEAST_RISE", 0.2)
    with pytest.raises(llp.UserError, match="lost nothing"):
        llp.repair(base, out, TRAIN, tmp_path / "repaired")


def test_learn_saves_no_model_that_is_ruined_or_has_learned_nothing(base, out):
    with pytest.raises(GateFailed, match=r"got worse by more than 0\.2"):
        llp.learn(base, TRAIN, out, method="finetune", **FAST)
    with pytest.raises(GateFailed, match="was not learned"):
        llp.learn(base, TRAIN, out, method="finetune", lr=1e-30, epochs=1)
    with pytest.raises(llp.UserError, match="is for classifiers"):
        llp.learn(base, TRAIN, out, keep_rows=3)
    assert not out.exists()


def test_learn_rehearses_the_rows_to_keep_of_a_plain_model_through_lora(tmp_path):
    pytest.importorskip("peft")
    plain = tiny_language_model(tmp_path, chat=False)
    settings = {"method": "kl(samples=8, length=4)", "lora": 4, "epochs": 3} | FAST
    kept = llp.learn(plain, DIALECTS[0], tmp_path / "kept", keep=DIALECTS[1], **settings).tasks
    llp.learn(plain, DIALECTS[0], tmp_path / "alone", **settings)
    gap = llp.diff(tmp_path / "alone", tmp_path / "kept", [DIALECTS[1]]).tasks
    assert gap["change"].item() < 0
    assert kept["after"][1] == pytest.approx(gap["after"].item(), abs=1e-4)


def test_no_row_that_judges_is_trained_on():
    work = read_coursework([TRAIN, TRAIN[:64] + task_rows(64, seed=2)], None, None, 0.2, {"names": ["a", "b"]})
    assert all(len(task.test) and not set(task.test.inputs) & set(work.task.train.inputs) for task in work.new)


def test_a_task_that_was_split_already_keeps_its_test_rows():
    (task,) = llp.load_texts(TRAIN)
    work = read_coursework(task, None, None, 0.1, {})
    assert set(work.new[0].test.inputs) == set(task.test.inputs)
