"""What `llp.NAME?` shows: each public name says what it takes, and has an example that runs."""

import doctest
import inspect
import re
import shutil
from functools import partial

import pytest
import torch
from helpers import DIALECTS, ROOT

import ll_pretrain as llp
from ll_pretrain.deployed.predicting import SavedModel
from ll_pretrain.results.landscapes import Landscapes
from ll_pretrain.testing.models import tiny_transformer

PUBLIC = {name: getattr(llp, name) for name in llp.__all__} | {
    f"{kind.__name__}.{name}": member
    for kind in (llp.Results, llp.Landscape, llp.Benchmark, Landscapes, SavedModel)
    for name, member in inspect.getmembers(kind)
    if inspect.isfunction(member) and not name.startswith("_")
}
MADE_FOR_YOU = {"Results", "Task", "UserError"}  # so their constructors are not explained


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - MADE_FOR_YOU))
def test_every_argument_is_explained(name):
    explained = re.findall(r"(?m)^    ([\w*, ]+): ", inspect.getdoc(PUBLIC[name]))
    arguments = {word for word in inspect.signature(PUBLIC[name]).parameters if not word.startswith("_")}
    assert arguments - {"self", "options"} <= set(re.findall(r"\w+", " ".join(explained)))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_transformer(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_the_example_runs(name, store, tiny, llama, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(llp, "run_study", partial(llp.run_study, seeds=1, store=store))
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(PUBLIC[name].__doc__))
    assert code
    tasks = llp.load_tasks(*(f"examples/{file}.csv" for file in ("tickets", "reviews", "headlines")), max_rows=30)
    names = {"llp": llp, "torch": torch, "tasks": tasks, "model": tiny}
    if "language_model" in code:
        names |= {"texts": DIALECTS[0], "general": DIALECTS[1], "language_model": llama}
    if "chat_model" in code:
        names["chat_model"] = request.getfixturevalue("talker")
    if "results." in code:
        names["results"] = llp.run_study(tasks, tiny, method=["finetune", "er"], seeds=2)
    names |= {w: torch.nn.Linear(2, 2) for w in ("w1", "w2", "w3")}
    names["landscape"] = llp.Landscape(names["w1"], [(torch.eye(2), torch.arange(2))])
    exec(code, names)
