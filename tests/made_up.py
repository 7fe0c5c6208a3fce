"""Results whose scores are set by hand, so that a claim's answer is known without training."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from ll_pretrain.results.results import Results
from ll_pretrain.training.recipe import Recipe

SPREAD = {1: 0.9, 2: 1.0, 3: 1.1}  # by seed. Its mean is 1, and it gives every difference an interval
PLAIN = {"benchmark": "B", "model": "net", "init": "pretrained", "method": "finetune", "order": "a > b"}
PLAIN |= {"heads": "per-task", "failure": "", "examples_kept": 0, **asdict(Recipe())}


def made_up(*cells):
    """Each cell is a dict of `lost`, perhaps `learned`, and any of a run's columns. With no `seed`, it gets three.

    Each task scores `learned` (1 if not given) straight after its training, and `lost` less from the next stage on.
    So forgetting is `lost`, and the final accuracy of two tasks is `learned - lost / 2`. A list gives `lost` for each
    stage from the second, and `lost_on_validation` gives it for those rows. The majority score is 0.5.
    """
    runs, scores, stages = [], [], []
    for number, cell in enumerate(cells):
        cell = PLAIN | cell
        learned, lost, tasks = cell.pop("learned", 1), cell.pop("lost"), cell["order"].split(" > ")
        losses = {"test": lost, "validation": cell.pop("lost_on_validation", lost)}
        rise = cell.pop("loss_rise", None)  # a stage; without it, the scores have no loss
        for seed in [cell["seed"]] if "seed" in cell else SPREAD:
            run, spread = cell.get("run", f"{number}, seed {seed}"), SPREAD.get(seed, 1)
            runs.append(cell | {"run": run, "seed": seed, "identity": "", "length": len(tasks)})
            for stage, trained in enumerate(tasks, start=1):
                where = {"run": run, "stage": stage, "trained_task": trained}
                stages.append(where | {"steps": 1, "seconds": 1.0, "weight_norm": 1.0, "distance": 1.0})
                scores += [
                    where
                    | {"eval_task": task, "eval_position": position, "split": split}
                    | {"score": 1 - spread * (1 - learned + (position < stage) * _at(stage, loss))}
                    | ({} if rise is None else {"loss": 1 + rise * (stage - position)})
                    for split, loss in losses.items()
                    for position, task in enumerate(tasks[:stage], start=1)
                ]
    runs, scores = pd.DataFrame(runs), pd.DataFrame(scores).assign(majority=0.5, guessing_error=0.01)
    tasks = runs[["benchmark"]].assign(task="a", kind="image", metric="accuracy", classes=2, train=100, test=100)
    return Results({"runs": runs, "scores": scores, "stages": pd.DataFrame(stages), "tasks": tasks})


def _at(stage, lost):
    return lost[stage - 2] if isinstance(lost, list) else lost


def both_worlds(test):
    """Runs a test where its claims are true (`sign` is 1), and in the mirror image (`sign` is -1)."""
    return pytest.mark.parametrize("sign", [1, -1], ids=["true", "mirrored"])(test)


def assert_claims(claims, effects, sign=1):
    """The claims are the sentences of `effects`. Each has its effect times `sign`, and the verdict of that sign."""
    claims = list(claims)
    assert sorted(claim.claim for claim in claims) == sorted(effects)
    for claim in claims:
        effect = sign * effects[claim.claim]
        verdict = {1: "supported", -1: "contradicted"}[np.sign(effect)]
        assert (claim.claim, claim.verdict, claim.effect) == (claim.claim, verdict, pytest.approx(effect))
