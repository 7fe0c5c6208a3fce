"""Results read back from a folder, forgotten examples, and the explorer."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import IMAGES, ROOT, TEXTS, image_study, text_study
from matplotlib.colors import to_hex

import ll_pretrain as llp
from ll_pretrain.results.plots.figures import AnyScriptFigure
from ll_pretrain.testing.digits import DIGITS
from ll_pretrain.testing.tasks import toy_vectors

AWKWARD = ["007", "=1+1", "NA", "'<script>"]


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def results(shared_store, monkeypatch):
    """Fresh results, with no landscapes yet, of stages that are trained only once."""
    monkeypatch.setenv("LL_PRETRAIN_STORE", str(shared_store))
    tasks = [replace(task, name=name, labels=("<b>", "=x")) for task, name in zip(TEXTS, AWKWARD, strict=True)]
    return text_study("cnn(width=2)", tasks, method=["finetune", "er"], sam=[None, 0.05], seeds=2, lr=0.1, epochs=2)


def test_saved_results_come_back_whole(results, tmp_path):
    paths = results.landscapes().interpolation(to=2, points=2)
    results.save(tmp_path / "saved")
    loaded = llp.load_results(tmp_path / "saved")
    for name in ("scores", "validation_scores", "stages", "tasks"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(results, name), check_dtype=False)
    pd.testing.assert_frame_equal(loaded.summary(), results.summary())
    pd.testing.assert_frame_equal(loaded.measured_landscapes["interpolation"], paths)
    pd.testing.assert_frame_equal(loaded.forgotten().drop(columns="input"), results.forgotten().drop(columns="input"))
    assert len((loaded + results).runs) == len(results.runs)
    with pytest.raises(llp.UserError, match="no weights"):
        loaded.landscapes()
    with pytest.raises(llp.UserError, match="store that trained them"):
        llp.load_results(tmp_path / "saved", store=tmp_path / "another").forgotten()


def test_another_training_of_the_same_stages_is_not_passed_off_as_the_reports(tmp_path, monkeypatch):
    (theirs := image_study(store=tmp_path / "theirs")).save(tmp_path / "saved")
    monkeypatch.setattr(torch.optim.SGD, "step", lambda self: None)  # another machine, whose steps differ
    mine = image_study(store=tmp_path / "mine")
    assert list(mine.stages["key"]) == list(theirs.stages["key"])
    with pytest.raises(llp.UserError, match="another training"):
        llp.load_results(tmp_path / "saved", store=tmp_path / "mine").forgotten()
    assert len(llp.load_results(tmp_path / "saved", store=tmp_path / "theirs").forgotten()) == len(theirs.forgotten())


def test_a_failed_run_and_tasks_without_validation_rows_come_back(tmp_path):
    results = image_study([replace(task, validation=task.validation[:0]) for task in IMAGES[:2]], lr=[0.1, 1e30])
    results.save(tmp_path / "saved")
    pd.testing.assert_frame_equal(llp.load_results(tmp_path / "saved").summary(), results.summary())


def test_a_folder_that_is_no_report_gets_a_clear_error(tmp_path):
    image_study().save(folder := tmp_path / "saved")
    with pytest.raises(llp.UserError, match="not the folder of a report"):
        llp.load_results(tmp_path)
    (folder / "scores.csv").write_text("a,b\n1,2\n")
    with pytest.raises(llp.UserError, match="damaged"):
        llp.load_results(folder)
    (folder / "provenance.json").write_text('{"format": 2}')
    with pytest.raises(llp.UserError, match="newer"):
        llp.load_results(folder)


def test_forgotten_examples_are_those_that_saved_models_disagree_on(bert, tmp_path):
    answers, task = [], TEXTS[0]
    for length in (1, 3):
        (results := text_study(bert, TEXTS[:length], epochs=6, lr=0.01)).save_model(tmp_path / "model", overwrite=True)
        answers.append(llp.load_model(tmp_path / "model").predict(task.test, task.name)["prediction"])
    right = np.array(task.labels)[task.test.targets]
    lost = np.flatnonzero((answers[0] == right) & (answers[1] != right))
    found = results.forgotten().query("eval_task == @task.name")
    assert len(lost)
    assert found[["example", "label", "prediction", "input"]].to_numpy().tolist() == [
        [row, right[row], answers[1][row], task.test.inputs[row]] for row in lost
    ]


def test_controls_narrow_each_other_and_change_the_picture(results):
    explorer = (results.select(method="finetune") + results.select(method="er", seed=2)).explore()
    everything = explorer.picture.value
    explorer.controls["seed"].value = "1"
    one_seed = explorer.picture.value
    explorer.controls["method"].value = "er"
    assert (explorer.controls["seed"].options, explorer.controls["seed"].value) == (("2",), "2")
    assert len({bytes(everything), bytes(one_seed), bytes(explorer.picture.value)}) == 3
    explorer.view.value = "Forgotten examples"
    assert "&lt;b&gt;" in explorer.text.value
    assert "<script" not in explorer.text.value


def test_a_landscape_says_which_runs_it_was_measured_for(results):
    results.select(method="er", sam=0.05, seed=1).landscapes().interpolation(to=2, points=2)
    explorer = results.explore()
    explorer.view.value = "Interpolation"
    assert "Drawn for replay with SAM (seed 1)." in explorer.text.value
    explorer.controls["seed"].value = "2"
    assert "not measured for these runs, but for replay with SAM (seed 1)" in explorer.text.value
    with pytest.raises(llp.UserError, match=r"there are '0\.05' and None"):
        results.select(sam="off")


def test_forgotten_examples_are_offered_only_where_there_are_some(tmp_path):
    results = llp.run_study(**DIGITS | {"seeds": 1, "lr": [1e30, 0.03]}, freeze=[True, False])
    explorer = results.explore()
    explorer.view.value = "Forgotten examples"
    assert "fine-tuning, lr=0.03 (seed 1)" in explorer.text.value
    for control, value in [("freeze", "True"), ("lr", "1e+30")]:  # nothing was forgotten; the run failed
        explorer.controls["freeze"].value = "False"
        explorer.controls[control].value = value
        assert (explorer.view.options, explorer.view.value) == (("Curves", "Score matrix", "Each seed"), "Curves")
    results.save(tmp_path / "saved")
    assert "Forgotten examples" in llp.load_results(tmp_path / "saved").explore().view.options
    assert "Forgotten examples" not in llp.load_results(tmp_path / "saved", tmp_path / "other").explore().view.options


def test_forgotten_vectors_are_shown_by_their_first_numbers():
    results = llp.run_study([toy_vectors(0), toy_vectors(1)], "mlp", heads="growing", epochs=30, lr=0.01, seeds=1)
    explorer = results.explore()
    explorer.view.value = "Forgotten examples"
    assert any(f"<td>{vector[0]!s} | " in explorer.text.value for vector in results.forgotten()["input"])


def test_an_arm_keeps_its_colour_from_view_to_view(results, monkeypatch):
    drawn = []
    monkeypatch.setattr(AnyScriptFigure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    results.select(seed=1).landscapes().interpolation(to=2, points=2)
    explorer = results.explore()
    among_all = {line.get_label(): line.get_color() for line in drawn[-1].axes[0].lines}
    assert len(set(among_all.values())) == 4
    explorer.controls["method"].value, explorer.controls["sam"].value = "er", "0.05"
    for view in ("Curves", "Each seed", "Interpolation"):
        explorer.view.value = view
        assert {to_hex(line.get_color()) for line in drawn[-1].axes[0].lines} == {among_all["replay with SAM"]}


@pytest.mark.parametrize("folder", sorted(p.parent for p in ROOT.glob("outputs/*/runs.csv")), ids=lambda p: p.name)
def test_every_view_of_a_published_report_opens(folder):
    results = llp.load_results(folder)
    assert list(results.summary()["forgetting"]) == pytest.approx(
        list(pd.read_csv(folder / "summary.csv")["forgetting"]), nan_ok=True
    )
    explorer = results.explore()
    for view in explorer.view.options:
        measured = results.measured_landscapes.get(view.lower(), results.runs)  # perhaps on one benchmark only
        explorer.controls["benchmark"].value = measured["benchmark"].iloc[0]
        explorer.view.value = view
        assert explorer.picture.value
        assert "<td>nan</td>" not in explorer.text.value.lower()


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook that opens the explorer, in a JupyterLab of this test's own."""
    image_study(init=["pretrained", "random"], reset_optimizer=[True, False]).save(tmp_path / "saved")
    cell = nbformat.v4.new_code_cell("import ll_pretrain as llp; llp.load_results('saved').explore()")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "look.ipynb")
    options = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options += ['--ServerApp.tornado_settings={"page_config_data": {"buildCheck": False}}']
    private = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    private |= {
        "JUPYTER_TOKEN": secrets.token_hex(),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | private
    ) as server:
        try:
            while not (found := [path for path in tmp_path.glob("RUNTIME/jpserver-*.json") if path.stat().st_size]):
                assert server.poll() is None
                time.sleep(0.5)
            yield "{url}lab/tree/look.ipynb?token={token}".format(**json.loads(found[0].read_text()))
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium's driver is not installed")
def test_in_jupyterlab_a_control_changes_the_picture(lab, tmp_path):
    from selenium import webdriver
    from selenium.webdriver.support.ui import Select, WebDriverWait

    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-background-networking",
        "window-size=1400,1100",
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        wait, notebook = WebDriverWait(browser, 120), "window.jupyterapp?.shell.currentWidget?.sessionContext"

        def picture():
            images = browser.find_elements("css selector", "img.widget-image")
            return images[0].screenshot_as_png if images and images[0].get_property("naturalWidth") else None

        browser.get(lab)
        wait.until(lambda _: browser.execute_script(f"return {notebook}?.session?.kernel?.status == 'idle'"))
        browser.execute_script("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        both = wait.until(lambda _: picture())
        Select(
            browser.find_element("xpath", "//label[text()='init']/following-sibling::select")
        ).select_by_visible_text("random start")
        assert wait.until(lambda _: picture() not in (both, None))
        overflow = "return [...document.querySelectorAll('.widget-label')].map(e => e.scrollWidth - e.clientWidth)"
        assert max(browser.execute_script(overflow)) <= 0
        browser.save_screenshot(tmp_path / "explorer.png")
