"""Which method a comparison recommends, and when it recommends none."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import IMAGES, image_study
from notebook_cells import definitions

import ll_pretrain as llp
from ll_pretrain.compare.evidence import Evidence

compare = definitions("compare")


def recommendation(results):
    found = compare.candidates(results)
    return compare.recommendation(found[0], compare.leads_of_the_best(found, Evidence()))


def rescored(results, validation, test):
    """The results with chosen scores: by method, one for each seed."""
    scores = results._tables["scores"].merge(results.runs[["run", "method", "seed"]])
    given = {"validation": validation, "test": test}
    scores["score"] = [given[row.split][row.method][row.seed - 1] for row in scores.itertuples()]
    return llp.Results(results._tables | {"scores": scores.drop(columns=["method", "seed"])})


@pytest.mark.parametrize(
    ("replay", "words"),
    [
        ([0.9, 0.92, 0.91], ["Use replay", "type it: er.", "ends at 88.0%", "keeps 4 old examples"]),
        (
            [0.9, 0.7, 0.85],
            ["**replay** has the best", "not clearly better than** fine-tuning", "cheapest of them is fine-tuning"],
        ),
        ([0.6, 0.61, 0.59], ["Use fine-tuning", "ends at 99.0%", "no old examples"]),
    ],
)
def test_the_recommendation_follows_the_validation_rows_alone(replay, words):
    results = image_study(method=["finetune", "er"], seeds=3)
    results = rescored(results, {"finetune": [0.8] * 3, "er": replay}, {"finetune": [0.99] * 3, "er": [0.88] * 3})
    text = recommendation(results)
    assert all(part in text for part in words), text


def test_no_recommendation_of_a_failure_or_of_guessing():
    assert "did not beat the majority" in recommendation(image_study(lr=1e-9, seeds=2))
    assert "**lr=0.1** is the only" in recommendation(image_study(lr=[1e30, 0.1], epochs=6))
    assert "One seed gives no interval" in recommendation(image_study(sam=[None, 0.05], epochs=6))


def test_the_recommendation_names_a_task_that_was_not_learned():
    blank = replace(IMAGES[2].test, inputs=np.zeros_like(IMAGES[2].test.inputs))
    tasks = [*IMAGES[:2], replace(IMAGES[2], test=blank)]
    assert "do not show that it learned patterns 2" in recommendation(image_study(tasks, epochs=6))
    assert "do not show" not in recommendation(image_study(epochs=6))
