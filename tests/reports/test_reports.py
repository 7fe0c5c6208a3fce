"""A report keeps a user's text as text, and gives no verdict that its runs cannot bear."""

import csv
import io
from dataclasses import replace

import pandas as pd
import pytest
from helpers import IMAGES, image_study
from hypothesis import given
from hypothesis import strategies as st
from web_pages import ParsedPage

from ll_pretrain.reports.claims import forgets_less
from ll_pretrain.reports.outputs import escape, markdown_table
from ll_pretrain.reports.pages import to_html
from ll_pretrain.reports.writer import Page

HOSTILE = ["<script>alert(1)</script>", "=1+1", "$x_$"]


def test_names_stay_text_in_pages_spreadsheets_and_plots(tmp_path):
    results = image_study([replace(task, name=name) for task, name in zip(IMAGES, HOSTILE, strict=False)])
    page = ParsedPage(to_html(markdown_table(results.tasks)))
    assert not page.tags & {"script", "math"}
    assert all(name in page.text for name in HOSTILE)
    results.save(tmp_path)
    cells = [
        cell for path in tmp_path.glob("*.csv") for row in csv.reader(path.read_text().splitlines()) for cell in row
    ]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
    figure = results.plot("matrices")
    figure.savefig(io.BytesIO())  # read as a formula, $x_$ would fail here
    assert figure.axes[0].get_xticklabels()[2].get_text() == r"\$x_\$"


@given(st.text("ab1 _*`$|<>[]()!#\\&;~-.", min_size=1))
def test_any_text_survives_a_table(text):
    page = ParsedPage(to_html(markdown_table(pd.DataFrame({"x": [text]}))))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert page.text.split() == ["x", *text.split()]


def test_no_verdict_on_one_seed_or_on_a_model_that_did_not_learn():
    def outcome(**settings):
        results = image_study(method=["er", "finetune"], **settings)
        return forgets_less("", "", results.select(method="er"), results.select(method="finetune")).outcome

    assert outcome(seeds=1, epochs=4) == "untested (one seed gives no interval)"
    assert outcome(seeds=3, lr=1e-9) == "untested (an arm did not beat the majority class)"
    judged = ("supported", "contradicted", "inconclusive", "inconclusive (so few seeds can tie exactly by luck)")
    assert outcome(seeds=3, epochs=4) in judged


@pytest.mark.parametrize("name", [*HOSTILE, '"></title><img src=x>'])
def test_a_name_stays_text_in_every_part_of_the_template(name, tmp_path):
    page = Page()
    page.say(f"# {escape(name)}")
    page.say(f"## {escape(name)}")
    page.table(pd.DataFrame({name: [name]}), name)
    page.write(tmp_path)
    parsed = ParsedPage((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not parsed.tags & {"script", "math", "img"}
    assert parsed.text.count(name) >= 5  # two headings, the column, its cell and the caption
