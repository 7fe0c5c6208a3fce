"""The claims of the experiments on Mehta et al.'s landscapes, on made-up results."""

import pytest
from made_up import SPREAD
from notebook_cells import IMAGES_ONLY, assert_among, by_start

STEEPNESS = {"pretrained": 1, "random": 3, "shuffled": 0.5}  # the paper's claims must not rest on the shuffled start


def straight_paths(run, **_):
    length = SPREAD[run.seed] if run.init == "pretrained" else 1
    return [
        {"stage": stage, "to": 3, "alpha": alpha, "distance": 2 * alpha * length}
        | {"loss": stage * alpha * SPREAD[run.seed] * STEEPNESS[run.init]}
        for stage in (1, 2)
        for alpha in (0, 1)
    ]


def test_interpolation(claims_of):
    effects = {
        "On toy split-cifar50, task 1's loss rises more gradually from a pre-trained start than from a random one": 1,
        "Towards later checkpoints, task 1's loss rises more gradually in pre-trained models": 1,
        "Towards later checkpoints, task 2's loss rises more gradually in pre-trained models": 2,
    }
    assert_among(claims_of("interpolation", by_start, straight_paths, **IMAGES_ONLY), effects)


@pytest.mark.parametrize(
    ("share", "verdict", "width"), [(1.2, "supported", 3 - 1 / 1.2), (0.5, "contradicted", 3 * 0.5 - 1)]
)
def test_loss_contours(claims_of, share, verdict, width):
    """The pre-trained start goes this `share` of the others' distance."""

    def paths(run, **_):
        shorter = share if run.init == "pretrained" else 1
        return [row | {"distance": shorter * row["distance"]} for row in straight_paths(run)]

    *_, moves, wider = claims_of("loss-contours", by_start, paths, **IMAGES_ONLY)
    assert moves.claim == "Pre-trained models move as far as random ones, yet lose less"
    assert moves.verdict == verdict
    assert wider.claim == "Pre-training results in wider optima"
    assert (wider.verdict, wider.effect) == ("supported", pytest.approx(1.5 * width, abs=0.02))  # of stages 1 and 2


def test_sharpness(claims_of):
    def landscape(run, epsilon=None, dimensions=None, **_):
        spread = SPREAD[run.seed]
        if epsilon is None:  # the curvature
            terms = {"bound": 1000**spread, "first_order": 0, "second_order": 1 + spread / 5, "rise_from_weights": 1}
            others = dict.fromkeys(["residual", "iterations", "distance", "rise", "rise_from_statistics"], 1)
            return [{"stage": 1, "eigenvalue": spread + STEEPNESS[run.init]} | terms | others]
        times = (2 if dimensions == "full" else 1) * (2 if "nlp" in run.benchmark else 1)
        found = {"stage": 1, "dimensions": dimensions, "sharpness": 10 ** (times * spread * STEEPNESS[run.init])}
        return [found | {"epsilon": size} for size in (epsilon if isinstance(epsilon, list) else [epsilon])]

    claims = claims_of("sharpness", by_start, landscape)
    effects = {
        "Pre-trained ResNet-18's minima are flatter in a random subspace": 2,
        "Pre-training lowers their sharpness by an order of magnitude (3.2 times or more)": 1.5,
        "Pre-trained DistilBERT's minima are flatter in the full space": 8,
        "½ λ |Δw|² bounds the rise in loss": 3,
    }
    assert_among(claims, effects)
    measures = {claim.claim: (claim.verdict, claim.effect) for claim in claims}
    assert measures["Full-space sharpness tracks the top eigenvalue"] == ("supported", pytest.approx(1, abs=0.02))
    near = ("supported", pytest.approx(1 / 3 - 0.2 / 2.2, abs=1e-3))
    assert measures["The second-order term approximates the rise in loss"] == near
