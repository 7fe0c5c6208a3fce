"""The command line answers a mistake with one message, and a look without waiting for torch."""

import re

import pytest
from helpers import ROOT, command
from nbformat.v4 import new_code_cell, new_notebook
from shared_kernel import command_here

from ll_pretrain.cli.main import main
from ll_pretrain.cli.options import read_parameters
from ll_pretrain.core.errors import Unfinished, UserError
from ll_pretrain.methods.registry import METHODS
from ll_pretrain.reports.render import execute


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run quickstart -p seedz 3", "Did you mean 'seeds'"),
        ("run quickstrat", "Did you mean 'quickstart'"),
        ("run quickstart --scale huge", "Unknown scale"),
        ("run quickstart -p seeds", "takes a name and a value"),
        ("run quickstart -p seeds [1,", "not valid YAML"),
        ("run quickstart --sedes 3", "Unexpected option"),
        ("run quickstart --scale smoke -p lr [1,2]", "one value of lr"),
        ("run quickstart --scale smoke -p seeds 0", "seeds must be a whole number"),
    ],
)
def test_a_mistake_exits_2_with_one_message(words, message, tmp_path):
    done = (command if "seeds 0" in words else command_here)(*words.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert re.fullmatch(f"Error: .*{message}.*\n", done.stderr)


@pytest.mark.parametrize("name", ["README.md", "report.ipynb"])
def test_a_folder_of_other_files_is_left_alone(name, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["run", "quickstart", "--out", str(tmp_path)])
    assert "left alone" in capsys.readouterr().err
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("word", ["--help", "list", "store", "inspect examples/tickets.csv"])
def test_looking_does_not_import_torch(word, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command(*word.split(), cwd=ROOT)
    assert done.returncode == 0
    assert "typer" in done.stderr
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_parameters_are_yaml_with_python_s_floats():
    words = ["-p", "lr", "1e-3", "-p", "seeds", "[4, 5]", "-p", "batch-size", "8", "-p", "model", "a b=c"]
    assert read_parameters(words) == ({"lr": 0.001, "seeds": [4, 5], "batch_size": 8, "model": "a b=c"}, [])


@pytest.mark.parametrize("family", [UserError, Unfinished])
def test_any_kind_of_user_error_is_known_across_the_kernel(family):
    lines = [f"from {family.__module__} import *", f"class Novel({family.__name__}): pass", "raise Novel('No.')"]
    notebook = new_notebook(cells=[new_code_cell("\n".join(lines))])
    notebook.metadata["kernelspec"] = {"name": "python3", "language": "python", "display_name": "Python"}
    with pytest.raises(UserError, match=r"^No\.$") as error:
        execute(notebook, {}, {})
    assert type(error.value) is family


def test_the_help_of_compare_lists_every_method():
    unwrapped = "".join(command_here("compare", "--help").stdout.split())
    assert ",".join(METHODS) in unwrapped


@pytest.mark.parametrize(
    ("is_language_model", "option", "message"),
    [
        (False, "--prompt question", "--prompt is not for a classifier. Name a language model with --model."),
        (True, "--explain", "--explain is not for a language model."),
        (True, "--text a --text b", "reads one text column"),
    ],
)
def test_compare_refuses_an_option_for_another_kind_of_model(is_language_model, option, message, llama):
    done = command_here("compare", "a.csv", "--model", llama if is_language_model else "cnn", *option.split())
    assert (done.returncode, message in done.stderr) == (2, True)
