"""Choosing on validation rows, LaTeX tables, figures in the user's axes, and intervals in words."""

import io
import math
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from helpers import IMAGES, image_study
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

import ll_pretrain as llp
from ll_pretrain.metrics.intervals import Interval


def with_scores(results, validation, test):
    """The same runs, in which every score of the k-th cell is the k-th of these, and 0.01 more with each seed."""
    tables, runs = dict(results._tables), results.runs
    cell = dict(zip(runs["run"], runs.groupby(results.axes, sort=False, dropna=False).ngroup(), strict=True))
    seed, values = dict(zip(runs["run"], runs["seed"], strict=True)), {"validation": validation, "test": test}
    rows = tables["scores"][["run", "split"]].to_numpy()
    tables["scores"] = tables["scores"].assign(
        score=[values[split][cell[run]] + seed[run] / 100 for run, split in rows]
    )
    return llp.Results(tables)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Six cells: three methods, each at two rates."""
    methods = ["finetune", llp.EWC(1, rows=2), llp.EWC(rows=2)]
    store = tmp_path_factory.mktemp("store")
    return sum(image_study(IMAGES[:2], method=m, lr=[0.01, 0.1], seeds=2, store=store, device="cpu") for m in methods)


@pytest.fixture
def scored(grid):
    return with_scores(grid, validation=[0.5, 0.4, 0.3, 0.6, 0.7, 0.2], test=[0.1, 0.9, 0.8, 0.2, 0.3, 0.9])


@pytest.mark.parametrize(
    ("over", "kept"),
    [([], [4]), (["lr"], [0, 3, 4]), (["strength"], [0, 1, 3, 4]), (["strength", "lr"], [0, 4]), (["method"], [3, 4])],
)
def test_best_goes_by_validation_rows_and_keeps_every_seed(scored, over, kept):
    cells = [list(runs) for _, runs in scored.runs.groupby(scored.axes, sort=False)["run"]]
    assert sorted(scored.best(*over).runs["run"]) == sorted(run for k in kept for run in cells[k])


def test_best_says_what_it_chose_and_owns_up_to_a_tie(scored, caplog):
    scored.best()
    winner = "EWC (default strength, rows=2), lr=0.01"
    assert caplog.messages == [f"The best of 6 on validation rows is {winner} (accuracy 71.5)."]
    scored.best(metric="forgetting")
    assert "first of 6 that tie" in caplog.messages[-1]


def test_the_winner_is_selected_by_its_name_and_compared_in_words(scored):
    best = scored.best(["strength", "lr"])
    found = best.select(method="ewc").difference(best.select(method="finetune"), "accuracy")
    assert found.mean == pytest.approx(0.2)
    assert str(found) == (
        "Final accuracy differs by +20.0 points (95% interval +20.0 to +20.0, 2 seeds): it is higher in the first arm."
    )
    for results, method in [(scored, "ewc"), (best, llp.EWC())]:  # there are two; it has other arguments
        with pytest.raises(llp.UserError, match="No run has"):
            results.select(method=method)


def test_validation_scores_are_never_shown_as_test_scores(scored):
    assert "(validation)" in scored.to_latex(split="validation")
    assert all("Validation" in ax.get_xlabel() for ax in scored.plot("metrics", split="validation").axes)


def test_best_passes_over_a_failure_and_takes_a_setting_that_is_off():
    results = image_study(IMAGES[:2], lr=[1e30, 0.1], sam=[None, 0.05])
    assert results.best("lr").runs["lr"].tolist() == [0.1, 0.1]
    with pytest.raises(llp.UserError, match="runs failed"):
        results.select(lr=1e30).best("sam")


def test_what_cannot_be_chosen_is_refused(scored):
    with pytest.raises(llp.UserError, match="Did you mean 'strength'"):
        scored.best("strenght")
    with pytest.raises(llp.UserError, match="nothing to choose"):
        scored.select(method="finetune", lr=0.1).best()
    results = image_study([replace(task, validation=task.validation[:0]) for task in IMAGES[:2]], lr=[0.1, 0.2])
    for call in (results.best, lambda: results.plot(split="validation"), lambda: results.to_latex(split="validation")):
        with pytest.raises(llp.UserError, match="no validation rows"):
            call()


def test_a_latex_table_by_hand(scored):
    assert scored.select(lr=0.01).to_latex("accuracy").splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Method & Final accuracy $\uparrow$ \\",
        r"\midrule",
        r"fine-tuning & $11.5 \pm 0.7$ \\",
        r"EWC (strength=1, rows=2) & $\mathbf{81.5} \pm 0.7$ \\",
        r"EWC (default strength, rows=2) & $31.5 \pm 0.7$ \\",
        r"\bottomrule",
        r"\end{tabular}",
        "% A head for each task: the model is told the task. Chance is 50%.",
    ]
    assert re.findall(r"mathbf\{(.*?)\}", scored.to_latex("accuracy")) == ["91.5", "91.5"]
    assert re.findall(r"mathbf\{(.*?)\}", scored.to_latex("accuracy", split="validation", digits=2)) == ["71.50"]


@pytest.fixture
def awkward():
    names = [r"[a] & 5% of $x_1^2$ {#} \input~<|>", "*b"]
    return image_study([llp.Benchmark(name, lambda _: IMAGES[:3]) for name in names], lr=[1e30, 0.1, 1.0])


def test_the_least_forgetting_is_bold_in_each_benchmark_and_names_stay_text(awkward):
    table = awkward.to_latex("forgetting")
    least = f"{100 * awkward.summary()['forgetting'].min():.1f}"
    for block in table.split(r"\midrule")[1:]:
        assert set(re.findall(r"mathbf\{(.*?)\}", block)) == {least}
        assert "& failed" in block
    assert r"{[}a] \& 5\% of \$x\_1\textasciicircum 2\$ \{\#\} \textbackslash input\textasciitilde " in table
    assert r"\textless{}\textbar{}\textgreater{} & " in table
    assert table.count(r"\midrule {*}b & ") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles_it(awkward, tmp_path):
    start, end = r"\documentclass{article}\usepackage{booktabs}\begin{document}", r"\end{document}"
    (tmp_path / "table.tex").write_text(start + awkward.to_latex() + end)
    done = subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_plot_goes_into_the_given_axes_and_shows_the_given_split(scored):
    mine, other = (figure := Figure(figsize=(5, 2))).subplots(1, 2)
    assert scored.select(lr=0.1).plot(ax=mine, split="validation") is figure
    assert [line.get_ydata()[0] for line in mine.lines] == pytest.approx([41.5, 61.5, 21.5])
    assert (mine.get_ylabel(), len(mine.get_legend().texts)) == ("Validation score (%)", 3)
    assert not other.lines
    assert (figure.get_size_inches().tolist(), len(figure.axes)) == ([5, 2], 2)
    assert scored.plot().axes[0].get_ylabel() == "Test score (%)"


@pytest.mark.filterwarnings("error")
def test_every_kind_of_plot_takes_axes():
    results = image_study(method=["finetune", "er"])
    tools = results.landscapes()
    tables = [tools.contours(points=3), tools.interpolation(points=2), tools.curvature(iterations=2)]
    tables.append(tools.sharpness(1, dimensions="full", iterations=1))
    plots = [lambda ax, kind=kind: results.plot(kind, ax=ax) for kind in ("curves", "matrices", "metrics")]
    plots += [lambda ax, table=table: llp.plot_landscape(table, ax=ax) for table in tables]
    for plot, count in zip(plots, [2, 2, 3, 2, 1, 2, 1], strict=True):
        axes = (figure := Figure()).subplots(1, count, squeeze=False)
        assert plot(axes) is figure
        assert all(ax.has_data() for ax in axes.flat)
        figure.savefig(io.BytesIO())


def test_the_users_own_lines_stay_in_or_out_of_the_legend(scored):
    ax = Figure().subplots()
    ax.axhline(50, label="chance")
    ax.axhline(100, label="_hidden")
    scored.select(method="finetune").plot(ax=ax)
    assert [text.get_text() for text in ax.get_legend().texts] == ["chance", "lr=0.01", "lr=0.1"]


def test_the_wrong_axes_are_refused(scored):
    with pytest.raises(llp.UserError, match="has 6 panels, and ax has 1"):
        scored.plot("matrices", ax=Figure().subplots())
    with pytest.raises(llp.UserError, match="Matplotlib Axes"):
        scored.plot(ax=Figure())
    assert len(scored.plot().axes) == 2


def test_a_landscape_is_drawn_for_one_split():
    results = image_study()
    wanted = [results.landscapes(split=split).interpolation(to=2, points=2) for split in ("test", "train")][-1]
    (line,) = llp.plot_landscape(results.measured_landscapes["interpolation"], split="train").axes[0].lines
    assert np.allclose(line.get_ydata(), wanted["loss"])
    with pytest.raises(llp.UserError, match="'train'"):
        llp.plot_landscape(wanted, split="validation")


@pytest.mark.parametrize("mine", [False, True])
def test_a_pdf_has_no_type_3_font(scored, mine):
    scored.plot(ax=Figure().subplots() if mine else None).savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/Type3" not in pdf.getvalue()
    assert b"/FontFile2" in pdf.getvalue()


def test_among_pdf_pages_a_figure_is_written_as_any_other(scored):
    """Text in one kind of font and the font in another would be unreadable."""
    written = []
    for save in (lambda figure, pages: pages.savefig(figure), lambda f, pages: Figure.savefig(f, pages, format="pdf")):
        with PdfPages(pdf := io.BytesIO(), metadata={"CreationDate": None}) as pages:
            save(scored.plot(), pages)
        written.append(pdf.getvalue())
    assert written[0] == written[1]


@pytest.mark.parametrize(
    ("interval", "words"),
    [
        (
            (0.05, 0.012, 0.088, 5),
            "The mean over 5 seeds is +0.05 (95% interval +0.012 to +0.088): it is above zero.",
        ),
        ((-2, -3, -1, 3), "The mean over 3 seeds is -2 (95% interval -3 to -1): it is below zero."),
        ((1, -1, 3, 2), "The mean over 2 seeds is +1 (95% interval -1 to +3): it could be zero."),
        ((0.5, math.nan, math.nan, 1), "The mean is +0.5, from one seed, which gives no interval."),
        ((math.nan, math.nan, math.nan, 3), "There is no mean, since a run failed or a value is undefined."),
    ],
)
def test_an_interval_prints_as_a_sentence(interval, words):
    assert str(Interval(*interval)) == repr(Interval(*interval)) == words
