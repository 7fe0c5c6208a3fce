"""Each experiment gives its claims the right arms, the right way round. Its own cells run, on made-up results."""

from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from made_up import SPREAD, assert_claims, made_up

import ll_pretrain as llp
from ll_pretrain.papers.arora.setting import Arora
from ll_pretrain.reports import claims as judging
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.reports.report import Report
from ll_pretrain.results.results import Results
from ll_pretrain.testing.tasks import toy_texts

TOOLS = ["interpolation", "contours", "sharpness", "curvature", "connection"]
SHOWING = {Report: "say figure table warn finish", Arora: "show show_stopping", Results: "plot", llp: "plot_landscape"}


def nothing(*_, **__):
    return None


@pytest.fixture
def claims_of(monkeypatch, tmp_path):
    """Runs a notebook's smoke grid with its verdicts switched on, and draws nothing.

    `world` gives a run's scores as `made_up` takes them, and `landscape` gives its rows for a tool of the landscape.
    """

    def judge(report, *claims):
        report.claims += claims
        return list(claims)

    paper_claim = Report.paper_claim
    monkeypatch.setattr(Report, "judge", judge)
    monkeypatch.setattr(Report, "paper_claim", lambda *arguments: paper_claim(*arguments[:-1], stand_in=""))
    monkeypatch.setattr(judging, "obstacle", nothing)  # every made-up run learns, and the check is slow
    for owner, names in SHOWING.items():
        for name in names.split():
            monkeypatch.setattr(owner, name, nothing)

    def run(name, world, landscape=None, stand_ins=(), **parameters):
        def train(_report, studies, _caveat):
            runs = {run.description["run"]: run.description for study in studies for run in study.runs}
            return made_up(*(run | world(SimpleNamespace(**run)) for run in runs.values()))

        def landscapes(results, *_):
            def measure(*_, **options):
                runs = results.runs[["run", "benchmark", "init", "seed", "sam"]].itertuples()
                return pd.DataFrame(run._asdict() | row for run in runs for row in landscape(run, **options))

            return SimpleNamespace(**dict.fromkeys(TOOLS, measure))

        monkeypatch.setattr(Report, "_train", train)
        monkeypatch.setattr(Results, "landscapes", landscapes)
        cells = nbformat.read(experiments()[name].path, as_version=4).cells
        names = {}
        for number, source in enumerate(cell.source for cell in cells if cell.cell_type == "code"):
            exec(source, names)
            names |= {name: nothing for name in names if name.startswith("plot_")} | dict(stand_ins)
            if number == 0:
                names |= {"scale": "smoke", "seeds": list(SPREAD), "out": str(tmp_path / "out")} | parameters
        return names["report"].claims

    return run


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


LOST = {"pretrained": 0.1, "shuffled": 0.25, "random": 0.3}


def by_start(run):
    """Replay halves forgetting, and EWC takes off a tenth."""
    return {"lost": LOST[run.init] * {"finetune": 1, "er": 0.5}.get(run.method, 0.9)}


def assert_among(claims, effects):
    assert_claims([claim for claim in claims if claim.claim in effects], effects)


def test_quickstart(claims_of):
    effects = {
        "On toy images, replay lessens forgetting from a pre-trained start": 0.05,
        "On toy images, replay lessens forgetting from a random start": 0.15,
        "On Split CIFAR-50, a pre-trained ResNet-18 forgets less than a random one": 0.2,
    }
    assert_among(claims_of("quickstart", by_start, lambda run, **_: []), effects)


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


IMAGES_ONLY = {"benchmarks": ["split-cifar50"]}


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


STEEPNESS = {"pretrained": 1, "random": 3, "shuffled": 0.5}  # the paper's claims must not rest on the shuffled start


def straight_paths(run, **_):
    length = SPREAD[run.seed] if run.init == "pretrained" else 1
    return [
        {"stage": stage, "to": 3, "alpha": alpha, "distance": 2 * alpha * length}
        | {"loss": stage * alpha * SPREAD[run.seed] * STEEPNESS[run.init]}
        for stage in (1, 2)
        for alpha in (0, 1)
    ]


def test_interpolation(claims_of):
    effects = {
        "On toy split-cifar50, task 1's loss rises more gradually from a pre-trained start than from a random one": 1,
        "Towards later checkpoints, task 1's loss rises more gradually in pre-trained models": 1,
        "Towards later checkpoints, task 2's loss rises more gradually in pre-trained models": 2,
    }
    assert_among(claims_of("interpolation", by_start, straight_paths, **IMAGES_ONLY), effects)


@pytest.mark.parametrize(
    ("share", "verdict", "width"), [(1.2, "supported", 3 - 1 / 1.2), (0.5, "contradicted", 3 * 0.5 - 1)]
)
def test_loss_contours(claims_of, share, verdict, width):
    """The pre-trained start goes this `share` of the others' distance."""

    def paths(run, **_):
        shorter = share if run.init == "pretrained" else 1
        return [row | {"distance": shorter * row["distance"]} for row in straight_paths(run)]

    *_, moves, wider = claims_of("loss-contours", by_start, paths, **IMAGES_ONLY)
    assert moves.claim == "Pre-trained models move as far as random ones, yet lose less"
    assert moves.verdict == verdict
    assert wider.claim == "Pre-training results in wider optima"
    assert (wider.verdict, wider.effect) == ("supported", pytest.approx(1.5 * width, abs=0.02))  # of stages 1 and 2


def test_sharpness(claims_of):
    def landscape(run, epsilon=None, dimensions=None, **_):
        spread = SPREAD[run.seed]
        if epsilon is None:  # the curvature
            terms = {"bound": 1000**spread, "first_order": 0, "second_order": 1 + spread / 5, "rise_from_weights": 1}
            others = dict.fromkeys(["residual", "iterations", "distance", "rise", "rise_from_statistics"], 1)
            return [{"stage": 1, "eigenvalue": spread + STEEPNESS[run.init]} | terms | others]
        times = (2 if dimensions == "full" else 1) * (2 if "nlp" in run.benchmark else 1)
        found = {"stage": 1, "dimensions": dimensions, "sharpness": 10 ** (times * spread * STEEPNESS[run.init])}
        return [found | {"epsilon": size} for size in (epsilon if isinstance(epsilon, list) else [epsilon])]

    claims = claims_of("sharpness", by_start, landscape)
    effects = {
        "Pre-trained ResNet-18's minima are flatter in a random subspace": 2,
        "Pre-training lowers their sharpness by an order of magnitude (3.2 times or more)": 1.5,
        "Pre-trained DistilBERT's minima are flatter in the full space": 8,
        "½ λ |Δw|² bounds the rise in loss": 3,
    }
    assert_among(claims, effects)
    measures = {claim.claim: (claim.verdict, claim.effect) for claim in claims}
    assert measures["Full-space sharpness tracks the top eigenvalue"] == ("supported", pytest.approx(1, abs=0.02))
    near = ("supported", pytest.approx(1 / 3 - 0.2 / 2.2, abs=1e-3))
    assert measures["The second-order term approximates the rise in loss"] == near
