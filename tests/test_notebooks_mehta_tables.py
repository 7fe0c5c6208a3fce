"""The claims of the experiments on Mehta et al.'s tables and on remedies, on made-up results."""

import pandas as pd
import pytest
from made_up import SPREAD
from notebook_cells import IMAGES_ONLY, assert_among, by_start


def test_pretraining_vision(claims_of):
    def world(run):
        return {"lost": by_start(run)["lost"] * (2 if "5-dataset" in run.benchmark else 1 + 0.5 * (run.epochs > 1))}

    claims = claims_of("pretraining-vision", world)
    effects = {
        "A pre-trained model forgets more on toy 5-dataset than on toy split-cifar50": 0.1,
        "On split-cifar50, longer training forgets more from a pretrained start": 0.05,
        "On split-cifar50, longer training forgets more from a random start": 0.15,
        "Pre-trained ResNet-18 forgets less than a random one, under each method": 0.1,  # the least, under replay
        "Fine-tuning pre-trained ResNet-18 forgets less than the best method from a random start": 0.05,
        "Pre-trained ResNet-18 forgets more on diverse than on homogeneous tasks": 0.1,
    }
    assert_among(claims, effects)
    (replay,) = (claim for claim in claims if claim.claim.startswith("Replay adds little"))
    assert (replay.verdict, replay.effect) == ("contradicted", pytest.approx(0.05))


def test_pretraining_text(claims_of):
    claims = claims_of("pretraining-text", lambda run: {"lost": by_start(run)["lost"] * (1 + ("nlp" in run.benchmark))})
    assert_among(claims, {"Pre-trained DistilBERT forgets more on diverse than on homogeneous tasks": 0.1})


def test_model_comparison(claims_of):
    def world(run):
        lost = 0.2 if "distilbert" in run.model else 0.1
        return {"lost": 2 * lost if "15" in run.benchmark else lost}

    effects = {"Larger models forget less": 0.1, "The sequence of 15 tasks is harder than that of 5": 0.16 - 0.075}
    assert_among(claims_of("model-comparison", world), effects)


def test_remedies(claims_of):
    def landscape(run, **_):
        sharpness = 10 ** SPREAD[run.seed] if pd.isna(run.sam) else 1
        return [{"stage": 1, "loss": 1, "sharpness": sharpness}]

    def world(run):
        return {"lost": {"finetune": 0.3, "er": 0.2}[run.method] * (0.7 if run.sam else 1)}

    effects = {
        "On toy split-cifar50, sam forgets less than fine-tuning": 0.09,
        "On toy split-cifar50, er + sam forgets less than fine-tuning": 0.16,
        "On toy split-cifar50, SAM lessens replay's forgetting": 0.06,
        "On toy split-cifar50, SAM lowers sharpness": 1,
    }
    claims = claims_of("remedies", world, landscape, remedies=["er", "sam", "er + sam"], **IMAGES_ONLY)
    assert_among(claims, effects)
