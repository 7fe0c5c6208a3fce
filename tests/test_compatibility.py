"""What users wrote and stored must go on working.

api.txt may only gain lines, and no format-N/ ever changes. Running this file adds the new lines to the first.
A method's defaults are among them: a stage's key holds only the arguments that differ from those.
"""

import inspect
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import typer

import ll_pretrain as llp
from ll_pretrain.cli.main import app
from ll_pretrain.deployed.predicting import SavedModel
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.results.landscapes import Landscapes
from ll_pretrain.store.stages import Store
from ll_pretrain.testing.tasks import own_labels, toy_texts
from ll_pretrain.training.recipe import Recipe
from ll_pretrain.training.stage import TRAINING_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
FORMAT_1 = FIXTURES / "format-1"


def arguments(name, function):
    yield name
    for place, (argument, p) in enumerate(inspect.signature(function).parameters.items()):
        plain = isinstance(p.default, int | float | str | tuple | None)
        default = "" if p.default is p.empty else f" = {p.default!r}" if plain else " = ..."
        where = place if p.kind is p.POSITIONAL_OR_KEYWORD else p.kind.description
        if argument != "self":
            yield f"{name}: {argument}{default} ({where})"


def public_api():
    for name, thing in {**{name: getattr(llp, name) for name in llp.__all__}, "settings": Recipe}.items():
        yield from [name] if name in ("UserError", "Results") else arguments(name, thing)
    for kind in (
        Landscapes,
        SavedModel,
        *(getattr(llp, name) for name in ("Results", "Landscape", "Method", "Task", "Benchmark")),
    ):
        for name, member in vars(kind).items():
            if not name.startswith("_"):
                yield from (
                    arguments(f"{kind.__name__}.{name}", member)
                    if inspect.isfunction(member)
                    else [f"{kind.__name__}.{name}"]
                )
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"ll-pretrain {name} {parameter.opts[0]}" for parameter in command.params)
    for name, experiment in experiments().items():
        yield from (f"ll-pretrain run {name} -p {parameter}" for parameter in experiment.parameters)


def test_the_public_api_is_the_pinned_one():
    pinned, present = set((FIXTURES / "api.txt").read_text().splitlines()), set(public_api())
    required = {re.sub(r" = .* \(", " (", line) for line in present}  # an argument may gain a default
    assert not pinned - present - required, "these were promised"
    assert not present - pinned, "run this file to pin these"


def stored_study(store):
    tasks = llp.load_tasks(FORMAT_1 / "a.csv", FORMAT_1 / "b.csv")
    return llp.run_study(tasks, "cnn(width=2, embedding=2)", method=["finetune", "er"], seeds=1, lr=0.1, store=store)


def test_a_report_of_format_1_opens_whole():
    results, expected = (
        llp.load_results(FORMAT_1 / "report", FORMAT_1 / "store"),
        pd.read_csv(FORMAT_1 / "report/summary.csv"),
    )
    pd.testing.assert_frame_equal(results.summary()[list(expected)], expected, check_dtype=False)
    assert list(results.measured_landscapes) == ["interpolation"]
    assert set(results.forgotten()["eval_task"]) <= {"a"}


def test_a_store_of_format_1_opens_whole(tmp_path):
    store = Store(shutil.copytree(FORMAT_1 / "store", tmp_path / "copy"))
    keys = [path.name for path in (store.folder / "stages").iterdir()]
    assert len(keys) == 3
    assert all(store.weights(key, store.record(key).weights_digest) and store.predictions(key) for key in keys)
    assert stored_study(store.folder).trained == (0 if TRAINING_VERSION == 1 else 3)


def test_a_saved_model_of_format_1_predicts_as_it_did():
    expected = pd.read_csv(FORMAT_1 / "predictions.csv")
    found = llp.load_model(FORMAT_1 / "model").predict(FORMAT_1 / "a.csv", "a")
    assert list(found["prediction"]) == list(expected["prediction"])
    assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-4)


def test_a_saved_model_of_format_2_predicts_and_learns_as_it_did(tmp_path):
    """It has a growing head, a prefix, RanPAC's sums and some rows."""
    model = FIXTURES / "format-2/model"
    changes = llp.learn(model, own_labels(toy_texts(2)), tmp_path / "next", limits={"new": 0})
    assert list(changes.tasks["name"]) == ["keywords 0 (old)", "keywords 1 (old)", "keywords 2 (new)"]
    for folder, name in [(model, "predictions.csv"), (tmp_path / "next", "predictions-after.csv")]:
        expected = pd.read_csv(FIXTURES / "format-2" / name)
        found = llp.load_model(folder).predict(list(expected["text"]))
        assert list(found["prediction"]) == list(expected["prediction"])
        assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-3)


if __name__ == "__main__":
    path = FIXTURES / "api.txt"
    path.write_text("".join(f"{line}\n" for line in sorted({*path.read_text().splitlines(), *public_api()})))
