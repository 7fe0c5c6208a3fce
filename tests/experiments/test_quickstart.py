"""The claims of the quickstart, on made-up results, and its report as version 0.1.0 wrote it."""

import shutil

import pandas as pd
import pytest
from helpers import RELEASED_REPORT
from made_up import assert_claims
from notebook_cells import by_start, definitions
from shared_kernel import command_here

from ll_pretrain.reports.claims import Claim
from ll_pretrain.reports.report import Report
from ll_pretrain.testing.models import tiny_cnn


def one_point(_run, **_):
    return [{"alpha": 0}]


def test_quickstart(claims_of):
    effects = {
        "On toy images, fine-tuning forgets earlier tasks": 0.1,
        "On toy images, replay lessens forgetting from a pre-trained start": 0.05,
        "On toy images, replay raises final accuracy from a pre-trained start": 0.05 * 2 / 3,
        "On toy images, replay lessens forgetting from a random start": 0.15,
        "On toy images, a pre-trained start forgets less than a random one": 0.2,
        "On toy images, a shuffled start forgets less than a random one (scale)": 0.05,
        "On toy images, a pre-trained start forgets less than a shuffled one (knowledge)": 0.15,
    }
    claims = claims_of("quickstart", by_start, one_point)
    assert_claims(claims, effects)
    assert not any(claim.topic for claim in claims)  # toys are no evidence for the paper


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        ({"finetune": 0.3, "er": 0.1}, ["them? Yes:", "tasks lose 30.0 points", "Yes: it forgets 20.0"]),
        ({"finetune": -0.1, "er": 0.1}, ["them? No:", "tasks gain 2.5", "No: it forgets 12.5 points more"]),
        ({"finetune": 0, "er": 0}, ["them? Unclear:", "Unclear: it forgets 0.0"]),
    ],
)
def test_the_laptop_scale_has_one_start_and_its_headline_follows_the_verdicts(lost, words, claims_of, monkeypatch):
    def world(run):
        assert run.init == "pretrained"
        return {"lost": lost[run.method]}

    answers = []
    monkeypatch.setattr(Report, "headline", lambda _, answer, *rest: answers.append(answer))
    _, replay, _ = claims_of("quickstart", world, one_point, scale="laptop", model=tiny_cnn)
    assert all(part in answers[0] for part in words[:-1]), answers
    assert words[-1] in f"{replay.answer}: {replay.in_words}"


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


@pytest.mark.parametrize("in_place", [False, True], ids=["elsewhere", "in place"])
def test_a_released_report_is_redrawn_from_its_tables(in_place, tmp_path):
    folder = shutil.copytree(RELEASED_REPORT, tmp_path / "report")
    done = command_here("render", folder, "--out", out := tmp_path / "redrawn")
    if in_place:  # the copy has a list of its files, which the released one lacks
        done = command_here("render", out)
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "store").exists()
    assert contents(folder) == contents(RELEASED_REPORT)

    kept = contents(RELEASED_REPORT, "*.csv") | contents(RELEASED_REPORT, "provenance.json")
    del kept["claims.csv"]
    assert kept.items() <= contents(out).items()
    old, new = (pd.read_csv(path / "claims.csv", index_col="claim") for path in (RELEASED_REPORT, out))
    measured = old.dropna(subset="effect").drop(columns="reason")
    assert len(measured) == 5
    pd.testing.assert_frame_equal(new.loc[measured.index, measured.columns], measured)
    page = (out / "README.md").read_text(encoding="utf-8")
    assert all(words in page for words in ("How far to trust it", "Does the start matter?", "A line that rises"))


@pytest.mark.parametrize(
    ("verdicts", "words"),
    [
        ("supported supported inconclusive", "no further benefit from knowledge"),
        ("supported supported contradicted", "shuffled weights forget less than pre-trained"),
        ("supported inconclusive supported", "Its knowledge matters"),
        ("supported supported supported", "Both scale and knowledge"),
        ("inconclusive supported supported", "No benefit is shown"),
        ("supported untested untested", "forgets less than the random one"),
        ("supported untested untested", "The shuffled control is untested"),
    ],
)
def test_the_explanation_follows_the_verdicts(verdicts, words):
    claims = [Claim("", "", verdict=verdict) for verdict in verdicts.split()]
    assert words in definitions("quickstart").explanation(*claims)
