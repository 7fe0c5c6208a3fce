"""`WatchCallback` leaves the last weights within its limit, watches a chat model's own answers, and takes questions."""

import json

import pytest
from datasets import Dataset
from helpers import identical
from peft import LoraConfig, PromptTuningConfig
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

import ll_pretrain as llp
from ll_pretrain.deployed import losses
from ll_pretrain.deployed.run_folders import saved_models

TUNED_ON = Dataset.from_list([{"prompt": f"w{k} w{k + 1}", "completion": " w5 w6"} for k in range(16)])
WATCHED = [{"prompt": "w41 w52", "completion": " w33 w47"}]


class Copies(TrainerCallback):
    """The model's weights at the start of each step, by the number of steps that they have had."""

    def __init__(self):
        self.weights = {}

    def on_step_begin(self, args, state, control, model, **given):
        self.weights[state.global_step] = {name: value.clone() for name, value in model.state_dict().items()}


def trained(base, out, callbacks, adapter=None, resume=None, **settings):
    set_seed(0)
    usual = {"learning_rate": 0.01, "max_steps": 6, "lr_scheduler_type": "constant", "bf16": False}
    arguments = SFTConfig(out, use_cpu=True, report_to=[], disable_tqdm=True, **usual | settings)
    data = {"train_dataset": TUNED_ON, "eval_dataset": TUNED_ON}
    trainer = SFTTrainer(str(base), arguments, callbacks=callbacks, peft_config=adapter, **data)
    trainer.train(resume)
    return trainer


def limit_after(step, base, out, adapter=None):
    """A limit on the default set that holds up to this step, and not at the next."""
    trained(base, out, [callback := llp.WatchCallback(every=1)], adapter, save_strategy="no")
    rises = callback.history["rise"]
    assert rises.is_monotonic_increasing
    return rises[step : step + 2].mean()


@pytest.fixture(scope="module")
def limit(llama, tmp_path_factory):
    return limit_after(3, llama, tmp_path_factory.mktemp("free"))


@pytest.fixture(autouse=True)
def without_wikipedia(monkeypatch):
    monkeypatch.setattr(losses, "general_text", lambda *_: pytest.fail("A chat model needs no download."))


@pytest.mark.parametrize("max_steps", [6, 4], ids=["early", "at the last step"])
def test_the_model_and_its_checkpoint_have_the_last_weights_within_the_limit(llama, tmp_path, limit, max_steps):
    callback, copies = llp.WatchCallback(max_rise=limit, every=2), Copies()
    run = trained(llama, tmp_path, [callback, copies], max_steps=max_steps)
    assert run.state.global_step == 4 and "the weights of step 2 again" in callback.stopped
    assert identical(run.model.state_dict(), copies.weights[2])
    assert identical(AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-4").state_dict(), copies.weights[2])
    assert [model.step for model in saved_models(tmp_path)] == [2]
    found = llp.diff(llama, tmp_path / "checkpoint-4", max_drop=limit).tasks
    assert found["name"].item() == "own answers"
    assert found["change"].item() == pytest.approx(callback.history["rise"][1], abs=1e-4)


def test_an_adapter_goes_back_and_only_its_own_weights_are_copied(llama, tmp_path):
    def lora():
        return LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")

    class Sizes(TrainerCallback):
        def on_step_end(self, args, state, control, **given):
            self.kept = set(callback._training.guard._weights)

    callback = llp.WatchCallback(max_rise=limit_after(2, llama, tmp_path, lora()), every=1)
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    run = trained(llama, tmp_path, [callback, copies := Copies(), sizes := Sizes()], lora(), **best)
    assert identical(run.model.state_dict(), copies.weights[2])
    assert identical(*(load_file(tmp_path / f"checkpoint-{step}/adapter_model.safetensors") for step in (2, 3)))
    assert sizes.kept == {name for name in copies.weights[0] if "lora" in name}


@pytest.mark.parametrize(("every", "left"), [(6, 0), (3, 3)])
def test_a_best_checkpoint_past_the_limit_is_not_left_in_the_model(llama, tmp_path, limit, every, left):
    callback, copies = llp.WatchCallback(max_rise=limit, every=every), Copies()
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}
    run = trained(llama, tmp_path, [callback, copies], **best)
    assert run.state.best_global_step == 5 and "best checkpoint" in callback.stopped
    assert identical(run.model.state_dict(), copies.weights[left])
    assert ("have learned nothing" in callback.stopped) == (left == 0)


def test_the_end_is_checked_when_another_stops_after_an_epoch(llama, tmp_path, limit):
    class Stop(TrainerCallback):
        def on_epoch_end(self, args, state, control, **given):
            control.should_training_stop = state.global_step == 4

    callbacks = [llp.WatchCallback(max_rise=limit, every=3), Stop(), copies := Copies()]
    assert identical(trained(llama, tmp_path, callbacks).model.state_dict(), copies.weights[3])


def test_a_resumed_training_is_watched_on_the_bases_answers(llama, tmp_path, limit):
    trained(llama, tmp_path / "first", [whole := llp.WatchCallback(every=1)], save_steps=1)
    start = tmp_path / "first/checkpoint-3"  # the base is nowhere in reach of this training
    run = trained(start, tmp_path / "second", [again := llp.WatchCallback(max_rise=limit, every=1)], resume=str(start))
    assert list(again.history["loss"]) == pytest.approx(list(whole.history["loss"][:5]), abs=1e-5)
    assert identical(run.model.state_dict(), AutoModelForCausalLM.from_pretrained(start).state_dict())
    late = str(tmp_path / "first/checkpoint-5")
    trained(llama, tmp_path / "third", [again := llp.WatchCallback(max_rise=limit)], resume=late)
    assert "No weights were within it" in again.stopped


def test_a_learned_prompt_is_watched_on_the_answers_of_the_model_without_it(llama, tmp_path):
    starts = []
    for adapter in (None, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)):
        trained(llama, tmp_path, [callback := llp.WatchCallback()], adapter, max_steps=1, save_strategy="no")
        starts.append(callback.history["loss"][0])
    assert starts[0] == pytest.approx(starts[1])


def test_the_default_leaves_no_trace(llama, tmp_path):
    runs = [trained(llama, tmp_path, callbacks, max_steps=2) for callbacks in ([], [llp.WatchCallback(max_rise=99)])]
    assert identical(*(run.model.state_dict() for run in runs))


def test_questions_are_watched_and_limited_in_points(llama, tmp_path):
    """The training teaches the model to say w5, which is never the right choice."""
    rows = [{"question": f"w{k} w{k + 1}", "choices": ["w5", f"w{k + 30}"], "answer": "B"} for k in range(20)]
    (quiz := tmp_path / "quiz.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    callback = llp.WatchCallback(quiz, max_drop=10, every=1)
    run = trained(llama, tmp_path, [callback], max_steps=30)
    history = callback.history
    assert set(history["task"]) == {"quiz"} and history["drop"][:-1].max() <= 10 + 1e-9 < history["drop"].iloc[-1]
    assert run.state.log_history[0]["watch/quiz/accuracy"] == history["accuracy"][0]
    found = llp.diff(llama, tmp_path / f"checkpoint-{run.state.global_step}", quiz).tasks
    assert [found["before"].item(), found["after"].item()] == pytest.approx(list(history["accuracy"].iloc[[0, -2]]))
    for watch, limits in [(quiz, {"max_rise": 1}), (WATCHED, {"max_drop": 1}), (None, {"max_drop": 1})]:
        with pytest.raises(llp.UserError, match=f"{next(iter(limits))} limits"):
            llp.WatchCallback(watch, **limits)
