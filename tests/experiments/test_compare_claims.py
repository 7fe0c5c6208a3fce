"""The claims, tables and explanations of the report on a user's data."""

import pandas as pd
import pytest
from helpers import ROOT
from made_up import assert_claims, both_worlds, made_up
from notebook_cells import definitions
from shared_kernel import command_here

import ll_pretrain as llp
from ll_pretrain.compare.evidence import Evidence

compare = definitions("compare")


@both_worlds
def test_a_model_forgets_if_its_old_scores_fall(sign):
    results = made_up({"learned": 0.8, "lost": sign * 0.1}, {"learned": 0.8, "lost": sign * 0.15, "method": "er"})
    effects = {"The model forgets earlier tasks (fine-tuning)": 0.1, "The model forgets earlier tasks (replay)": 0.15}
    assert_claims(compare.forgetting_claims(results, Evidence()), effects, sign)


@both_worlds
def test_a_users_methods_and_starts_are_compared_within_each_cell(sign):
    results = made_up(
        {"lost": 0.3, "init": "random"},
        {"lost": 0.3 - sign * 0.04, "init": "random", "method": "er"},
        {"lost": 0.3 - sign * 0.1},
        {"lost": 0.3 - sign * 0.26, "method": "er"},
    )
    effects = {
        "replay forgets less than fine-tuning (random start)": 0.04,
        "replay ends more accurate than fine-tuning (random start)": 0.02,
        "replay forgets less than fine-tuning (pre-trained)": 0.16,
        "replay ends more accurate than fine-tuning (pre-trained)": 0.08,
        "A pre-trained start forgets less than a random one (fine-tuning)": 0.1,
        "A pre-trained start forgets less than a random one (replay)": 0.22,
    }
    assert_claims(
        [*compare.method_claims(results, Evidence()), *compare.start_claims(results, Evidence())], effects, sign
    )


def test_the_table_of_tasks_leaves_out_a_cell_that_failed():
    table = compare.task_table(made_up({"lost": 0.3}, {"method": "er", "lost": 0.1, "failure": "the loss is NaN"}))
    assert table[["candidate", "task", "change"]].to_numpy().tolist() == [
        ["fine-tuning", "a", "-30.0"],
        ["fine-tuning", "b", "0.0"],
    ]


def test_a_search_starts_with_the_given_order_and_a_wider_one_repeats_a_narrower():
    assert compare.some_orders(2, 10) == [(0, 1), (1, 0)]
    assert compare.some_orders(9, 5)[:3] == compare.some_orders(9, 3)


@pytest.mark.parametrize("count", [1, 25, 2.5, True, "3"])
def test_a_search_needs_a_sensible_number_of_orders(count):
    with pytest.raises(llp.UserError, match="search_orders"):
        compare.some_orders(3, count)


@pytest.mark.parametrize(
    ("weights", "statistics", "predicted", "words"),
    [
        (-1, 0, 1, "did not rise"),
        (1, 2, 1, "rose by 3. More than half of that is the drift of BatchNorm"),
        (2, 1, 2.5, "rose by 3. The slope and the curvature at the first checkpoint account for it: they predict 2.5"),
        (2, 1, 5, "predict far more, 5"),
        (2, 1, 0.5, "predict far less, 0.5"),
    ],
)
def test_a_step_is_put_in_the_words_that_fit_it(weights, statistics, predicted, words):
    step = {"rise_from_weights": weights, "rise_from_statistics": statistics, "rise": weights + statistics}
    assert words in compare.step_in_words(
        pd.Series(step | {"distance": 1, "first_order": -1, "second_order": predicted + 1})
    )


def test_compare_explains_on_request(tmp_path):
    files = [ROOT / "examples" / f"{name}.csv" for name in ("tickets", "reviews", "headlines")]
    words = ["--model", "cnn(width=8)", "--init", "random", "--method", "finetune", "--seeds", 1, "--out", tmp_path]
    done = command_here("compare", *files, *words, "--explain")
    assert done.returncode == 0, done.stderr
    assert "moved the weights by" in (tmp_path / "README.md").read_text(encoding="utf-8")
    ends = pd.read_csv(tmp_path / "landscape-interpolation.csv").query("alpha == 1")["loss"]
    stored = pd.read_csv(tmp_path / "scores.csv").query("eval_position == 1 and stage > 1")["loss"]
    assert list(ends) == pytest.approx(list(stored), rel=1e-4)
