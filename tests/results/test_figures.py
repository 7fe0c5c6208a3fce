"""Every figure can be read on a phone, as measured on what is drawn, with short names and with very long ones."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from ll_pretrain.results.names import as_typed
from ll_pretrain.results.plots.contours import plot_contours
from ll_pretrain.results.plots.costs import plot_costs
from ll_pretrain.results.plots.figures import panels, plain
from ll_pretrain.results.plots.flatness import TERMS, plot_curvature, plot_sharpness, plot_tracking
from ll_pretrain.results.plots.orders import plot_orders, plot_task_curves
from ll_pretrain.results.plots.paths import plot_connection, plot_interpolation
from ll_pretrain.results.plots.scores import plot_curves, plot_matrices, plot_metrics
from ll_pretrain.results.plots.style import styled_cells

PHONE = 390 - 2 * 16  # pixels, within the page's margins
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
    table = numbers(grid(methods), "forgetting", "learning_accuracy", "accuracy", "seconds")
    return table.assign(failed=False, unstable=0, examples_kept=500, order=table["method"], remedy=table["method"])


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
    "task curves": lambda methods: plot_task_curves(scores(methods), AXES),
    "contours": lambda methods: plot_contours(planes(methods), AXES),
    "interpolation": lambda methods: plot_interpolation(paths(methods), AXES),
    "connection": lambda methods: plot_connection(paths(methods)),
    "sharpness": lambda methods: plot_sharpness(minima(methods), AXES),
    "curvature": lambda methods: plot_curvature(minima(methods), AXES),
    "tracking": lambda methods: plot_tracking(minima(methods), AXES),
    "orders": lambda methods: plot_orders(per_seed(methods), {"accuracy": "F_Seq", "forgetting": "Raw (points)"}, {}),
    "matrices": lambda methods: plot_matrices(scores(methods), AXES),
    "matrices of 10": lambda methods: plot_matrices(scores(methods[:1], 10), AXES),
    "matrices of 25": lambda methods: plot_matrices(scores(methods[:1], 25), AXES),
    "costs": lambda methods: plot_costs(per_seed(methods)),
}
TALL = {"matrices of 10", "matrices of 25", "matrices", "costs"}


def drawn_texts(figure):
    """Each text that is drawn, with its extent. A figure also holds ticks that it never draws."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            found[text] = text.get_window_extent(renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        FigureCanvasAgg(figure).draw()
    return found


def faults(figure):
    texts, page = drawn_texts(figure), figure.bbox.padded(1)
    found = [f"too wide: {figure.get_figwidth()}"] if figure.get_figwidth() > 7.11 else []
    for text, box in texts.items():
        formula = "$" in text.get_text().replace(r"\$", "")  # its exponents and indices are set smaller
        points = text.get_fontsize() * (0.7 if formula else 1)
        if points < 10 or points / 72 * PHONE / figure.get_figwidth() < 7:
            found.append(f"too small: {text.get_text()}")
        if not (page.contains(*box.min) and page.contains(*box.max)):
            found.append(f"cut off: {text.get_text()}")
    upright = [text for text in texts if text.get_rotation() % 90 == 0]  # the box of a slanted text is mostly empty
    pairs = [(a, b) for a, b in combinations(upright, 2) if texts[a].padded(-1).overlaps(texts[b])]
    return found + [f"overlap: {a.get_text()} and {b.get_text()}" for a, b in pairs]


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


def test_a_cells_name_outside_figures_is_the_one_that_selects_it():
    assert as_typed({"init": "pretrained", "method": "er"}) == "pretrained, er"


def test_a_control_character_in_a_name_is_not_drawn():
    assert plain("a\x1b[31mb\tc\x9b") == r"a\u001b[31mb c\u009b"
