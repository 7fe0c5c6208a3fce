"""The first screen of the report on a user's data, and its redrawing without that data."""

import shutil

import pandas as pd
import pytest
from helpers import ROOT
from made_up import made_up
from notebook_cells import definitions
from shared_kernel import command_here

from ll_pretrain.compare.evidence import Evidence
from ll_pretrain.reports.pages import to_html, to_text

compare = definitions("compare")
TUNED, REPLAY = {"lost": 0.3}, {"method": "er", "lost": 0.1}
FAILED = {"failure": "the loss is NaN", "lost": float("nan")}


def first_screen(*cells):
    results = made_up(*cells)
    base, found = compare.baseline(results), compare.candidates(results)
    drawn = compare.cells_to_draw(results, base, found[0])
    parts = [
        compare.forgetting_in_brief(base, Evidence().forgets("", "", base.results)),
        compare.advice_in_brief(base, found[0], compare.leads_of_the_best(found, Evidence())),
        compare.trust_in_brief(with_sizes(results)),
    ]
    return " ".join(parts), [cell.name for cell in compare.candidates(drawn)] if drawn else []


def with_sizes(results):
    results._tables["tasks"]["test"] = 1200
    return results


@pytest.mark.parametrize(
    ("cells", "words", "drawn"),
    [
        (
            [REPLAY, TUNED, {"method": "ewc", "lost": 0.2}],
            [
                "The model forgets. With fine-tuning (--method finetune, which does nothing about forgetting)",
                "lose 30.0 points (95% interval 22.5 to 37.5) by the end.",
                "Use replay (--method er, which rehearses a few examples of each old class): it ends at "
                "95.0%, against 85.0%.",
                "3 seeds, and 1,200 test rows",
            ],
            ["replay", "fine-tuning"],
        ),
        (
            [TUNED, REPLAY | {"lost_on_validation": 0.4}],
            ["Use fine-tuning: it ends at 85.0%."],
            ["fine-tuning"],
        ),
        (
            [TUNED | {"seed": 2}, REPLAY | {"seed": 2}],
            [
                "No verdict, since one seed gives no interval",
                "lose 30.0 points by",
                "not clearly better than fine-tuning",
            ],
            ["replay", "fine-tuning"],
        ),
        (
            [REPLAY],
            ["With replay (--method er, which", "lose 10.0 points", "Only replay has a result: it ends at 95.0%."],
            ["replay"],
        ),
        ([{"lost": -0.1, "learned": 0.8}], ["does not forget", "gain 10.0 points"], ["fine-tuning"]),
        ([{"lost": 0}], ["no clear forgetting"], ["fine-tuning"]),
        (
            [{"lost": 0, "learned": 0.5}],
            ["since the model did not beat", "No recommendation", "barely"],
            ["fine-tuning"],
        ),
        (
            [{"init": "random", "lost": 0.4}, TUNED, REPLAY],
            [
                "With pre-trained, fine-tuning (--method finetune, which",
                "lose 30.0 points",
                "Use pre-trained, replay (",
            ],
            ["replay", "fine-tuning"],
        ),
        (
            [FAILED, REPLAY],
            ["With replay (--method er, which", "Only replay has a result", "3 of 6 runs failed"],
            ["replay"],
        ),
        ([FAILED], ["No verdict, since a run failed. No recommendation", "3 of 3 runs failed"], []),
    ],
    ids=[
        "clear",
        "validation",
        "one-seed",
        "one-method",
        "gains",
        "level",
        "unlearned",
        "inits",
        "some-failed",
        "all-failed",
    ],
)
def test_the_first_screen_says_what_was_found(cells, words, drawn):
    markdown, names = first_screen(*cells)
    assert all(part in to_text(markdown) for part in words), markdown
    assert "nan" not in markdown
    assert names == drawn


def test_names_on_the_first_screen_stay_text():
    markdown, _ = first_screen(TUNED | {"method": "<i>$a$", "seed": 1}, REPLAY | {"method": "*b*", "seed": 1})
    assert (to_text(markdown).count("<i>$a$"), to_text(markdown).count("*b*")) == (2, 1)
    assert not any(tag in to_html(markdown) for tag in ("<i>", "<em>", "<math"))


def test_a_report_is_redrawn_without_the_user_s_files_or_the_store(tmp_path):
    data, out = tmp_path / "data.csv", tmp_path / "out"
    reviews = pd.read_csv(ROOT / "examples/reviews.csv").assign(month=["=1+1", "<b>May", "$x_$"] * 30)
    pd.concat([reviews, reviews[:1].assign(review="Unlabelled.", sentiment=None)]).to_csv(data, index=False)
    options = ["--model", "cnn(width=8)", "--init", "random", "--method", "finetune", "--method", "er", "--seeds", 2]
    done = command_here("compare", data, "--cut-by", "month", *options, "--epochs", 1, "--explain", "--out", out)
    assert done.returncode == 0, done.stderr
    page = (out / "README.md").read_text(encoding="utf-8")
    assert all(part in page for part in ("one shared head", "About the data", "needs the least tuning", "moved the"))
    assert "<b>" not in (out / "report.html").read_text(encoding="utf-8")

    data.unlink()
    shutil.rmtree(tmp_path / "store")
    done = command_here("render", out)
    assert done.returncode == 0, done.stderr
    assert (out / "README.md").read_text(encoding="utf-8") == page

    notes = pd.read_csv(out / "data-notes.csv")["note"]
    for name in ("chosen-settings", "data-notes"):  # version 0.1.0 wrote neither
        (out / f"{name}.csv").unlink()
    (out / ".ll_pretrain-files.json").unlink()
    done = command_here("render", out, "--out", tmp_path / "again")
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "again/README.md").read_text(encoding="utf-8")
    assert "no table of the settings that were chosen" in page
    assert page.partition("**Notes**")[2].count("\n- ") >= len(notes) > 0
    assert not (tmp_path / "store").exists()
