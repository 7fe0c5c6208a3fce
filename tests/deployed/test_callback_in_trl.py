"""`WatchCallback` in TRL's `SFTTrainer`."""

import pytest
import torch
from datasets import Dataset
from helpers import identical
from peft import LoraConfig, PrefixTuningConfig, PromptTuningConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback, set_seed
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK
from trl import SFTConfig, SFTTrainer

import ll_pretrain as llp
from ll_pretrain.testing.models import tiny_language_model

TUNED_ON = [{"prompt": f"w{k} w{k + 1}", "completion": f" w{k + 2}"} for k in range(16)]
WATCHED = [{"prompt": "w41 w52", "completion": " w33 w47"}]


def trainer(base, out, callbacks=(), adapter=None, **settings):
    set_seed(0)
    usual = {"learning_rate": 0.02, "max_steps": 4, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
    usual["bf16"] = False
    if isinstance(adapter, PrefixTuningConfig):  # which PEFT cannot combine with TRL's default
        usual["gradient_checkpointing"] = False
    arguments = SFTConfig(out, use_cpu=True, **usual | settings)
    rows = Dataset.from_list(TUNED_ON)
    return SFTTrainer(str(base), arguments, train_dataset=rows, callbacks=list(callbacks), peft_config=adapter)


def own_loss(net, base):
    """The loss of the watched row, as Transformers and PEFT compute it."""
    words = ["<start>", "w41", "w52", "w33", "w47", "<end>"]
    ids = torch.tensor([AutoTokenizer.from_pretrained(base).convert_tokens_to_ids(words)])
    labels = ids.masked_fill(torch.arange(6) < 3, -100)
    return net.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels).loss.item()


ADAPTERS = {
    "none": lambda: None,
    "lora": lambda: LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", lora_dropout=0.2),
    "prompt": lambda: PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
    "prefix": lambda: PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4),
}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_rise_counts_from_the_base_model_and_training_is_as_without_it(llama, tmp_path, adapter):
    callback, weights = llp.WatchCallback(WATCHED, every=2), []
    for callbacks in ([], [callback]):
        run = trainer(llama, tmp_path, callbacks, ADAPTERS[adapter]())
        run.train()
        weights.append(run.model.state_dict())
    assert identical(*weights)
    expected = [own_loss(net, llama) for net in (AutoModelForCausalLM.from_pretrained(llama), run.model)]
    assert callback.history["step"].tolist() == [0, 2, 4]
    assert callback.history["loss"].iloc[[0, -1]].tolist() == pytest.approx(expected, rel=1e-5)


def test_the_start_under_a_prompt_has_the_trainers_precision(llama, tmp_path):
    starts = []
    for adapter in ("none", "prompt"):
        callback = llp.WatchCallback(WATCHED)
        trainer(llama, tmp_path, [callback], ADAPTERS[adapter](), bf16=True, max_steps=1).train()
        starts.append(callback.history["loss"][0])
    assert starts[0] == starts[1]


class Tracker(TrainerCallback):
    """Like TensorBoard's, it is set up when training begins, and writes each line at once."""

    def on_train_begin(self, args, state, control, **given):
        self.lines = []

    def on_log(self, args, state, control, logs, **given):
        self.lines += [(state.global_step, value) for key, value in logs.items() if key.endswith("/rise")]


@pytest.mark.parametrize("added_later", [False, True])
def test_trackers_get_every_score(llama, tmp_path, monkeypatch, added_later):
    monkeypatch.setitem(INTEGRATION_TO_CALLBACK, "tensorboard", Tracker)
    callback = llp.WatchCallback(WATCHED, every=2)
    run = trainer(llama, tmp_path, [] if added_later else [callback], report_to=["tensorboard"])
    if added_later:
        run.add_callback(callback)
    run.train()
    assert run.pop_callback(Tracker).lines == list(zip([0, 2, 4], callback.history["rise"], strict=True))


def test_it_stops_at_its_limit_and_scores_the_end_when_another_stops(llama, tmp_path):
    run = trainer(llama, tmp_path, [callback := llp.WatchCallback(WATCHED, max_rise=0.3, every=1)], max_steps=50)
    run.train()
    assert callback.stopped and run.state.global_step == callback.history["step"].max() < 50

    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **given):
            control.should_training_stop = state.global_step == 3

    trainer(llama, tmp_path, [Stop(), callback := llp.WatchCallback(WATCHED, every=2)]).train()
    assert callback.history["step"].tolist() == [0, 2, 3]


def test_a_long_chat_is_watched_whole_unless_it_is_cut_and_counted(tmp_path, caplog):
    model = tiny_language_model(tmp_path, max_position_embeddings=1024)
    chats = [{"messages": [{"role": "user", "content": "w1 w2 " * 350}, {"role": "assistant", "content": "w3"}]}]
    trainer(model, tmp_path / "run", [callback := llp.WatchCallback(chats)], max_steps=1).train()
    assert callback.history["loss"][0] == pytest.approx(llp.diff(model, model, chats).tasks["before"].item(), rel=1e-5)
    assert "read in parts" not in caplog.text
    trainer(model, tmp_path / "run", [llp.WatchCallback(chats, max_length=64)], max_steps=1).train()
    assert "read in parts" in caplog.text
