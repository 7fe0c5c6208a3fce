"""Each claim about Table 1 is supported where its sentence is true, and contradicted in the mirror image."""

import pytest
from made_up import assert_claims, both_worlds, made_up
from notebook_cells import definitions

from ll_pretrain.papers import mehta
from ll_pretrain.papers.pretraining import strength_scores
from ll_pretrain.reports.claims import Claim

TEXTS = {"benchmark": "5-dataset-nlp"}


def better(sign, by, **cell):
    """A cell that, where the claims are true, forgets `by` less than the usual 0.3."""
    return cell | {"lost": 0.3 - sign * by}


def starts(sign):
    gains = {"pretrained": 0.2, "shuffled": 0.05, "random": 0}
    return made_up(*(better(sign, by, init=init) for init, by in gains.items()))


@both_worlds
def test_the_benefit_of_pretraining_is_split_into_scale_and_knowledge(sign):
    claims = mehta.pretraining_claims(starts(sign), "Here")
    effects = {
        "Here, a pre-trained start forgets less than a random one": 0.2,
        "Here, a shuffled start forgets less than a random one (scale)": 0.05,
        "Here, a pre-trained start forgets less than a shuffled one (knowledge)": 0.15,
    }
    assert_claims(claims, effects, sign)
    assert [claims.total.claim, claims.scale.claim, claims.knowledge.claim] == list(effects)
    said = definitions("quickstart").explanation(*claims)
    assert {1: "scale gives 25% of it", -1: "forgets more than the random one"}[sign] in said


@both_worlds
def test_a_pretrained_start_ends_more_accurate(sign):
    effects = {
        "On B, a pre-trained start ends more accurate than a random one": 0.1,
        "On B, a pre-trained start ends more accurate than a shuffled one": 0.075,
    }
    assert_claims([mehta.accuracy_claim(starts(sign), other, "B") for other in ("random", "shuffled")], effects, sign)


@pytest.mark.parametrize(
    ("verdict", "effect", "reason", "opening", "words"),
    [
        (
            "supported",
            0.1,
            "",
            "Yes",
            "forgets 10.0 points less than one trained from scratch, and ends 10.0 points more",
        ),
        ("supported", 0.1, "it learns less", "Yes", "scratch (but also learns less)"),
        (
            "contradicted",
            -0.1,
            "",
            "No",
            "forgets 10.0 points more than one trained from scratch, and ends 10.0 points less",
        ),
        ("inconclusive", 0.1, "", "Unclear", "forgets neither clearly less nor more"),
        ("untested", 0.1, "a run failed", "Untested", "on similar tasks (digits): a run failed."),
    ],
)
def test_the_first_screen_follows_the_verdict(verdict, effect, reason, opening, words):
    claim = Claim("", "", effect, verdict=verdict, reason=reason)
    said = mehta.plain_answer({"digits": (claim, claim)})
    assert said.startswith(f"**{opening}**") and words in said
    assert ("10.0" in said) == (opening in ("Yes", "No"))


def test_the_strength_of_ewc_is_the_best_on_validation_rows_over_both_starts():
    lost = {"ewc(strength=1)": (0.1, 0.5), "ewc(strength=100)": (0.2, 0.2), "ewc(strength=1000)": (0.5, 0.1)}
    trials = made_up(
        *(
            {"method": method, "init": init, "lost": 1 - loss, "lost_on_validation": loss}
            for method, losses in lost.items()
            for init, loss in zip(mehta.STARTS, losses, strict=True)
        )
    )
    assert strength_scores(trials).to_dict() == pytest.approx({1: 0.85, 100: 0.9, 1000: 0.85})
    assert mehta.best_strength(trials) == 100


@pytest.mark.parametrize(("lost", "ending"), [(0.3, "do not rule out."), (0.15, "is not reproduced here.**")])
def test_the_paper_s_saving_is_set_beside_our_interval(lost, ending):
    results = made_up(TEXTS | {"lost": 0.1}, TEXTS | {"lost": lost, "init": "random"})
    said = mehta.forgetting_beside_theirs(results)
    assert "forgets 18.5 points less" in said  # 35.30 - 16.77
    assert said.endswith(ending)


def test_a_start_that_learns_less_has_less_to_lose():
    results = made_up(TEXTS | {"lost": 0.1, "learned": 0.8}, TEXTS | {"lost": 0.1, "init": "random"})
    said = mehta.head_start(results)
    assert "20.0 points lower (95% interval 15.0 to 25.0), so it has less to lose" in said  # 4.303 * 2 / sqrt(3)


@both_worlds
def test_pretraining_under_each_method_and_against_the_best_on_validation_rows(sign):
    results = made_up(
        *(better(sign, by, method=method) for method, by in {"finetune": 0.15, "ewc": 0.2, "er": 0.25}.items()),
        better(sign, 0, init="random", lost_on_validation=0.3),
        better(sign, 0.03, init="random", method="ewc", lost_on_validation=0.1),
        better(sign, 0.06, init="random", method="er", lost_on_validation=0.2),
    )
    effects = {
        "On B, a pre-trained start forgets less than a random one when both use EWC": 0.17,
        "On B, a pre-trained start forgets less than a random one when both use replay": 0.19,
        "On B, pre-trained fine-tuning forgets less than the best method from a random start (EWC)": 0.12,
    }
    assert_claims([*mehta.method_claims(results, "B"), mehta.best_method_claim(results, "B")], effects, sign)


@pytest.mark.parametrize(("used", "said"), [(10, False), (1000, True)])
def test_a_page_says_if_its_runs_lack_the_strength_that_the_trial_prefers(used, said):
    def ewc(strength, lost):
        return {"benchmark": "split-dbpedia", "method": f"ewc(strength={strength})", "lost": lost}

    _, caption = mehta.strengths_table(made_up(ewc(10, 0.1), ewc(1000, 0.2)), made_up(ewc(used, 0.1)))
    assert (f"But the runs on split-dbpedia have {used}," in caption) == said


def test_a_start_that_loses_as_much_from_higher_up_ends_higher():
    pretrained = [TEXTS | {"seed": seed, "learned": learned} for seed, learned in {4: 0.89, 5: 0.9, 6: 0.91}.items()]
    random = [cell | {"init": "random", "learned": 0.7} for cell in pretrained]
    both = made_up(*(cell | {"lost": 0.1} for cell in pretrained + random))
    claim = mehta.accuracy_claim(both, "random", "B")
    assert (claim.verdict, claim.effect) == ("supported", pytest.approx(0.2))
    said = mehta.head_start(both)
    assert "is 20.0 points higher (95% interval 17.5 to 22.5), so it has more to lose" in said
    assert said.endswith(" 4.1 points higher.")  # 77.67 - 73.60


@pytest.mark.parametrize(("saved", "verdict"), [(0.01, "supported"), (0.05, "contradicted"), (-0.05, "contradicted")])
def test_replay_adds_little_only_if_it_neither_saves_nor_costs_much(saved, verdict):
    part = made_up({"lost": 0.3}, {"lost": 0.3 - saved, "method": "er"}, {"lost": 0.9, "init": "random"})
    little = mehta.replay_claim(part, "On B")
    assert little.claim == "On B, replay changes a pre-trained model's forgetting by under 2 points"
    assert (little.verdict, little.effect) == (verdict, pytest.approx(saved))
