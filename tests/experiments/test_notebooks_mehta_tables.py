"""The claims of the experiments on Mehta et al.'s tables, on made-up results."""

from types import SimpleNamespace

import pytest
from made_up import assert_claims, both_worlds, made_up
from notebook_cells import assert_among, by_start, definitions

from ll_pretrain.papers.evidence import MEHTA, OURS, QUOTED, TOPICS


def topics(claims):
    """The effects that bear on each row of the scorecard, in points."""
    found = {}
    for claim in filter(lambda claim: claim.topic, claims):
        assert claim.topic in [*TOPICS[MEHTA], *OURS, *QUOTED] and claim.level
        found.setdefault(claim.topic, []).append(round(100 * claim.effect, 1) if claim.n else None)
    return found


def images(run):
    """SAM takes off a fifth."""
    lost = by_start(run)["lost"] * (0.8 if run.sam else 1)
    return {"lost": lost * (2 if "5-dataset" in run.benchmark else 1 + 0.5 * (run.epochs > 1))}


def test_pretraining_vision(claims_of, answers):
    claims = claims_of("pretraining-vision", images)
    effects = {
        "On split-cifar50, 5 epochs a task forget more than 1, from a pre-trained start": 0.05,
        "On toy split-cifar50, 5 epochs, a pre-trained start forgets less than a random one": 0.3,
        "On toy split-cifar50, 5 epochs, a shuffled start forgets less than a random one (scale)": 0.075,
        "On toy 5-dataset, a pre-trained model with replay forgets less than with fine-tuning": 0.1,
    }
    assert_among(claims, effects)
    assert topics(claims) == {
        "images forget less": [30, 40],  # only the parts that have a random start
        "images beat methods": [10],
        "sam": [4],
        "diverse images": [5],  # against the five epochs
        "replay adds little": [5],
    }
    assert [claim.verdict for claim in claims if claim.topic == "replay adds little"] == ["contradicted"]
    assert [claim.reason for claim in claims if claim.topic == "images beat methods"] == ["EWC was not run"]
    assert answers[0].startswith("**Yes** on similar tasks (toy split-cifar50)")
    assert "**Yes** on diverse tasks (toy 5-dataset): it forgets 40.0 points less" in answers[0]
    assert len(answers[0].split()) <= 75


@both_worlds
def test_pretraining_distilbert(claims_of, answers, sign):
    claims = claims_of(
        "pretraining-distilbert", lambda run: {"lost": 0.2 + sign * (0.1 if run.init == "random" else 0)}
    )
    assert topics(claims) == {"texts forget less": [sign * 10], "texts end higher": [sign * 7.5]}
    assert answers[0].startswith("**Yes**" if sign > 0 else "**No**")


def test_pretraining_text(claims_of, answers):
    claims = claims_of("pretraining-text", lambda run: {"lost": by_start(run)["lost"] * (1 + ("nlp" in run.benchmark))})
    assert topics(claims) == {
        "texts forget less": [20, 40],
        "texts end higher": [15, 30],
        "texts beat methods": [5, 10],
        "knowledge": [15, 30],
        "diverse texts": [10],
    }
    assert answers[0].startswith("**Yes** on similar tasks (toy split-yahooqa)")


@both_worlds
def test_model_comparison(claims_of, answers, sign):
    def world(run):
        lost = 0.15 + sign * (0.05 if "distilbert" in run.model else -0.05)
        return {"lost": 2 * lost if "15" in run.benchmark else lost}

    small, large = [[20, 17], [10, 8.5]][::sign]  # more forgetting on the long sequence, and less accuracy
    found = topics(claims_of("model-comparison", world))
    assert found == {
        "size": [sign * 10],
        "corpus": [None],
        "fifteen tasks": [small[0], large[0]],
        "fifteen tasks end lower": [small[1], large[1]],
    }
    assert {1: "Larger models forget less", -1: "a larger model clearly forgets more"}[sign] in answers[0]
    assert "2 of 2 models end clearly less accurate" in answers[0]


@pytest.mark.parametrize(
    ("name", "topic"), [("pretraining-vision", "diverse images"), ("pretraining-text", "diverse texts")]
)
def test_diverse_tasks_that_are_forgotten_less_contradict_the_paper(claims_of, name, topic):
    def world(run):
        return {"lost": by_start(run)["lost"] * (1 if "5-dataset" in run.benchmark else 3)}

    both = {"pretraining-vision": ["split-cifar50", "5-dataset"]}.get(name)
    (claim,) = (claim for claim in claims_of(name, world, benchmarks=both) if claim.topic == topic)
    assert (claim.verdict, claim.effect) == ("contradicted", pytest.approx(-0.2))


@both_worlds
def test_larger_models_and_a_more_diverse_corpus_forget_less(sign):
    notebook = definitions("model-comparison", setting=SimpleNamespace(level=lambda _results: ""))
    small, base = "distilbert/distilbert-base-uncased", "google-bert/bert-base-uncased"
    roberta, large = "FacebookAI/roberta-base", "google-bert/bert-large-uncased"
    gains = {small: 0, base: 0.05, roberta: 0.25, large: 0.15}
    results = made_up(*({"model": model, "lost": 0.3 - sign * by} for model, by in gains.items()))
    effects = {
        "On B, BERT-base forgets less than DistilBERT, which is smaller": 0.05,
        "On B, BERT-large forgets less than BERT-base, which is smaller": 0.1,
        "On B, RoBERTa-base forgets less than BERT-base, whose corpus is less diverse": 0.2,
    }
    assert_claims(notebook.size_claims(results, list(gains)) + notebook.corpus_claims(results), effects, sign)
    (reversed_ladder,) = notebook.size_claims(results, [base, small])
    assert_claims([reversed_ladder], {"On B, DistilBERT forgets less than BERT-base, which is smaller": -0.05}, sign)


@both_worlds
def test_a_longer_sequence_is_harder(sign):
    notebook = definitions("model-comparison")
    short = made_up({"benchmark": "short", "lost": 0.3})
    long = made_up({"benchmark": "long", "order": "a > b > c", "lost": [0.25, 0.3 + sign * 0.15]})
    effects = {
        "net forgets more on long than on short": sign * 0.15,
        "net ends more accurate on short than on long": 0.85 - {1: 0.7, -1: 0.9}[sign],
        "On long, net has forgotten more at the end than after 2 tasks": {1: 0.2, -1: -0.1}[sign],
    }
    assert_claims([*notebook.harder_claims(short, long, "net"), notebook.length_claim(long, few=2)], effects)
