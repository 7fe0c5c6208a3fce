"""Code that serves every objective asks the objective, and never which one it has."""

import ast

import pytest
from helpers import ROOT

# These folders serve every objective. The others make one kind of task or model, or compare two of a kind.
SHARED = ["landscape", "methods", "training", "store", "studies", "results", "reports"]
PARTICULAR = ("objectives.classes", "objectives.next_tokens")
TYPES = {"Texts", "LanguageModel", "CausalEncoder", "Causal", "Classifier"}
WORDS = {"language", "next tokens", "classes", "loss"}


def asks_which(node):
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").endswith(PARTICULAR)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
        return any(isinstance(part, ast.Name) and part.id in TYPES for part in ast.walk(node.args[1]))
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
        return any(isinstance(side, ast.Constant) and side.value in WORDS for side in (node.left, *node.comparators))
    return False


def questions(code):
    return [ast.unparse(node) for node in ast.walk(ast.parse(code)) if asks_which(node)]


@pytest.mark.parametrize("folder", SHARED)
def test_a_shared_folder_does_not_ask_which_objective_it_has(folder):
    found = {path.name: questions(path.read_bytes()) for path in (ROOT / "ll_pretrain" / folder).rglob("*.py")}
    assert found
    assert {name: asked for name, asked in found.items() if asked} == {}


@pytest.mark.parametrize(
    "code",
    ["from ..objectives.next_tokens import LOSS", "isinstance(task, Texts | str)", "task.kind == 'language'"],
)
def test_each_way_to_ask_is_found(code):
    assert questions(code) == [code]
