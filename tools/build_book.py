"""Build the book into build/book/ with Jupyter Book, from the notebooks' stored outputs. It needs no network."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import yaml
from chapters import ALT_TEXT, ROOT, TOUR, chapters

SOURCE, SITE = ROOT / "build/book-source", ROOT / "build/book"
LINK = re.compile(r"\[([^\[\]]*)\]\((?!http)([^)#]+)(#[^)]*)?\)")
SECTION_LINK = re.compile(r"\]\((?!http)([^)#]*)(#[^)]*)\)")
ANCHOR = re.compile(r'<a id=".*"></a>\n\n')
FOLDED = {"setup": "the imports", "drawing": "the drawing code", "check": "the check", "detail": "the code"}  # by tag
WITH_MEMBERS = ("Results", "Method", "Landscape", "Landscapes", "SavedModel", "Benchmark")


def linked_to_reports(text: str, page: Path) -> str:
    """A git host shows a report's README.md. The book has its web page."""

    def link(found: re.Match[str]) -> str:
        is_report = (page.parent / found[2]).resolve().with_name("report.html").exists()
        words = re.sub("`(.*?)`", r"<code>\1</code>", found[1])
        return f'<a href="{found[2].replace("README.md", "report.html")}">{words}</a>' if is_report else found[0]

    return LINK.sub(link, text)


def linked_to_sections(text: str) -> str:
    """A notebook names a section as JupyterLab does. The book gives each heading its own id, in lower case."""

    def link(found: re.Match[str]) -> str:
        return "](" + found[1] + re.sub(r"[^\w#-]", "", found[2].lower()) + ")"

    return SECTION_LINK.sub(link, ANCHOR.sub("", text))


def describe_figure(cell: nbformat.NotebookNode) -> None:
    """Move a cell's alt text from its code to its picture, which the book keeps as a file."""
    if found := ALT_TEXT.match(cell.source):
        cell.source = cell.source[found.end() :]
        cell.metadata.setdefault("mystnb", {})["image"] = {"alt": found[1]}
        for output in cell.outputs:
            if "image/png" in output.get("data", {}):
                del output.data["text/html"]


def is_code_with_tag(cell: nbformat.NotebookNode, tag: str) -> bool:
    return cell.cell_type == "code" and tag in cell.metadata.get("tags", [])


def stage_notebook(path: Path) -> None:
    notebook, cells = nbformat.read(path, 4), []
    for cell in notebook.cells:
        tag = next((tag for tag in cell.metadata.get("tags", []) if tag in FOLDED), None)
        if cell.cell_type == "markdown":
            cell.source = linked_to_reports(linked_to_sections(cell.source), path)
        elif tag in ("setup", "detail") and is_code_with_tag(cells[-1], tag):
            cells[-1].source += f"\n\n{cell.source}"
            continue
        elif tag:
            prompts = {"code_prompt_show": f"Show {FOLDED[tag]}", "code_prompt_hide": f"Hide {FOLDED[tag]}"}
            cell.metadata = {"tags": [tag, "hide-input"], "mystnb": prompts}
        describe_figure(cell)
        cells.append(cell)
    notebook.cells, notebook.metadata["language_info"] = cells, {"name": "python"}
    nbformat.write(notebook, staged(path))


def staged(path: Path) -> Path:
    (target := SOURCE / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
    return target


def text_of(page: Path) -> str:
    if page.suffix == ".md":
        return page.read_text(encoding="utf-8")
    return "\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")


def with_linked_notebooks(pages: list[Path]) -> list[Path]:
    """The pages, and then every notebook that can be reached from them."""
    found = list(pages)
    for page in found:
        targets = dict.fromkeys((page.parent / link[2]).resolve() for link in LINK.finditer(text_of(page)))
        found += [target for target in targets if target.suffix == ".ipynb" and target not in found]
    return found


def write_reference() -> Path:
    import ll_pretrain as llp

    sections = [f"ll_pretrain.{name}" for name in sorted(llp.__all__, key=str.lower)]
    sections += ["ll_pretrain.results.landscapes.Landscapes", "ll_pretrain.deployed.predicting.SavedModel"]
    text = (ROOT / "tools/book/reference.md").read_text(encoding="utf-8")
    for path in sections:
        name = path.rpartition(".")[2]
        directive = "autoclass" if name[0].isupper() else "autofunction"
        members = "   :members:\n   :inherited-members:\n" if name in WITH_MEMBERS else ""
        text += f"\n## {name}\n\n```{{eval-rst}}\n.. {directive}:: {path}\n{members}```\n"
    staged(page := ROOT / "reference.md").write_text(text, encoding="utf-8")
    return page


def main() -> None:
    for folder in (SOURCE, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "tools/book", SOURCE)
    manual = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", text_of(ROOT / "README.md"))
    parts = {"Chapters": chapters(), "Findings": [ROOT / "outputs/README.md"], "Manual": [ROOT / p for p in manual]}
    pages = [TOUR, *(page for part in parts.values() for page in part)]
    parts["Reference"] = [write_reference()]
    parts["Supporting notebooks"] = with_linked_notebooks(pages)[len(pages) :]
    for page in pages + parts["Supporting notebooks"]:
        if page.suffix == ".ipynb":
            stage_notebook(page)
        else:
            staged(page).write_text(linked_to_reports(text_of(page), page), encoding="utf-8")

    def name(page: Path) -> str:
        return page.relative_to(ROOT).with_suffix("").as_posix()

    contents = [
        {"caption": title, "chapters": [{"file": name(page)} for page in part]} for title, part in parts.items()
    ]
    contents[0]["numbered"] = 1  # the chapters' titles, and not their sections
    (SOURCE / "_toc.yml").write_text(yaml.dump({"format": "jb-book", "root": name(TOUR), "parts": contents}))
    program = Path(sys.executable).with_name("jupyter-book")
    command = [program, "build", "--quiet", "--warningiserror", "--keep-going", SOURCE]
    if (built := subprocess.run(command, capture_output=True, text=True)).returncode:
        sys.exit(built.stdout + built.stderr)
    shutil.move(SOURCE / "_build/html", SITE)
    for report in ROOT.glob("outputs/*/report.html"):
        (target := SITE / report.relative_to(ROOT)).parent.mkdir()
        shutil.copy(report, target)
    shutil.rmtree(SOURCE)
    print(f"Open {SITE / 'index.html'}")


if __name__ == "__main__":
    main()
