"""The chapters read without being run. `make test-notebooks` runs them, with their assertions."""

import html
import re
import runpy
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT
from nbformat.v4 import new_code_cell, new_notebook

TOOL = runpy.run_path(str(ROOT / "tools/chapters.py"))
BOOK = [TOOL["TOUR"], *TOOL["chapters"]()]
NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def links(path, text):
    return [(path.parent / target).resolve() for target in re.findall(r"\]\((?!http|#)([^)#]*)", text)]


def outputs(path):
    return [output for cell in cells(path, "code") for output in cell.outputs]


@pytest.mark.parametrize("path", BOOK, ids=lambda path: path.stem)
def test_a_chapter_is_stored_with_its_pictures_and_no_noise(path):
    assert any("image/png" in output.get("data", {}) for output in outputs(path)), "run `make chapters`"
    assert {output.output_type for output in outputs(path)} <= {"stream", "display_data"}
    assert not any(cell.execution_count for cell in cells(path, "code"))
    words = str([output.get("text") or output.data["text/plain"] for output in outputs(path)])
    assert not re.search(r"/(tmp|home|root|Users)/| at 0x|Warning|step/s", words)
    assert path.stat().st_size < 300_000


@pytest.mark.parametrize("path", BOOK[1:], ids=lambda path: path.stem)
def test_a_chapter_exports_code_says_where_it_fails_and_links_to_a_report(path):
    text = "\n".join(cell.source for cell in cells(path, "markdown"))
    assert "$$" in text
    assert any(cell.source.startswith("#| export") for cell in cells(path, "code"))
    assert any(link.with_name("report.html").exists() for link in links(path, text.split("## Where it fails")[1]))


def test_each_chapter_ends_with_a_link_to_the_next():
    assert len(BOOK) > 12
    for path, following in zip(BOOK, BOOK[1:] + BOOK[:1], strict=True):
        assert links(path, cells(path, "markdown")[-1].source)[-1] == following


def test_links_lead_somewhere_and_only_chapters_keep_outputs():
    for path in NOTEBOOKS:
        assert [
            link for cell in cells(path, "markdown") for link in links(path, cell.source) if not link.exists()
        ] == []
        assert bool(outputs(path)) == (path in BOOK), path


def has_section(page, name):
    """JupyterLab names a heading in its own case. A git host that does not finds the anchor above it."""
    texts = [page.read_text(encoding="utf-8")] if page.suffix == ".md" else [c.source for c in cells(page, "markdown")]
    titles = re.findall(rf'(?m)^<a id="{re.escape(name)}"></a>\n\n#+ (.*)', "\n".join(texts))
    return [title.replace(" ", "-") for title in titles] == [name]


def test_a_link_to_a_section_works_in_jupyterlab_on_a_git_host_and_in_the_book():
    sections = [
        (path.parent / target if target else path, name)
        for path in NOTEBOOKS
        for cell in cells(path, "markdown")
        for target, name in re.findall(r"\]\((?!http)([^)#]*)#([^)]*)\)", cell.source)
    ]
    assert sections
    assert [link for link in sections if not has_section(*link)] == []
    assert not has_section(BOOK[0], "the-chapters")
    assert not has_section(BOOK[0], "Your-own-data")  # a heading with no anchor


def test_the_book_never_joins_code_to_a_paragraph(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    stage_notebook = runpy.run_path(str(ROOT / "tools/build_book.py"))["stage_notebook"]
    monkeypatch.setitem(stage_notebook.__globals__, "SOURCE", tmp_path)
    for path in BOOK:
        stage_notebook(path)
        staged = cells(tmp_path / path.relative_to(ROOT), "markdown")
        assert not any(re.search(r"(?m)^#\| export", cell.source) for cell in staged), path


def says_what_it_shows(alt_text):
    return len(alt_text.split()) >= 8 and not re.search(r"\w/\w|\.png", alt_text)


@pytest.mark.parametrize("path", BOOK, ids=lambda path: path.stem)
def test_each_figure_of_a_chapter_is_stored_with_its_alt_text(path):
    for cell in cells(path, "code"):
        for figure in (output.data for output in cell.outputs if "image/png" in output.get("data", {})):
            alt_text = TOOL["ALT_TEXT"].match(cell.source)
            assert alt_text and says_what_it_shows(alt_text[1]), cell.source
            assert figure["text/html"].startswith(f'<img alt="{html.escape(alt_text[1])}"'), "run `make chapters`"


def test_each_figure_of_the_readme_and_the_manual_has_alt_text():
    pages = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    alt_texts = re.findall(r"!\[(.*?)\]\(", pages)
    assert alt_texts and all(map(says_what_it_shows, alt_texts))


@pytest.mark.parametrize(
    ("sources", "fault"),
    [
        (
            ["open('a', 'w').close()", "open('a').close()", "from pathlib import Path; Path('a').unlink(True)"],
            "No such",
        ),
        (["x = 1", "x + 1", "x = 2"], "it shows something else"),
        (["from matplotlib.figure import Figure; f = Figure(); f.text(0, 0, 'a', size=9); f"], "under 10 points"),
    ],
    ids=["a deleted file", "a name that is used again", "small text"],
)
def test_a_chapter_is_refused_if_a_cell_cannot_be_run_again_or_a_figure_read(tmp_path, sources, fault):
    nbformat.write(new_notebook(cells=list(map(new_code_cell, sources))), tmp_path / "a.ipynb")
    command = [sys.executable, ROOT / "tools/chapters.py", tmp_path / "a.ipynb"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and fault in done.stderr
    assert outputs(tmp_path / "a.ipynb") == []


def test_refreshing_a_chapter_twice_gives_the_same_bytes(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.ipynb").write_bytes((ROOT / "nbs/data/task.ipynb").read_bytes())
    subprocess.run([sys.executable, ROOT / "tools/chapters.py", "a.ipynb", "b.ipynb"], cwd=tmp_path, check=True)
    assert (tmp_path / "a.ipynb").read_bytes() == (tmp_path / "b.ipynb").read_bytes()
