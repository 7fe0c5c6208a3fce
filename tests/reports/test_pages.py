"""In a browser, a report answers on its first screen, and nothing is cut off on a desk, a tablet or a phone."""

import shutil

import pandas as pd
import pytest
from helpers import ROOT
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from ll_pretrain.reports.outputs import escape
from ll_pretrain.reports.pages import write_pages
from ll_pretrain.reports.report import Report
from ll_pretrain.results.plots.scores import plot_curves

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium's driver is not installed")

MADE_UP = "made-up"
PAGES = [MADE_UP, *sorted(path.parent.name for path in ROOT.glob("outputs/*/report.html"))]
LONG = "customer_support_tickets_" * 5 + '"><script>$x_$'

FIRST_SCREEN = """
const header = document.querySelector("header"), faults = [];
if (!header) return ["no header"];
const paragraphs = [...header.querySelectorAll("p")], images = header.querySelectorAll("img");
const isTrust = p => p.innerText.startsWith("How far to trust it");
if (!header.querySelector("h1")?.innerText) faults.push("no question");
if (!paragraphs[0]?.innerText.trim() || isTrust(paragraphs[0])) faults.push("no answer");
if (images.length != 1 || !images[0].naturalWidth) faults.push("not one figure");
if (!paragraphs.some(isTrust)) faults.push("no line on trust");
const bottom = header.getBoundingClientRect().bottom + scrollY;
if (bottom > innerHeight) faults.push(`too long: the header ends at ${bottom} px`);
return faults;
"""
CUT_OFF = """
document.querySelectorAll("details").forEach(details => details.open = true);
const page = document.documentElement, faults = [];
if (page.scrollWidth > page.clientWidth) faults.push(`scrolls sideways: ${page.scrollWidth} px`);
for (const part of document.querySelectorAll("table, th, td")) {
  const box = part.getBoundingClientRect(), name = `${part.tagName} ${part.textContent.trim().slice(0, 40)}`;
  if (box.left < 0 || box.right > page.clientWidth + 1) faults.push(`off the page: ${name}`);
  if (part.scrollWidth > part.clientWidth + 1) faults.push(`cut off: ${name}`);
}
return faults;
"""
LINKS = """
const targets = [...document.querySelectorAll("a[href^='#']")].map(link => decodeURIComponent(link.hash.slice(1)));
const ids = [...document.querySelectorAll("[id]")].map(part => part.id);
const faults = targets.filter(name => ids.filter(id => id == name).length != 1).map(name => `not one target: ${name}`);
return document.querySelectorAll("section").length > 2 && !targets.length ? ["no contents"] : faults;
"""


def write_made_up_page(folder):
    """The longest headline that a report should have, and tables, names and a formula that are all too wide."""
    report = Report("made-up", None, out=folder / "unused", store=folder / "store")
    scores = pd.DataFrame(
        {"init": init, "seed": 1, "stage": stage, "eval_position": task, "score": 0.9 - loss * (stage - task)}
        for init, loss in [("pretrained", 0.05), ("random", 0.15)]
        for stage in range(1, 5)
        for task in range(1, stage + 1)
    )
    report.headline(
        "**Yes.** " + "A pre-trained model forgets 10.0 points less than one that starts from random weights. " * 5,
        plot_curves(scores, ["init"]),
        "The blue line stays higher: the pre-trained model keeps more of what it learned.",
        "Little, since these numbers are made up and come from only one seed. " * 3,
    )
    headline = new_code_cell(outputs=report._outputs)
    report._outputs = []

    intervals = {f"Accuracy after {k} tasks (%)": ["61.2 ± 10.5", "-100.0 ± 12.3"] for k in range(2, 7)}
    report.table(pd.DataFrame({"Start": ["pre-trained", "random"], "Method": "fine-tuning"} | intervals), "Usual.")
    report.table(pd.DataFrame({"Start": ["pre-trained"], "Accuracy": "61.2 ± 10.5", "Seeds": 5}), "Narrow.")
    report.table(pd.DataFrame({"Task": [LONG, "b"], LONG: [1, 2], "Finding": "It forgets less. " * 9} | intervals))
    report.table(pd.DataFrame({f"Benchmark {k}": ["61.2 ± 10.5"] for k in range(14)}))
    report.table(pd.DataFrame({LONG: [LONG, "seeds"], "Value": [", ".join(map(str, range(60))), "5"]}))
    report.say(f"$${' + '.join(f'a_{{{k}}}^2' for k in range(40))}$$\n\nWhere $F = \\frac{{a}}{{b}}$, in `{LONG}`.")
    tables = new_code_cell(outputs=report._outputs)

    cells = [
        new_markdown_cell(f"# Does a pre-trained model forget less than one trained from scratch?\n\n{escape(LONG)}"),
        headline,
        new_markdown_cell("## What is forgotten?"),
        tables,
        new_markdown_cell(f"## Café, {escape(LONG)}\n\nA paragraph."),
        new_markdown_cell("## What was run", metadata={"tags": ["fold"]}),
        new_code_cell(outputs=tables.outputs, metadata={"tags": ["fold"]}),
    ]
    write_pages(new_notebook(cells=cells), folder)


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    """A function that opens a page at a width, 800 pixels high, and returns the browser."""
    from selenium import webdriver

    write_made_up_page(made_up := tmp_path_factory.mktemp("page"))
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

        def opened(page, width):
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            browser.get(((made_up if page == MADE_UP else ROOT / "outputs" / page) / "report.html").as_uri())
            assert browser.execute_script("return [innerWidth, innerHeight]") == [width, 800]
            return browser

        yield opened


@pytest.mark.parametrize("page", PAGES)
def test_the_first_screen_has_the_question_the_answer_a_figure_and_how_far_to_trust_it(show, page):
    assert show(page, 1280).execute_script(FIRST_SCREEN) == []


@pytest.mark.parametrize("width", [390, 800, 1280])
@pytest.mark.parametrize("page", PAGES)
def test_nothing_is_cut_off(show, page, width):
    assert show(page, width).execute_script(CUT_OFF) == []


@pytest.mark.parametrize("page", PAGES)
def test_each_link_of_the_contents_has_its_target(show, page):
    assert show(page, 1280).execute_script(LINKS) == []


def test_a_link_to_a_fold_opens_it(show):
    browser = show(MADE_UP, 1280)
    fold = browser.find_element("css selector", "details")
    assert not fold.get_property("open")
    browser.find_element("link text", "What was run").click()
    assert fold.get_property("open")


@pytest.mark.parametrize(
    ("selector", "damage", "check", "fault"),
    [
        ("header p", "innerText = 'word '.repeat(400)", FIRST_SCREEN, "too long"),
        ("header p", "remove()", FIRST_SCREEN, "no answer"),
        ("header img", "remove()", FIRST_SCREEN, "not one figure"),
        ("header p:last-child", "remove()", FIRST_SCREEN, "no line on trust"),
        ("details table", "style.minWidth = '2000px'", CUT_OFF, "scrolls sideways"),
        ("details table", "style.marginLeft = '-900px'", CUT_OFF, "off the page"),
        ("details td", "style = 'display: block; width: 9px; min-width: 0; white-space: nowrap'", CUT_OFF, "cut off"),
        ("section", "id = 'another'", LINKS, "not one target"),
    ],
    ids=lambda value: "check" if "\n" in value else value,
)
def test_a_damaged_page_fails(show, selector, damage, check, fault):
    browser = show(MADE_UP, 1280)
    browser.execute_script(f"document.querySelector('{selector}').{damage}")
    assert fault in {found.split(":")[0] for found in browser.execute_script(check)}
