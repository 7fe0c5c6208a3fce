"""Every notebook says what it is for, builds it in small cells with text between them, and runs an example."""

import ast
import json
import re
from itertools import pairwise

import pytest
from helpers import ROOT

MOST_LINES = 45  # a screen
MOST_LINES_OF_A_CLASS = 70  # a class cannot be cut in two
NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def is_exported(source):
    return re.match(r"# ?\| ?export", source) is not None


def is_only_imports(source):
    """An `if` holds the imports that are for type checkers alone."""
    return all(isinstance(node, ast.Import | ast.ImportFrom | ast.If) for node in ast.parse(source).body)


def is_too_long(source):
    """Lines of code count. Blank lines do not, and nor do docstrings, which are text."""
    tree = ast.parse(source)
    documented = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    docstrings = [node.body[0] for node in documented if ast.get_docstring(node)]
    text = {number for node in docstrings for number in range(node.lineno, node.end_lineno + 1)}
    code = [line for number, line in enumerate(source.splitlines(), 1) if line.strip() and number not in text]
    is_one_class = [type(node) for node in tree.body] == [ast.ClassDef]
    return len(code) > (MOST_LINES_OF_A_CLASS if is_one_class else MOST_LINES)


def faults(cells):
    """What a notebook lacks. `cells` holds the type and the source of each."""
    code = [source for kind, source in cells if kind == "code" and not is_only_imports(source)]
    found = [f"too long: {source[:80]!r}" for source in code if is_too_long(source)]
    kind, opening = cells[0]
    if kind != "markdown" or not re.match(r"# .+\n\n.{20}", opening):
        found.append("no title with a sentence under it")
    if not any(map(is_exported, code)):
        return found
    if not any(re.search(r"\bassert|ExceptionExpected", source) for source in code if not is_exported(source)):
        found.append("no example that asserts")
    told = [source for kind, source in cells if kind == "markdown" or (is_exported(source) and source in code)]
    for first, second in pairwise(told):
        if is_exported(first) and is_exported(second):
            found.append(f"no text before {second[:80]!r}")
    return found


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: str(path.relative_to(ROOT / "nbs")))
def test_a_notebook_is_literate(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert faults([(cell["cell_type"], "".join(cell["source"])) for cell in cells]) == []


def test_each_fault_is_found():
    title = ("markdown", "# Sums\n\n> What two numbers come to, when added.")
    exported, example = ("code", "#| export\nx = 1"), ("code", "assert x")
    assert faults([title, exported, example]) == []
    assert faults([("markdown", "# Sums"), exported, example]) == ["no title with a sentence under it"]
    assert faults([title, exported]) == ["no example that asserts"]
    assert faults([title, exported, example, exported])[0].startswith("no text before")
    assert faults([title, exported, ("code", "assert x\n" * 46)])[0].startswith("too long")
