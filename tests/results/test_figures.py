"""Every figure can be read on a phone, as measured on what is drawn, with short names and with very long ones."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from legibility import faults

from ll_pretrain.results.names import as_typed, cell_name
from ll_pretrain.results.plots.figures import panels, plain
from ll_pretrain.results.plots.landscapes import (
    TERMS,
    plot_connection,
    plot_contours,
    plot_curvature,
    plot_interpolation,
    plot_sharpness,
    plot_tracking,
)
from ll_pretrain.results.plots.scores import plot_curves, plot_matrices, plot_metrics
from ll_pretrain.results.plots.style import styled_cells

AXES = ["init", "method"]
SHORT = ["finetune"]
LONG = ["W" * 70, "a method of my own, which costs $5 or $x_$ and has a very long name", "ewc(strength=1000, rows=50)"]


def grid(methods, **columns):
    """Every combination of the columns' values, for two starts and two seeds."""
    columns = {"init": ["pretrained", "random"], "method": methods, "seed": [1, 2]} | columns
    return pd.DataFrame(product(*columns.values()), columns=list(columns))


def numbers(table, *names, low=0.05, high=1.0):
    rng = np.random.default_rng(0)
    return table.assign(**{name: np.exp(rng.uniform(np.log(low), np.log(high), len(table))) for name in names})


def scores(methods, tasks=4):
    table = grid(methods, stage=range(1, tasks + 1), eval_position=range(1, tasks + 1)).query("eval_position <= stage")
    names = [f"{position} {methods[0]}" for position in table["eval_position"]]
    return numbers(table, "score").assign(eval_task=names, majority=0.1, metric="accuracy")


def per_seed(methods):
    table = numbers(grid(methods), "forgetting", "learning_accuracy", "accuracy")
    return table.assign(failed=False)


def planes(methods):
    points = [(x, y, 0) for x in (-1, 2, 5) for y in (-1, 2, 5)] + [(0, 0, 1), (2, 4, 2), (4, 0, 3)]
    table = grid(methods, seed=[1], stage=[1], order=[""], eval_task=methods[:1])
    return numbers(table.merge(pd.DataFrame(points, columns=["x", "y", "checkpoint"]), how="cross"), "loss")


def paths(methods):
    return numbers(grid(methods, stage=[1, 2], to=[3, 4], alpha=[0, 0.5, 1]), "loss", high=500)


def minima(methods):
    table = grid(methods, dimensions=[100, "full"], matrix=["gaussian"], optimiser=["L-BFGS-B"], epsilon=[5e-4, 1e-3])
    return numbers(table, "sharpness", "eigenvalue", *TERMS, high=5000)


PLOTS = {
    "curves": lambda methods: plot_curves(scores(methods), AXES),
    "metrics": lambda methods: plot_metrics(per_seed(methods), AXES),
    "contours": lambda methods: plot_contours(planes(methods), AXES),
    "interpolation": lambda methods: plot_interpolation(paths(methods), AXES),
    "connection": lambda methods: plot_connection(paths(methods)),
    "sharpness": lambda methods: plot_sharpness(minima(methods), AXES),
    "curvature": lambda methods: plot_curvature(minima(methods), AXES),
    "tracking": lambda methods: plot_tracking(minima(methods), AXES),
    "matrices": lambda methods: plot_matrices(scores(methods), AXES),
    "matrices of 10": lambda methods: plot_matrices(scores(methods[:1], 10), AXES),
    "matrices of 25": lambda methods: plot_matrices(scores(methods[:1], 25), AXES),
}
TALL = {"matrices of 10", "matrices of 25", "matrices"}


@pytest.mark.filterwarnings("error:constrained_layout not applied")
@pytest.mark.parametrize("methods", [SHORT, LONG], ids=["short", "long"])
@pytest.mark.parametrize("kind", PLOTS)
def test_a_figure_can_be_read_on_a_phone(kind, methods):
    figure = PLOTS[kind](methods)
    assert faults(figure) == []
    assert all(ax.get_position().height * figure.get_figheight() > 1 for ax in figure.axes)
    if methods is SHORT and kind not in TALL:
        assert figure.get_figheight() <= 3.5


def test_each_kind_of_fault_is_noticed():
    figure, (left, right) = panels(2, 2, width=4)
    left.set_title("wide " * 30)
    right.set_title("long " * 30)
    left.set_xlabel("$10^2$")
    assert {fault.split(":")[0] for fault in faults(figure)} == {"too wide", "too small", "cut off", "overlap"}


def test_wrapped_titles_keep_every_letter():
    titles = [ax.get_title() for ax in plot_matrices(scores(LONG[:2]).query("init == 'random'"), AXES).axes[:2]]
    assert all("\n" in title for title in titles)
    assert ["".join(title.replace(r"\$", "$").split()) for title in titles] == [n.replace(" ", "") for n in LONG[:2]]


@pytest.mark.parametrize(
    ("axis", "values", "names"),
    [
        ("init", ["pretrained", "random", "shuffled"], ["pre-trained", "random start", "shuffled weights"]),
        ("method", ["finetune", "er", "ewc(strength=9, rows=5)"], ["fine-tuning", "replay", "EWC"]),
        ("method", ["ewc(strength=1)", "ewc(strength=9)"], ["EWC (strength=1)", "EWC (strength=9)"]),
        ("method", ["er", "replay", "my_ewc(k=1)"], ["er", "replay", "my_ewc(k=1)"]),
        ("benchmark", ["er", "pretrained"], ["er", "pretrained"]),
        ("sam", [0.05, 0.1], ["sam=0.05", "sam=0.1"]),
    ],
)
def test_figures_spell_out_our_shorthand_and_leave_other_names(axis, values, names):
    assert [cell.name for cell in styled_cells(pd.DataFrame({axis: values}), [axis])] == names


def test_a_cell_has_a_name_and_the_words_that_select_it():
    settings = {"init": "pretrained", "method": "er"}
    assert (cell_name(settings), as_typed(settings)) == ("pre-trained, replay", "pretrained, er")


def test_a_name_that_starts_with_an_underscore_is_in_the_legend():
    (legend,) = plot_curves(scores(["_mine", "er"]), ["method"]).legends
    assert [text.get_text() for text in legend.texts] == ["_mine", "replay"]


def test_a_control_character_in_a_name_is_not_drawn():
    assert plain("a\x1b[31mb\tc\x9b") == r"a\u001b[31mb c\u009b"
