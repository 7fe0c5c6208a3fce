import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import torch
from helpers import IMAGE_SETTINGS, IMAGES, ROOT, image_study, text_study
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import ll_pretrain as llp
from ll_pretrain.core.digests import digest
from ll_pretrain.store import files
from ll_pretrain.store.eviction import evict, lease
from ll_pretrain.store.stages import Record, Store
from ll_pretrain.studies.plan import Study
from ll_pretrain.testing.models import tiny_cnn


def same_scores(a, b):
    return a.scores.equals(b.scores)


def test_a_finished_study_trains_nothing_and_a_new_seed_costs_one_seed():
    first, again, grown = image_study(seeds=2), image_study(seeds=2), image_study(seeds=3)
    assert (first.trained, again.trained, grown.trained) == (6, 0, 3)
    assert same_scores(first, again)


def test_orders_and_methods_share_their_stages():
    assert image_study(IMAGES, orders="all").trained == 64
    assert image_study(seeds=[7], method=["finetune", "ewc", "er"]).trained == 1 + 3 * 2


def test_nothing_that_ran_before_matters(tmp_path):
    grid = image_study(seeds=2, init=["random", "pretrained"], method=["ewc", "er"])
    alone = image_study(seeds=[2], method="er", store=tmp_path / "other")
    assert same_scores(grid.select(seed=2, init="pretrained", method="er"), alone)


VICTIM = """
import os, signal, sys
from helpers import text_study
from ll_pretrain.studies import schedule
from ll_pretrain.training.learner import Learner

schedule.SNAPSHOT_SECONDS = float(sys.argv[3])
step, calls = Learner.step, []
def fatal(*arguments):
    calls.append(1)
    if len(calls) == 8 + 6:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(*arguments)
Learner.step = fatal
text_study(sys.argv[1], method=sys.argv[2], epochs=2)
"""


@pytest.mark.parametrize(("method", "snapshot_seconds"), [("er", 300), ("ewc", 0)])
def test_a_study_killed_in_mid_task_resumes_exactly(bert, tmp_path, method, snapshot_seconds, monkeypatch):
    victim = subprocess.run([sys.executable, "-c", VICTIM, bert, method, str(snapshot_seconds)], cwd=ROOT / "tests")
    assert victim.returncode == -signal.SIGKILL
    from ll_pretrain.training.learner import Learner

    step, calls = Learner.step, []
    monkeypatch.setattr(Learner, "step", lambda *arguments: calls.append(1) or step(*arguments))
    resumed = text_study(bert, method=method, epochs=2)
    assert (resumed.trained, len(calls)) == (2, 16 if snapshot_seconds else 16 - 5)
    assert same_scores(resumed, text_study(bert, method=method, epochs=2, store=tmp_path / "unbroken"))
    assert not list(Store().folder.rglob("snapshot*"))


@pytest.mark.parametrize("settings", [{"method": "er"}, {"optimizer": "adam", "patience": 1}, {"momentum": 0.9}])
def test_an_interrupt_at_any_step_resumes_exactly(tmp_path, monkeypatch, settings):
    from ll_pretrain.studies import schedule

    settings = settings | {"epochs": 3, "reset_optimizer": False}
    unbroken, save = image_study(**settings, store=tmp_path / "unbroken"), Store.put_snapshot
    saved = set()

    def save_and_stop(store, key, parent, tensors):
        save(store, key, parent, tensors)
        if (moment := (key, tensors["counters"].numpy().tobytes())) not in saved:
            saved.add(moment)
            raise KeyboardInterrupt

    monkeypatch.setattr(schedule, "SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(Store, "put_snapshot", save_and_stop)
    while True:
        try:
            resumed = image_study(**settings)
            break
        except KeyboardInterrupt:
            continue
    assert len(saved) > 15
    assert same_scores(resumed, unbroken)


def test_changed_rows_are_trained_again_but_a_new_name_is_not():
    image_study()
    pixels = IMAGES[1].train.inputs.copy()
    pixels[0, 0, 0, 0] ^= 1
    edited = replace(IMAGES[1], train=replace(IMAGES[1].train, inputs=pixels))
    assert image_study([IMAGES[0], edited, IMAGES[2]]).trained == 2
    assert image_study([IMAGES[0], replace(IMAGES[1], name="renamed"), IMAGES[2]]).trained == 0


def test_a_checkpoint_edited_in_place_is_trained_again(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    text_study(folder)
    weights = {name: w * 1.01 for name, w in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert text_study(folder).trained == 3


CELL = """
import ll_pretrain as llp
SCALE = {scale}
class Damped(llp.Method):
    def loss(self, context, batch):
        return SCALE * super().loss(context, batch) {body}
"""


def test_a_method_edited_in_its_cell_is_trained_again():
    def trained(scale, body):
        exec(CELL.format(scale=scale, body=body), namespace := {"__name__": "__main__"})
        return image_study(method=namespace["Damped"]()).trained

    assert [trained(1, "/ 2"), trained(1, "/ 2"), trained(1, "/ 3"), trained(2, "/ 3")] == [3, 0, 3, 3]


def test_code_that_cannot_be_fingerprinted_is_not_cached_and_says_so():
    rows = (row for row in ())

    class Opaque(llp.Method):
        def after_task(self, context):
            list(rows)

    first, second = image_study(method=Opaque()), image_study(method=Opaque())
    assert (first.trained, second.trained) == (3, 3)
    assert "cannot be fingerprinted" in second.notes[0]


CHOICES = {
    "seeds": [[1], [2]],
    "init": ["pretrained", "shuffled"],
    "method": ["finetune", "ewc", "ewc(rows=5)", "er"],
    "heads": ["per-task", "shared"],
    "orders": [[0, 1], [1, 0], [0, 2]],
    "lr": [0.1, 0.2],
    "epochs": [1, 2],
    "precision": ["fp32", "bf16"],
    "freeze": [False, True],
}


@given(st.fixed_dictionaries({name: st.sampled_from(v) for name, v in CHOICES.items()}), st.sampled_from(list(CHOICES)))
def test_every_setting_is_in_the_key(settings, name):
    def key(value):
        return Study(IMAGES, tiny_cnn, **IMAGE_SETTINGS | settings | {name: value}).runs[0].last.key

    keys = [key(value) for value in CHOICES[name]]
    assert len(set(keys)) == len(keys)
    assert key(settings[name]) in keys


@given(st.dictionaries(st.text(), st.integers() | st.text()))
def test_a_digest_ignores_the_order_of_keys(settings):
    assert digest(settings) == digest(dict(reversed(settings.items()))) != digest([settings])


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"7" + data[-8:]])
@pytest.mark.parametrize("name", ["weights.safetensors", "predictions.safetensors", "record.json"])
def test_a_damaged_file_is_trained_again_and_never_gives_a_wrong_number(tmp_path, name, damage):
    path = Store().path(image_study(IMAGES[:2]).stages["key"][1], name)
    path.write_bytes(damage(path.read_bytes()))
    results = image_study()
    assert results.trained == 2
    assert same_scores(results, image_study(store=tmp_path / "clean"))


def test_a_full_disk_gives_advice_and_loses_nothing(monkeypatch):
    image_study(IMAGES[:2])

    def full(path):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "put", lambda store, key, *_: files.write_json(store.path(key, "record.json"), {}))
        patch.setattr(files, "digest", lambda content: full(content) if not content else digest(content))
        with pytest.raises(llp.UserError, match=r"No space left.*--prune"):
            image_study()
    assert not list(Store().folder.rglob("*.tmp"))
    assert image_study().trained == 1


def test_with_no_room_for_weights_scores_stay_and_weights_are_retrained(monkeypatch, tmp_path):
    monkeypatch.setenv("LL_PRETRAIN_STORE_GB", "0")
    assert image_study(orders="all").trained == 15
    assert not list(Store().folder.rglob("weights*"))
    assert image_study(orders="all").trained == 0
    longer = image_study(IMAGES)
    assert longer.trained == 4
    assert same_scores(longer, image_study(IMAGES, store=tmp_path / "clean"))


def test_eviction_takes_the_least_recently_used_and_never_one_in_use():
    keys, store = list(image_study().stages["key"]), Store()
    for age, key in enumerate(keys):
        os.utime(store.path(key, "weights.safetensors"), (age, age))
    with lease(store) as protect:
        protect(keys[:1])
        evict(store, 2.5 * store.path(keys[2], "weights.safetensors").stat().st_size)
    assert [store.has_weights(key) for key in keys] == [True, False, True]


def test_a_retrain_that_differs_supersedes_its_descendants():
    keys, store = list(image_study().stages["key"]), Store()
    first, second = store.record(keys[0]), store.record(keys[1])
    store.commit(keys[0], Record(**vars(first) | {"weights_digest": "from another machine"}))
    store.commit(keys[1], Record(**vars(second) | {"parent_digest": "from another machine"}))
    evict(store, 0)
    results = image_study(orders=[[0, 1, 2], [0, 2, 1]])
    assert results.trained == 4
    assert "supersede" in results.notes[0]
    assert store.record(keys[1]).parent_digest == first.weights_digest


def test_a_store_of_a_later_format_is_refused():
    image_study()
    (Store().folder / "store.json").write_text(json.dumps({"format": files.FORMAT + 1}))
    with pytest.raises(llp.UserError, match="Upgrade"):
        image_study()


def test_the_store_holds_only_safetensors_and_json():
    image_study(method="ewc", optimizer="adam", reset_optimizer=False)
    paths = list((Store().folder / "stages").glob("*/*"))
    assert {path.suffix for path in paths} == {".json", ".safetensors"}
    assert all(isinstance(t, torch.Tensor) for p in paths if p.suffix != ".json" for t in load_file(p).values())


def test_saved_tables_have_the_documented_columns(tmp_path):
    image_study(seeds=2).save(tmp_path)
    scores, summary = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("scores", "summary"))
    names = "run benchmark model init method seed order stage trained_task eval_task split metric score loss"
    assert set(names.split()) <= set(scores)
    assert len(scores) == 2 * 6
    by_seed = [
        llp.lifelong_metrics(s.pivot(index="stage", columns="eval_task", values="score"))
        for _, s in scores.groupby("seed")
    ]
    assert summary["forgetting"].item() == pytest.approx(pd.DataFrame(by_seed)["forgetting"].mean())
    assert summary["accuracy_sd"].item() == pytest.approx(pd.DataFrame(by_seed)["accuracy"].std())


@pytest.mark.parametrize(
    "body", ["return SCALE() * super().loss(c, b)", "import mine; return mine.scale() * super().loss(c, b)"]
)
def test_an_edit_to_a_module_that_a_method_uses_is_trained_again(tmp_path, monkeypatch, body):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text("from deeper import scale")
    cell = "from ll_pretrain import Method\nfrom mine import scale as SCALE\n"
    cell += f"class M(Method):\n  def loss(self, c, b): {body}"

    def trained(scale):
        (tmp_path / "deeper.py").write_text(f"def scale(): return {scale}")
        for name in ("mine", "deeper"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        exec(cell, namespace := {"__name__": "__main__"})
        return image_study(method=namespace["M"]()).trained

    assert [trained(1), trained(1), trained(2)] == [3, 0, 3]
