"""The pace of training steps: ours against the baselines, and EWC's against fine-tuning's."""

import time
from collections import Counter
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

import ll_pretrain as llp
from benchmarks.measuring import BERT_TINY, DISTILBERT, in_fresh_process, show
from ll_pretrain.core.digests import derive_seed
from ll_pretrain.methods.registry import find_method
from ll_pretrain.models.devices import PRECISIONS, computing_on, find_hardware
from ll_pretrain.studies.plan import Study
from ll_pretrain.training.learner import Learner
from ll_pretrain.training.loop import Watcher, draw_batches, fit
from ll_pretrain.training.trainer import initial_model, task_rows

DEVICE, FASTEST = find_hardware()


def now():
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def step_seconds(train, steps):
    """The mean time from one optimiser step to the next. It leaves out everyone's set-up, and the first step."""
    marks = []
    hook = register_optimizer_step_post_hook(lambda *_: marks.append(now() if len(marks) in (0, steps - 1) else None))
    train()
    hook.remove()
    assert len(marks) == steps, f"{len(marks)} steps were taken, not {steps}"
    return (marks[-1] - marks[0]) / (steps - 1)


def race(contenders, steps, rounds):
    """The median seconds a step of each, taking turns so that a change in the machine's load touches all."""
    laps = [{name: step_seconds(train, steps) for name, train in contenders.items()} for _ in range(rounds)]
    return {name: median(lap[name] for lap in laps) for name in contenders}


def learner_for(name, tasks, method="finetune", **settings):
    """Our learner at the start of the last of `tasks`, the method having seen those before."""
    stage = Study(tasks, name, seeds=1, **settings).runs[0].last
    model, method, state = initial_model(stage).to(DEVICE), find_method(method), {}
    rows = [task_rows(stage, k, "train") for k in range(len(tasks))]
    for k in range(len(tasks)):
        context = llp.Context(model, rows[:k], rows[k], state, np.random.default_rng(0))
        if k:
            method.before_task(context)
    return Learner(context, method, stage.arm.recipe)


def ours(learner):
    return computing_on(DEVICE)(lambda: fit(learner, learner.context.current[:0], 0, Watcher()))


def peak_flops(precision):
    """The best rate of a large matrix product, by any route that torch has."""
    side = 2048 if DEVICE.type == "cpu" else 8192
    a = torch.randn(side, side, device=DEVICE, dtype=PRECISIONS[precision])
    routes = [lambda: a @ a]
    if DEVICE.type == "cpu" and torch.backends.mkldnn.is_available():
        routes.append(lambda: torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], ""))
    times = []
    for route in routes * 8:
        started = now()
        route()
        times.append(now() - started)
    return 2 * side**3 / min(times)


def _two_steps(contender, name, benchmark, batch_size):
    from benchmarks import baselines  # by all, so that the imports weigh the same

    task = llp.benchmark(benchmark, train_size=2 * batch_size, validation_size=0, test_size=10).sequence(1)[0]
    if contender.startswith("ours"):
        ours(learner_for(name, [task], precision=contender.split()[1]))()
    else:
        getattr(baselines, contender)(name, task.train, len(task.labels))()
    return {"GPU GB": torch.cuda.max_memory_allocated() / 1e9} if DEVICE.type == "cuda" else {}


def memory():
    contenders = [*dict.fromkeys([f"ours {FASTEST}", "ours fp32"]), "recipe", "avalanche"]
    for case, more in [((DISTILBERT, "ag_news", 32), ["trainer"]), (("resnet18", "split-cifar50", 10), [])]:
        rows = [{"": name} | in_fresh_process(_two_steps, name, *case) for name in contenders + more]
        show(f"Peak memory, {case[0]}", [{k: v for k, v in row.items() if k != "seconds"} for row in rows])


def compare(title, name, benchmark, batch_size, steps, rounds, rivals):
    from benchmarks import baselines

    steps *= 1 if DEVICE.type == "cpu" else 10
    task = llp.benchmark(benchmark, train_size=steps * batch_size, validation_size=0, test_size=10).sequence(1)[0]
    batches = draw_batches(len(task.train), batch_size, derive_seed(0, "order", 0))  # those that `fit` draws
    learners = {f"ours {p}": learner_for(name, [task], precision=p) for p in dict.fromkeys([FASTEST, "fp32"])}
    contenders = {label: ours(learner) for label, learner in learners.items()}
    contenders |= {
        r: getattr(baselines, r)(name, task.train[np.concatenate(batches)], len(task.labels)) for r in rivals
    }
    seconds = race(contenders, steps, rounds)
    with profile() as profiled:
        contenders[f"ours {FASTEST}"]()
    with FlopCounterMode(display=False) as counter:
        for batch in batches[1:]:
            (learner := learners[f"ours {FASTEST}"]).step(learner.context.current[batch], 0.0)
    flops, rows = counter.get_total_flops() / (steps - 1), []
    for label, time_taken in seconds.items():
        row = {"": label, "rows/s": batch_size / time_taken}
        if label in learners:
            peak = peak_flops(label.split()[1])
            row |= {f"x {rival}": seconds[rival] / time_taken for rival in rivals}
            row |= {"peak GFLOP/s": peak / 1e9, "share of peak": flops / time_taken / peak}
        rows.append(row)
    show(title, rows)
    spent = Counter(
        {event.key: event.self_cpu_time_total + event.self_device_time_total for event in profiled.key_averages()}
    )
    show(f"Where our {FASTEST} step goes", [{"": name, "share": t / spent.total()} for name, t in spent.most_common(6)])


def text():
    compare("DistilBERT, AG News, batch 32", DISTILBERT, "ag_news", 32, 4, 3, ["recipe", "avalanche", "trainer"])


def images():
    compare("ResNet-18, CIFAR-100 at 224 px, batch 10", "resnet18", "split-cifar50", 10, 8, 9, ["recipe", "avalanche"])


def _ewc_step(name, benchmark, size, pairs, position):
    """A step of each on the same batch, in turn. It does not depend on the Fisher's rows, so few are used."""
    task = llp.benchmark(benchmark, train_size=size * pairs, test_size=10).sequence(1)[0]
    earlier = [replace(task, name=str(k), train=task.train[k * 10 :]) for k in range(1, position)]
    learners = [learner_for(name, [*earlier, task], method) for method in ("finetune", "ewc(rows=4)")]
    seconds = np.zeros((pairs, 2))
    for pair, batch in enumerate(draw_batches(len(task.train), size, 0)[:pairs]):
        for k in (pair % 2, 1 - pair % 2):
            learners[k].model.train()
            started = now()
            learners[k].step(learners[k].context.current[batch], learners[k].recipe.lr)
            seconds[pair, k] = now() - started
    low, ratio, high = np.quantile(seconds[2:, 1] / seconds[2:, 0], [0.25, 0.5, 0.75])  # the first steps allocate
    held = sum(t.nbytes for t in learners[1].context.state.values()) + sum(
        k.nbytes for _, k, _ in learners[1].method._terms
    )
    return {"ratio": ratio, "lower quartile": low, "upper quartile": high, "EWC's MB": held / 1e6}


def ewc():
    cases = [(DISTILBERT, "ag_news", 32, 20), ("resnet18", "split-cifar50", 10, 30), (BERT_TINY, "ag_news", 32, 200)]
    rows = [{"model": case[0], "task": k} | in_fresh_process(_ewc_step, *case, k) for case in cases for k in (2, 15)]
    show("An EWC step against a fine-tuning step", [{k: v for k, v in row.items() if k != "seconds"} for row in rows])
