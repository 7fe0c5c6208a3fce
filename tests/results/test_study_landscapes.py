"""The landscape's tools on a study's checkpoints, for every kind of model."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import IMAGES, TEXTS, image_study, stored, text_study

import ll_pretrain as llp
from ll_pretrain.landscape.surface import Surface
from ll_pretrain.models.words.elmo_files import tiny_elmo
from ll_pretrain.store.eviction import evict
from ll_pretrain.store.stages import Store
from ll_pretrain.studies import schedule
from ll_pretrain.testing.models import tiny_cnn, tiny_transformer

STUDIES = {
    "resnet": lambda _: image_study(model="resnet10t", init="random", image_size=16, lr=0.01),
    "replay": lambda _: image_study(method="er"),
    "shared head": lambda _: image_study(heads="shared"),
    "bert": lambda folder: text_study(tiny_transformer(folder)),
    "distilbert": lambda folder: text_study(tiny_transformer(folder, "distilbert")),
    "electra": lambda folder: text_study(tiny_transformer(folder, "electra")),
    "cnn": lambda _: text_study(llp.WordCNN(width=8, masked=False, pooling="average", colliding_ids=True)),
    "lstm": lambda _: text_study(llp.WordLSTM(width=8, frozen=True)),
    "bilstm": lambda _: text_study(llp.WordLSTM(width=8, layers=2, bidirectional=True, dropout=0.5)),
    "frozen elmo": lambda folder: text_study(llp.WordCNN(embedding=f"elmo:{tiny_elmo(folder)}", frozen=True)),
    "tuned elmo": lambda folder: text_study(llp.WordCNN(embedding=f"elmo:{tiny_elmo(folder)}")),
}


def losses(results, position):
    return list(results.scores.query("eval_position == @position")["loss"])


@pytest.mark.parametrize("kind", STUDIES)
def test_every_tool_agrees_with_the_stored_losses(kind, tmp_path):
    results = STUDIES[kind](tmp_path)
    landscapes, first = results.landscapes(rows=None), losses(results, 1)
    paths = landscapes.interpolation([1, 2], points=2)
    expected = [first[0], first[1], first[0], first[2], *losses(results, 2)]
    assert list(paths["loss"]) == pytest.approx(expected, rel=1e-4)
    assert list(landscapes.contours(points=2)["loss"][:3]) == pytest.approx(first, rel=1e-4)
    sharp = landscapes.sharpness(1, epsilon=1e-3, dimensions=5, iterations=1).iloc[0]
    assert sharp["loss"] == pytest.approx(first[0], rel=1e-4)
    assert sharp["sharpness"] > 0
    curved = landscapes.curvature(iterations=3).iloc[0]
    assert curved["rise"] == pytest.approx(first[1] - first[0], abs=1e-4)
    assert curved["eigenvalue"] > 0


@pytest.mark.parametrize("kind", ["distilbert", "lstm", "bilstm"])
def test_the_hessian_is_the_change_in_the_gradient(kind, tmp_path, monkeypatch):
    checked, product = [], Surface.hessian_times

    def against_differences(surface, w, v):
        ahead, behind = (surface.loss_and_gradient(replace(w, x=w.x + h * v))[1] for h in (0.01, -0.01))
        found = product(surface, w, v)
        checked.append((found - (ahead - behind) / 0.02).norm() / found.norm())
        return found

    monkeypatch.setattr(Surface, "hessian_times", against_differences)
    STUDIES[kind](tmp_path).landscapes().curvature(3, iterations=2)
    assert len(checked) == 2
    assert max(checked) < 0.02


def test_distances_are_those_of_the_stored_weights_and_any_task_can_be_drawn():
    results = image_study(IMAGES)
    w1, w2 = stored(results, 1), stored(results, 2)
    trained = [name for name in w1 if name.endswith(("weight", "bias"))]
    distance = torch.cat([(w2[name] - w1[name]).flatten() for name in trained]).norm().item()
    assert results.landscapes().interpolation(to=2, points=2)["distance"].iloc[-1] == pytest.approx(distance)
    earlier, later = (results.landscapes().contours(2, task=task, points=2) for task in (1, 4))
    assert list(earlier["loss"][:3]) == pytest.approx(losses(results, 1)[1:], rel=1e-4)
    assert later["loss"][2] == pytest.approx(losses(results, 4)[0], rel=1e-4)
    assert set(later["eval_task"]) == {IMAGES[3].name}


def everything(results, **options):
    found = results.landscapes(**options)
    return [
        found.interpolation(points=3),
        found.contours(points=2),
        found.sharpness(dimensions=5),
        found.curvature([1, 3]),
    ]


def test_a_rerun_computes_nothing_and_needs_no_weights(monkeypatch):
    first = everything(image_study())
    evict(Store(), 0)
    monkeypatch.setattr(Surface, "__init__", None)
    monkeypatch.setattr(schedule, "train_stage", None)
    for a, b in zip(first, everything(image_study()), strict=True):
        pd.testing.assert_frame_equal(a, b, check_exact=True)


def test_the_cache_tells_settings_apart():
    results = image_study()
    variants = [
        results.landscapes().interpolation(points=3),
        results.landscapes(rows=6).interpolation(points=3),
        results.landscapes(split="validation").interpolation(points=3),
        results.landscapes().interpolation(points=3, statistics="fixed"),
        image_study(method="er").landscapes().interpolation(points=3),
    ]
    assert len({table["loss"][1] for table in variants}) == len(variants)


@pytest.mark.parametrize("harm", ["evicted", "damaged", "deleted"])
def test_lost_weights_are_trained_again(harm, tmp_path):
    expected = image_study(store=tmp_path / "other").landscapes().interpolation(points=3)
    results = image_study()
    for path in Store().folder.glob("stages/*/weights.safetensors"):
        path.write_bytes(b"junk") if harm == "damaged" else path.unlink()
    if harm == "deleted":
        shutil.rmtree(Store().folder)
    pd.testing.assert_frame_equal(results.landscapes().interpolation(points=3), expected, check_exact=True)


def test_a_store_that_is_a_little_too_small_costs_one_run_and_not_all(monkeypatch):
    results, train, trained = image_study(seeds=4), schedule.train_stage, []
    budget = 0.9 * sum(path.stat().st_size for path in Store().folder.glob("stages/*/weights.safetensors"))
    monkeypatch.setenv("LL_PRETRAIN_STORE_GB", str(budget / 1e9))
    evict(Store(), budget)
    monkeypatch.setattr(schedule, "train_stage", lambda stage, *rest: trained.append(stage.seed) or train(stage, *rest))
    assert list(results.landscapes().interpolation(points=2)["seed"].unique()) == [1, 2, 3, 4]
    assert set(trained) == {1}


def test_weights_that_come_back_different_are_announced_and_all_of_one_lineage(monkeypatch, caplog):
    results, train = image_study(), schedule.train_stage

    def on_other_hardware(stage, *arguments):
        return train(replace(stage, arm=replace(stage.arm, recipe=replace(stage.arm.recipe, lr=0.11))), *arguments)

    evict(Store(), 0)
    monkeypatch.setattr(schedule, "train_stage", on_other_hardware)
    path = results.landscapes().interpolation(points=2)
    assert "came out differently" in caplog.text
    assert list(path["loss"][[0, 1, 3]]) == pytest.approx(losses(image_study(), 1), rel=1e-4)


def test_a_frozen_encoder_has_a_curved_head_but_no_plane():
    results = image_study(freeze=True)
    before = stored(results, 1)
    assert results.landscapes().curvature().iloc[0][["distance", "rise"]].tolist() == [0, 0]
    with pytest.raises(llp.UserError, match="one line"):
        results.landscapes().contours()
    assert set((results + image_study()).landscapes().contours(points=2)["freeze"]) == {False}
    torch.testing.assert_close(stored(results, 1), before, rtol=0, atol=0)


def test_failed_runs_are_announced(caplog):
    results = image_study(lr=[0.1, 1e30])
    assert set(results.landscapes().interpolation(points=2)["lr"]) == {0.1}
    assert "1 failed runs" in caplog.text
    with pytest.raises(llp.UserError, match="Every run failed"):
        results.select(lr=1e30).landscapes().sharpness()


def test_mistakes_get_a_clear_error():
    results = text_study("cnn", [replace(task, validation=task.validation[:0]) for task in TEXTS[:2]])
    for call, message in [
        (lambda: results.landscapes().contours(), "needs 3 tasks"),
        (lambda: results.landscapes().interpolation(2), "needs 3 tasks"),
        (lambda: results.landscapes().interpolation(to=[2, 5]), "no later than 2"),
        (lambda: results.landscapes().sharpness(0), "at least 1"),
        (lambda: results.landscapes(split="validation").curvature(), "no validation rows"),
        (lambda: results.landscapes(rows=0), "rows must be"),
    ]:
        with pytest.raises(llp.UserError, match=message):
            call()


def test_figures_share_levels_keep_the_papers_colours_and_show_names_as_text():
    tasks = [replace(task, name=f"$x_$ {k}") for k, task in enumerate(IMAGES[:3])]
    tables = everything(image_study(tasks, tiny_cnn, init=["pretrained", "random"]))
    paths, planes, *_ = figures = [llp.plot_landscape(table) for table in tables]
    for figure in figures:
        figure.savefig(io.BytesIO())
    assert np.array_equal(*(ax.collections[0].levels for ax in planes.axes[:2]))
    colours = {line.get_label(): line.get_color() for line in paths.axes[0].lines}
    assert (np.argmax(colours["pre-trained"]), np.argmax(colours["random start"])) == (2, 0)


def test_tables_of_other_splits_and_statistics_are_kept_and_drawn_apart():
    results = image_study(lr=0.3)
    for split, statistics in [("test", "moving"), ("test", "fixed"), ("train", "moving"), ("test", "moving")]:
        results.landscapes(split=split).interpolation(to=2, points=2, statistics=statistics)
    table = results.measured_landscapes["interpolation"]
    assert table.value_counts(["split", "statistics"]).tolist() == [2 * len(results.runs)] * 3
    labels = {line.get_label() for line in llp.plot_landscape(table).axes[0].lines}
    assert labels == {"test, moving", "test, fixed", "train, moving"}


def test_a_landscape_measured_on_each_arm_is_described_by_the_axes_of_the_whole():
    results = image_study(sam=[None, 0.05])
    for rho in (None, 0.05):
        results.select(sam=rho).landscapes().interpolation(to=2, points=2)
    assert len(llp.plot_landscape(results.measured_landscapes["interpolation"]).axes[0].lines) == 2
