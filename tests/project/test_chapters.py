"""The chapters read without being run. `make test-notebooks` runs them, with their assertions."""

import re
import runpy
import subprocess
import sys

import nbformat
import pytest
from helpers import ROOT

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


def test_refreshing_a_chapter_twice_gives_the_same_bytes(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.ipynb").write_bytes((ROOT / "nbs/data/task.ipynb").read_bytes())
    subprocess.run([sys.executable, ROOT / "tools/chapters.py", "a.ipynb", "b.ipynb"], cwd=tmp_path, check=True)
    assert (tmp_path / "a.ipynb").read_bytes() == (tmp_path / "b.ipynb").read_bytes()
