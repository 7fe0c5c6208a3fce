"""A program that follows the manual goes on working.

fixtures/api.txt has every public name, and those of their members that the manual shows. It may only gain lines,
which `make pins` adds. A method's defaults are among them: a stage's key holds only the arguments that differ.
"""

import inspect
import re

import typer
from helpers import FIXTURES, ROOT

import ll_pretrain as llp
from ll_pretrain import lab
from ll_pretrain.cli.main import app
from ll_pretrain.deployed.predicting import SavedModel
from ll_pretrain.reports.catalogue import experiments
from ll_pretrain.results.landscapes import Landscapes
from ll_pretrain.training.recipe import Recipe

PAGES = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "development.md")]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def arguments(name, function):
    yield name
    for place, (argument, p) in enumerate(inspect.signature(function).parameters.items()):
        plain = isinstance(p.default, int | float | str | tuple | None)
        default = "" if p.default is p.empty else f" = {p.default!r}" if plain else " = ..."
        where = place if p.kind is p.POSITIONAL_OR_KEYWORD else p.kind.description
        if argument != "self":
            yield f"{name}: {argument}{default} ({where})"


def names_and_methods(prefix, module):
    for name in module.__all__:
        yield f"{prefix}.{name}"
        if inspect.isclass(kind := getattr(module, name)):
            yield from (f"{prefix}.{name}.{member}" for member in vars(kind) if not member.startswith("_"))


def public_api():
    for name, thing in {**{name: getattr(llp, name) for name in llp.__all__}, "settings": Recipe}.items():
        yield from [name] if name in ("UserError", "Results") else arguments(name, thing)
    for kind in (
        Landscapes,
        SavedModel,
        *(getattr(llp, name) for name in ("Results", "Landscape", "Method", "Task", "Benchmark")),
    ):
        for name, member in inspect.getmembers(kind):
            if name.startswith("_") or not re.search(rf"[.`]{name}\b", MANUAL):
                continue
            if inspect.isfunction(member):
                yield from arguments(f"{kind.__name__}.{name}", member)
            else:
                yield f"{kind.__name__}.{name}"
    yield from (f"lab.{name}" for name in lab.__all__)
    for family in ("mehta", "arora", "compare"):
        yield from names_and_methods(f"lab.{family}", getattr(lab, family))
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"ll-pretrain {name} {parameter.opts[0]}" for parameter in command.params)
    for name, experiment in experiments().items():
        yield from (f"ll-pretrain run {name} -p {parameter}" for parameter in experiment.parameters)


def test_the_public_api_is_the_pinned_one():
    pinned, present = set((FIXTURES / "api.txt").read_text().splitlines()), set(public_api())
    required = {re.sub(r" = .* \(", " (", line) for line in present}  # an argument may gain a default
    assert not pinned - present - required, "these were promised"
    assert not present - pinned, "`make pins` pins these"


if __name__ == "__main__":
    path = FIXTURES / "api.txt"
    path.write_text("".join(f"{line}\n" for line in sorted({*path.read_text().splitlines(), *public_api()})))
