"""Language models in the loop, the store and the results; and tasks that are only watched."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from helpers import DIALECTS, IMAGES, TEXTS, identical, image_study, language_study, stored, text_study
from safetensors.torch import load_file
from shared_kernel import command_here
from transformers import AutoModelForCausalLM

import ll_pretrain as llp
from ll_pretrain.models import causal
from ll_pretrain.models.resolver import find_language_model
from ll_pretrain.reports.claims import ends_higher, forgets_less
from ll_pretrain.store.eviction import evict
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.models import tiny_language_model
from ll_pretrain.testing.tasks import toy_language

GENERAL, NEW = toy_language(10, rows=400, held=40), toy_language(11, rows=120, held=40)
EMBEDDING, HEAD = "encoder.net.model.embed_tokens.weight", "encoder.net.lm_head.weight"


@pytest.fixture(scope="module")
def fluent(llama, tmp_path_factory):
    """A model that has something to lose."""
    folder = tmp_path_factory.mktemp("fluent")
    language_study(llama, GENERAL, epochs=3, store=folder / "store").save_model(folder / "model")
    return folder / "model"


def test_every_remedy_keeps_more_than_fine_tuning(fluent):
    remedies = [
        "kl(samples=64)",
        "self-replay(samples=64)",
        "average",
        "ewc(strength=auto, rows=16)",
        "l2sp(strength=0.5)",
    ]
    results = language_study(fluent, NEW, method=["finetune", *remedies], epochs=2, watch=GENERAL)
    plain, *others = results.summary()["watched_forgetting"]
    assert plain > 1
    assert max(others) < 0.9 * plain
    assert results.runs["loss"].max() < results.before.query("learned")["loss"].min() - 0.3


def test_lower_is_better_everywhere(fluent, tmp_path):
    results = language_study(fluent, [GENERAL, NEW], method=["finetune", "er"], seeds=2)
    plain, replay = (results.select(method=name) for name in ("finetune", "er"))
    S, run = next(iter(plain.matrices().values())), plain.runs.iloc[0]
    assert run[["loss", "forgetting", "learning_loss"]].tolist() == pytest.approx(
        [S[1].mean(), S[1, 0] - S[0, 0], S.trace() / 2]
    )
    assert run["forgetting"] == -run["backward_transfer"] > 0.5
    assert set(results.best("method").runs["method"]) == {"er"}
    assert forgets_less("", "", replay, plain).effect > 0 < ends_higher("", "", replay, plain).effect
    assert "nats" in repr(plain.difference(replay))
    assert all(word in repr(results) for word in ("perplexity", "bits a byte"))
    assert r"replay & $\mathbf{" in results.to_latex("loss")
    results.save(tmp_path / "tables")
    assert repr(llp.load_results(tmp_path / "tables")) == repr(results)
    assert all(results.plot(kind).axes for kind in ("curves", "matrices", "metrics"))
    ends = plain.landscapes(None).interpolation(points=2).query("seed == 1")["loss"]
    assert list(ends) == pytest.approx(S[:, 0], rel=1e-4)
    with pytest.raises(llp.UserError, match="cannot be in one table"):
        results + image_study()


def test_the_watched_scores_are_those_of_diff(fluent, tmp_path):
    results = language_study(fluent, NEW, watch=GENERAL, lora=2)
    results.save_model(tmp_path / "tuned")
    row = llp.diff(fluent, tmp_path / "tuned", GENERAL).tasks.iloc[0]
    assert results.watched["stage"].tolist() == [0, 1]
    assert results.watched["loss"].tolist() == pytest.approx([row.before, row.after], rel=1e-4)
    assert results.runs["watched_forgetting"].item() == pytest.approx(row.change, rel=1e-3)
    assert row.change > 0.05


def test_watching_trains_nothing_and_outlives_the_weights(llama, tmp_path):
    plain, watched = language_study(llama), language_study(llama, watch=DIALECTS[2:])
    assert watched.trained == 0
    pd.testing.assert_frame_equal(watched.scores, plain.scores)
    evict(Store(), 0)
    pd.testing.assert_frame_equal(language_study(llama, watch=DIALECTS[2:]).watched, watched.watched)
    assert not any(map(Store().has_weights, plain.stages["key"]))
    watched.save(tmp_path / "tables")
    assert llp.load_results(tmp_path / "tables").watched["loss"].tolist() == pytest.approx(
        watched.watched["loss"].tolist()
    )
    assert watched.plot("trade-off").axes
    with pytest.raises(llp.UserError, match="watched nothing"):
        plain.plot("trade-off")


def test_a_watched_file_may_be_tiny_and_share_a_name(llama, tmp_path):
    (file := tmp_path / "dialect 0.txt").write_text("w1 w2 w3")
    results = language_study(llama, method=["finetune", "er"], watch=file)
    assert set(results.watched["eval_task"]) == {"dialect 0 (watched)"}
    assert results.best("method").summary(split="validation")["watched_forgetting"].isna().all()


def test_a_saved_classifier_is_watched_through_its_head(bert, tmp_path):
    first = text_study(bert, TEXTS[:1], epochs=6)
    first.save_model(tmp_path / "first")
    later = text_study(tmp_path / "first", TEXTS[1:3], watch=TEXTS[0], heads="per-task", lr=0.03)
    later.save_model(tmp_path / "later")
    row = llp.diff(tmp_path / "first", tmp_path / "later", TEXTS[0]).tasks.iloc[0]
    assert later.watched["loss"].iloc[0] == pytest.approx(first.scores["loss"].item(), rel=1e-5)
    assert later.watched["score"].iloc[[0, 2]].tolist() == [row.before, row.after]
    assert later.runs["watched_forgetting"].item() == pytest.approx(-row.change)
    assert "watched forgetting" in repr(later)


def test_a_shared_head_is_watched_once_it_exists():
    twin = replace(
        IMAGES[0],
        name="twin",
        labels=IMAGES[0].labels[::-1],
        test=replace(IMAGES[0].test, targets=1 - IMAGES[0].test.targets),
    )
    results = image_study(heads="shared", watch=twin)
    own = results.scores.query("eval_position == 1")
    assert results.watched[["stage", "score"]].to_numpy().tolist() == own[["stage", "score"]].to_numpy().tolist()
    with pytest.raises(llp.UserError, match="Several heads"):
        image_study(watch=twin)
    with pytest.raises(llp.UserError, match="No head knows"):
        image_study(watch=replace(twin, labels=("a", "b")))


def test_tied_embeddings_are_shuffled_averaged_and_saved_as_one(llama, tmp_path):
    start = load_file(llama / "model.safetensors")["model.embed_tokens.weight"]
    shuffled = find_language_model(llama).build("shuffled", 1, 16).net
    assert shuffled.lm_head.weight is shuffled.model.embed_tokens.weight
    assert not torch.equal(shuffled.lm_head.weight, start)
    assert torch.equal(shuffled.lm_head.weight.flatten().sort().values, start.flatten().sort().values)

    plain = stored(language_study(llama, DIALECTS[0]), 1)
    mixed = stored(results := language_study(llama, DIALECTS[0], method="average(share=0.25)"), 1)
    assert torch.equal(mixed[EMBEDDING], mixed[HEAD])
    assert torch.allclose(mixed[HEAD], 0.25 * start + 0.75 * plain[HEAD], atol=1e-6)

    results.save_model(tmp_path / "model")
    net = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert net.lm_head.weight is net.model.embed_tokens.weight
    assert identical({f"encoder.net.{name}": w for name, w in net.state_dict().items()}, mixed)


@pytest.mark.parametrize("kind", ["gpt2", "gemma2"])
def test_lora_and_sam_train_and_leave_the_embeddings(kind, tmp_path):
    model = tiny_language_model(tmp_path, kind)
    tasks = [toy_language(k, rows=8, held=4, known=6) for k in range(2)]
    methods = ["kl(samples=2, length=6)", "ewc(rows=2)"]
    results = language_study(model, tasks, lora=2, sam=0.05, method=methods, batch_size=2, epochs=2, patience=1)
    assert results.runs["learning_loss"].max() < results.before["loss"].mean() - 0.02
    results.save_model(tmp_path / "merged")
    old, new = (load_file(folder / "model.safetensors") for folder in (model, tmp_path / "merged"))
    moved = [name for name in old if not torch.equal(old[name], new[name])]
    assert old.keys() == new.keys()
    assert moved
    assert all(".attn." in name or "_attn." in name or ".mlp." in name for name in moved)


def test_a_long_text_is_all_trained_on(llama):
    (task,) = llp.load_texts({"train": [{"text": " ".join(["w1"] * 150)}], "test": [{"text": "w1 w1"}]})
    assert language_study(llama, task, max_length=16, batch_size=1).stages["steps"].item() == 11


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "lwf"}, "lwf is not for language models. Choose from 'finetune'"),
        ({"method": "ncm"}, "not for language models"),
        ({"method": "average", "lora": 2}, "does not go with lora"),
        ({"method": "ewc(fisher=exact)"}, "empirical"),
        ({"freeze": True}, "has no heads"),
        ({"heads": "growing"}, "has no heads"),
        ({"max_length": 100}, "between 4 and 64"),
        ({"watch": DIALECTS[0]}, "not also learned"),
        ({"watch": TEXTS[0]}, "from load_texts"),
        ({"tasks": [DIALECTS[0], TEXTS[0]]}, "cannot read"),
        ({"tasks": TEXTS[0]}, "load_texts"),
    ],
    ids=str,
)
def test_a_mistake_is_named_before_training(llama, settings, message):
    with pytest.raises(llp.UserError, match=message):
        language_study(llama, **settings)
    assert not list(Store().folder.glob("stages/*"))


def test_the_wrong_kind_of_model(bert):
    with pytest.raises(llp.UserError, match="not a causal language model"):
        language_study(bert)
    with pytest.raises(llp.UserError, match="kl is not for classifiers"):
        text_study(bert, method="kl")


def test_a_model_that_is_too_large_is_refused_from_its_config_alone(llama, tmp_path, monkeypatch):
    """The sizes are Llama 2 7B's, which has 6,738,415,616 weights."""
    shutil.copytree(llama, big := tmp_path / "big", ignore=shutil.ignore_patterns("*.safetensors"))
    sizes = {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "vocab_size": 32000,
        "head_dim": 128,
    }
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 32, "tie_word_embeddings": False}
    (big / "config.json").write_text(json.dumps(json.loads((big / "config.json").read_text()) | sizes))
    monkeypatch.setattr(causal, "machine_memory", lambda: 16e9)
    assert find_language_model(big).weights == 6_738_415_616
    with pytest.raises(llp.UserError, match=r"6.74 billion weights.*188.7 GB.*has 16.0"):
        language_study(big)
    with pytest.raises(llp.UserError, match=r"27\.0 GB"):
        llp.diff(llama, big, DIALECTS[0])


def write(task, path):
    path.write_text("\n".join(line for split in task.splits.values() for line in split.inputs))
    return path


def test_compare_recommends_saves_and_redraws(fluent, tmp_path):
    new, general = write(NEW, tmp_path / "new.jsonl"), write(GENERAL, tmp_path / "<b>general.jsonl")
    out = tmp_path / "out"
    words = ["--model", fluent, "--watch", general, "--lr", 0.01, "--seeds", 2, "--epochs", 2, "--out", out]
    methods = ["--method", "finetune", "--method", "kl(samples=32, length=12)"]
    done = command_here("compare", new, *words, *methods, "--save-model", tmp_path / "best")
    assert done.returncode == 0, done.stderr
    page = (out / "README.md").read_text(encoding="utf-8")
    assert "**It forgets.**" in page
    assert "The best trade is **KL penalty**" in page
    assert "<b>general" not in (out / "report.html").read_text(encoding="utf-8")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "best")
    assert command_here("render", out).returncode == 0
    assert (out / "README.md").read_text(encoding="utf-8") == page
    done = command_here("compare", new, *words, "--label", "x")
    assert (done.returncode, done.stderr.strip()) == (2, "Error: --label is not for a language model.")


def test_compare_watches_for_a_classifier_too(tmp_path):
    for k, task in enumerate(TEXTS[:3]):
        pd.DataFrame({"text": task.train.inputs, "label": task.train.targets}).to_csv(
            tmp_path / f"t{k}.csv", index=False
        )
    words = ["--model", "cnn(width=4)", "--method", "finetune", "--heads", "shared", "--seeds", 1]
    words += ["--out", tmp_path / "out"]
    done = command_here("compare", tmp_path / "t0.csv", tmp_path / "t1.csv", "--watch", tmp_path / "t2.csv", *words)
    assert done.returncode == 0, done.stderr
    assert "| on t2 |" in (tmp_path / "out/README.md").read_text(encoding="utf-8")
    assert llp.load_results(tmp_path / "out").watched["stage"].tolist() == [1, 2]
