"""An arm has one name and one colour: in every plot and table, in any selection, and in the explorer."""

from itertools import product

import pandas as pd
import pytest
from helpers import ROOT, image_study
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import made_up
from matplotlib.colors import to_hex
from notebook_cells import definitions

import ll_pretrain as llp
from ll_pretrain.results.arms import cells_as_text, in_study
from ll_pretrain.results.plots.figures import AnyScriptFigure
from ll_pretrain.results.plots.style import styled_cells

BLUE, ORANGE, PRE_TRAINED, RANDOM = "#0072b2", "#d55e00", "#1f5fbf", "#d1342f"
REMEDIES = {
    *("fine-tuning", "EWC", "L2-SP", "LwF", "replay", "A-GEM", "DER++", "SAM", "replay with SAM", "LoRA"),
    *("a frozen encoder", "joint training"),
}


@pytest.fixture(scope="module")
def remedies():
    return llp.load_results(ROOT / "outputs/remedies")


@pytest.fixture
def drawn(monkeypatch):
    """The figures that an explorer shows. No store has these runs, so none is searched for forgotten examples."""
    monkeypatch.setattr("ll_pretrain.results.explorer._first_forgotten", lambda *_: None)
    figures = []
    monkeypatch.setattr(AnyScriptFigure, "savefig", lambda figure, *_, **__: figures.append(figure))
    return figures


def colours(figure):
    """The colour of each name in the legend, which must be the same in every panel."""
    lines = [line for ax in figure.axes for line in ax.lines if not line.get_label().startswith("_")]
    pairs = {(line.get_label(), to_hex(line.get_color())) for line in lines}
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ({}, "fine-tuning"),
        ({"lora": 8}, "LoRA"),
        ({"freeze": True}, "a frozen encoder"),
        ({"sam": 0.05}, "SAM"),
        ({"init": "shuffled"}, "shuffled weights"),
        ({"method": "derpp"}, "DER++"),
        ({"method": "er", "lora": 8, "sam": 0.05}, "replay with LoRA and SAM"),
    ],
)
def test_a_study_of_one_arm_says_what_it_is(cell, name):
    results = made_up({"lost": 0.1, **cell})
    assert list(colours(results.plot())) == list(results.cells()) == [name]
    assert results.plot("matrices").axes[0].get_title() == name
    assert results.plot("metrics").axes[0].get_yticklabels()[0].get_text() == name
    assert results.overview().iloc[0, 0] == name
    assert repr(results).splitlines()[1].strip().startswith(name)
    assert f"\n{name} & " in results.to_latex()


def test_a_landscape_of_one_arm_says_what_it_is_also_after_saving(tmp_path):
    results = image_study(freeze=True)
    paths = results.landscapes().interpolation(to=2, points=2)
    results.save(tmp_path / "saved")
    paths.to_parquet(tmp_path / "paths.parquet")
    stored = llp.load_results(tmp_path / "saved").measured_landscapes["interpolation"]
    for table in (paths, stored, pd.read_parquet(tmp_path / "paths.parquet")):
        assert list(colours(llp.plot_landscape(table))) == ["a frozen encoder"]


def test_tables_for_readers_have_names_and_those_for_programs_keep_their_values(remedies):
    on_texts = remedies.select(benchmark="5-dataset-open")
    assert set(on_texts.overview()["method"]) == set(on_texts.cells()) == REMEDIES
    assert not any(label in repr(on_texts) + on_texts._repr_html_() for label in ("derpp", "finetune", "agem"))
    assert {"derpp", "finetune"} <= set(on_texts.summary()["method"]) & set(on_texts.runs["method"])
    by_name = on_texts.select(method="DER++", init="pre-trained")
    assert list(by_name.runs["run"]) == list(on_texts.select(method="derpp").runs["run"])


def test_an_arm_keeps_its_name_and_colour_in_a_selection_and_on_another_benchmark(remedies):
    on_texts = remedies.select(benchmark="5-dataset-open")
    among_all = colours(on_texts.plot())
    assert (len(set(among_all.values())), among_all["fine-tuning"]) == (12, BLUE)
    for part, names in [
        (on_texts.select(sam=0.05), {"SAM", "replay with SAM"}),
        (on_texts.select(lora=8), {"LoRA"}),
        (on_texts.select(method="derpp") + on_texts.select(freeze=True), {"DER++", "a frozen encoder"}),
        (remedies.select(benchmark="split-cifar50"), {"fine-tuning", "EWC", "LwF", "replay", "a frozen encoder"}),
    ]:
        assert colours(part.plot()) == {name: among_all[name] for name in names}
    sharpness = on_texts.measured_landscapes["sharpness"]
    assert colours(llp.plot_landscape(sharpness)) == {name: among_all[name] for name in ("fine-tuning", "SAM")}
    assert colours(llp.plot_landscape(sharpness.query("sam > 0"))) == {"SAM": among_all["SAM"]}
    experiment = definitions("remedies")
    assert colours(experiment.plot_costs(experiment.by_remedy(on_texts))) == among_all


def test_the_trade_off_has_the_colours_of_the_curves():
    results = llp.load_results(ROOT / "outputs/language-models").select(benchmark="one task")
    among_all = colours(results.plot("trade-off"))
    assert among_all["fine-tuning"] == BLUE
    some = results.select(method=["kl", "average"])
    expected = {name: among_all[name] for name in ("KL penalty", "weight averaging")}
    assert colours(some.plot()) == colours(some.cells().plot_trade_off()) == expected


def test_panels_that_hold_different_arms_agree():
    table = pd.DataFrame({"run": ["a", "b", "b"], "method": ["finetune", "er", "er"], "seed": 1})
    table = table.assign(dimensions=[100, 100, "full"], matrix="uniform", optimiser="", epsilon=0.1, sharpness=1.0)
    assert colours(llp.plot_landscape(table)) == {"fine-tuning": BLUE, "replay": ORANGE}


def test_starts_keep_the_paper_s_colours_and_the_winners_of_a_search_keep_theirs():
    grid = product(["random", "pretrained"], ["er", "finetune"])
    starts = made_up(*({"init": init, "method": method, "lost": 0.1} for init, method in grid))
    assert colours(starts.select(init="random").plot()) == {
        "random start, replay": RANDOM,
        "random start, fine-tuning": RANDOM,
    }
    assert colours(starts.select(init="pretrained", method="er").plot()) == {"pre-trained, replay": PRE_TRAINED}
    grid = product(["er", "finetune"], [0.1, 0.2])
    tried = made_up(*({"method": method, "lr": lr, "lost": 0.5 - lr} for method, lr in grid))
    assert colours(tried.best("lr").plot()) == {"fine-tuning": BLUE, "replay": ORANGE}


VALUES = {
    "benchmark": ["A", "B"],
    "init": ["pretrained", "random", "shuffled"],
    "method": ["finetune", "er", "lda", "ewc", "ewc(strength=9)", "LoRA"],
    "lr": [0.1, 0.2, 0.3],
    "freeze": [False, True],
    "lora": [None, 4, 8],
}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(*map(st.sampled_from, VALUES.values())), min_size=1, max_size=20, unique=True), st.data())
def test_in_any_selection_the_arms_keep_their_colours_and_can_be_told_apart(cells, data):
    runs = pd.DataFrame(cells, columns=list(VALUES))
    runs = in_study(runs, cells_as_text(runs, VALUES))
    among_all = {cell.rows.index.item(): cell.style["color"] for cell in styled_cells(runs, list(VALUES))}
    chosen = data.draw(st.lists(st.sampled_from(list(runs.index)), min_size=1, unique=True))
    shown = styled_cells(runs.loc[chosen], list(VALUES))
    assert [cell.style["color"] for cell in shown] == [among_all[row] for row in chosen]
    assert len({cell.name for cell in shown}) == len({tuple(cell.style.values()) for cell in shown}) == len(chosen)


def test_the_explorer_opens_on_the_baseline_and_the_best_few(remedies, drawn):
    explorer = remedies.explore()
    on_texts = remedies.select(benchmark="5-dataset-open").cells()
    accuracy = pd.Series({name: arm.summary(split="validation")["accuracy"].item() for name, arm in on_texts.items()})
    expected = {"fine-tuning", *accuracy.drop("fine-tuning").nlargest(4).index}
    assert set(colours(drawn[-1])) == {name for name, tick in explorer.ticks.items() if tick.value} == expected
    assert set(explorer.ticks) == REMEDIES
    assert all(f"<td>{name}</td>" in explorer.text.value for name in REMEDIES)
    explorer.view.value = "Score matrix"
    assert drawn[-1].axes[0].get_title() == "fine-tuning"


def test_the_explorer_draws_the_arms_that_are_ticked(drawn):
    cells = [{"method": name, "lost": 0.1} for name in ("er", "ewc", "lwf", "agem", "derpp", "joint")]
    explorer = made_up(*cells, {"lost": 0.3}).explore()
    assert ("DER++", "derpp") in explorer.controls["method"].options
    assert (len(colours(drawn[-1])), len(drawn[-1].axes[0].collections)) == (5, 0)  # so many bands would hide the lines
    explorer.ticks["joint training"].value = True
    explorer.controls["seed"].value = "2"
    assert set(colours(drawn[-1])) == {"fine-tuning", "replay", "EWC", "LwF", "A-GEM", "joint training"}
    for tick in explorer.ticks.values():
        tick.value = False
    assert len(drawn[-1].axes[0].collections) == len(colours(drawn[-1])) == 1
    assert explorer.text.value == "Tick an arm to draw it."
