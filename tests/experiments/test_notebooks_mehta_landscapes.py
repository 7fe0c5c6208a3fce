"""The claims of the experiments on Mehta et al.'s landscapes, on made-up results."""

import pytest
from made_up import SPREAD, both_worlds
from notebook_cells import IMAGES_ONLY, LOST, assert_among, by_start

from ll_pretrain.papers.evidence import MEHTA, TOPICS

STEEPNESS = {"pretrained": 1, "random": 3, "shuffled": 0.5}  # the paper's claims must not rest on the shuffled start


def straight_paths(run, statistics="moving", **_):
    """With BatchNorm's statistics held, every path is twice as steep."""
    length = SPREAD[run.seed] if run.init == "pretrained" else 1
    steepness = STEEPNESS[run.init] * (2 if statistics == "fixed" else 1)
    return [
        {"stage": stage, "statistics": statistics, "to": 3, "alpha": alpha, "distance": 2 * alpha * length}
        | {"loss": stage * alpha * SPREAD[run.seed] * steepness}
        for stage in (1, 2)
        for alpha in (0, 1)
    ]


def by_topic(claims):
    """The verdicts and effects that go to the scorecard."""
    found = {}
    for claim in (claim for claim in claims if claim.topic):
        assert claim.topic in TOPICS[MEHTA]
        assert claim.level
        assert claim.finding
        assert claim.source != "our control"
        found.setdefault(claim.topic, []).append((claim.verdict, claim.effect))
    return found


def supported(*effects, within=1e-3):
    return [("supported", pytest.approx(effect, abs=within)) for effect in effects]


def test_interpolation(claims_of):
    claim = "On toy split-cifar50, task 1's loss rises more gradually from a pre-trained start than from a {} one"
    claims = claims_of("interpolation", by_start, straight_paths, **IMAGES_ONLY)
    assert_among(claims, {claim.format("random"): 1, claim.format("shuffled"): -0.25})
    assert by_topic(claims) == {"gradual": supported(1, 2)}
    assert "changes by +0.50 against a random start's +1.50, or 1.00 less" in claims[0].finding
    assert "changes by +0.50 against a shuffled start's +0.25, or 0.25 more" in claims[1].finding


@pytest.mark.parametrize(
    ("share", "verdict", "width"), [(1.2, "supported", 3 - 1 / 1.2), (0.5, "contradicted", 3 * 0.5 - 1)]
)
def test_loss_contours(claims_of, share, verdict, width):
    """The pre-trained start goes this `share` of the others' distance."""

    def paths(run, **options):
        shorter = share if run.init == "pretrained" else 1
        return [row | {"distance": shorter * row["distance"]} for row in straight_paths(run, **options)]

    claims = claims_of("loss-contours", by_start, paths, **IMAGES_ONLY)
    assert by_topic(claims) == {
        "moves as far": [(verdict, pytest.approx(share - 0.8))],
        "wider": supported(1.5 * width, within=0.02),  # of stages 1 and 2
    }
    assert claims[0].finding.startswith(f"it moves {share:.2f} times as far")
    held = next(claim for claim in claims if claim.claim.endswith("than a random one, with statistics held"))
    assert [(held.verdict, held.effect)] == supported(3 * width, within=0.04)
    less = "On toy split-cifar50, a pre-trained model's loss on the old task rises less than a random one's"
    assert_among(claims, {less: 3})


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

    claims = claims_of("sharpness", by_start, landscape, benchmarks=["split-cifar50", "5-dataset-nlp"])
    assert by_topic(claims) == {
        "flatter images": supported(2, 2),
        "tenfold": supported(1.5),
        "flatter texts": supported(8, 8, 8),
        "bound": supported(3, 3),
        "second order": supported(*[1 / 3 - 0.2 / 2.2] * 2),
        "eigenvalue": supported(1, 1, within=0.02),
    }
    findings = {claim.topic: claim.finding for claim in claims}
    assert findings["tenfold"].startswith("random minima are 100 times sharper")
    assert "the bound is 1000 times the rise" in findings["bound"]
    assert "of their sum, is 0.091" in findings["second order"]
    assert not any("log" in claim.in_words for claim in claims)


@both_worlds
def test_reproduction(claims_of, sign):
    """In the mirror, the pre-trained and the random start change places."""
    other = {"pretrained": "random", "random": "pretrained"} if sign < 0 else {}

    def world(run):
        init = other.get(run.init, run.init)
        return {"lost": LOST[init] * (0.5 if run.method == "er" else 1), "loss_rise": -0.1 if init == "random" else 0.1}

    def landscape(run, points=None, **options):
        mirrored = run._replace(init=other.get(run.init, run.init))
        if points:
            return straight_paths(mirrored, **options)
        sharpness = 10 ** (SPREAD[run.seed] * STEEPNESS[mirrored.init])
        return [{"stage": 1, "dimensions": "5", "epsilon": 1e-3, "sharpness": sharpness}]

    claims = claims_of("reproduction", world, landscape, rows=16)
    verdict, found = "supported" if sign > 0 else "contradicted", by_topic(claims)
    assert found.pop("moves as far")[0][1] == pytest.approx(0.2, abs=0.01)
    effects = {
        "images forget less": [sign * 0.2, sign * 0.2],  # after 1 epoch, and after 5
        "images beat methods": [0.05 if sign > 0 else -0.25],
        "wider": [sign * 4, sign * 2],  # with statistics held, and moving
        "flatter images": [sign * 2],
        "tenfold": [sign * 2 - 0.5],
        "gradual": [sign * 1, sign * 2],
    }
    expected = {topic: [(verdict, pytest.approx(x, rel=0.05)) for x in xs] for topic, xs in effects.items()}
    assert found == expected | {"replay adds little": [("contradicted", pytest.approx(0.05 if sign > 0 else 0.15))]}
    controls = {
        "A shuffled start forgets less than a random one": 0.05 if sign > 0 else -0.15,
        "A pre-trained start forgets less than a shuffled one": 0.15 if sign > 0 else -0.05,
    }
    assert_among(claims, controls)
    cautioned = {claim.topic for claim in claims if "on 16 of 100 test rows" in claim.reason}
    assert cautioned == {"", "wider", "flatter images", "tenfold", "gradual"}
    falling = [claim.topic for claim in claims if "not reached a minimum" in claim.reason]
    assert falling == (["", "wider", "gradual"] if sign > 0 else [])
