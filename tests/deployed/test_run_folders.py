"""`diff BASE RUN_FOLDER`: what each checkpoint learned and lost, and which to ship."""

import json
import math
import shutil
import weakref
from pathlib import Path

import pandas as pd
import pytest
import torch
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from shared_kernel import command_here
from transformers import AutoModelForSequenceClassification, AutoTokenizer, set_seed
from trl import SFTConfig, SFTTrainer

import ll_pretrain as llp
from ll_pretrain.deployed.comparison import Check, GateFailed, Measure, SetScores, limits_table
from ll_pretrain.deployed.language_predictor import LanguagePredictor
from ll_pretrain.deployed.run_folders import Saved, saved_models
from ll_pretrain.deployed.shipping import Judged, RunComparison, learning_of
from ll_pretrain.models.generation import Speaker


def chat(question, answer):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


TASK = [chat(f"w{k} w{k + 1}", "w5 w6") for k in range(24)]
STEPS = [2, 4, 6, 8, 10]


def train(base, out, adapter=None, **settings):
    set_seed(0)
    usual = {"learning_rate": 0.01, "max_steps": 10, "save_steps": 2, "logging_steps": 1, "bf16": False}
    arguments = SFTConfig(out, use_cpu=True, report_to=[], disable_tqdm=True, **usual | settings)
    rows, held_out = Dataset.from_list(TASK[:16]), Dataset.from_list(TASK[16:])
    trainer = SFTTrainer(str(base), arguments, train_dataset=rows, eval_dataset=held_out, peft_config=adapter)
    trainer.train()
    return trainer


@pytest.fixture(scope="module")
def trained(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    train(llama, folder, eval_strategy="steps", eval_steps=2).save_model()
    return folder


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    file = tmp_path_factory.mktemp("rows") / "intents.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in TASK[16:]))
    return file


@pytest.fixture(scope="module")
def found(llama, trained, task):
    return llp.diff(llama, trained, task)


@pytest.fixture
def run(trained, tmp_path):
    """A copy to damage, without the final model."""
    for step in STEPS:
        shutil.copytree(trained / f"checkpoint-{step}", tmp_path / "run" / f"checkpoint-{step}")
    return tmp_path / "run"


def rises(found):
    return found.tasks.query("name != 'intents'")["change"].to_numpy()


def test_each_checkpoint_scores_as_it_does_alone(llama, trained, task, found):
    assert list(found.checkpoints["step"]) == STEPS and list(found.checkpoints["final"]) == [False] * 4 + [True]
    alone = pd.concat(llp.diff(llama, trained / "checkpoint-4", rows).tasks for rows in (task, None))
    own = found.tasks.query("checkpoint == 'checkpoint-4'")
    assert list(own["name"]) == list(alone["name"])
    assert own[list(Measure._fields)].to_numpy() == pytest.approx(alone[list(Measure._fields)].to_numpy(), abs=1e-5)
    assert "max-drop 0.2 by default" in found.rule and "best loss on 'intents'" in found.rule


def test_the_base_is_loaded_once_and_alone_and_no_checkpoint_writes(llama, trained, task, monkeypatch):
    built, nets, writers = [], [], set()
    build, write = LanguagePredictor._build, Speaker.continued

    def counted(model):
        assert all(net() is None for net in nets)
        net = build(model)
        built.append(Path(model.source).name)
        nets.append(weakref.ref(net))
        return net

    def noticed(*arguments, **settings):
        writers.add(built[-1])
        return write(*arguments, **settings)

    monkeypatch.setattr(LanguagePredictor, "_build", counted)
    monkeypatch.setattr(Speaker, "continued", noticed)
    llp.diff(llama, trained, task)
    assert built == [llama.name, *(f"checkpoint-{step}" for step in STEPS[:-1]), "run"]
    assert writers == {llama.name}


def test_the_last_within_the_limit_is_shipped_and_none_is_status_1(llama, run, task, found, tmp_path):
    assert list(rises(found)) == sorted(rises(found)) and rises(found)[0] > 0
    limit = rises(found)[1:3].mean()
    done = command_here("diff", llama, run, task, "--max-drop", limit, "--json", "--out", page := tmp_path / "page")
    content = json.loads(done.stdout)
    assert (done.returncode, content["ship"]) == (0, str(run / "checkpoint-4"))
    assert [entry["passes"] for entry in content["checkpoints"]] == [True, True, False, False, False]
    assert "**Ship checkpoint-4.**" in (page / "README.md").read_text(encoding="utf-8").replace("\\", "")
    assert list(pd.read_csv(page / "checkpoints.csv")["ship"]) == [False, True, False, False, False]
    assert all(str(tmp_path).encode() not in file.read_bytes() for file in page.iterdir())
    done = command_here("diff", llama, run, "--max-drop", 0)
    assert done.returncode == 1 and "\n\nNo checkpoint passes." in done.stdout and "validation loss" in done.stdout


def test_a_gate_never_passes_a_folder_whose_own_model_fails(llama, trained, run, task, found):
    with pytest.raises(GateFailed, match=r"Ship checkpoint-4\. The final model, at the top of the folder, fails"):
        llp.diff(llama, trained, task, max_drop=rises(found)[1:3].mean())
    assert llp.diff(llama, trained, task, max_drop=100).ship == trained
    only = llp.diff(llama, trained, task, final=True)
    assert only.tasks["after"].item() == pytest.approx(found.checkpoints["learned"].iloc[-1])
    with pytest.raises(llp.UserError, match=r"no final model at its top\. Its last checkpoint is .*checkpoint-10"):
        llp.diff(llama, run, final=True)


def test_a_short_training_is_one_model_and_shows_its_answers(llama, tmp_path):
    train(llama, tmp_path, save_steps=500).save_model()
    assert [folder.name for folder in tmp_path.glob("checkpoint-*")] == ["checkpoint-10"]
    done = command_here("diff", llama, tmp_path, "--max-drop", 0)
    assert done.returncode == 1 and "ll-pretrain repair" in done.stderr
    assert ["Before", "|", "After"] in [line.split() for line in done.stdout.splitlines()]


def test_a_run_that_fails_names_the_way_to_its_answers_and_to_repair(llama, run, task):
    with pytest.raises(GateFailed) as failure:
        llp.diff(llama, run, task, max_drop=0)
    assert any("own folder" in note and "ll-pretrain repair" in note for note in failure.value.changes.notes)
    assert "ll-pretrain repair" not in str(llp.diff(llama, run, task, max_drop=100).notes)


def test_questions_keep_their_default_limit_beside_the_users_max_drop(llama, run):
    quiz = [{"question": f"w{k}", "choices": ["w5", "w6"], "answer": "A"} for k in range(4)]
    for step in STEPS[1:]:
        shutil.rmtree(run / f"checkpoint-{step}")
    with pytest.raises(GateFailed) as failure:
        llp.diff(llama, run, quiz, max_drop=0)
    assert failure.value.changes.allowed == {"accuracy": 5, "max-drop": 0}
    assert "max-drop" in repr(failure.value.changes).splitlines()[2].partition("FAILED: ")[2]


def test_the_logged_losses_are_the_trainers(run):
    log = json.loads((run / "checkpoint-10/trainer_state.json").read_text())["log_history"]
    (run / "checkpoint-4/trainer_state.json").write_text('{"log_history": [{"st')
    models = saved_models(run)
    assert [model.validation_loss for model in models] == [entry["eval_loss"] for entry in log if "eval_loss" in entry]
    assert [model.training_loss for model in models] == [entry["loss"] for entry in log if "loss" in entry][1::2]


def test_adapters_with_only_a_training_loss(llama, tmp_path):
    train(llama, tmp_path, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"), max_steps=4)
    found = llp.diff(llama, tmp_path, max_drop=100)
    assert found.ship == tmp_path / "checkpoint-4" and "only the training loss" in found.rule
    assert rises(found)[0] == pytest.approx(llp.diff(llama, tmp_path / "checkpoint-2").tasks["change"].item(), abs=1e-5)


def test_unusable_checkpoints_are_left_out_and_one_without_a_tokenizer_is_not(llama, run, task, found):
    weights = run / "checkpoint-10/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    (run / "checkpoint-12").mkdir()
    diverged = run / "checkpoint-8/model.safetensors"
    save_file({name: math.nan * tensor for name, tensor in load_file(diverged).items()}, diverged)
    for file in [*(run / "checkpoint-2").glob("tokenizer*"), run / "checkpoint-2/chat_template.jinja"]:
        file.unlink()
    left = llp.diff(llama, run, task)
    assert list(rises(left)) == pytest.approx(list(rises(found)[:3]))
    assert [note.split()[0] for note in left.notes if "left out" in note] == [f"checkpoint-{k}" for k in (8, 10, 12)]
    for step in STEPS:
        shutil.rmtree(run / f"checkpoint-{step}")
    with pytest.raises(llp.UserError, match=r"No checkpoint of the run can be scored.*checkpoint-12"):
        llp.diff(llama, run)
    (run / "checkpoint-12").rmdir()
    done = command_here("diff", llama, run)
    assert done.returncode == 2 and "has no checkpoint either" in done.stderr


def test_the_base_is_scored_again_for_a_checkpoint_with_another_template(llama, tmp_path, task):
    for step in (1, 2):
        shutil.copytree(llama, tmp_path / f"checkpoint-{step}")
    template = tmp_path / "checkpoint-2/chat_template.jinja"
    template.write_text("w9 w9 " + template.read_text())
    assert list(llp.diff(llama, tmp_path, task).tasks["change"]) == pytest.approx([0] * 4, abs=1e-6)


def test_a_run_of_classifiers(bert, tmp_path):
    """Each model gives one label to every row, so its accuracy is that label's share."""
    for name, answer in {"base": 0, "run/checkpoint-1": 1, "run/checkpoint-2": 2}.items():
        net = AutoModelForSequenceClassification.from_pretrained(bert, id2label=dict(enumerate("abc")))
        net.classifier.bias.data = 100 * torch.eye(3)[answer]
        net.save_pretrained(tmp_path / name)
    AutoTokenizer.from_pretrained(bert).save_pretrained(tmp_path / "base")
    rows = pd.DataFrame(
        {"text": [f"w{k % 10} w{k // 10}" for k in range(60)], "label": list("a" * 5 + "b" * 35 + "c" * 20)}
    )
    found = llp.diff(tmp_path / "base", tmp_path / "run", rows, limits={"class": 100})
    assert list(found.checkpoints["learned"]) == pytest.approx([35 / 60, 20 / 60])
    assert found.ship == tmp_path / "run/checkpoint-1"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=5), st.booleans())
def test_what_is_shipped_passes_and_none_that_passes_has_learned_more(checkpoints, has_task_rows):
    models = []
    for step, (loss, passes) in enumerate(checkpoints):
        limits = limits_table([Check("max-drop", 1, "task", 0, "", "" if passes else "It fell.")])
        scores = SetScores("task", "loss", 1, Measure(7, loss, loss - 7))
        models.append(Judged(Saved(str(step), Path(str(step)), step, loss), [scores], limits))
    ship = RunComparison(models, learning_of(models, [0] if has_task_rows else []), {}).ship
    passing = [loss for loss, passes in checkpoints if passes]
    assert checkpoints[int(ship.name)] == (min(passing), True) if passing else ship is None


def test_a_short_training_with_a_file_is_still_watched_on_its_own_answers(llama, task, tmp_path):
    train(llama, tmp_path / "out", save_steps=500).save_model()
    with pytest.raises(GateFailed) as failure:
        llp.diff(llama, tmp_path / "out", task, max_drop=0)
    assert "own answers" in failure.value.changes.to_json()
