"""A report is written only from outputs that a run from top to bottom would give."""

import os
import threading
import time

import nbformat
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook, new_output

from ll_pretrain import UserError
from ll_pretrain.reports import freshness
from ll_pretrain.reports.freshness import as_it_ran
from ll_pretrain.reports.recorder import CellRun

SOURCES = {
    "seeds": "seeds = 7",
    "nets": "nets = {}",
    "net": "nets['cnn'] = seeds",
    "mean": "def mean():\n    return nets['cnn'] / 2",
    "table": "show(mean())",
    "plot": "scale = 2\nshow(scale * seeds)",
}


class Kernel:
    """Runs a notebook's cells by their ids, in any order."""

    def __init__(self, sources):
        self.sources, self.runs, self.names = dict(sources), [], {"show": self.show}

    def show(self, value):
        self.runs[-1].outputs.append(new_output("stream", text=str(value)))

    def run(self, *ids):
        for name in ids:
            self.runs.append(CellRun(self.sources[name], name, time.time(), []))
            try:
                exec(self.sources[name], self.names)
            except (NameError, KeyError):
                self.runs[-1].failed = True
        return self

    def cells(self):
        return [new_code_cell(source, id=name) for name, source in (self.sources | {"end": "finish()"}).items()]

    def finish(self):
        self.runs.append(CellRun("finish()", "end", time.time(), []))
        notebook = as_it_ran(self.cells(), self.runs, self.runs[-1])
        return [output.text for cell in notebook.cells for output in cell.outputs]


def after_a_whole_run():
    return Kernel(SOURCES).run(*SOURCES)


@given(st.lists(st.sampled_from([*SOURCES, 8, 9]), max_size=12))
@example([8, *SOURCES])
@example([8, "seeds", "plot"])
def test_whatever_is_edited_and_run_a_report_has_the_outputs_of_a_clean_run(actions):
    kernel = after_a_whole_run()
    for action in actions:
        if action in SOURCES:
            kernel.run(action)
        else:
            kernel.sources["seeds"] = f"seeds = {action}"
    seeds = int(kernel.sources["seeds"][-1])
    try:
        shown = kernel.finish()
    except UserError:
        shown = kernel.run(*SOURCES).finish()
    assert shown == [str(seeds / 2), str(2 * seeds)]


def test_a_plot_may_be_added_changed_and_deleted_without_running_the_rest():
    kernel = after_a_whole_run()
    kernel.sources = {"seeds": SOURCES["seeds"], "mine": "figure = seeds + 1\nshow(figure)"} | SOURCES
    assert kernel.run("mine").finish() == ["8", "3.5", "14"]
    kernel.sources["mine"] = "show(seeds + 2)"
    assert kernel.run("mine").finish() == ["9", "3.5", "14"]
    del kernel.sources["mine"], kernel.sources["plot"]
    assert kernel.finish() == ["3.5"]


@pytest.mark.parametrize("code", ["seeds = 8", "nets['cnn'] = 8", "nets.update(cnn=8)", "del nets['cnn']"])
def test_what_a_deleted_cell_changed_makes_the_rest_stale(code):
    kernel = after_a_whole_run()
    kernel.sources["scratch"] = code
    kernel.run("scratch").sources.pop("scratch")
    with pytest.raises(UserError, match="'seeds = 7' ran before a change"):
        kernel.finish()


@pytest.mark.parametrize("code", ["seeds = 1", "nets['rnn'] = 1", "%%time\nseeds = 1"])
def test_so_does_what_was_edited_out_of_a_cell(code):
    kernel = Kernel({"seeds": "seeds = 7", "nets": "nets = {}", "mine": "pass"} | SOURCES).run("seeds", "nets")
    kernel.runs.append(CellRun(code, "mine"))
    kernel.run("net", "mean", "table", "plot", "mine")
    with pytest.raises(UserError, match="ran before a change by the cell that began"):
        kernel.finish()
    assert kernel.run(*kernel.sources).finish() == ["3.5", "14"]


@pytest.mark.parametrize("code", ["%pwd", "!ls", "seeds?", "seeds = (", "scale = 5"])
def test_a_scratch_cell_that_changed_nothing_for_the_others_does_no_harm(code):
    kernel = after_a_whole_run()
    kernel.runs.append(CellRun(code, "scratch"))
    assert kernel.finish() == ["3.5", "14"]


def test_so_does_a_cell_that_ran_before_there_was_a_recorder_but_not_papermill_s():
    def finish_after(code):
        kernel = Kernel(SOURCES).run("seeds")
        kernel.runs.append(CellRun(code))
        return kernel.run(*list(SOURCES)[1:]).finish()

    assert finish_after("# Parameters\nseeds = 7") == ["3.5", "14"]
    with pytest.raises(UserError, match="by the cell that began 'seeds = 1'"):
        finish_after("seeds = 1")


def test_a_cell_that_gave_the_report_results_makes_those_below_it_stale():
    kernel = after_a_whole_run().run("table")
    kernel.runs[-1].entered = True
    with pytest.raises(UserError, match="'scale = 2' ran before a change"):
        kernel.finish()


@pytest.mark.parametrize(
    ("code", "runs", "why"),
    [("show(1)", [], "was edited after it ran"), ("show(nothing)", ["table"], "ended in an error")],
)
def test_the_message_names_the_cell_and_the_cause(code, runs, why):
    kernel = after_a_whole_run()
    kernel.sources["table"] = code
    with pytest.raises(UserError, match=f"begins 'show.* {why}.*Run All"):
        kernel.run(*runs).finish()


def test_a_report_waits_for_the_cells_below_it():
    cells = [new_code_cell("finish()", id="end"), new_code_cell("plot()", id="plot")]
    runs = [CellRun("finish()", "end", outputs=[])]
    assert as_it_ran(cells, runs, runs[0]) is None
    runs.append(CellRun("plot()", "plot", outputs=[new_output("stream", text="a plot")]))
    assert as_it_ran(cells, runs, runs[0]).cells[1].outputs[0].text == "a plot"


def test_unsaved_code_is_waited_for_and_then_refused(tmp_path, monkeypatch):
    def save():
        nbformat.write(new_notebook(cells=kernel.cells()), path)

    kernel, path = after_a_whole_run(), tmp_path / "mine.ipynb"
    save()
    os.utime(path, (0, 0))
    kernel.sources["seeds"] = "seeds = 8"
    kernel.run(*SOURCES)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"mine\.ipynb is not saved"):
        patch.setattr(freshness, "LONGEST_WAIT", 0)
        freshness._wait_until_saved(path, kernel.runs)
    threading.Timer(0.1, save).start()
    freshness._wait_until_saved(path, kernel.runs)
    assert "seeds = 8" in path.read_text()
