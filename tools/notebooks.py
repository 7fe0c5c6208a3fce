"""Keep the notebooks and the package in step, and edit notebooks from a shell.

export          format and clean the notebooks, then write the package afresh
check           fail if `export` would change the package
draft NB...     write notebooks as plain Python under drafts/
save            write the drafts back into their notebooks, delete them, and export
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NBS, DRAFTS, PACKAGE = ROOT / "nbs", ROOT / "drafts", "ll_pretrain"


def run(tool: str, *arguments: str | Path, cwd: Path = ROOT) -> None:
    subprocess.run([Path(sys.executable).with_name(tool), *arguments], cwd=cwd, check=True)


def exported(root: Path) -> dict[Path, bytes]:
    return {path.relative_to(root): path.read_bytes() for path in (root / PACKAGE).rglob("*.py")}


def export() -> None:
    run("ruff", "check", "--quiet", "--select", "I", "--fix", NBS)
    run("ruff", "format", "--quiet", NBS)
    run("nbdev-clean")
    shutil.rmtree(ROOT / PACKAGE, ignore_errors=True)  # nbdev would leave the modules of deleted notebooks
    run("nbdev-export")


def check() -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copytree(NBS, copy / "nbs")
        shutil.copy(ROOT / "pyproject.toml", copy)
        run("nbdev-export", cwd=copy)
        fresh, committed = exported(copy), exported(ROOT)
    if stale := sorted(str(path) for path in fresh | committed if fresh.get(path) != committed.get(path)):
        sys.exit(f"Out of step with the notebooks: {', '.join(stale)}. Edit nbs/ and run `make export`.")


def draft(*notebooks: str) -> None:
    for notebook in notebooks:
        target = DRAFTS / Path(notebook).resolve().relative_to(NBS).with_suffix(".py")
        target.parent.mkdir(parents=True, exist_ok=True)
        run("jupytext", "--quiet", "--to", "py:percent", "--output", target, Path(notebook).resolve())


def save() -> None:
    import jupytext
    from jupytext.combine import combine_inputs_with_outputs

    for source in sorted(DRAFTS.rglob("*.py")):
        target = NBS / source.relative_to(DRAFTS).with_suffix(".ipynb")
        notebook = jupytext.read(source, fmt="py:percent")
        if target.exists():  # keeps the cells' ids, so that a diff shows only the edit
            notebook = combine_inputs_with_outputs(notebook, jupytext.read(target))
        notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        target.parent.mkdir(parents=True, exist_ok=True)
        jupytext.write(notebook, target)
        source.unlink()
    export()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export"]:
            export()
        case ["check"]:
            check()
        case ["draft", *notebooks] if notebooks:
            draft(*notebooks)
        case ["save"]:
            save()
        case _:
            sys.exit(__doc__)
