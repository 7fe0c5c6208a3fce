"""A third objective, which the package knows nothing of, runs through studies and results.

All that it takes is the first part of this file. A test here fails if some other module assumes classes or nats.
"""

import re
from dataclasses import dataclass, replace
from importlib import import_module

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import IMAGES, ROOT, TEXTS, image_study, text_study

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.data.task import Split
from ll_pretrain.models.classifier import HeadedNetwork
from ll_pretrain.objectives.base import Objective, objective_of, register_objective
from ll_pretrain.objectives.units import SPREAD, Units
from ll_pretrain.reports.report import tasks_table, unlearned_in_words
from ll_pretrain.results.rows import row_parts
from ll_pretrain.store.stages import Store


@dataclass(frozen=True, eq=False, repr=False)
class Quantities(llp.Task):
    """Each of its labels names a column of the targets."""

    metric: str = "mse"

    def check_targets(self):
        if not all(np.isfinite(split.targets).all() for split in self.splits.values()):
            raise llp.UserError(f"Task {self.name!r} has targets that are not numbers.")


class Regressor(HeadedNetwork):
    def row_losses(self, outputs, targets):
        return (outputs - targets).square().mean(1)


@register_objective
class Regression(Objective):
    name = "quantities"
    models = "regressors"
    reader = "load_quantities"
    network = Regressor
    metrics = ("mse",)
    units = Units(
        "mse",
        "learning_mse",
        "units²",
        "units²",
        "squared error",
        f"Squared error: {SPREAD}",
        digits=3,
        extras=("mae", "r2"),
        extra_signs={"mae": -1, "r2": 1},
    )

    def scores(self, task, split, evaluation):
        mae = float(np.abs(evaluation.predictions - split.targets).mean())
        return {"mse": evaluation.loss, "mae": mae, "r2": 1 - evaluation.loss / float(split.targets.var())}

    def row_values(self, task, predictions):
        return np.square(predictions - task.test.targets).mean(1)

    def chance(self, task):
        return self.constant_baseline(task, task.train.targets.mean(0))


def quantities(number):
    """Two outputs that are linear in six inputs. They lie within (-1, 1), so a cast to whole numbers loses them all."""
    rng = np.random.default_rng(number)
    inputs = rng.uniform(-1, 1, (160, 6)).astype(np.float32)
    targets = (inputs @ rng.uniform(-1, 1, (6, 2)) / 3).clip(-0.99, 0.99).astype(np.float32)
    rows = Split(inputs, targets, np.arange(160))
    return Quantities(f"plane {number}", ("height", "width"), rows[:96], rows[96:128], rows[128:])


TASKS = [quantities(number) for number in range(3)]
METHODS = ["finetune", "ewc(rows=32)", "er"]


def study(tasks=TASKS[:2], **settings):
    usual = {"seeds": 1, "lr": 0.02, "epochs": 6, "batch_size": 16, "precision": "fp32"}
    return llp.run_study(tasks, "mlp(width=8)", **usual | settings)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("regression")


@pytest.fixture(scope="module")
def results(store):
    return study(method=METHODS, seeds=2, store=store)


def test_it_learns_forgets_and_is_protected(results):
    plain, ewc, replay = results.summary().itertuples()
    assert plain.learning_mse < 0.3 * np.mean([task.test.targets.var() for task in TASKS[:2]])
    assert plain.forgetting == pytest.approx(-plain.backward_transfer)
    assert 0 < max(ewc.forgetting, replay.forgetting) < plain.forgetting
    assert 0 < plain.mae <= plain.mse**0.5
    assert set(results.best("method").runs["method"]) != {"finetune"}


def test_the_scores_are_those_of_the_stored_predictions(results, store):
    run = results.select(method="finetune", seed=1)
    stored = Store(store).predictions(run.stages["key"].iloc[-1])
    for position, task in enumerate(TASKS[:2]):
        assert np.array_equal(stored[f"{position}/test/targets"], task.test.targets)
        error = np.square(stored[f"{position}/test"].numpy() - task.test.targets).mean()
        assert run.scores.query("stage == 2")["score"].iloc[position] == pytest.approx(error, rel=1e-5)


def test_it_is_shown_in_its_own_units(results):
    plain, replay = (results.select(method=name) for name in ("finetune", "er"))
    assert all(words in repr(results) for words in ("final mse", "mae", "Squared error", "lower is better"))
    assert "units²" in repr(plain.difference(replay))
    assert r"\downarrow" in results.to_latex("mse")
    for kind in ("curves", "matrices", "metrics"):
        labels = " ".join(ax.get_ylabel() + ax.get_xlabel() + ax.get_title() for ax in results.plot(kind).axes)
        assert "squared error" in labels or "units²" in labels
        assert not any(word in labels + repr(results) for word in ("%", "nats", "ccuracy"))


def test_it_comes_back_from_the_store_and_from_a_folder(results, store, tmp_path):
    again = study(method=METHODS, seeds=2, store=store)
    assert again.trained == 0
    pd.testing.assert_frame_equal(again.summary(), results.summary())
    results.save(tmp_path / "tables")
    assert repr(llp.load_results(tmp_path / "tables")) == repr(results)


def test_one_seed_is_compared_on_its_rows(results):
    plain, replay = (results.select(method=name, seed=1) for name in ("finetune", "er"))
    for metric in ("mse", "forgetting"):
        gap = plain.difference(replay, metric)
        assert gap.mean == pytest.approx(plain.runs[metric].item() - replay.runs[metric].item(), rel=1e-4)


def test_the_explorer_and_the_rows_need_no_classes(results):
    run = results.select(method="finetune", seed=1)
    explorer = run.explore()
    assert explorer.picture.value
    assert "Forgotten examples" not in explorer.view.options
    for metric, parts in row_parts(run._origin.run(run.runs["run"].item())).items():
        assert sum(values.mean() for values in parts.values()) == pytest.approx(run.runs[metric].item(), rel=1e-4)


def test_it_is_learned_from_texts_too(bert):
    """What the input is, is a separate matter. The target is a tenth of the number of words."""
    splits = [
        replace(split, targets=np.array([[len(text.split()) / 10] for text in split.inputs]))
        for split in TEXTS[0].splits.values()
    ]
    task = Quantities("lengths", ("words",), *splits)
    short, long = text_study(bert, [task], epochs=[1, 8]).summary()["mse"]
    assert long < short


def test_the_landscape_is_of_its_loss(results):
    run = results.select(method="finetune", seed=1)
    ends = run.landscapes(None).interpolation(points=2)["loss"]
    assert list(ends) == pytest.approx(list(run.scores.query("eval_position == 1")["score"]), rel=1e-4)


def test_a_shared_head_is_watched_and_stopped_early():
    twin = replace(TASKS[0], name="twin")
    results = study(heads="shared", watch=twin, patience=1, epochs=2)
    assert list(results.watched["score"]) == pytest.approx(list(results.scores.query("eval_position == 1")["score"]))


def test_fractions_of_a_target_enter_its_digest():
    rows = TASKS[0].train
    assert replace(rows, targets=rows.targets / 2).digest != rows.digest


def test_a_new_version_of_it_is_trained_anew(monkeypatch):
    assert [study(TASKS[:1], epochs=1).trained for _ in range(2)] == [1, 0]
    monkeypatch.setattr(Regression, "version", 2)
    assert study(TASKS[:1], epochs=1).trained == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "lwf"}, "lwf is not for regressors"),
        ({"method": "kl"}, "kl is not for regressors"),
        ({"method": "ewc(fisher=exact)"}, "empirical"),
        ({"heads": "growing"}, "regressors have none"),
        ({"watch": IMAGES[0]}, "from load_quantities"),
    ],
    ids=str,
)
def test_what_needs_classes_is_refused(settings, message):
    with pytest.raises(llp.UserError, match=message):
        study(**settings)


def test_results_refuse_what_it_cannot_give(results, tmp_path):
    with pytest.raises(llp.UserError, match="not right or wrong"):
        results.forgotten()
    with pytest.raises(llp.UserError, match="no format to save regressors"):
        results.select(method="er", seed=1).save_model(tmp_path / "model")
    with pytest.raises(llp.UserError, match="regressors and a classifier's scores cannot be in one table"):
        results + image_study(IMAGES[:1])


def test_a_metric_belongs_to_one_objective():
    with pytest.raises(llp.UserError, match="'quantities' has the metric 'learning_mse', 'mse'"):
        register_objective(type("Twin", (Regression,), {"name": "twin"}))
    with pytest.raises(llp.UserError, match=r"Unknown metric 'mase'\. Did you mean 'mse'"):
        objective_of("mase")


def with_targets(task, change):
    return replace(task, **{name: replace(rows, targets=change(rows.targets)) for name, rows in task.splits.items()})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"saved_as": "heads"}, "format of classifiers, and regressors would be read back as such"),
        ({"saved_as": "checkpoint"}, "format of language models"),
        ({"saved_as": "pickle"}, "Unknown format 'pickle'"),
        ({"chance": Objective.chance}, "needs a method chance"),
    ],
)
def test_an_objective_that_would_answer_wrongly_is_not_registered(members, message):
    with pytest.raises(llp.UserError, match=message):
        register_objective(type("Faulty", (Regression,), members))
    assert type(objective_of("mse")) is Regression


def test_stars_are_trained_alike_as_integers_and_as_floats(tmp_path):
    found = []
    for dtype in ("int64", "float32", "float64"):
        tasks = [with_targets(task, lambda y, dtype=dtype: np.rint(3 + 2 * y[:, 0]).astype(dtype)) for task in TASKS]
        assert llp.ER().examples_kept(tasks[:1]) == 96
        tasks = [replace(with_targets(task, lambda y: y[:, None]), labels=("stars",)) for task in tasks[:2]]
        results = study(tasks, method="er", epochs=1, store=tmp_path / dtype)
        found.append((results.stages["key"].iloc[-1], results.runs["mse"].item()))
    assert len(set(found)) == 1


def test_classes_are_classes_even_as_floats():
    task = with_targets(IMAGES[0], lambda y: y.astype(float))
    assert task.digest == IMAGES[0].digest
    assert np.array_equal(task.train.groups, IMAGES[0].train.targets)
    with pytest.raises(llp.UserError, match="outside its"):
        with_targets(IMAGES[0], lambda y: y / 2)


def test_an_extra_metric_has_its_own_direction(results):
    validation = results.summary(split="validation").set_index("method")
    assert set(results.best("method", metric="r2").runs["method"]) == {validation["r2"].idxmax()}
    table = results.to_latex("r2")
    assert r"\uparrow" in table
    assert re.findall(r"mathbf\{(.*?)\}", table) == [f"{results.summary()['r2'].max():.3f}"]
    with pytest.raises(llp.UserError, match="which way 'r2' is better"):
        replace(Regression.units, extra_signs={"mae": -1})


def test_ewc_s_default_is_the_same_at_any_scale_of_the_loss(results, monkeypatch, tmp_path):
    usual = results.select(method="ewc", seed=1).runs["forgetting"].item()
    row_losses = Regressor.row_losses
    monkeypatch.setattr(Regressor, "row_losses", lambda *given: 4096 * row_losses(*given))
    scaled = study(method="ewc(rows=32)", store=tmp_path).runs["forgetting"].item()
    assert scaled / 4096 == pytest.approx(usual, rel=0.02, abs=1e-5)


def test_ewc_s_default_protects_large_targets():
    tasks = [with_targets(task, lambda y: 150 + 100 * y) for task in TASKS[:2]]
    plain, ewc = study(tasks, method=METHODS[:2], lr=0.1, epochs=20).summary().itertuples()
    assert ewc.forgetting < plain.forgetting / 4
    assert ewc.mse < plain.mse


def test_an_untrained_model_does_not_forget_less(results, store):
    still, moving = study(lr=1e-9, seeds=2, store=store), results.select(method="finetune")
    claim = lab.forgets_less("It forgets less", "", still, moving)
    assert (claim.answer, claim.reason) == ("Cannot tell", "an arm did not beat a constant answer")
    assert lab.forgets("It forgets", "", moving).verdict != "untested"
    (warning,) = unlearned_in_words(still)
    assert "A constant answer scores 0." in warning and "%" not in warning

    trials = lab.rate_trials(still + moving)
    assert lab.chosen_rates(trials) == {"mlp(width=8)": 0.02}
    assert trials["learning mse"].max() < 1


def test_without_a_score_of_chance_nobody_can_tell(results, store, monkeypatch):
    monkeypatch.setattr(Regression, "chance", lambda self, task: {})
    assert lab.forgets("It forgets", "", study(seeds=2, store=store)).answer == "Cannot tell"


def test_its_tables_have_no_columns_of_a_classifier(results):
    assert list(tasks_table(results)) == ["task", "train", "validation", "test"]
    assert not {"accuracy", "mcc", "f1"} & set(results.scores)
    assert results.scores["majority"].notna().all()


@pytest.fixture(scope="module")
def load_amounts():
    """The reader that the notebook on splits gives as its recipe."""
    names = dict(vars(import_module("ll_pretrain.data.user.splits")))
    cells = nbformat.read(ROOT / "nbs/data/user/splits.ipynb", as_version=4).cells
    start = next(k for k, cell in enumerate(cells) if "## A reader for a new objective" in cell.source)
    for cell in cells[start:]:
        if cell.cell_type == "code":
            exec(cell.source, names)
    return names["load_amounts"]


FLATS = pd.DataFrame({"area": np.arange(60) * 2.5 + 30, "rooms": np.arange(60) % 4, "price": np.arange(60) * 1.5})


@pytest.mark.parametrize("option", [{"cut_by": "rooms"}, {"cut_classes": 2}, {"metric": "f1"}, {"exact_labels": True}])
def test_the_recipe_s_reader_refuses_what_it_would_ignore(load_amounts, option):
    with pytest.raises(llp.UserError, match="Unknown option"):
        load_amounts(FLATS, label="price", **option)


def test_the_recipe_s_reader_trains_on_no_row_that_another_task_is_tested_on(load_amounts):
    may, june = load_amounts(FLATS[:40], FLATS[["rooms", "area", "price"]], names=["May", "June"], label="price")
    assert not set(june.train.targets) & set(may.test.targets)
    assert not set(may.train.targets) & set(june.test.targets)
    assert "another task is tested on them" in june.notes[-1]
