"""The claims of the experiment on remedies, on made-up results."""

import pandas as pd
import pytest
from made_up import SPREAD, assert_claims, both_worlds, made_up
from notebook_cells import IMAGES_ONLY, assert_among, definitions

remedies = definitions("remedies")


def sharper_without_sam(run, **_):
    sharpness = 10 ** SPREAD[run.seed] if pd.isna(run.sam) else 1
    return [{"stage": 1, "loss": 1, "sharpness": sharpness}]


def remedied(run):
    return {"lost": {"finetune": 0.3, "er": 0.2, "joint": 0, "lwf": 0.4}[run.method] * (0.7 if run.sam else 1)}


def test_remedies(claims_of, answers):
    effects = {
        "On toy split-cifar50, SAM forgets less than fine-tuning": 0.09,
        "On toy split-cifar50, replay with SAM forgets less than fine-tuning": 0.16,
        "On toy split-cifar50, SAM lessens replay's forgetting": 0.06,
        "On toy split-cifar50, SAM lowers sharpness": 1,
    }
    wanted = ["er", "sam", "er + sam", "joint"]
    assert_among(claims_of("remedies", remedied, sharper_without_sam, remedies=wanted, **IMAGES_ONLY), effects)
    assert "**replay and flat minima** is the best cheap remedy: it ends 12.0 points more accurate" in answers[0]
    assert answers[0].endswith("ends 22.5 points higher on images.")


def test_a_remedy_that_harms_is_not_recommended(claims_of, answers):
    claims_of("remedies", remedied, remedies=["lwf"], **IMAGES_ONLY)
    assert "**no cheap remedy** ends clearly more accurate" in answers[0]


@both_worlds
def test_a_remedy_is_judged_on_three_measures_that_need_not_agree(sign):
    results = made_up(
        {"lost": 0.3, "learned": 0.9}, {"lost": 0.3 - sign * 0.2, "method": "ewc", "learned": 0.9 - sign * 0.04}
    )
    claims = remedies.remedy_claims({name: results.select(method=name) for name in ("finetune", "ewc")}, "ewc")
    effects = {
        "On B, EWC forgets less than fine-tuning": 0.2,
        "On B, EWC ends more accurate than fine-tuning": 0.06,
        "On B, EWC learns each new task better than fine-tuning": -0.04,
    }
    assert_claims(claims, effects, sign)
    lines = {
        1: ["End more accurate: EWC (6.0).", "Forget less: EWC (20.0).", "Learn each new task worse: EWC (4.0)."],
        -1: ["End less accurate: EWC (6.0).", "Forget more: EWC (20.0).", "Learn each new task better: EWC (4.0)."],
    }
    assert remedies.in_short({"ewc": claims}) == lines[sign]


@both_worlds
def test_sam_lowers_sharpness(sign):
    arms = dict.fromkeys(["finetune", "sam"], made_up({"lost": 0.1}))
    sharpness = {
        name: pd.DataFrame({"seed": seed, "sharpness": 10 ** (spread * power)} for seed, spread in SPREAD.items())
        for name, power in {"finetune": 1, "sam": 1 - sign}.items()
    }
    assert_claims([remedies.flatter_claim(arms, sharpness)], {"On B, SAM lowers sharpness": 1}, sign)


@pytest.mark.parametrize(("barrier", "verdict"), [(0.02, "supported"), (0.2, "contradicted")])
def test_the_highest_barrier_over_the_higher_end_decides_a_connection(barrier, verdict):
    paths = pd.DataFrame(
        {"seed": seed, "stage": stage, "loss": loss}
        for seed, spread in SPREAD.items()
        for stage, losses in {1: (0.5, 0.3, 0.1), 2: (0.4, 0.4 + spread * barrier, 0.1)}.items()
        for loss in losses
    )
    claim = remedies.connected_claim(dict.fromkeys(["finetune", "joint"], made_up({"lost": 0.1})), paths)
    assert (claim.outcome, claim.effect) == (verdict, pytest.approx(barrier))


def test_paths_without_any_barrier_are_connected():
    arms = dict.fromkeys(["finetune", "joint"], made_up({"lost": 0.1}))
    paths = pd.DataFrame({"seed": seed, "stage": 1, "loss": loss} for seed in (1, 2, 3) for loss in (0.3, 0.1, 0.2))
    assert remedies.connected_claim(arms, paths).outcome == "supported"
    assert "ends 0.60 higher than it began" in remedies.connected_claim(arms, paths.replace(0.2, 0.9)).reason
    assert remedies.connected_claim(arms, paths.replace(0.1, 0.9)).verdict == "contradicted"
