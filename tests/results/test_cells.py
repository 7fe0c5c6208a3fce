"""Grouping runs into named arms, and setting those side by side."""

import numpy as np
import pytest
from made_up import made_up

import ll_pretrain as llp
from ll_pretrain.results.cells import Cells


@pytest.fixture(scope="module")
def results():
    """Each start has a learning rate of its own, and one cell has SAM."""
    random = {"init": "random", "lr": 0.1}
    return made_up(
        {"lost": 0.2, "lr": 0.01},
        {"lost": 0.1, "lr": 0.01, "method": "er"},
        {"lost": 0.4, **random},
        {"lost": 0.3, "sam": 0.05, **random},
    )


def test_the_cells_have_the_names_that_the_plots_give_them(results):
    legend = [text.get_text() for text in results.plot().legends[0].texts]
    assert list(results.cells()) == legend
    assert legend[1:] == [
        "pre-trained, replay",
        "random start, fine-tuning",
        "random start, SAM",
    ]


@pytest.mark.parametrize(
    ("by", "but", "sizes"),
    [
        (["method"], [], {"fine-tuning": 9, "replay": 3}),
        (["sam"], [], {"default": 9, "SAM": 3}),
        (["seed"], [], {"seed=1": 4, "seed=2": 4, "seed=3": 4}),
        (["benchmark", "init"], [], {"B, pre-trained": 6, "B, random start": 6}),
        ([], ["method", "lr", "sam"], {"pre-trained": 6, "random start": 6}),
        ([], ["init", "method", "lr", "sam"], {"": 12}),
    ],
)
def test_every_run_is_in_one_group(results, by, but, sizes):
    cells = results.cells(*by, but=but)
    assert {name: len(cell.runs) for name, cell in cells.items()} == sizes
    assert sorted(sum(cells.values()).runs["run"]) == sorted(results.runs["run"])


def test_a_plot_names_cells_by_fewer_axes_only_if_those_tell_them_apart(results):
    legend = results.plot(by=["init", "method", "sam"]).legends[0]
    assert legend.texts[1].get_text() == "pre-trained, replay"
    with pytest.raises(llp.UserError, match="Several cells have the same 'init'"):
        results.plot(by="init")


def test_a_lone_cell_has_the_name_that_it_has_among_the_others(results):
    assert list(results.select(method="er").cells()) == ["pre-trained, replay"]


def test_cells_that_would_read_alike_stay_apart():
    assert list(made_up({"lost": 0, "lr": 0.1}, {"lost": 0, "lr": 0.1000001}).cells()) == ["lr=0.1", "lr=0.1000001"]


def test_a_wrong_name_is_answered_with_the_right_ones(results):
    with pytest.raises(llp.UserError, match="Did you mean 'method'"):
        results.cells("methods")
    with pytest.raises(KeyError, match="there are 'fine-tuning', 'replay'"):
        results.cells("method")["er"]


def test_a_cell_knows_its_settings(results):
    settings = results.cells("init")["pre-trained"].settings
    assert (settings["init"], settings["lr"], settings["sam"]) == ("pretrained", 0.01, None)
    assert not {"method", "seed"} & settings.keys()
    assert results.differing_axes == ["init", "method", "sam"]


def test_arms_are_paired_by_seed_and_a_missing_seed_leaves_a_gap(results):
    arms = Cells({"replay": results.select(method="er")}) | {"SAM": results.select(sam=0.05, seed=[1, 3])}
    paired = arms.paired("forgetting")
    assert (list(paired.index), list(paired.columns)) == ([1, 2, 3], ["replay", "SAM"])
    np.testing.assert_allclose(paired, [[0.09, 0.27], [0.1, np.nan], [0.11, 0.33]])


def test_any_table_of_runs_can_be_paired_and_no_gap_is_skipped(results):
    stages = results.stages.assign(seconds=lambda rows: rows["stage"] * rows["seed"])
    stages["seconds"] = stages["seconds"].mask((stages["method"] == "er") & (stages["seconds"] == 6))
    np.testing.assert_allclose(results.cells("method").paired("seconds", stages), [[1.5, 1.5], [3, 3], [4.5, np.nan]])


def test_a_table_of_arms_starts_with_their_names(results):
    arms = results.select(init="pretrained").cells()
    assert arms.table()[["arm", "forgetting"]].to_numpy().tolist() == [
        ["fine-tuning", "20.0 ± 2.0"],
        ["replay", "10.0 ± 1.0"],
    ]
    counted = arms.table(lambda arm: {"runs": len(arm.runs)}, heading="method")
    assert counted.to_dict("list") == {"method": ["fine-tuning", "replay"], "runs": [3, 3]}


def test_one_failed_run_takes_its_arm_out_of_the_finished():
    results = made_up({"lost": 0}, {"lost": 0, "method": "er", "seed": 1, "failure": "the loss was NaN"})
    assert list(results.cells().finished()) == ["fine-tuning"]
