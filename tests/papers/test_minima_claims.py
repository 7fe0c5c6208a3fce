"""Each claim about the landscape has the effect that is worked out by hand, in its own world and in the mirror's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import IMAGES
from made_up import SPREAD, assert_claims, both_worlds, made_up
from notebook_cells import definitions

import ll_pretrain as llp
from ll_pretrain.papers import mehta
from ll_pretrain.reports.catalogue import EXTEND
from ll_pretrain.reports.claims import Claim
from ll_pretrain.reports.report import Report
from ll_pretrain.testing.models import tiny_cnn

INITS = ["pretrained", "random", "shuffled"]
sharpness = definitions("sharpness")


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
    measures = mehta.path_measures(straight_paths((4, 1, 2), (1, 3, 5))).query("seed == 2").set_index("init")
    found = measures.loc[INITS, ["distance", "rise", "mean_rise", "equal_rise"]].to_numpy()
    assert found == pytest.approx(np.array([[4, 4, 2, 1], [1, 3, 1.5, 3], [2, 10, 5, 5]]))


@both_worlds
def test_width_is_judged_at_equal_distance_and_the_rise_at_the_end(results, sign):
    """The start with the wider minimum goes so much further that it loses more."""
    lengths, slopes = {1: ((8, 2, 2), (1, 2, 3)), -1: ((2, 8, 8), (3, 2, 1))}[sign]
    measures = mehta.path_measures(straight_paths(lengths, slopes))
    rises = mehta.rise_claims(results, measures)
    effects = {
        "On B, a pre-trained model's loss on the old task rises less than a random one's": {1: -4, -1: 10}[sign],
        "On B, a pre-trained model's loss on the old task rises less than a shuffled one's": {1: -2, -1: 2}[sign],
        "On B, a pre-trained minimum is wider than a random one": sign * 2,
        "On B, a pre-trained minimum is wider than a shuffled one": sign * 4,
    }
    assert_claims(rises + mehta.width_claims(results, measures), effects)


@both_worlds
def test_moving_about_as_far(results, sign):
    measures = by_init("rise", (0, 1, 1))
    shares = 0.8 + sign * 0.1 * measures["seed"].map(SPREAD)
    measures["distance"] = measures["init"].map({"random": 5, "shuffled": 50}).fillna(5 * shares)
    far = mehta.distance_claim(results, measures)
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
    assert_claims(mehta.sharpness_claims(results, pd.concat([near, full])), effects, sign)


@pytest.mark.parametrize(("orders", "effect"), [(1, 0.5), (0.3, -0.2), (-1, -1.5)])
def test_an_order_of_magnitude_is_half_a_power_of_ten_or_more(results, orders, effect):
    claim = "On B, pre-training lowers sharpness by an order of magnitude (a factor of 3.2 or more)"
    assert_claims([mehta.tenfold_claim(results, by_init("sharpness", (0, orders, 5)))], {claim: effect})


@both_worlds
def test_tracking_is_a_correlation_of_logarithms(results, sign):
    """Centred, two seeds' logarithms are (-1, 0, 1) and (-1, 1, 0), whose correlation is 0.5."""
    both = pd.DataFrame(
        {"seed": seed, "sharpness": 10.0**x, "eigenvalue": 10.0 ** (sign * y)}
        for seed, top in {1: 2, 2: 2.1, 3: 2}.items()
        for x, y in [(0, 0), (1, top), (2, 1)]
    )
    claim = sharpness.tracking_claim(results, both)
    assert claim.verdict == {1: "supported", -1: "contradicted"}[sign]
    assert -1 <= claim.ci_low <= claim.ci_high <= 1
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
    assert_claims([sharpness.bound_claim(results, steps), sharpness.second_order_claim(results, steps)], effects)
    assert f"holds at {9 if sign > 0 else 6} of 9 steps" in sharpness.bound_note(steps)


@pytest.mark.parametrize(
    ("step", "verdict"), [({"bound": -1.0}, "untested"), ({"bound": 1.0, "rise_from_weights": -500.0}, "supported")]
)
def test_a_negative_bound_is_not_skipped_and_a_fall_does_not_break_a_bound(results, step, verdict):
    steps = by_init("bound", (1, 2, 3)).assign(distance=1, rise_from_weights=1.0, second_order=1.0)
    steps.loc[steps["init"] == "random", list(step)] = list(step.values())
    assert sharpness.bound_claim(results, steps).verdict == verdict


def test_two_checkpoints_a_seed_give_no_correlation(results):
    both = pd.DataFrame({"seed": seed, "sharpness": x, "eigenvalue": x + seed} for seed in SPREAD for x in (1.0, 2.0))
    claim = sharpness.tracking_claim(results, both)
    assert claim.verdict == "untested"
    assert claim.in_words == "a seed has under 3 checkpoints; any two have a correlation of 1 or -1"


def test_the_interval_of_a_correlation_near_one_stays_within_one(results):
    both = pd.DataFrame(
        {"seed": seed, "sharpness": 10.0**x, "eigenvalue": 10.0**y}
        for seed, middle in {1: 1, 2: 1.5, 3: 1.9}.items()
        for x, y in [(0, 0), (1, middle), (2, 2)]
    )
    claim = sharpness.tracking_claim(results, both)
    assert -1 <= claim.ci_low < 0.9 < claim.effect < claim.ci_high <= 1


@pytest.mark.parametrize(
    ("verdict", "answer", "control"),
    [
        ("supported", "yes:** it rises by 1.", "better"),
        ("contradicted", "no:** it rises by 1.", "worse"),
        ("inconclusive", "unclear:** it rises by 1, but that could be luck.", "not clearly different"),
        ("untested", "untested:** a run failed.", "untested"),
    ],
)
def test_the_short_answer_fits_every_verdict(verdict, answer, control):
    claim = Claim("", "", verdict=verdict, reason="a run failed", finding="it rises by 1, or 2 less (95% interval)")
    yes = replace(claim, verdict="supported")
    said = mehta.short_answer({"split-cifar50": [claim, yes], "5-dataset": [yes, yes], "5-dataset-open": [yes, claim]})
    assert said.startswith(f"**For images (split-cifar50), {answer} **For images (5-dataset), yes:**")
    assert "**For texts, yes:**" in said
    assert said.endswith("better for both images and texts." if control == "better" else f"and {control} for texts.")


def test_an_extended_report_keeps_the_rows_of_its_earlier_runs(tmp_path, monkeypatch):
    out, name = tmp_path / "report", "toy split-cifar50"

    def write(seeds, rows, folder=out):
        report, tasks = Report("interpolation", "smoke", str(folder)), llp.Benchmark(name, lambda _: IMAGES[:2])
        results = report.measure(lambda: llp.run_study(tasks, tiny_cnn, seeds=seeds, image_size=8))
        results.landscapes(rows).interpolation(points=2)
        minima = mehta.LandscapeReport(report)
        minima.record_rows({name: rows})
        (said,), table = minima.row_departures(), minima.measured("interpolation")[name]
        report.finish()
        assert {*table["split"], *table["statistics"]} == {"test", "moving"}
        return said

    assert "at most 4 test rows" in write([1], 4)
    monkeypatch.setenv(EXTEND, str(out))
    assert "at most 4 test rows" in write([1], 5)
    assert "at most 4 or 5 test rows" in write([1, 2], 5)

    (out / "rows.csv").unlink()
    (out / ".ll_pretrain-files.json").unlink()
    assert "does not record" in write([1, 2], 6, tmp_path / "unrecorded")
    paths = out / "landscape-interpolation.csv"  # as version 0.1.0 wrote it, whose smoke scale had 16 rows
    pd.read_csv(paths).drop(columns=["split", "statistics"]).to_csv(paths, index=False)
    assert "at most 6 or 16 test rows" in write([1, 2, 3], 6, tmp_path / "other")
