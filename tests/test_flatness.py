"""The verdicts about the landscape, on tables whose answers are plain."""

import pandas as pd
import pytest
from helpers import image_study

from ll_pretrain.papers.mehta import flatness, second_order, widths


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return image_study(init=["pretrained", "random", "shuffled"], seeds=3, epochs=6, store=store, device="cpu")


def table(**by_init):
    """Each column has a value for each init, which the seeds vary a little."""
    return pd.DataFrame(
        {"seed": seed, "init": init} | {name: v[k] * (1 + seed * (k + len(name)) / 300) for name, v in by_init.items()}
        for seed in (1, 2, 3)
        for k, init in enumerate(["pretrained", "random", "shuffled"])
    )


def verdicts(*claims):
    return " ".join(claim.verdict for claim in claims)


def test_moving_as_far_losing_less_and_width(results):
    measures, held = table(distance=(1, 2, 2), rise=(1, 3, 0.5)), table(equal_rise=(2, 1, 3))
    found = verdicts(*widths.movement_claims(results, measures), *widths.width_claims(results, held))
    assert found == "contradicted supported contradicted contradicted supported"


@pytest.mark.parametrize(("random", "tenfold"), [(2, "contradicted"), (10, "supported")])
def test_sharpness_is_judged_as_a_ratio(results, random, tenfold):
    phi = table(sharpness=(1, random, 0.5)).assign(dimensions="100", epsilon=1e-3)
    assert verdicts(*flatness.sharpness_claims(results, phi)) == "supported contradicted"
    assert flatness.tenfold_claim(results, phi).verdict == tenfold


def test_one_step_that_breaks_the_bound_counts_against_it(results):
    def judged(bound, term):
        terms = table(distance=(1, 1, 1), rise_from_weights=(1, 1, 1), bound=bound, second_order=term)
        return verdicts(*second_order.equation_claims(results, terms))

    assert judged((90, 90, 90), (1.5, 0.7, 1)) == "supported supported"
    assert judged((90, 90, 0.5), (3, 0.2, -1)) == "contradicted contradicted"


@pytest.mark.parametrize(("eigenvalue", "verdict"), [((1, 5, 9), "supported"), ((9, 5, 1), "contradicted")])
def test_tracking(results, eigenvalue, verdict):
    claim = flatness.tracking_claim(results, table(sharpness=(1, 2, 9), eigenvalue=eigenvalue))
    assert claim.verdict == verdict
    assert -1 <= claim.ci_low <= claim.ci_high <= 1
