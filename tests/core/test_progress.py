"""A terminal and JupyterLab get a bar, and a log a few plain lines."""

import io
import os
import re
import sys
from itertools import pairwise
from types import SimpleNamespace

import datasets
import papermill
import pytest
from helpers import image_study
from jupyter_client.manager import start_new_kernel
from nbformat.v4 import new_code_cell, new_notebook
from tqdm import std

from ll_pretrain.core import progress
from ll_pretrain.core.progress import progress_bar
from ll_pretrain.data.hub import hub_tables
from ll_pretrain.reports.render import execute

COUNT = """
from ll_pretrain.core import progress
progress.FIRST_LINE_SECONDS = 0
with progress.progress_bar(3, "Counting", "sheep") as bar:
    bar.update(3)
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def as_a_user_has_it(isolated, monkeypatch):
    monkeypatch.delenv("LL_PRETRAIN_PROGRESS")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(std, "time", lambda: clock.seconds)
    return clock


def count_seconds(clock, seconds):
    with progress_bar(seconds, "Counting", "sheep") as bar:
        for _ in range(seconds):
            clock.seconds += 1
            bar.update()


def test_an_hour_is_a_few_lines_of_a_log_and_never_a_long_silence(clock, capsys):
    count_seconds(clock, 3600)
    log = capsys.readouterr().err
    assert re.fullmatch(r"(Counting: [ -~]+\n)+", log)
    moments = [int(count) for count in re.findall(r"(\d+)/3600", log)]
    assert moments[:3] == [10, 20, 40] and moments[-1] == 3600 and len(moments) < 20
    assert max(later - earlier for earlier, later in pairwise(moments)) == 300


def test_short_work_writes_nothing_to_a_log(clock, capsys):
    count_seconds(clock, 9)
    assert capsys.readouterr().err == ""


def test_a_terminal_has_the_bar(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    count_seconds(clock, 9)
    assert terminal.getvalue().count("\r") >= 9 and "100%|" in terminal.getvalue()


@pytest.mark.parametrize(
    ("settings", "total", "unit"), [({}, 12, "step"), ({"epochs": 50, "patience": 1}, 3, "stage")], ids=str
)
def test_a_study_counts_stages_if_its_steps_are_not_known(monkeypatch, capsys, settings, total, unit):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    image_study(**settings)
    log = capsys.readouterr().err
    assert "\r" not in log
    assert re.fullmatch(rf"Training: {total}/{total} \[.*<00:00, .*{unit}.*\]", log.splitlines()[-1])


def notebook():
    return new_notebook(cells=[new_code_cell(COUNT)], metadata={"language_info": {"name": "python"}})


def test_plain_papermill_has_lines_in_its_log_and_no_widget_in_its_notebook(capfd, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # with this, a kernel treats its streams otherwise
    done = papermill.execute_notebook(notebook(), None, kernel_name="python3", progress_bar=False)
    log = capfd.readouterr().err
    assert log.count("Counting: 3/3") == 1 and "\r" not in log
    assert done.cells[0].outputs == []


def test_an_experiment_shows_progress_as_its_command_would(capfd, monkeypatch):
    execute(notebook(), {}, {})
    log = capfd.readouterr().err
    assert log.count("Counting: 3/3") == 1 and "\r" not in log
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    execute(notebook(), {}, {})
    assert "\rCounting: 100%|" in terminal.getvalue()


def test_a_kernel_that_someone_watches_has_a_widget():
    manager, client = start_new_kernel(env=dict(os.environ))
    messages = []
    try:
        client.execute_interactive(COUNT, allow_stdin=True, output_hook=messages.append, timeout=300)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert any("application/vnd.jupyter.widget-view+json" in each["content"].get("data", {}) for each in messages)


def test_the_bars_of_datasets_reach_a_terminal_and_no_log(tmp_path, monkeypatch):
    """A folder stands in for the hub, which `datasets` reads in the same way."""
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)  # or it would tell a server
    (folder := tmp_path / "rows").mkdir()
    (folder / "train.csv").write_text("text,label\ngood,a\nbad,b\n")
    for stream in (io.StringIO(), Terminal()):
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / type(stream).__name__)
        monkeypatch.setattr(sys, "stderr", stream)
        assert len(hub_tables(str(folder))["train"]) == 2
        assert ("\r" in stream.getvalue()) == stream.isatty()
