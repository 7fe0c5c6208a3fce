"""What a study does when it is told nothing, and what it refuses."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import DIALECTS, IMAGES, ROOT, TEXTS, image_study, language_study, text_study

import ll_pretrain as llp
from ll_pretrain.core.digests import digest
from ll_pretrain.core.environment import machine_memory
from ll_pretrain.data.task import Split
from ll_pretrain.models.devices import find_device
from ll_pretrain.store.stages import Store
from ll_pretrain.studies.estimate import dry_run
from ll_pretrain.studies.plan import Study
from ll_pretrain.studies.suggestions import by_rate
from ll_pretrain.studies.watching import read_watched
from ll_pretrain.testing.models import tiny_cnn
from ll_pretrain.testing.tasks import own_labels, toy_texts, toy_vectors


def test_a_bare_ewc_scales_itself_and_is_not_served_the_stages_of_strength_100():
    fixed, scaled = image_study(method=llp.EWC(100)), image_study(method="ewc(strength=auto)")
    bare = image_study(method="ewc")
    assert (fixed.trained, scaled.trained, bare.trained) == (3, 2, 0)
    assert list(bare.scores["loss"]) == list(scaled.scores["loss"]) != list(fixed.scores["loss"])
    assert [results.runs["method"].item() for results in (bare, fixed)] == ["ewc", "ewc(strength=100)"]


@pytest.mark.parametrize(
    ("method", "settings", "label"),
    [(llp.EWC(100), {}, "ewc"), (llp.EWC(rows=5), {"strength": "auto", "rows": 5}, "ewc(strength=auto, rows=5)")],
)
def test_ewc_keeps_the_keys_and_run_ids_that_it_was_released_with(method, settings, label):
    (run,) = Study(IMAGES[:2], tiny_cnn, method=method, seeds=1).runs
    names = {"benchmark": "custom", "model": "tiny_cnn", "init": "pretrained", "method": label}
    assert run.arm.method_identity == digest(["ewc", settings])
    assert run.description["run"] == "r" + digest([run.last.key, names, "patterns 0 > patterns 1"])[:11]


@pytest.mark.parametrize(
    ("given", "most"),
    [
        ({"method": "ranpac(features=30000)"}, "15,000"),
        ({"method": "kl(samples=1000000000)"}, "10,000"),
        ({"method": "self-replay(samples=10001)"}, "10,000"),
        ({"model": "cnn(width=1000000000)"}, "4,096"),
        ({"model": "lstm(layers=1000000)"}, "32"),
        ({"model": "cnn(embedding=1000000000)"}, "4,096"),
        ({"model": "cnn(kernels=(2, 1000000))"}, "100"),
        ({"model": "mlp(width=1000000)"}, "8,192"),
        ({"lora": 10**9}, "1,024"),
        ({"epochs": 10**12}, "100,000"),
        ({"tasks": IMAGES[0], "model": tiny_cnn, "image_size": 10**6}, "2,048"),
    ],
)
def test_a_size_past_its_limit_is_refused_before_any_work(given, most):
    with pytest.raises(llp.UserError, match=f"at most {most}, not"):
        llp.run_study(**{"tasks": TEXTS[0], "model": "cnn"} | given)


def test_a_language_model_is_not_asked_for_endless_texts_by_ewc(llama):
    with pytest.raises(llp.UserError, match="EWC's rows can be at most 10,000"):
        language_study(llama, method=llp.EWC(rows=10**9))


def test_ranpac_is_refused_where_its_sums_would_not_fit(monkeypatch):
    monkeypatch.setattr("ll_pretrain.methods.ranpac.machine_memory", lambda: 4e9)
    with pytest.raises(llp.UserError, match=r"needs about 5\.4 GB of memory, and there are 4\.0"):
        llp.run_study(toy_vectors(0), "mlp", method="ranpac(features=15000)")


def test_a_shell_s_cap_counts_as_the_machine_s_memory(monkeypatch):
    monkeypatch.setattr("psutil.Process.rlimit", lambda *_: (10**8, -1), raising=False)
    assert machine_memory() == 10**8


@pytest.mark.parametrize("heads", ["per-task", "growing"])
def test_a_dry_run_from_a_saved_model_times_each_task_on_its_own_head(heads, bert, tmp_path):
    text_study(bert, own_labels(TEXTS[0]), heads=heads).save_model(tmp_path / "saved")
    wider = [own_labels(toy_texts(k, classes=4 + k)) for k in (1, 2)]
    study = Study(wider, tmp_path / "saved", heads=heads, seeds=1)
    assert "Stages: 2 to train" in dry_run(study.runs, Store(), find_device())


def test_watched_rows_that_are_trained_on_are_left_out(llama):
    learned, other = DIALECTS[:2]
    inputs = np.concatenate([learned.train.inputs[:3], other.test.inputs[3:]])
    mixed = replace(other, test=replace(other.test, inputs=inputs))
    clean = replace(other, test=other.test[3:])
    found, right = (language_study(llama, [learned], watch=[task]) for task in (mixed, clean))
    assert list(found.watched["loss"]) == list(right.watched["loss"])
    assert "3 rows of 'dialect 1' are also trained on, so they are not watched." in found.notes


def test_a_watched_text_that_differs_from_a_trained_one_only_by_case_and_spacing_is_left_out():
    learned = TEXTS[0]
    shouted = np.array([text.upper().replace(" ", "  ") for text in learned.train.inputs[:5]], dtype=object)
    test = Split(
        inputs=np.concatenate([shouted, TEXTS[1].test.inputs]),
        targets=np.concatenate([learned.train.targets[:5], TEXTS[1].test.targets]),
        rows=np.arange(5 + len(TEXTS[1].test)),
    )
    (watched,) = read_watched([replace(TEXTS[1], labels=learned.labels, test=test)], [learned])
    assert list(watched.test.inputs) == list(TEXTS[1].test.inputs)


def test_a_watched_task_may_have_the_learned_texts_under_its_own_labels(bert, tmp_path):
    old = own_labels(TEXTS[0])
    text_study(bert, old).save_model(tmp_path / "saved")
    new = own_labels(replace(TEXTS[1], train=old.test))
    assert not text_study(tmp_path / "saved", new, watch=[old]).notes
    with pytest.raises(llp.UserError, match=r"Every row of 'keywords 0'.* is also trained on"):
        text_study(tmp_path / "saved", replace(old, name="again", train=old.test), watch=[old])


def test_replay_with_nothing_to_rehearse_is_refused(bert, tmp_path):
    text_study(bert, TEXTS[0]).save_model(tmp_path / "saved")
    with pytest.raises(llp.UserError, match="would be plain fine-tuning"):
        text_study(tmp_path / "saved", TEXTS[1], method="er")


@pytest.mark.parametrize("method", ["lwf", "ewc"])
def test_a_model_of_format_1_is_protected_in_a_study(method):
    folder = ROOT / "tests/fixtures/format-1"
    new = own_labels(replace(llp.load_tasks(folder / "b.csv")[0], name="new"))
    results = text_study(folder / "model", new, method=["finetune", method], epochs=3)
    assert results.trained == 2 and results.scores["loss"].nunique() == 2


def test_frozen_and_lora_candidates_get_a_higher_chosen_rate_but_never_another_given_one():
    grids = by_rate({"lr": 1e-4}, {"freeze": [False, True], "lora": [None, 8]})
    assert [(grid["freeze"], grid["lora"], grid["lr"]) for grid in grids] == [
        (False, None, 1e-4),
        (False, 8, 1e-3),
        (True, None, 1e-3),
    ]
    assert by_rate({"lr": 1e-3}, {"lora": 8})[0]["lr"] == 3e-3
    assert by_rate({}, {"freeze": True, "lr": 1})[0]["lr"] == 1
