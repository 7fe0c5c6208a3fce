"""The Fisher information in batches, what `learn` keeps of an old task, and what it and `diff` cost."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from notebook_cells import definitions
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import ll_pretrain as llp
from benchmarks.measuring import BERT_TINY, in_fresh_process, show
from ll_pretrain.deployed.predictor import OwnClassifier
from ll_pretrain.methods.ewc import fisher_diagonal, fisher_row_by_row
from ll_pretrain.models.tallies import pooled_features
from ll_pretrain.studies.plan import Study
from ll_pretrain.studies.suggestions import MINILM
from ll_pretrain.training.trainer import initial_model, task_rows


def _seconds(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def _task(corpus, train, test=1000):
    return llp.benchmark(corpus, train_size=train, test_size=test).sequence(1)[0]


def fisher():
    rows = []
    for name, corpus, settings in [
        (BERT_TINY, "ag_news", {}),
        (MINILM, "banking77", {}),
        (MINILM, "ag_news", {}),
        ("torchvision/resnet18", "cifar10", {"image_size": 64}),
    ]:
        stage = Study([_task(corpus, 200, 10)], name, seeds=1, **settings).runs[0].last
        model = initial_model(stage)
        given = model, model.trainable(0), task_rows(stage, 0, "train"), "empirical", np.random.default_rng(0)
        (a, slow), (b, fast) = (_seconds(way, *given) for way in (fisher_row_by_row, fisher_diagonal))
        gap = sum((a[n] - b[n]).abs().sum() for n in a) / sum(F.sum() for F in a.values())
        times = {"row by row": slow, "in batches": fast, "times faster": slow / fast}
        rows.append({"model": name, "corpus": corpus} | times | {"relative gap": f"{gap:.0e}"})
    show("Seconds for the Fisher information of 200 rows", rows)


def _plain_predictions(folders, texts):
    for folder in folders:
        tokenizer, net = (
            AutoTokenizer.from_pretrained(folder),
            AutoModelForSequenceClassification.from_pretrained(folder),
        )
        for start in range(0, len(texts), 32):
            with torch.no_grad():
                net(**tokenizer(texts[start : start + 32], padding=True, truncation=True, return_tensors="pt"))


def updates():
    old, new, rows = _task("ag_news", 2000), _task("emotion", 4000), []
    with tempfile.TemporaryDirectory() as name:
        home, settings = Path(name), {"lr": 3e-4, "epochs": 2, "max_length": 64, "store": f"{name}/store"}
        for seed in (1, 2, 3):
            for method in ("finetune", "ewc(strength=auto)"):
                llp.run_study(old, BERT_TINY, method=method, seeds=[seed], **settings).save_model(
                    home / method[:3], overwrite=True
                )
            ways = {
                "fine-tuning": ("fin", {"method": "finetune"}),
                "default, with nothing at hand": ("fin", {}),
                "default, with EWC's state": ("ewc", {}),
                "default, with the old rows": ("fin", {"keep": old}),
            }
            for way, (start, how) in ways.items():
                llp.learn(home / start, new, home / "after", store=settings["store"], overwrite=True, **how)
                tasks = llp.diff(home / start, home / "after", [old, new]).tasks
                rows.append(
                    {"update": way, "old task loses": -100 * tasks["change"][0], "new task": 100 * tasks["after"][1]}
                )
        table = pd.DataFrame(rows).groupby("update", sort=False).agg(["mean", "std"])
        show("BERT-tiny, AG News and then Emotion; points over 3 seeds", table.reset_index())

        stock = [home / f"stock-{model}" for model in ("fin", "after")]
        for model, folder in zip(("fin", "after"), stock, strict=True):
            llp.export(home / model, folder, task="ag_news")
        old = _task("ag_news", 10, 4000)
        times = {
            "plain batched predictions": _seconds(_plain_predictions, stock, list(old.test.inputs))[1],
            "diff of Hugging Face classifiers": _seconds(llp.diff, *stock, old)[1],
            "diff of saved models": _seconds(llp.diff, home / "fin", home / "after", old)[1],
        }
    plain = times["plain batched predictions"]
    show("Two models on 4,000 rows", [{"what": what, "seconds": s, "ratio": s / plain} for what, s in times.items()])
    _many_classes()


def _clouds(rows, seed):
    centres, classes = np.random.default_rng(0).normal(size=(5000, 32)), np.arange(rows) % 5000
    return np.random.default_rng(seed).normal(centres[classes], 0.7).astype(np.float32), classes


def _label_many(folder, work):
    rows, labels = _clouds(50_000, 1)
    if work == "diff":
        str(llp.diff(folder, folder, (rows, labels), label="label", max_drop=1))
    else:
        llp.load_model(folder).predict(rows)


def _many_classes():
    with tempfile.TemporaryDirectory() as name:
        task = llp.load_tasks(_clouds(30_000, 2), label="label", test_share=0.02, validation_share=0)
        llp.run_study(task, "mlp", method="ncm", seeds=1, store=f"{name}/store").save_model(model := f"{name}/model")
        rows = [{"what": work} | in_fresh_process(_label_many, model, work) for work in ("predict", "diff")]
    show("50,000 vectors of 5,000 classes", rows)


def _both_clocks(work, *arguments, **options):
    """The seconds that `work` takes, on the wall and of the processor."""
    wall, processor = time.perf_counter(), time.process_time()
    work(*arguments, **options)
    return np.array([time.perf_counter() - wall, time.process_time() - processor])


def _one_pass(model, texts):
    prepared, _ = model.blueprint.prepare_and_count(texts.to_numpy(object), model.manifest.size)
    pooled_features(model.load(), prepared, model.precision)


def _cost(change, one_pass, update):
    allowed = 1.5 * one_pass[0] + 3
    times = {"one pass": one_pass[0], "learn": update[0], "1.5 passes + 3": allowed, "within": update[0] <= allowed}
    return {"change": change} | times | {"CPU, one pass": one_pass[1], "CPU, learn": update[1]}


def learning():
    """Time `learn` with its defaults, against one pass of the loaded encoder over the same rows."""
    task = _task("banking77", 2800, 10)
    rows = pd.DataFrame({"text": task.train.inputs, "label": np.array(task.labels)[task.train.targets]})
    rows = rows.sample(frac=1, random_state=0)
    parts = {"first": rows[:600], "few": rows[600:800], "many": rows[800:]}
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        for part, own in parts.items():
            own.to_csv(home / f"{part}.csv", index=False)
        llp.learn(MINILM, home / "first.csv", first := home / "model")
        loaded = OwnClassifier(first)
        _one_pass(loaded, rows["text"][:32])
        costs = []
        for part in ("few", "many"):
            one_pass = _both_clocks(_one_pass, loaded, parts[part]["text"])
            update = _both_clocks(llp.learn, first, home / f"{part}.csv", home / part)
            costs.append(_cost(f"{len(parts[part]):,} new rows", one_pass, update))
        one, other = loaded.heads[0].labels[:2]
        costs.append(
            _cost("a merge", np.zeros(2), _both_clocks(llp.learn, first, out=home / "merged", rename={one: other}))
        )
        command = [
            Path(sys.executable).with_name("ll-pretrain"),
            "learn",
            first,
            home / "few.csv",
            "--out",
            home / "new",
        ]
        whole, _ = _both_clocks(subprocess.run, command, check=True, capture_output=True)
    show("Seconds for an update of MiniLM-L6 on Banking77, in a running Python", costs)
    show("The first of those as a command", [{"seconds": whole, "to start Python": whole - costs[0]["learn"]}])


def year():
    """Run the first seed of the year of changes in the report on new classes, with its baseline."""
    defaults = {"text_encoder": MINILM, "rejected_share": 0.05, "for_learn": {}, "for_first": {}}
    notebook = definitions("new-classes", scale="laptop", **defaults)
    notebook.sizes = notebook.SIZES["laptop"]
    shares = ["accuracy", "baseline", "calibration_error", "known_rejected", "foreign_rejected"]
    for corpus in ("banking77", "clinc150"):
        with tempfile.TemporaryDirectory() as store:
            months = notebook.year_case(corpus, 1, store, "auto")
        table = months[["month", "change", "rows", "labels", "refusal"]].join(100 * months[shares])
        show(f"A year of changes on {corpus}, in percent", table)
