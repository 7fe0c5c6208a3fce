"""The claims of Arora et al.'s experiments, on made-up results."""

from collections import Counter

import pandas as pd
import pytest
from helpers import ROOT
from made_up import SPREAD, assert_claims

from ll_pretrain.papers import arora
from ll_pretrain.papers.evidence import ARORA, OURS, TOPICS
from ll_pretrain.reports.claims import FULL, REDUCED, STAND_IN
from ll_pretrain.reports.report import Report
from ll_pretrain.results.results import Results
from ll_pretrain.testing.tasks import toy_texts


@pytest.fixture(autouse=True)
def without_tables(monkeypatch):
    """No claim rests on the tables of scores, and the made-up runs have too few columns for them."""
    for name in ("f_seq_table", "task_table", "stopping_table"):
        monkeypatch.setattr(arora, name, lambda *_, **__: pd.DataFrame())


def topics(claims):
    """How many rows each topic has. All are by the authors' measure, and none of the paper's has a control of ours."""
    evidence = [claim for claim in claims if claim.topic]
    for claim in evidence:
        assert (claim.topic in [*TOPICS[ARORA], *OURS], claim.level, claim.claim[-8:]) == (True, STAND_IN, "by F_Seq")
        assert "Arora" in claim.source or claim.topic in OURS
    assert all(claim.finding for claim in claims)
    return dict(Counter(claim.topic for claim in evidence))


def by_both(effects):
    """Three of Arora et al.'s four tasks lose so much, each of a lead of 0.5."""
    ways = {"raw forgetting": 1, "F_Seq": 3 / 0.5}
    return {f"{claim}, by {way}": times * raw for claim, raw in effects.items() for way, times in ways.items()}


def order(*positions):
    return " > ".join(toy_texts(k).name for k in positions)


def net(run):
    """An LSTM has each effect twice as strongly, so that a claim about the wrong net fails."""
    return 2 if run.model.startswith("lstm") else 1


def test_lstm_vs_cnn(claims_of, answers):
    claim = "A CNN forgets less than an LSTM"
    effects = by_both({claim: 0.1}) | {f"{claim}, by F_Seq in stable runs": 0.6}
    assert_claims(claims := claims_of("lstm-vs-cnn", lambda run: {"lost": 0.1 * net(run)}), effects)
    assert topics(claims) == {"cnn": 1}
    assert answers[0].startswith("**Yes.**")
    assert "the CNN forgets 10.0 points less" in answers[0]


def test_capacity(claims_of, answers):
    easy_first, hard_first = order(0, 1, 3, 2), order(2, 3, 1, 0)

    def world(run):
        saved = ("width" in run.model) * {easy_first: 0.01, hard_first: 0.04}[run.order]
        return {"lost": net(run) * (0.1 + 0.05 * ("layers" in run.model) - saved)}

    effects = {}
    for name, times in {"CNN": 1, "LSTM": 2}.items():
        effects |= {
            f"The {name} forgets less with 1 layer than with 2": times * 0.05,
            f"On {easy_first}, the {name} forgets less with 120 units than with 100": times * 0.01,
            f"On {hard_first}, the {name} forgets less with 120 units than with 100": times * 0.04,
            f"What width does to the {name}'s forgetting depends on the order": times * 0.03,
        }
    assert_claims(claims := claims_of("capacity", world), by_both(effects))
    assert topics(claims) == {"depth": 2, "width": 2}
    assert "in place of 2, the CNN forgets 5.0 points less and the LSTM forgets 10.0 points less." in answers[0]
    assert "lessened forgetting in 4 of 4 comparisons, and raised it in 0" in answers[0]


def test_pooling(claims_of):
    def world(run):
        cost = 0.01 * net(run) + 0.02 * ("masked=False" in run.model) + 0.04 * ("colliding_ids" in run.model)
        return {"lost": 0.1 + cost * ("average" in run.model)}

    costs = {"a CNN": 1, "an LSTM": 2, "a CNN that pools its padding": 3, "a CNN with colliding word ids": 5}
    costs |= {"a CNN with both faults": 7, "an LSTM with both faults": 8}
    effects = {f"In {words}, max-pooling forgets less than average": points / 100 for words, points in costs.items()}
    assert_claims(claims := claims_of("pooling", world), by_both(effects))
    assert topics(claims) == {"pooling": 1, "lstm pooling": 1}


@pytest.mark.parametrize(("sign", "opening"), [(1, "**Yes."), (-1, "**Not here, and they can do harm.")])
def test_regularisation(claims_of, answers, sign, opening):
    def world(run):
        return {"lost": net(run) * (0.2 - sign * (1000 * run.weight_decay + 0.05 * ("dropout" in run.model)))}

    effects = {
        f"The {name} forgets less with {remedy}": times * saved
        for remedy, saved in {"L2 of 0.00001": 0.01, "L2 of 0.0001": 0.1, "dropout of 0.5": 0.05}.items()
        for name, times in {"CNN": 1, "LSTM": 2}.items()
    }
    assert_claims(claims := claims_of("regularisation", world), by_both(effects), sign)
    assert topics(claims) == {"l2": 4, "dropout": 2}
    assert answers[0].startswith(opening)
    assert "(L2), the CNN forgets 10.0 points" in answers[0]


def test_task_order(claims_of):
    """The tasks are TREC, SUBJ, CoLA and SST, of which the last two are hard."""
    lost = {order(0, 1, 2, 3): 0.05, order(0, 1, 3, 2): 0.05, order(3, 0, 1, 2): 0.11}  # the slides' best
    lost |= {order(2, 1, 3, 0): 0.12, order(3, 2, 1, 0): 0.15, order(2, 3, 1, 0): 0.15}
    gains = {"with the hard tasks last": 0.1, "in the authors' three best orders than in their three worst": 0.07}
    effects = {
        f"The {name} forgets less {words}": times * gain
        for words, gain in gains.items()
        for name, times in {"CNN": 1, "LSTM": 2}.items()
    }
    assert_claims(claims := claims_of("task-order", lambda run: {"lost": net(run) * lost[run.order]}), by_both(effects))
    assert topics(claims) == {"order": 2}


SLIDES = {order(*positions): f_seq for positions, f_seq in arora.SLIDE_F_SEQ.items()}
MEAN = sum(SLIDES.values()) / 6


def ladder_world(ours, last=0, colliding=0, unmasked=0):
    """The CNN has `ours` times the slides' F_Seq, and each of the three changes adds such a share."""

    def world(run):
        changes = [(last, not run.keep_best), (colliding, "colliding" in run.model), (unmasked, "masked" in run.model)]
        share = ours + sum(size for size, made in changes if made)
        share += 0.1 * ("average" in run.model) + 0.2 * ("layers" in run.model)
        return {"lost": net(run) * share * SLIDES[run.order] / 6}

    return world


def test_the_reproduction_s_findings(claims_of, answers):
    claims = claims_of("arora-reproduction", ladder_world(0.3, 0.1, 0.55, 0.05))
    best_less_worst = (4.1 - 2.22) / 3
    their_orders = "forgets less in the authors' three best orders than in their three worst"
    f_seq = {
        "A CNN forgets less than an LSTM": 0.3 * MEAN,
        "In a CNN, max-pooling forgets less than average": 0.1 * 0.78,
        "The CNN forgets less with 1 layer than with 2": 0.2 * 0.78,
        "The LSTM forgets less with 1 layer than with 2": 0.4 * 0.78,
        f"The CNN {their_orders}": 0.3 * best_less_worst,
        f"The LSTM {their_orders}": 0.6 * best_less_worst,
        f"Under their code's protocol, the CNN {their_orders}": best_less_worst,
    }
    steps = {"last weights": 0.1, "colliding ids": 0.55, "unmasked pooling": 0.05, "all three": 0.7}
    effects = by_both({claim: effect / 6 for claim, effect in f_seq.items()})
    effects |= {f"Adding {name} raises the CNN's F_Seq": share * MEAN for name, share in steps.items()}
    effects["A CNN forgets less than an LSTM, by F_Seq in stable runs"] = 0.3 * MEAN
    theirs, ours, lstm = agreements = [claim for claim in claims if "six values" in claim.claim]
    assert_claims([claim for claim in claims if claim not in agreements], effects)
    assert Counter(claim.topic for claim in claims if claim.topic) == {
        "cnn": 1,
        "pooling": 1,
        "depth": 2,
        "order": 2,
        "six values": 1,
    }
    assert (theirs.topic, theirs.answer, theirs.effect) == ("six values", "Yes", pytest.approx(0))
    assert (ours.answer, lstm.answer, ours.effect) == ("No", "No", pytest.approx(-0.7 * MEAN))
    assert "agrees in 6, differs in 0" in theirs.finding and "agrees in 0, differs in 6" in ours.finding
    assert answers[0].startswith("**Under their code's protocol, our numbers agree with theirs.**")
    assert "0.74 that our protocol leaves is **letting word ids collide across tasks** (+0.58)." in answers[0]


@pytest.mark.parametrize(
    ("shares", "seeds", "opening", "cause"),
    [
        ((0.3, 0.02, 0.03, 0.04), [1, 2, 3], "Even under", "None of the three differences accounts"),
        ((0.3, 0.22, 0.23, 0.25), [1, 2, 3], "Under their", "together, but none does alone"),
        ((1.8, -0.7, -0.06, -0.04), [1, 2, 3], "Under their", "is **scoring the last epoch's weights** (-0.74)"),
        ((1, 0.6, 0.1, 0.2), [1, 2, 3], "Even under", "leaves no gap"),
        ((0.3, 0.1, 0.55, 0.05), [1, 3], "These seeds cannot tell", "cannot tell which difference"),
        ((0.3, 0.1, 0.55, 0.05), [2], "No verdict: one seed", "1.05 under their protocol, and 0.32 under ours."),
    ],
)
def test_the_reproduction_names_a_cause_only_if_the_runs_show_one(claims_of, answers, shares, seeds, opening, cause):
    claims_of("arora-reproduction", ladder_world(*shares), seeds=seeds)
    assert answers[0].startswith(f"**{opening}")
    assert cause in answers[0]


def test_six_values_do_not_agree_by_errors_that_cancel(claims_of):
    claims = claims_of("arora-reproduction", lambda _: {"lost": MEAN / 6})
    (theirs,) = (claim for claim in claims if claim.topic == "six values")
    assert (theirs.answer, theirs.effect) == ("No", pytest.approx(0))


def test_elmo_freeze(claims_of, answers):
    def world(run):
        if run.seed == 0:  # a trial of a rate
            return {"lost": 0, "learned": 1 if run.embedding_lr == 1e-4 else 0.9}
        return {"lost": net(run) * (0.01 if "frozen" in run.model else {None: 0.11, 1e-4: 0.04}[run.embedding_lr])}

    effects = {}
    for name, times in {"a CNN": 1, "an LSTM": 2}.items():
        claim = f"Under {name}, the frozen embedder forgets less than one fine-tuned at"
        effects |= by_both({f"{claim} the authors' rate": times * 0.1, f"{claim} a validated rate": times * 0.03})
    assert_claims(claims := claims_of("elmo-freeze", world), effects)
    assert topics(claims) == {"frozen": 2}
    assert answers[0].startswith("**Frozen forgets less.**")
    assert "stand-in" not in answers[0]


@pytest.fixture
def four_tasks(monkeypatch):
    """The toy tasks' table, with the columns that made-up results lack."""
    tasks = pd.DataFrame({"benchmark": "toy texts", "task": toy_texts(k).name, "test": 16} for k in range(4))
    monkeypatch.setattr(Results, "tasks", tasks.assign(majority=0.5))


@pytest.mark.usefixtures("four_tasks")
@pytest.mark.parametrize(("theirs", "verdict"), [(0.25, "supported"), (0.9, "contradicted")])
def test_cola(claims_of, theirs, verdict):
    def score_by_epoch(protocols, seeds):
        scores = dict.fromkeys(protocols, (0.15, 0.5)) | {"Ours": (0.1, 0.05), "+ mean over batches": (theirs, 0.08)}
        return pd.DataFrame(
            {"protocol": name, "seed": seed, "kept": True, "test": 0}
            | {"reported": SPREAD[seed] * reported, "unseen": SPREAD[seed] * unseen}
            for name, (reported, unseen) in scores.items()
            for seed in seeds
        )

    slides, *others = claims_of("cola", lambda _: {"lost": 0.1}, stand_ins={"score_by_epoch": score_by_epoch})
    assert (slides.verdict, slides.effect) == (verdict, pytest.approx(theirs - 0.24))
    effects = {
        "The authors' protocol reports a higher score than ours": theirs - 0.1,
        "The authors' protocol scores higher than ours on unseen rows": 0.03,
    }
    assert_claims(others, effects)


@pytest.mark.usefixtures("four_tasks")
def test_an_extended_cola_trains_only_the_seeds_that_its_table_lacks(claims_of, monkeypatch):
    kept, asked, attached = pd.read_csv(ROOT / "outputs/cola/cola-epochs.csv"), [], Report.attached
    kept["protocol"] = kept["protocol"].str.removeprefix("'")

    def score_by_epoch(_protocols, seeds):
        asked.extend(seeds)
        return kept.query("seed == 3")

    def or_the_folders(report, *arguments):
        return kept.query("seed < 3") if (table := attached(report, *arguments)) is None else table

    monkeypatch.setattr(Report, "attached", or_the_folders)
    claims = claims_of("cola", lambda _: {"lost": 0.1}, stand_ins={"score_by_epoch": score_by_epoch})
    assert (asked, [claim.n for claim in claims]) == ([3], [3, 3, 3])


@pytest.mark.parametrize(
    ("scale", "given", "level"),
    [("laptop", {}, REDUCED), ("paper", {"accumulation": 2}, FULL), ("paper", {"epochs": 8}, REDUCED)],
)
def test_the_level_and_the_orders_are_known_without_the_corpora(monkeypatch, tmp_path, scale, given, level):
    monkeypatch.delattr(arora, "benchmark")
    setting = arora.Setting(Report("example", scale, tmp_path / "out"), **given)
    assert setting.level == level
    assert setting.order_name((0, 1, 2, 3)) == pd.read_csv(ROOT / "outputs/lstm-vs-cnn/runs.csv")["order"][0]
