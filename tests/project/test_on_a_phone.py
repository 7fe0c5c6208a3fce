"""On a phone, a figure's text is 11 pixels high in a report and in the book, and the page does not scroll sideways."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from legibility import LEAST_POINTS

from ll_pretrain.reports.writer import Page
from ll_pretrain.results.plots.figures import WIDTH, panels

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium's driver is not installed")

FIGURES = """
return [...document.querySelectorAll(arguments[0])].map(image => {
  const box = image.parentElement;
  box.scrollLeft = box.scrollWidth;
  const {width, height, right} = image.getBoundingClientRect();
  return {width, height, right, alt: image.alt, naturalWidth: image.naturalWidth, naturalHeight: image.naturalHeight};
});
"""


@pytest.fixture(scope="module")
def figures_of():
    """A function that opens a page on a phone, and measures each figure when its box is scrolled to the end."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        screen = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

        def measured(page, selector):
            browser.get(page.as_uri())
            assert browser.execute_script("return [innerWidth, document.documentElement.scrollWidth]") == [390, 390]
            figures = browser.execute_script(FIGURES, selector)
            for figure in figures:
                assert figure["right"] <= 390
                shape = figure["naturalHeight"] / figure["naturalWidth"]
                assert figure["height"] == pytest.approx(shape * figure["width"], abs=1)
            return figures

        yield measured


def text_pixels(figure, inches):
    return LEAST_POINTS / 72 * figure["width"] / inches


def test_a_report(figures_of, tmp_path):
    page = Page()
    page.say("# Can it be read?")
    with page.at_the_top():
        page.figure(panels(1, 1, WIDTH, 7)[0], "A tall figure.")
    page.figure(panels(1, 1, 5, 3)[0], "A narrow figure.")
    page.write(tmp_path)
    tall, narrow = figures_of(tmp_path / "report.html", "img")
    assert 11 <= text_pixels(tall, WIDTH) < 12 and 11 <= text_pixels(narrow, 5) < 12
    assert "A tall figure." in tall["alt"]


def test_the_book(figures_of, tmp_path, monkeypatch):
    """A book of one chapter, for time. Its figures are drawn at Matplotlib's 100 dots an inch."""
    monkeypatch.syspath_prepend(ROOT / "tools")
    stage_notebook = runpy.run_path(str(ROOT / "tools/build_book.py"))["stage_notebook"]
    monkeypatch.setitem(stage_notebook.__globals__, "SOURCE", source := tmp_path / "book")
    shutil.copytree(ROOT / "tools/book", source)
    stage_notebook(ROOT / "nbs/methods/ewc.ipynb")
    (source / "_toc.yml").write_text("format: jb-book\nroot: nbs/methods/ewc\n")
    subprocess.run([Path(sys.executable).with_name("jupyter-book"), "build", source], check=True, capture_output=True)

    figures = figures_of(source / "_build/html/nbs/methods/ewc.html", "article img")
    assert len(figures) == 3
    assert all(11 <= text_pixels(figure, figure["naturalWidth"] / 100) < 12 for figure in figures)
    assert figures[1]["alt"].startswith("A histogram of the weights' Fisher information")
