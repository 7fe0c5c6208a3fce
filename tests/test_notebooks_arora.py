"""The claims of Arora et al.'s experiments, on made-up results."""

import pandas as pd
import pytest
from made_up import SPREAD, assert_claims

from ll_pretrain.testing.tasks import toy_texts


def by_both(effects):
    """Three of Arora et al.'s four tasks lose so much, each of a lead of 0.5."""
    ways = {"raw forgetting": 1, "F_Seq": 3 / 0.5}
    return {f"{claim}, by {way}": times * raw for claim, raw in effects.items() for way, times in ways.items()}


def order(*positions):
    return " > ".join(toy_texts(k).name for k in positions)


def net(run):
    """An LSTM has each effect twice as strongly, so that a claim about the wrong net fails."""
    return 2 if run.model.startswith("lstm") else 1


def test_lstm_vs_cnn(claims_of):
    claim = "A CNN forgets less than an LSTM"
    effects = by_both({claim: 0.1}) | {f"{claim}, by F_Seq in stable runs": 0.6}
    assert_claims(claims_of("lstm-vs-cnn", lambda run: {"lost": 0.1 * net(run)}), effects)


def test_capacity(claims_of):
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
    assert_claims(claims_of("capacity", world), by_both(effects))


def test_pooling(claims_of):
    def world(run):
        cost = 0.01 * net(run) + 0.02 * ("masked=False" in run.model) + 0.04 * ("colliding_ids" in run.model)
        return {"lost": 0.1 + cost * ("average" in run.model)}

    costs = {"a CNN": 1, "an LSTM": 2, "a CNN that pools its padding": 3, "a CNN with colliding word ids": 5}
    costs |= {"a CNN with both faults": 7, "an LSTM with both faults": 8}
    effects = {f"In {words}, max-pooling forgets less than average": points / 100 for words, points in costs.items()}
    assert_claims(claims_of("pooling", world), by_both(effects))


def test_regularisation(claims_of):
    def world(run):
        return {"lost": net(run) * (0.2 - 1000 * run.weight_decay - 0.05 * ("dropout" in run.model))}

    effects = {
        f"{remedy} lessens the {name}'s forgetting": times * saved
        for remedy, saved in {"L2 of 1e-05": 0.01, "L2 of 0.0001": 0.1, "Dropout of 0.5": 0.05}.items()
        for name, times in {"CNN": 1, "LSTM": 2}.items()
    }
    assert_claims(claims_of("regularisation", world), by_both(effects))


def test_task_order(claims_of):
    """The tasks are TREC, SUBJ, CoLA and SST, of which the last two are hard."""
    lost = {order(0, 1, 2, 3): 0.05, order(0, 1, 3, 2): 0.05, order(3, 0, 1, 2): 0.11}  # the slides' best
    lost |= {order(2, 1, 3, 0): 0.12, order(3, 2, 1, 0): 0.15, order(2, 3, 1, 0): 0.15}
    gains = {"with the hard tasks last": 0.1, "in the slides' three best orders than in their worst": 0.07}
    effects = {
        f"The {name} forgets less {words}": times * gain
        for words, gain in gains.items()
        for name, times in {"CNN": 1, "LSTM": 2}.items()
    }
    assert_claims(claims_of("task-order", lambda run: {"lost": net(run) * lost[run.order]}), by_both(effects))


def test_elmo_freeze(claims_of):
    def world(run):
        if run.seed == 0:  # a trial of a rate
            return {"lost": 0, "learned": 1 if run.embedding_lr == 1e-4 else 0.9}
        return {"lost": net(run) * (0.01 if "frozen" in run.model else {None: 0.11, 1e-4: 0.04}[run.embedding_lr])}

    effects = {}
    for name, times in {"a CNN": 1, "an LSTM": 2}.items():
        claim = f"Under {name}, the frozen embedder forgets less than one fine-tuned at"
        effects |= by_both({f"{claim} the authors' rate": times * 0.1, f"{claim} a validated rate": times * 0.03})
        effects[f"Under {name}, frozen ELMo forgets less than fine-tuned ELMo, by F_Seq"] = times * 0.6
    assert_claims(claims_of("elmo-freeze", world), effects)


@pytest.mark.parametrize(("theirs", "verdict"), [(0.25, "supported"), (0.9, "contradicted")])
def test_cola(claims_of, theirs, verdict):
    def score_by_epoch(_arora, protocols, _unseen, seeds):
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
