"""Each claim about scores is supported where its sentence is true, and contradicted in the mirror image."""

import pytest
from made_up import assert_claims, both_worlds, made_up

from ll_pretrain.compare import comparison
from ll_pretrain.metrics.intervals import Interval
from ll_pretrain.papers.arora.sequence_forgetting import forgets_less_when_stable
from ll_pretrain.papers.mehta import remedies, table_one, table_two
from ll_pretrain.papers.mehta.pretraining import plain_answer, pretraining_claims, starts_table
from ll_pretrain.reports.claims import Claim, ends_higher, forgets_less, helps, weakest


def better(sign, by, **cell):
    """A cell that, where the claims are true, forgets `by` less than the usual 0.3."""
    return cell | {"lost": 0.3 - sign * by}


def starts(sign):
    gains = {"pretrained": 0.2, "shuffled": 0.05, "random": 0}
    return made_up(*(better(sign, by, init=init) for init, by in gains.items()))


@both_worlds
def test_the_benefit_of_pretraining_is_split_into_scale_and_knowledge(sign):
    claims = pretraining_claims(starts(sign), "Here")
    effects = {
        "Here, a pre-trained start forgets less than a random one": 0.2,
        "Here, a shuffled start forgets less than a random one (scale)": 0.05,
        "Here, a pre-trained start forgets less than a shuffled one (knowledge)": 0.15,
    }
    assert_claims(claims, effects, sign)
    assert [claims.total.claim, claims.scale.claim, claims.knowledge.claim] == list(effects)
    assert {1: "scale gives 25% of it", -1: "forgets more than the random one"}[sign] in claims.explanation()


@both_worlds
def test_a_pretrained_start_ends_more_accurate(sign):
    effects = {
        "On B, a pre-trained start ends more accurate than a random one": 0.1,
        "On B, a pre-trained start ends more accurate than a shuffled one": 0.075,
    }
    assert_claims([table_one.accuracy_claim(starts(sign), other) for other in ("random", "shuffled")], effects, sign)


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
        ("untested", 0.1, "a run failed", "Untested", "on digits: a run failed."),
    ],
)
def test_the_first_screen_follows_the_verdict(verdict, effect, reason, opening, words):
    claim = Claim("", "", effect, verdict=verdict, reason=reason)
    said = plain_answer({"digits": (claim, claim)})
    assert said.startswith(f"**{opening}**") and words in said
    assert ("10.0" in said) == (opening in ("Yes", "No"))


@both_worlds
def test_a_start_is_set_against_the_random_one(sign):
    results = starts(sign)
    table = starts_table({"ours": results.select(init="pretrained")}, results.select(init="random"))
    assert list(table["start"]) == ["ours", "random"]
    assert table["forgetting against random"].iloc[0].startswith(f"20.0 points {'less' if sign > 0 else 'more'}")


def test_the_strength_of_ewc_is_the_best_on_validation_rows_over_both_starts():
    lost = {"ewc(strength=1)": (0.1, 0.5), "ewc(strength=100)": (0.2, 0.2), "ewc(strength=1000)": (0.5, 0.1)}
    trials = made_up(
        *(
            {"method": method, "init": init, "lost": 1 - loss, "lost_on_validation": loss}
            for method, losses in lost.items()
            for init, loss in zip(table_one.STARTS, losses, strict=True)
        )
    )
    assert table_one.strength_scores(trials).to_dict() == pytest.approx({1: 0.85, 100: 0.9, 1000: 0.85})
    assert table_one.best_strength(trials) == 100


def test_a_start_that_learns_less_has_less_to_lose():
    results = made_up({"lost": 0.1, "learned": 0.8}, {"lost": 0.1, "init": "random"})
    said = table_one.head_start(results, "5-dataset-nlp", 1)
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
    assert_claims(table_one.method_claims(results), effects, sign)


@pytest.mark.parametrize(
    ("sign", "saved", "verdict"), [(1, 0.01, "supported"), (-1, 0.05, "contradicted"), (1, -0.05, "contradicted")]
)
def test_diverse_tasks_are_forgotten_more_and_replay_adds_little(sign, saved, verdict):
    alike = made_up({"lost": 0.3}, {"lost": 0.3 - saved, "method": "er"}, {"lost": 0.9, "init": "random"})
    diverse = made_up(better(sign, -0.2, benchmark="D"), {"lost": 0, "benchmark": "D", "method": "er"})
    more, little = table_one.diversity_claims(alike, diverse)
    assert_claims([more], {"A pre-trained model forgets more on D than on B": 0.2}, sign)
    assert little.claim == "On B, replay changes a pre-trained model's forgetting by under 2 points"
    assert (little.verdict, little.effect) == (verdict, pytest.approx(saved))


@both_worlds
def test_larger_models_and_a_more_diverse_corpus_forget_less(sign):
    small, base = "distilbert/distilbert-base-uncased", "google-bert/bert-base-uncased"
    roberta, large = "FacebookAI/roberta-base", "google-bert/bert-large-uncased"
    gains = {small: 0, base: 0.05, roberta: 0.25, large: 0.15}
    results = made_up(*(better(sign, by, model=model) for model, by in gains.items()))
    effects = {
        "On B, BERT-base forgets less than DistilBERT, which is smaller": 0.05,
        "On B, BERT-large forgets less than BERT-base, which is smaller": 0.1,
        "On B, RoBERTa-base forgets less than BERT-base, whose corpus is less diverse": 0.2,
    }
    assert_claims(table_two.size_claims(results) + table_two.corpus_claims(results), effects, sign)
    (reversed_ladder,) = table_two.size_claims(results, [base, small])
    assert_claims([reversed_ladder], {"On B, DistilBERT forgets less than BERT-base, which is smaller": -0.05}, sign)


@both_worlds
def test_a_longer_sequence_is_harder(sign):
    short = made_up({"benchmark": "short", "lost": 0.3})
    long = made_up({"benchmark": "long", "order": "a > b > c", "lost": [0.25, 0.3 + sign * 0.15]})
    effects = {
        "net forgets more on long than on short": sign * 0.15,
        "net ends more accurate on short than on long": 0.85 - {1: 0.7, -1: 0.9}[sign],
        "On long, net has forgotten more at the end than after 2 tasks": {1: 0.2, -1: -0.1}[sign],
    }
    assert_claims([*table_two.harder_claims(short, long), *table_two.length_claims(long, few=2)], effects)


@both_worlds
def test_a_remedy_is_judged_on_three_measures_that_need_not_agree(sign):
    results = made_up({"lost": 0.3, "learned": 0.9}, better(sign, 0.2, method="ewc", learned=0.9 - sign * 0.04))
    claims = remedies.remedy_claims({name: results.select(method=name) for name in ("finetune", "ewc")}, "ewc")
    effects = {
        "On B, EWC forgets less than fine-tuning": 0.2,
        "On B, EWC ends more accurate than fine-tuning": 0.06,
        "On B, EWC learns each new task better than fine-tuning": -0.04,
    }
    assert_claims(claims, effects, sign)
    lines = {
        1: ["End more accurate: ewc (6.0).", "Forget less: ewc (20.0).", "Learn each new task worse: ewc (4.0)."],
        -1: ["End less accurate: ewc (6.0).", "Forget more: ewc (20.0).", "Learn each new task better: ewc (4.0)."],
    }
    assert list(remedies.in_short({"ewc": remedies.Findings(*claims)})) == lines[sign]


@both_worlds
def test_a_model_forgets_if_its_old_scores_fall(sign):
    results = made_up({"learned": 0.8, "lost": sign * 0.1}, {"learned": 0.8, "lost": sign * 0.15, "method": "er"})
    effects = {"The model forgets earlier tasks (finetune)": 0.1, "The model forgets earlier tasks (er)": 0.15}
    assert_claims(comparison.forgetting_claims(results), effects, sign)


@both_worlds
def test_a_users_methods_and_starts_are_compared_within_each_cell(sign):
    results = made_up(
        better(sign, 0, init="random"),
        better(sign, 0.04, init="random", method="er"),
        better(sign, 0.1),
        better(sign, 0.26, method="er"),
    )
    effects = {
        "er forgets less than finetune (random)": 0.04,
        "er ends more accurate than finetune (random)": 0.02,
        "er forgets less than finetune (pretrained)": 0.16,
        "er ends more accurate than finetune (pretrained)": 0.08,
        "A pre-trained start forgets less than a random one (finetune)": 0.1,
        "A pre-trained start forgets less than a random one (er)": 0.22,
    }
    assert_claims([*comparison.method_claims(results), *comparison.start_claims(results)], effects, sign)


@both_worlds
def test_f_seq_in_stable_runs(sign):
    claim = forgets_less_when_stable("A", made_up(better(sign, 0.1)), made_up(better(sign, 0)))
    assert_claims([claim], {"A, by F_Seq in stable runs": 0.1 / 0.5}, sign)  # of a lead of 0.5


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
    less, higher = helps("A", "B", "", arm, arm, difference=lambda *_: Interval(0.2, 0.1, 0.3, 50))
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


@pytest.mark.parametrize(("used", "said"), [(10, False), (1000, True)])
def test_a_page_says_if_its_runs_lack_the_strength_that_the_trial_prefers(used, said):
    def ewc(strength, lost):
        return {"benchmark": "split-dbpedia", "method": f"ewc(strength={strength})", "lost": lost}

    _, caption = table_one.strengths_table(made_up(ewc(10, 0.1), ewc(1000, 0.2)), made_up(ewc(used, 0.1)))
    assert (f"But the runs on split-dbpedia have {used}," in caption) == said
