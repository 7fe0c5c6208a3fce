"""Whole studies: against Avalanche, as they grow, and in two precisions."""

import tempfile
import time
from statistics import median

import ll_pretrain as llp
from benchmarks.measuring import BERT_TINY, in_fresh_process, show
from ll_pretrain.models.devices import find_hardware

INITS = ["pretrained", "random"]


def corpora(rows, test_rows=500):
    sizes = {"train_size": rows, "validation_size": 0, "test_size": test_rows}
    return [llp.benchmark(name, **sizes).sequence(1)[0] for name in ("ag_news", "trec", "subj", "dbpedia")]


def from_nothing(tasks, model, **settings):
    """The results of a study on an empty store, and its seconds. Imports are not timed, for anyone."""
    import ll_pretrain.models.images
    import ll_pretrain.models.transformers
    import ll_pretrain.results.run_study  # noqa: F401

    with tempfile.TemporaryDirectory() as store:
        started = time.perf_counter()
        results = llp.run_study(tasks, model, store=store, **settings)
        return results, {"seconds": time.perf_counter() - started, "stages": results.trained}


def _our_study(seed):
    grid = {"init": INITS, "method": ["finetune", "ewc", "er"], "seeds": [seed], "lr": 3e-4}
    results, figures = from_nothing(corpora(640, 256), BERT_TINY, **grid)
    return {"seconds": figures["seconds"], "learning accuracy": 100 * results.runs["learning_accuracy"].mean()}


def _avalanche_study(seed):
    from benchmarks.baselines import avalanche_study

    tasks, started = corpora(640, 256), time.perf_counter()
    learned = avalanche_study(BERT_TINY, tasks, INITS, [seed], lr=3e-4)
    return {"seconds": time.perf_counter() - started, "learning accuracy": 100 * learned}


def study():
    """The two take turns, a seed at a time."""
    rows = []
    for seed in (1, 2, 3):
        ours, theirs = (in_fresh_process(work, seed) for work in (_our_study, _avalanche_study))
        ours["x avalanche"] = theirs["seconds"] / ours["seconds"]
        rows += [{"": "ours", "seed": seed} | ours, {"": "avalanche", "seed": seed} | theirs]
    show("2 inits x 3 methods x 3 seeds, BERT-tiny, 4 tasks of 640 training and 256 test rows", rows)
    print(f"Median ratio: {median(row['x avalanche'] for row in rows[::2]):.2f}")


def _more_rows(rows):
    tasks = llp.benchmark("sst2", train_size=rows)
    return from_nothing(tasks.sequence(1), BERT_TINY, seeds=1)[1]


def _more_tasks(count):
    tasks = llp.benchmark("split-cifar100", train_size=320, test_size=100, length=count).sequence(1)
    return from_nothing(tasks, "resnet18", method="ewc(rows=20)", seeds=1, image_size=32, batch_size=32)[1]


def _all_orders():
    return from_nothing(corpora(64, 64), BERT_TINY, orders="all", seeds=1)[1]


def growth():
    rows = [{"": f"BERT-tiny, {n:,} rows of SST-2"} | in_fresh_process(_more_rows, n) for n in (3000, 30_000)]
    rows += [{"": f"ResNet-18 with EWC, {n} tasks"} | in_fresh_process(_more_tasks, n) for n in (5, 20)]
    show("Growth", [*rows, {"": "24 orders of 4 tasks"} | in_fresh_process(_all_orders)])


def precision():
    mixed, rows = find_hardware().precision, []
    if mixed == "fp32":
        print("\nThis machine has no faster precision than fp32 to compare it with.")
        return
    digits = {"optimizer": "adam", "lr": 1e-3, "epochs": 3, "batch_size": 32, "image_size": 32}
    for tasks, model, settings in [(corpora(1280), BERT_TINY, {"lr": 3e-4}), ("split-digits", "resnet18", digits)]:
        results = from_nothing(tasks, model, seeds=5, precision=[mixed, "fp32"], **settings)[0]
        arms = {name: results.select(precision=name) for name in (mixed, "fp32")}
        gap = arms[mixed].difference(arms["fp32"], "learning_accuracy")
        means = {name: 100 * arm.summary()["learning_accuracy"].item() for name, arm in arms.items()}
        rows.append(
            {"model": model} | means | {"difference": 100 * gap.mean, "from": 100 * gap.low, "to": 100 * gap.high}
        )
    show("Learning accuracy over 5 seeds, with the 95% interval of the difference", rows)
