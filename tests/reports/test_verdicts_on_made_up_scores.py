"""When a comparison gets a verdict, and what it is cautioned with, on scores that are set by hand."""

import pytest
from made_up import both_worlds, made_up

from ll_pretrain.metrics.intervals import Interval
from ll_pretrain.reports.claims import Claim, ends_higher, forgets_less, forgets_more, weakest
from ll_pretrain.reports.learning import why_not_comparable
from ll_pretrain.results.results import Results


@pytest.mark.parametrize(
    ("weak", "strong", "compared"),
    [(0.64, 0.85, False), (0.7, 0.95, True), (0.6, 0.65, True)],
    ids=["little, and under half of the other", "over a third of a perfect lead", "a hard task for both"],
)
@both_worlds
def test_an_arm_that_learned_too_little_is_no_evidence_about_forgetting(weak, strong, compared, sign):
    """The majority score is 0.5, so the shares of a perfect lead are 0.28 and 0.7, 0.4 and 0.9, and 0.2 and 0.3."""
    arms = made_up({"learned": strong, "lost": 0.05 - sign * 0.04}), made_up({"learned": weak, "lost": 0.05})
    claim = forgets_less("A", "", *arms)
    if compared:
        assert claim.answer == {1: "Yes", -1: "No"}[sign]
    else:
        assert (claim.answer, claim.verdict) == ("Cannot tell", "untested")
        assert claim.reason.endswith("(learning accuracy 64% against 85%)")
        assert ends_higher("A", "", *arms).answer == "Yes"


def test_a_caller_s_difference_gives_every_interval():
    arm = made_up({"lost": 0.1})
    given = {"difference": lambda *_: Interval(0.2, 0.1, 0.3, 50)}
    less, higher = forgets_less("A", "", arm, arm, **given), ends_higher("A", "", arm, arm, **given)
    assert [(claim.verdict, claim.n) for claim in (less, higher)] == [("supported", 50)] * 2
    assert less.reason == "the one that forgets less also learns 20.0 points less"


def test_the_weakest_evidence_decides():
    ranked = [
        Claim("", "", ci_low=low, verdict=verdict)
        for verdict, low in [("contradicted", -1), ("untested", -2), ("inconclusive", -3), ("supported", 1)]
    ]
    ranked.append(Claim("", "", ci_low=2, verdict="supported"))
    for k, claim in enumerate(ranked):
        assert weakest(ranked[k:]) is weakest(ranked[k:][::-1]) is claim


def test_a_claim_of_more_forgetting_says_so():
    claim = forgets_more("A", "", made_up({"learned": 0.9, "lost": 0.2}), made_up({"learned": 0.8, "lost": 0}))
    assert (claim.measure, claim.effect) == ("more forgetting", pytest.approx(0.2))
    assert claim.outcome == "supported (the one that forgets less also learns 10.0 points less)"


def test_one_easy_task_does_not_earn_a_verdict():
    tables = made_up({"order": "a > b > c", "lost": 0})._tables

    def reason(*learned):
        """These tasks score 1, and the others the majority's 0.5."""
        scores = tables["scores"].assign(score=0.5)
        scores.loc[scores["eval_position"].isin(learned), "score"] = 1
        return why_not_comparable(Results(tables | {"scores": scores}))

    assert (reason(1), reason(1, 3)) == ("an arm did not learn most of its tasks", "")
