"""Each claim about the landscape has the effect that is worked out by hand, in its own world and in the mirror's."""

import numpy as np
import pandas as pd
import pytest
from made_up import SPREAD, assert_claims, both_worlds, made_up

from ll_pretrain.compare.explanation import step_in_words
from ll_pretrain.papers.mehta import flatness, remedies, second_order, widths

INITS = ["pretrained", "random", "shuffled"]


@pytest.fixture(scope="module")
def results():
    return made_up(*({"init": init, "lost": 0.1} for init in INITS))


def by_init(column, exponents):
    """The values are 10 to these powers."""
    return pd.DataFrame(
        {"seed": seed, "init": init, column: 10 ** (spread * exponent)}
        for seed, spread in SPREAD.items()
        for init, exponent in zip(INITS, exponents, strict=True)
    )


def straight_paths(lengths, slopes):
    """From a loss that differs by init, the loss rises by `slopes` for each unit of distance."""
    return pd.DataFrame(
        {"init": init, "seed": seed, "stage": 1, "to": 2, "alpha": alpha, "distance": alpha * length}
        | {"loss": len(init) + spread * slope * alpha * length}
        for init, length, slope in zip(INITS, lengths, slopes, strict=True)
        for seed, spread in SPREAD.items()
        for alpha in (0, 0.5, 1)
    )


def test_a_path_is_measured_from_its_own_start():
    measures = widths.path_measures(straight_paths((4, 1, 2), (1, 3, 5))).query("seed == 2").set_index("init")
    found = measures.loc[INITS, ["distance", "rise", "mean_rise", "equal_rise"]].to_numpy()
    assert found == pytest.approx(np.array([[4, 4, 2, 1], [1, 3, 1.5, 3], [2, 10, 5, 5]]))


@both_worlds
def test_width_is_judged_at_equal_distance_and_the_rise_at_the_end(results, sign):
    """The start with the wider minimum goes so much further that it loses more."""
    lengths, slopes = {1: ((8, 2, 2), (1, 2, 3)), -1: ((2, 8, 8), (3, 2, 1))}[sign]
    measures = widths.path_measures(straight_paths(lengths, slopes))
    _, *rises = widths.movement_claims(results, measures)
    effects = {
        "On B, a pre-trained model's loss on the old task rises less than a random one's": {1: -4, -1: 10}[sign],
        "On B, a pre-trained model's loss on the old task rises less than a shuffled one's": {1: -2, -1: 2}[sign],
        "On B, a pre-trained minimum is wider than a random one": sign * 2,
        "On B, a pre-trained minimum is wider than a shuffled one": sign * 4,
    }
    assert_claims(rises + widths.width_claims(results, measures), effects)


@both_worlds
def test_moving_about_as_far(results, sign):
    measures = by_init("rise", (0, 1, 1))
    shares = 0.8 + sign * 0.1 * measures["seed"].map(SPREAD)
    measures["distance"] = measures["init"].map({"random": 5, "shuffled": 50}).fillna(5 * shares)
    far, *_ = widths.movement_claims(results, measures)
    assert_claims([far], {"On B, a pre-trained model moves at least 80% as far as a random one": 0.1}, sign)


@both_worlds
def test_flatter_minima_in_each_space(results, sign):
    near = by_init("sharpness", (0, sign * 2, sign)).assign(dimensions="100", epsilon=0.001)
    full = by_init("sharpness", (1, 1 + sign * 0.3, 1 + sign * 0.1)).assign(dimensions="full", epsilon=0.002)
    effects = {
        "On B, pre-trained minima are flatter than random ones in 100 dimensions at ε = 0.001": 2,
        "On B, pre-trained minima are flatter than shuffled ones in 100 dimensions at ε = 0.001": 1,
        "On B, pre-trained minima are flatter than random ones in the full space at ε = 0.002": 0.3,
        "On B, pre-trained minima are flatter than shuffled ones in the full space at ε = 0.002": 0.1,
    }
    assert_claims(flatness.sharpness_claims(results, pd.concat([near, full])), effects, sign)


@pytest.mark.parametrize(("orders", "effect"), [(1, 0.5), (0.3, -0.2), (-1, -1.5)])
def test_an_order_of_magnitude_is_half_a_power_of_ten_or_more(results, orders, effect):
    claim = "On B, pre-training lowers sharpness by an order of magnitude (a factor of 3.2 or more)"
    assert_claims([flatness.tenfold_claim(results, by_init("sharpness", (0, orders, 5)))], {claim: effect})


@both_worlds
def test_tracking_is_a_correlation_of_logarithms(results, sign):
    """Centred, two seeds' logarithms are (-1, 0, 1) and (-1, 1, 0), whose correlation is 0.5."""
    both = pd.DataFrame(
        {"seed": seed, "sharpness": 10.0**x, "eigenvalue": 10.0 ** (sign * y)}
        for seed, top in {1: 2, 2: 2.1, 3: 2}.items()
        for x, y in [(0, 0), (1, top), (2, 1)]
    )
    claim = flatness.tracking_claim(results, both)
    assert claim.verdict == {1: "supported", -1: "contradicted"}[sign]
    assert claim.effect == pytest.approx(sign * 0.492, abs=1e-3)  # the other seed's is 0.476


@pytest.mark.parametrize(("sign", "ratio", "effect"), [(1, 1.5, 1 / 3 - 1 / 5), (-1, 3, -1 / 6), (-1, 1 / 3, -1 / 6)])
def test_the_bound_and_the_second_order_term(results, sign, ratio, effect):
    """The term is `ratio` times the rise. The tightest bound is 10 times the rise, or a tenth of it."""
    steps = by_init("bound", (sign, 2, 3)).assign(distance=1, rise_from_weights=2.0, rise=50.0)
    error = abs(ratio - 1) / (ratio + 1) * steps["seed"].map(SPREAD)
    steps = steps.assign(bound=2 * steps["bound"], second_order=2 * ((1 + error) / (1 - error)) ** np.sign(ratio - 1))
    effects = {
        "On B, the largest curvature and the distance moved bound the rise in loss": sign,
        "On B, the second-order term is within a factor of 2 of the rise": effect,
    }
    assert_claims(second_order.equation_claims(results, steps), effects)
    assert f"holds at {9 if sign > 0 else 6} of 9 steps" in second_order.bound_note(steps)


@both_worlds
def test_sam_lowers_sharpness(sign):
    arms = dict.fromkeys(["finetune", "sam"], made_up({"lost": 0.1}))
    sharpness = {name: by_init("sharpness", [power] * 3) for name, power in {"finetune": 1, "sam": 1 - sign}.items()}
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
    assert words in step_in_words(pd.Series(step | {"distance": 1, "first_order": -1, "second_order": predicted + 1}))


@pytest.mark.parametrize(
    ("step", "verdict"), [({"bound": -1.0}, "untested"), ({"bound": 1.0, "rise_from_weights": -500.0}, "supported")]
)
def test_a_negative_bound_is_not_skipped_and_a_fall_does_not_break_a_bound(results, step, verdict):
    steps = by_init("bound", (1, 2, 3)).assign(distance=1, rise_from_weights=1.0, second_order=1.0)
    steps.loc[steps["init"] == "random", list(step)] = list(step.values())
    assert second_order.equation_claims(results, steps)[0].verdict == verdict
