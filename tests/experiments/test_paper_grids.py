"""At the paper's scale, each experiment plans Mehta et al.'s Appendix A. The corpora and checkpoints are made up."""

from dataclasses import dataclass

import pandas as pd
import pytest
from helpers import IMAGES, TEXTS
from made_up import SPREAD, made_up
from notebook_cells import assert_among, by_start, code_cells

from ll_pretrain.data.benchmarks.sequences import Benchmark
from ll_pretrain.models.blueprint import Blueprint
from ll_pretrain.papers import mehta
from ll_pretrain.reports import measurer, report
from ll_pretrain.reports.catalogue import DRY_RUN, DryRun
from ll_pretrain.studies import plan


@dataclass(frozen=True)
class Named(Blueprint):
    name: str
    kind: str

    def identity(self, pretrained):
        return self.name


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The runs that `--scale paper --dry-run` plans."""
    runs = []

    def toy(name, **sizes):
        assert sizes == {"exact": True}
        return Benchmark(name, lambda _seed: IMAGES if name in mehta.IMAGES else TEXTS)

    def find(model, task):
        return model if isinstance(model, Named) else Named(model, task.kind)

    monkeypatch.setenv(DRY_RUN, "1")
    monkeypatch.setattr(mehta, "_open_benchmark", toy)
    monkeypatch.setattr(plan, "find_blueprint", find)
    monkeypatch.setattr(measurer, "dry_run", lambda found, *_: runs.extend(found) or "")

    def dry_run(name):
        parameters, *code = code_cells(name)
        with pytest.raises(DryRun):
            exec("\n".join([parameters, f"scale, out = 'paper', {str(tmp_path / 'out')!r}", *code]), {})
        return pd.DataFrame(run.description for run in runs)

    return dry_run


def values(runs, *columns):
    return set(runs[list(columns)].itertuples(index=False, name=None))


def arms(ewc):
    methods = ["finetune", f"ewc(strength={ewc})", "er"]
    return {(init, method) for init in ("pretrained", "random") for method in methods} | {("shuffled", "finetune")}


PLAIN = ["momentum", "weight_decay", "schedule", "precision", "heads"]
TEXT_RECIPE = ["optimizer", "lr", "batch_size", "max_length", "epochs", *PLAIN]
APPENDIX_A = {("adam", 2e-5, 32, 128, 1, 0, 0, "constant", "fp32", "per-task")}


def test_the_image_grid(planned):
    runs = planned("pretraining-vision")
    assert values(runs, "model", "optimizer", "lr", "image_size", *PLAIN) == {
        ("torchvision/resnet18", "sgd", 0.01, 224, 0, 0, "constant", "fp32", "per-task")
    }
    batches = {"split-cifar50": 10, "split-cifar100": 10, "5-dataset": 64}
    found = values(runs.assign(name=runs["benchmark"].str.partition(",")[0]), "name", "batch_size", "epochs")
    assert found == {(name, size, epochs) for name, size in batches.items() for epochs in (1, 5)}
    assert values(runs, "init", "method") == arms(ewc=1)
    assert set(runs["seed"]) == {1, 2, 3, 4, 5}
    plain, flat = runs[runs["sam"].isna()], runs[runs["sam"].notna()]
    assert len(plain) == len(values(plain, "benchmark", "epochs", "init", "method", "seed")) == 6 * 7 * 5
    assert values(flat, "benchmark", "epochs", "init", "sam") == {("5-dataset", 5, "pretrained", 0.05)}


@pytest.fixture
def laptop(claims_of, monkeypatch):
    """The claims of an experiment at the laptop's scale, and its runs with those of the trials."""

    def toy(name, **_):
        return Benchmark(name, lambda _seed: IMAGES if name in mehta.IMAGES else TEXTS)

    monkeypatch.setattr(mehta, "_open_benchmark", toy)
    monkeypatch.setattr(mehta, "millions_of_weights", lambda _run: 1)
    monkeypatch.setattr(plan, "find_blueprint", lambda model, task: Named(model, task.kind))

    def run_it(name, scores, **parameters):
        runs = []

        def world(run):
            runs.append(vars(run))
            return scores(run)

        return claims_of(name, world, scale="laptop", **parameters), pd.DataFrame(runs).fillna({"sam": 0})

    return run_it


def test_the_laptop_s_image_grid_and_its_two_checkpoints(laptop):
    def scores(run):
        timm = run.model == "resnet18"
        return {"lost": by_start(run)["lost"] / (1 + timm), "learned": 0.8 if timm else 0.9}

    claims, runs = laptop("pretraining-vision", scores, seeds=5)
    papers, both = "torchvision/resnet18", ("pretrained", "random")
    assert values(runs, "optimizer", "lr", "batch_size", "image_size") == {("sgd", 0.01, 10, 64)}
    assert values(runs, "benchmark", "epochs", "model", "init", "method", "sam") == {
        *(("split-cifar50", 5, papers, init, "finetune", 0) for init in both),
        *(("5-dataset", 1, papers, init, method, 0) for init in both for method in ("finetune", "er")),
        ("5-dataset", 1, papers, "pretrained", "finetune", 0.05),
        *(("split-cifar50", 1, papers, "pretrained", method, 0) for method in ("finetune", "er")),
        ("split-cifar50", 1, "resnet18", "pretrained", "finetune", 0),
    }
    is_slow = (runs["benchmark"] == "5-dataset") & ((runs["method"] == "er") | (runs["sam"] > 0))
    assert set(runs.loc[is_slow, "seed"]) == {1, 2, 3}
    seeds_judged = {claim.topic: claim.n for claim in claims if claim.topic}
    assert seeds_judged == {
        "images forget less": 5,
        "images beat methods": 3,
        "sam": 3,
        "checkpoint": 5,
        "diverse images": 5,
        "replay adds little": 5,
    }
    effects = {
        "On split-cifar50, 5 epochs, a pre-trained start forgets less than a random one": 0.2,
        "On split-cifar50, timm's checkpoint forgets less than the paper's": 0.05,
        "On split-cifar50, timm's checkpoint learns each task less well than the paper's": 0.1,
    }
    assert_among(claims, effects)
    assert {claim.level for claim in claims if claim.topic} == {"at reduced size"}

    _, runs = laptop("pretraining-vision", scores, benchmarks=["split-cifar100"])
    assert values(runs, "benchmark", "method") == {("split-cifar100", "finetune")}
    claims, runs = laptop("pretraining-vision", scores, benchmarks=["split-cifar50"], model="resnet18")
    assert len(runs) == 4 * 3 and not any("timm" in claim.claim for claim in claims)


@pytest.mark.parametrize("name", ["interpolation", "loss-contours"])
def test_a_landscape_without_the_control_says_nothing_of_it(laptop, answers, name):
    def paths(run, statistics="moving", **_):
        steepness = SPREAD[run.seed] * (1 if run.init == "pretrained" else 3)
        where = {"stage": 1, "statistics": statistics, "to": 3}
        return [where | {"alpha": alpha, "distance": alpha, "loss": alpha * steepness} for alpha in (0, 1)]

    claims, runs = laptop(name, by_start, landscape=paths, benchmarks=["5-dataset"])
    assert set(runs["init"]) == {"pretrained", "random"}
    assert "**For images, yes:**" in answers[0]
    assert not any("shuffled" in words for words in [answers[0], *(claim.claim for claim in claims)])


def test_figure_1_has_the_paper_s_model_and_recipe_on_a_laptop_too(laptop):
    claims, runs = laptop("pretraining-distilbert", by_start)
    assert values(runs, "benchmark", "model", "optimizer", "lr", "batch_size") == {
        ("split-dbpedia", "distilbert/distilbert-base-uncased", "adam", 2e-5, 32)
    }
    assert {claim.level for claim in claims} == {"with the paper's model on a stand-in corpus"}


def test_figure_1_at_the_paper_s_scale(planned):
    runs = planned("pretraining-distilbert")
    assert values(runs, *TEXT_RECIPE) == APPENDIX_A
    assert values(runs, "benchmark", "init") == {("split-yahooqa", "pretrained"), ("split-yahooqa", "random")}


def test_the_text_grid(planned):
    runs = planned("pretraining-text")
    assert values(runs, *TEXT_RECIPE) == APPENDIX_A
    assert values(runs, "benchmark", "model") == {
        (name, "distilbert/distilbert-base-uncased") for name in ("split-yahooqa", "5-dataset-nlp")
    }
    assert values(runs, "init", "method") == arms(ewc=5000)
    assert len(runs) == 2 * 7 * 5


def test_the_grid_of_models(planned):
    runs = planned("model-comparison")
    assert values(runs, *TEXT_RECIPE) == APPENDIX_A
    assert values(runs, "init", "method") == {("pretrained", "finetune")}
    assert set(runs["benchmark"]) == {"5-dataset-nlp", "15-dataset-nlp"}
    sizes = ["distilbert-base-uncased", "bert-base-uncased", "roberta-base", "bert-large-uncased"]
    assert [name.partition("/")[2] for name in runs["model"].unique()] == sizes
    assert len(runs) == 2 * 4 * 5


def test_the_contours_are_those_of_figures_5_to_16(planned):
    images = {(name, epochs) for name in ("split-cifar50", "5-dataset") for epochs in (1, 5)}
    runs = planned("loss-contours")
    found = values(runs.assign(name=runs["benchmark"].str.partition(",")[0]), "name", "epochs")
    assert found == images | {("5-dataset-nlp", 1), ("split-yahooqa", 1)}


@pytest.mark.parametrize(
    ("name", "accumulation", "exact"),
    [("split-cifar50", 2, False), ("split-cifar50", 1, True), ("split-yahooqa", 2, True)],
)
def test_accumulation_is_the_paper_s_setting_only_without_batch_norm(monkeypatch, tmp_path, name, accumulation, exact):
    page = report.Report("example", "paper", out=str(tmp_path / "out"))
    setting = mehta.Setting(page, accumulation=accumulation)
    model = "torchvision/resnet18" if name in mehta.IMAGES else "distilbert/distilbert-base-uncased"
    results = made_up({"benchmark": name, "model": model, "lost": 0.1})
    monkeypatch.setattr(report.Report, "results", results)
    assert setting.level(results) == ("at the paper's setting" if exact else "at reduced size")


def test_a_laptop_chooses_each_small_model_s_rate_and_gives_the_smallest_more_epochs(laptop):
    tiny, minilm = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"

    def scores(run):
        return {"lost": 0.1, "learned": 0.9 if run.lr in (3e-3, 1e-4) else 0.8}

    _, runs = laptop("model-comparison", scores, large_seeds=[])
    trials, study = runs.query("seed == 0"), runs.query("seed > 0")
    assert values(trials, "model", "epochs", "lr") == {
        *((tiny, 3, lr) for lr in (3e-4, 1e-3, 3e-3)),
        *((minilm, 1, lr) for lr in (1e-4, 3e-4, 1e-3)),
    }
    assert values(study, "model", "epochs", "lr") == {(tiny, 3, 3e-3), (minilm, 1, 1e-4)}
    assert set(study["benchmark"]) == {"5-dataset-open", "15-dataset-nlp"}


def test_the_paper_s_models_share_a_recipe_and_are_the_better_evidence_on_size(laptop, answers):
    lost = {
        "distilbert/distilbert-base-uncased": 0.3,
        "google-bert/bert-base-uncased": 0.2,
        "FacebookAI/roberta-base": 0.05,
    }
    claims, runs = laptop("model-comparison", lambda run: {"lost": lost.get(run.model, 0.1 + 0.05 * run.epochs)})
    large = runs[runs["model"].isin(list(lost))]
    assert len(large) == 9 and len(values(large, "benchmark", *TEXT_RECIPE)) == 1

    nearer = "with the paper's model on a stand-in corpus"
    assert [(c.topic, c.level, round(c.effect, 2)) for c in claims if c.topic in ("size", "corpus")] == [
        ("size", nearer, 0.1),
        ("size", "on a stand-in", 0.1),
        ("corpus", nearer, 0.15),
    ]
    assert "DistilBERT forgets 30.0 points" in answers[0] and "tiny" not in answers[0]
